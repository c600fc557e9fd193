"""Pay only for what changed, and hide no change."""

import os
import re
import shutil
from dataclasses import replace
from datetime import date, timedelta

import orjson
import pytest
import zstandard

from evalgate.recordings.store import Store
from evalgate.scripted import Reply, Thinking, ToolUse
from evalgate.secrets import Secrets
from tests.support import JUDGED, PASS, SAYS_OK, case, hook, skill, steps


def use_skill(request):
    if not request.is_agent:
        return Reply(PASS)
    if request.turn == 0:
        return Reply(Thinking("A skill fits."), ToolUse("Skill", {"skill": "demo:" + request.prompt[3:-1]}))
    return Reply("ok, " + ("edited" if "Edited." in request.text else "as before"))


def sources(result):
    return [run["source"] for run in result.runs]


def test_only_what_sees_an_edit_is_paid_for(evalgate, api, sandbox):
    flags = ("--sandbox", sandbox, "--ablation", "with-without")
    evalgate.write(skill("other", "Other."), case("other", SAYS_OK, JUDGED), case("tidy", SAYS_OK, JUDGED))
    api.script = use_skill
    first = evalgate.run(*flags)
    assert sources(first) == ["live"] * 4

    api.reset()
    evalgate.write(case("tidy", SAYS_OK | {"pattern": "edited"}, JUDGED))
    regraded = evalgate.run(*flags, "--cache", "only", ANTHROPIC_API_KEY="")
    assert (sources(regraded), regraded.document["costUsd"], api.requests) == (["reused"] * 4, 0, [])
    assert [run["score"] for run in regraded.runs] == [1, 1, 0.5, 0.5]
    assert regraded.document["aggregates"]["liveCostUsd"] == pytest.approx(first.document["costUsd"])

    evalgate.write(skill("tidy", "Edited."))
    edited = evalgate.run(*flags)
    assert sources(edited) == ["reused", "reused", "continued", "reused"]
    assert [run["score"] for run in edited.runs] == [1, 1, 1, 0.5]
    assert [(request.turn, request.status) for request in api.requests if request.is_agent] == [(1, 200)]
    assert edited.document["costUsd"] == pytest.approx(api.bill)


def test_a_run_from_another_day_and_kernel_replays_and_continues(evalgate, api):
    if not shutil.which("setarch"):
        pytest.skip("needs setarch")
    evalgate.write(case("tidy"))
    delegate = Reply(
        Thinking("First this."), ToolUse("Agent", {"description": "d", "prompt": "Look.", "run_in_background": False})
    )
    main = steps(delegate, Reply(Thinking("Then that."), ToolUse("Skill", {"skill": "demo:tidy"})))
    api.script = lambda request: Reply("seen") if request.prompt == "Look." else main(request)
    # These zones are 26 hours apart, so their dates always differ.
    evalgate.run(prefix=("setarch", "--uname-2.6"), TZ="Etc/GMT+12")
    recorded = api.requests[-1]
    assert "Linux 2.6" in recorded.text
    api.reset()
    evalgate.write(skill("tidy", "Edited."))
    result = evalgate.run(TZ="Etc/GMT-14")
    (continued,) = api.requests
    assert (result.code, sources(result), continued.status) == (0, ["continued"], 200)
    assert continued.text == recorded.text.replace("Be tidy.", "Edited.")
    # Without the recording, the same run does see another day and kernel.
    evalgate.run("--cache", "off", TZ="Etc/GMT-14")
    today = [line for line in recorded.text.splitlines() if line.startswith("Today's date")]
    assert "Linux 2.6" not in api.requests[-1].text
    assert today[0] not in api.requests[-1].text


def test_a_replayed_turn_counts_its_recorded_time(evalgate, api):
    evalgate.write(case(timeout_seconds=60))
    api.script = steps(Reply(ToolUse("Glob", {"pattern": "*"})), Reply("ok", stall=3, hidden_tokens=300))
    assert evalgate.run().code == 0
    evalgate.write(case(timeout_seconds=3))
    (run,) = evalgate.run().runs
    assert (run["score"], run["limitHit"], len(api.requests)) == (0, "timeout", 2)


def test_without_a_key_what_is_not_recorded_is_not_evaluated(evalgate, api):
    evalgate.write(case("tidy"))
    api.script = use_skill
    evalgate.run()
    evalgate.write(skill("tidy", "Edited."), case("new"))
    result = evalgate.run("--cache", "only", ANTHROPIC_API_KEY="")
    assert (result.code, len(api.requests)) == (2, 2)
    assert [run["unscoredReason"] for run in result.runs] == ["not_recorded"] * 2


