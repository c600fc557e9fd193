"""A run is paid for only from the turn that read a change, however the output of its tools varies."""

import json
import re

import pytest

from benchmarks.staleness import Trial
from evalgate.scripted import Reply, Thinking, ToolUse
from tests.support import case, hook, skill, steps

DOCKER = ("--sandbox", "docker")
MANIFEST = {".claude-plugin/plugin.json": {"name": "demo", "version": "1.0.10"}}


def bash(command):
    return ToolUse("Bash", {"command": command})


NOISE = Reply(Thinking("Look around."), bash("sleep 0.0$((RANDOM % 9)); date +%N"), bash("ls -la; date +%N"))
LOAD = Reply(Thinking("A skill fits."), ToolUse("Skill", {"skill": "demo:tidy"}))


def outcomes(result):
    return {name: (run["source"], run.get("paidBecause")) for name, run in zip(result.cases, result.runs, strict=True)}


def test_what_no_run_read_is_free_and_what_one_read_is_paid_from_there(evalgate, api, sandbox, bubblewrap):
    flags = ("--sandbox", sandbox, "--scaffold", "--allow-tools", "Bash")
    commit = "git init -q; echo $RANDOM > f; git add f; git commit -qm work; git rev-parse HEAD; mktemp -p ."
    files = {"evals/idle/s.sh": "echo > README.md", "evals/idle/check.sh": "true", "README.md": "Old."}
    checked = {"name": "checked", "type": "command", "run": 'sh "$EVAL_CASE_DIR/check.sh"'}
    evalgate.write(case("busy"), case("idle", checked, context={"scaffold_script": "s.sh"}), files, hook("echo hi"))

    def script(request):
        if request.prompt == "Do idle.":
            return steps(NOISE)(request)
        if request.turn == 3:
            head, name = request.tool_results[2].split()[-2:]
            return Reply(bash(f"git show -s --format=%s {head}; git status --short -uno; ls {name}"))
        # Without a container, a hook could be what makes a file differ.
        work = (
            commit
            if sandbox == "docker"
            else "git init -q; git commit -q --allow-empty -m work; git rev-parse HEAD; echo .git/HEAD"
        )
        return steps(NOISE, Reply(bash(work)), LOAD)(request)

    api.script = script
    assert evalgate.run(*flags).code == 0
    earlier = next(request for request in api.requests if request.turn == 3)

    api.reset()
    (evalgate.plugin / "evals/idle").rename(evalgate.plugin / "evals/resting")
    evalgate.write(MANIFEST, {"README.md": "Longer.", "docs/new.md": "New.", "evals/resting/check.sh": "exit 1"})
    free = evalgate.run(*flags, "--cache", "only", ANTHROPIC_API_KEY="")
    assert [(run["source"], run["score"]) for run in free.runs] == [("reused", 1), ("reused", 0)], free

    evalgate.write(skill("tidy", "Edited."))
    estimate = evalgate.run(*flags, "--dry-run").stdout
    assert "1 reused, 1 to execute" in estimate and "1 run: read skills/tidy/SKILL.md." in estimate
    edited = evalgate.run(*flags)
    assert outcomes(edited) == {"busy": ("continued", "read skills/tidy/SKILL.md at turn 4"), "idle": ("reused", None)}
    assert [(request.turn, request.status) for request in api.requests] == [(3, 200), (4, 200)]
    assert api.requests[0].text == earlier.text.replace("Be tidy.", "Edited.")
    assert api.requests[1].tool_results[-1].split() == ["work", earlier.tool_results[2].split()[-1]]
    trace = (edited.folder / edited.runs[0]["tracePath"]).read_text()
    assert all(json.dumps(result)[1:-1] in trace for result in api.requests[1].tool_results)