def test_refresh_renews_and_damage_is_a_miss(evalgate, api):
    evalgate.write(case())
    evalgate.run()
    api.script = steps(last="drifted")
    assert evalgate.run("--cache", "refresh").code == 1
    for path in evalgate.cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert sources(evalgate.run()) == ["live"]
    assert len(api.requests) == 3


def test_outside_a_container_a_run_with_hooks_is_executed_again(evalgate, api, tmp_path):
    (tmp_path / "outside").write_text("first")
    evalgate.write(case(), hook(f"cat {tmp_path}/outside"))
    evalgate.run()
    (tmp_path / "outside").write_text("second")
    assert sources(evalgate.run()) == ["live"]
    assert "second" in api.requests[-1].text


def test_runs_with_network_grants_stay_out_of_a_public_cache(evalgate, api):
    evalgate.write(case("one", JUDGED))
    api.script = steps()
    assert evalgate.run("--cache-public", "--allow-hosts", "127.0.0.1:9").code == 0
    # All that is kept is that the plugin loads.
    (entry,) = evalgate.cache.glob("*/*")
    assert b'{"problems":[]}' in zstandard.decompress(entry.read_bytes())


def edit_recordings(evalgate, field, change):
    """Changes a field of each entry that has it, to stand for the passing of time."""
    store = Store(evalgate.cache, reads=True, writes=True, days=7, secrets=Secrets())
    for path in list(evalgate.cache.glob("*/*")):
        key = orjson.loads(zstandard.decompress(path.read_bytes()).partition(b"\n")[0])["key"]
        if field in (entry := store.get(key)).value:
            store.put(key, replace(entry, value=entry.value | {field: change(entry.value[field])}))


def test_commits_that_have_aged_never_reach_a_live_turn(evalgate, api):
    evalgate.write(
        case(context={"scaffold_script": "setup.sh"}),
        {"evals/one/setup.sh": "git init -q; git commit -q --allow-empty -m start"},
        hook('echo "recent: $(git rev-list --count --si""nce=1.hour HEAD)"'),
    )
    assert [sources(evalgate.run("--scaffold")) for _ in range(2)] == [["live"], ["reused"]]
    edit_recordings(evalgate, "time", lambda time: time - 2 * 3600)
    evalgate.write(skill("other", "Other."))
    assert sources(evalgate.run("--scaffold")) == ["live"]
    assert ["recent: 1" in request.text for request in api.requests] == [True, True]


def test_an_edit_that_a_scaffold_does_not_read_costs_nothing(evalgate, api, docker_engine):
    script = 'cp "$(dirname "$0")/$(printf ..)/shared/x" .; git init -q; git add x; git commit -qm start'
    evalgate.write(
        case(context={"scaffold_script": "setup.sh"}, allowed_tools=["Bash"]),
        {"evals/one/setup.sh": script, "evals/shared/x": "first"},
    )
    # This output differs every time, so only reusing the whole run is free.
    api.script = steps(Reply(ToolUse("Bash", {"command": "cat x; date +%N"})))
    flags = ("--sandbox", "docker", "--ablation", "with-without")
    evalgate.run(*flags)
    evalgate.write({"README.md": "New.", "evals/shared/y": "For another case."})
    assert sources(evalgate.run(*flags)) == ["reused", "reused"]
    evalgate.write({"evals/shared/x": "second"})
    assert sources(evalgate.run(*flags)) == ["live", "live"]
    assert "second" in api.requests[-1].tool_results[0]


@pytest.mark.parametrize(("test", "counts"), [("true", 1), ("[ -e ../node_modules/7 ]", 3)])
def test_a_large_plugin_is_copied_once_for_a_scaffold_that_does_not_need_it(evalgate, api, tmp_path, test, counts):
    script = f"""
        workspace=$PWD; cd "$(dirname "$0")"; cd ..
        [ -e ../node_modules/1 ] && echo >> {tmp_path}/had-everything
        {test} && cp shared/x "$workspace"; true
    """
    seeded = {"name": "seeded", "type": "regex", "pattern": "shared", "target": {"source": "file", "path": "x"}}
    evalgate.write(
        case("one", seeded, runs=3, context={"scaffold_script": "setup.sh"}),
        {"evals/one/setup.sh": script, "evals/shared/x": "shared"},
        {f"node_modules/{number}": "" for number in range(1001)},
    )
    assert evalgate.run("--scaffold").code == 0
    assert len((tmp_path / "had-everything").read_text()) == counts


def write_the_date(request):
    told = re.search(r"Today's date is ([\d-]+)", request.system_text + request.text)[1]
    content = told if request.prompt == "Do dated." else "Released on 2020-01-15."
    write = ToolUse("Write", {"file_path": "note", "content": content})
    return steps(Reply(ToolUse("Skill", {"skill": "demo:tidy"})), Reply(write))(request)


@pytest.mark.parametrize(("edit", "plain"), [({}, "reused"), (skill("tidy", "Edited."), "continued")])
def test_the_verdict_does_not_change_with_the_calendar(evalgate, api, edit, plain):
    evalgate.write(
        case("dated", {"name": "today", "type": "command", "run": 'grep "$(date +%F)" note'}),
        case("plain", {"name": "fixed", "type": "command", "run": "grep 2020 note"}),
    )
    api.script = write_the_date
    flags = ("--scaffold", "--allow-tools", "Write")
    assert evalgate.run(*flags, TZ="Etc/GMT+12").code == 0
    evalgate.write(edit)
    later = evalgate.run(*flags, TZ="Etc/GMT-14")
    assert (later.code, sources(later)) == (0, ["live", plain])


def test_in_a_container_a_dated_run_is_free_until_a_command_has_to_look_at_it(evalgate, api, docker_engine):
    grader = {"name": "today", "type": "command", "run": 'grep "$(date +%F)" note'}
    evalgate.write(case("dated", grader))
    api.script = write_the_date
    flags = ("--sandbox", "docker", "--allow-tools", "Write")
    evalgate.run(*flags)

    def day_before(text):
        return str(date.fromisoformat(text) - timedelta(1))

    edit_recordings(evalgate, "facts", lambda facts: facts | {"days": list(map(day_before, facts["days"]))})
    assert sources(evalgate.run(*flags)) == ["reused"]
    evalgate.write(case("dated", grader | {"run": 'grep -q "$(date +%F)" note'}))
    edited = evalgate.run(*flags)
    assert (edited.code, sources(edited)) == (0, ["replayed"])


def test_a_run_that_got_a_passing_edit_of_a_mock_fixture_is_not_reused(evalgate, api):
    evalgate.write(case(), {"evals/mocks/solo/get.md": "{{file:data.txt}}", "evals/mocks/solo/data.txt": "right"})
    fixture = evalgate.plugin / "evals/mocks/solo/data.txt"
    before = fixture.stat()

    def editing(request):
        fixture.write_text("wrong" if request.turn == 0 else "right")
        os.utime(fixture, ns=(before.st_atime_ns, before.st_mtime_ns))
        return steps(Reply(ToolUse("mcp__solo__get")))(request)

    api.script = editing
    evalgate.run()
    assert sources(evalgate.run()) == ["continued"]
    assert [request.tool_results[0][:5] for request in api.requests[1:]] == ["wrong", "right"]


def test_one_request_warms_the_prompt_cache_for_the_rest(evalgate, api):
    evalgate.write(case(runs=4))
    api.script = lambda request: Reply("ok", delay=0 if len(api.requests) > 1 else 4)
    evalgate.run()
    assert sorted(request.usage.cache_read_tokens > 0 for request in api.requests) == [False, True, True, True]


def test_no_input_changes_without_the_run_being_executed_again(evalgate, api):
    option = {"type": "string", "title": "t", "description": "d"}
    settings = {"context": {"add_dirs": ["notes"]}}
    evalgate.write(
        case(**settings),
        {".claude-plugin/plugin.json": {"name": "demo", "userConfig": {"region": option}}},
        {"evals/one/notes/n": "a", "evals/mocks/s/t.md": "a", "evals/mocks/s/fixtures/results/f": "a"},
    )
    evalgate.run()

    def is_reused(*flags, **variables):
        return "1 reused" in evalgate.run("--dry-run", *flags, **variables).stdout

    assert is_reused("--threshold", "0.5", "--judge-model", "sonnet", ANTHROPIC_API_KEY="another-key-of-the-account")
    for flags in (["--model", "opus"], ["--allow-tools", "Write"], ["--user-config", "region=eu"]):
        assert not is_reused(*flags), flags
    for name, value in [
        ("EVAL_A", "1"),
        ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9"),
        ("ANTHROPIC_CUSTOM_HEADERS", "x-route: other"),
    ]:
        assert not is_reused(**{name: value}), name
    edits = [case(max_turns=9, **settings), case(prompt="Other.", **settings)]
    edits += [{name: "b"} for name in ("evals/one/notes/n", "evals/mocks/s/t.md", "evals/mocks/s/fixtures/results/f")]
    for edit in edits:
        before = {name: (evalgate.plugin / name).read_text() for name in edit}
        evalgate.write(edit)
        assert not is_reused(), edit
        evalgate.write(before)
    assert is_reused()