def test_all_that_counts_as_reading(evalgate, api, docker_engine):
    root = "/plugins/demo"
    agents = {
        "copies": (bash('cp /plug""ins/demo/skills/*/SKILL.md .'), "read skills/tidy/SKILL.md at turn 3"),
        "searches": (ToolUse("Grep", {"pattern": "x", "path": f"{root}/data"}), "read data/a.txt at turn 3"),
        "lists": (bash('ls /plug""ins/demo/docs | wc -l'), "listed docs at turn 3"),
        "lists-top": (bash('ls /plug""ins/demo | wc -l'), "listed the plugin's folder at turn 3"),
        "misses": (bash('test -e /plug""ins/demo/fl""ag; echo $?'), "looked for flag at turn 3"),
        "measures": (bash(f"stat -c %s {root}/data/a.txt"), "looked for data/a.txt at turn 3"),
        "minds-its-own": (bash(f"cat README.md {root}/docs/old.md"), None),
    }
    evalgate.write(*(case(name, allowed_tools=["Bash", "Grep"]) for name in agents))
    evalgate.write({"data/a.txt": "a", "docs/old.md": "Old.", "README.md": "Old."})
    api.script = lambda request: steps(NOISE, Reply(agents[request.prompt[3:-1]][0]))(request)
    evalgate.run(*DOCKER)
    evalgate.write(skill("tidy", "Edited."), {"data/a.txt": "ab", "docs/new.md": "", "flag": "", "README.md": "Newer."})
    api.reset()
    found = outcomes(evalgate.run(*DOCKER))
    # The copy shows nothing to the model, so even its last turn is as recorded.
    assert found.pop("copies") == found.pop("searches") == ("replayed", None)
    assert found == {name: ("continued" if agents[name][1] else "reused", agents[name][1]) for name in found}
    assert {request.turn for request in api.requests} == {2}


@pytest.mark.parametrize(
    ("name", "edit"), [("skills/tidy/SKILL.md", skill("tidy", "Edited.")), (".claude-plugin/plugin.json", MANIFEST)]
)
def test_a_hook_that_copies_what_claude_code_opens_too_has_read_it(evalgate, api, docker_engine, name, edit):
    new = {"name": "new", "type": "regex", "pattern": "Edited|1.0.10", "target": {"source": "file", "path": "copy"}}
    evalgate.write(case("one", new), hook(f'cp "$CLAUDE_PLUGIN_ROOT"/{name[:-2]}* copy'))
    assert evalgate.run(*DOCKER).code == 1
    evalgate.write(edit)
    assert evalgate.run(*DOCKER).code == 0


@pytest.mark.parametrize("in_background", [False, True])
def test_subagents_are_replayed_too(evalgate, api, docker_engine, in_background):
    evalgate.write(case(allowed_tools=["Bash", "Agent"]), hook("date +%N"))
    delegate = ToolUse("Agent", {"description": "d", "prompt": "Look.", "run_in_background": in_background})

    def script(request):
        if request.prompt == "Look.":
            # A model takes time. An answer at once would race with the main agent's next request.
            return Reply("Found it.", delay=1) if request.turn else NOISE
        if not request.turn:
            return Reply(Thinking("Delegate."), delegate)
        return (
            Reply("ok") if "Base directory" in request.text else LOAD if "Found it." in request.text else Reply("Wait.")
        )

    api.script = script
    evalgate.run(*DOCKER)
    api.reset()
    evalgate.write(skill("tidy", "Edited."))
    assert evalgate.run(*DOCKER).code == 0
    assert [("Edited." in request.text, request.status) for request in api.requests] == [(True, 200)]


def test_a_run_is_not_taken_over_while_its_server_runs(evalgate, api, docker_engine):
    evalgate.write(case(allowed_tools=["Bash"]))
    api.script = steps(NOISE, Reply(bash("tail -f /dev/null >/dev/null 2>&1 & date +%N")), NOISE, LOAD)
    evalgate.run(*DOCKER)
    api.reset()
    evalgate.write(skill("tidy", "Edited."))
    assert evalgate.run(*DOCKER).code == 0
    assert [request.turn for request in api.requests] == [2, 3, 4]


def test_without_a_container_a_shell_that_names_an_outside_file_is_not_reused(evalgate, api, bubblewrap, tmp_path):
    (tmp_path / "outside").write_text("first")
    evalgate.write(case("call"), case("skill"), skill("tidy", f"Be tidy.\n!`cat {tmp_path}/outside`"))
    call = Reply(bash(f"cat {tmp_path}/outside"))
    api.script = lambda request: steps(call if request.prompt == "Do call." else LOAD)(request)
    evalgate.run("--allow-tools", "Bash")
    (tmp_path / "outside").write_text("second")
    found = outcomes(evalgate.run("--allow-tools", "Bash"))
    assert set(found.values()) == {("continued", "it can see outside the sandbox, and a request differed")}


def test_a_large_plugin_shares_its_dependencies_and_may_write_to_the_rest(evalgate, api, docker_engine):
    command = 'cd "$CLAUDE_PLUGIN_ROOT/skills/tidy"; echo written > log; cat log; wc -c < node_modules/large'
    evalgate.write(case(), hook(command), {"skills/tidy/node_modules/large": "x" * 5_000_000, "README.md": "Old."})
    assert evalgate.run(*DOCKER).code == 0
    assert re.search(r"written\s+5000000", api.requests[0].text)
    evalgate.write({"README.md": "New."}, skill("tidy", "Edited."))
    assert outcomes(evalgate.run(*DOCKER)) == {"one": ("reused", None)}
    evalgate.write({"skills/tidy/node_modules/large": "x" * 5_000_001})
    assert outcomes(evalgate.run(*DOCKER)) == {"one": ("live", "read skills/tidy/node_modules at turn 1")}


def test_random_edits_under_random_agents_leave_nothing_stale(docker_engine, tmp_path):
    (trial := Trial(1, tmp_path, cases=4)).run(edits=3)
    assert trial.stale == []
    assert trial.sources["reused"] and trial.sources["continued"]


@pytest.mark.parametrize(
    ("enter", "files"),
    [
        ('cd "$(mktemp -d -p .)"; echo DRAFT > notes', {}),
        ('echo DRAFT > "$WORK/notes"', hook('echo "export WORK=$(mktemp -d)" >> "$CLAUDE_ENV_FILE"')),
    ],
)
def test_a_continued_run_keeps_its_shells_folder_and_variables(evalgate, api, docker_engine, enter, files):
    evalgate.write(case(allowed_tools=["Bash"]), files)
    api.script = steps(Reply(bash(enter)), LOAD, Reply(bash('cat "${WORK:-.}/notes"')))
    evalgate.run(*DOCKER)
    api.reset()
    evalgate.write(skill("tidy", "Edited."))
    evalgate.run(*DOCKER)
    assert api.requests[-1].tool_results[-1] == "DRAFT"


def test_looks_that_open_nothing_and_a_preloaded_skill_count_as_reading(evalgate, api, docker_engine):
    root = "/plugins/demo"
    helper = {"description": "d", "prompt": "Look.", "subagent_type": "demo:helper", "run_in_background": False}
    agents = {
        "finds": bash(f"sh {root}/find.sh"),
        "lists": bash(f"ls {root} {root}/.claude-plugin"),
        "preloads": ToolUse("Agent", helper),
    }
    evalgate.write(
        *(case(name, allowed_tools=["Bash", "Agent"]) for name in agents),
        skill("tidy", "Be tidy now.\n!`cat missing.txt`"),
        {"agents/helper.md": "---\nname: helper\ndescription: Helps.\nskills: [tidy]\n---\nYou help people.\n"},
        {"find.sh": 'cd "$(dirname "$0")"; find rules'},
    )
    api.script = lambda request: steps(*(Reply(agents[name]) for name in agents if name in request.prompt))(request)
    evalgate.run(*DOCKER)
    evalgate.write(skill("tidy", "Be tidy now.\n!`echo fine`"), {"rules/new.md": "New."})
    assert {run["source"] for run in evalgate.run(*DOCKER).runs} == {"continued"}


def test_what_interpreters_look_at_by_themselves_is_no_reason_to_pay(evalgate, api, docker_engine):
    imports = "import os, sys\nsys.path.insert(0, os.environ['CLAUDE_PLUGIN_ROOT'])\nimport core"
    repeats = "---\nname: tidy\ndescription: Use this to tidy a room.\n---\nUse this to tidy a room.\n\nSort.\n"
    evalgate.write(
        case(allowed_tools=["Bash"]),
        hook('cd "$CLAUDE_PLUGIN_ROOT/hooks"; python3 a.py; node a.js'),
        {"hooks/a.py": imports, "hooks/b.py": "1", "hooks/a.js": "1", "core.py": "1", "skills/tidy/SKILL.md": repeats},
        {"README.md": "Old.", "package.json": {"version": "1.0.0"}, "docs/demo.gif": "x" * 5_000_000},
    )
    api.script = steps(NOISE)
    evalgate.run(*DOCKER)
    evalgate.write(
        {"README.md": "Longer.", "package.json": {"version": "1.0.10"}, "docs/new.md": "New.", "hooks/b.py": "12"},
        {"skills/tidy/SKILL.md": repeats + "Sweep."},
    )
    assert outcomes(evalgate.run(*DOCKER)) == {"one": ("reused", None)}
