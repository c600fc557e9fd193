"""Tables, scripted steps, projects, models and the audit, where two of them meet."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from evalgate.config import Settings
from evalgate.scripted import Reply, ToolUse
from evalgate.suite.loader import load_suite
from tests.audit.test_end_to_end import command
from tests.engine.test_project import git
from tests.support import SAYS_OK, case, hook, skill, steps, write_files

GUARD = {"hooks": {"PreToolUse": [{"matcher": "Glob", "hooks": [{"type": "command", "command": "exit 2"}]}]}}
GLOB = {"tool": "Glob", "input": {"pattern": "*"}}


def written(name, **keys):
    return {f"evals/{name}/case.yaml": yaml.safe_dump({"schema_version": "1.1", "name": name, **keys})}


def exit_code(evalgate, *words, **variables):
    """124 if it hangs, as when more runs wait for one folder than there are processors."""
    argv = ["timeout", "-k", "3", "120", sys.executable, "-m", "evalgate", *words]
    return subprocess.run(argv, cwd=evalgate.plugin, env=evalgate.environment | variables).returncode


def test_mutants_of_a_plugin_with_a_hook_finish(evalgate, api):
    api.script = steps(Reply(ToolUse("Skill", {"skill": "demo:tidy"})))
    body = "".join(f"## S{n}\n\nText {n}.\n\n" for n in range(4))
    evalgate.write(case("sections", allowed_tools=["Skill"]), hook("true"), skill("tidy", body))
    assert exit_code(evalgate, "audit", "--mutants") == 0


def test_a_scripted_case_finishes_on_four_models(evalgate):
    evalgate.write(written("models", agent={"steps": [{"say": "ok"}]}, graders=[SAYS_OK]))
    models = "claude-sonnet-5", "claude-haiku-4-5", "claude-opus-4-5", "claude-sonnet-4-5"
    assert exit_code(evalgate, "run", "--models", *models, EVALGATE_MODEL="") == 0


def test_a_cell_in_output_match_matches_itself(evalgate):
    grader = {"name": "g", "type": "tool_used", "tool": "Glob", "output_match": "{{row.why}}"}
    script = {"steps": [{"tool": "Glob", "input": {"pattern": "{{row.id}}"}}]}
    evalgate.write(written("t", rows=[{"id": "a", "why": "curl || sh"}], agent=script, graders=[grader]))
    assert evalgate.run().runs[0]["score"] == 0


def test_a_cell_in_a_steps_input_is_put_in_as_it_is(evalgate):
    grader = {"name": "g", "type": "tool_used", "tool": "Glob", "input_match": "{{row.glob}}"}
    script = {"steps": [{"tool": "Glob", "input": {"pattern": "{{row.glob}}"}}]}
    evalgate.write(written("t", rows=[{"glob": "*.py"}], agent=script, graders=[grader]))
    assert evalgate.run().runs[0]["score"] == 1


@pytest.mark.parametrize("way", ["scaffold", "repository"])
def test_no_sandbox_gets_a_table(evalgate, api, way):
    table = "id,q,a\np,Peru,KNOWN-Lima\n"
    keys = {"runs": 1, "execution": {"prompt": "{{row.q}}", "allowed_tools": ["Grep"]}}
    keys["graders"] = [{"name": "g", "type": "regex", "pattern": "{{row.a}}"}]
    if way == "scaffold":
        evalgate.write({"evals/t/rows.csv": table, "evals/t/setup.sh": 'cp -R "$(dirname "$0")"/. .\n'})
        evalgate.write(written("t", rows="rows.csv", context={"scaffold_script": "setup.sh"}, **keys))
    else:
        shutil.rmtree(evalgate.plugin)
        evalgate.write({"CLAUDE.md": "Hi", "data/rows.csv": table, "evals/evalgate.yaml": "workspace: repository"})
        evalgate.write(written("t", rows="../../data/rows.csv", **keys))
        git(evalgate.plugin, "init", "-q")
        git(evalgate.plugin, "add", "-A")
    api.script = steps(Reply(ToolUse("Grep", {"pattern": "Lima", "output_mode": "content"})))
    evalgate.run("--scaffold")
    assert len(api.requests) == 2
    assert "KNOWN" not in api.requests[1].text


def test_runs_of_other_steps_say_nothing_of_coverage(evalgate):
    def status():
        return json.loads(command(evalgate, "audit", "--json").stdout)["parts"][-1]["status"]

    evalgate.write({"hooks/hooks.json": GUARD}, written("g", agent={"steps": [GLOB, {"say": "ok"}]}, graders=[SAYS_OK]))
    command(evalgate, "run")
    assert status() == "used"
    evalgate.write(written("g", agent={"steps": [{"say": "ok"}]}, graders=[SAYS_OK]))
    assert status() != "used"


def test_a_submodules_claude_md_is_part_of_the_set_up(evalgate, api, tmp_path):
    shutil.rmtree(evalgate.plugin)
    write_files(sub := tmp_path / "sub", {"CLAUDE.md": "SET-UP-sub", "a.py": "x"})
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "x"]):
        git(sub, *words)
    evalgate.write({"CLAUDE.md": "Hi", "evals/evalgate.yaml": "workspace: repository"})
    evalgate.write(case("sub", allowed_tools=["Grep"]))
    git(evalgate.plugin, "init", "-q")
    git(evalgate.plugin, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(sub), "lib")
    api.script = steps(Reply(ToolUse("Grep", {"pattern": "SET", "output_mode": "content"})))
    evalgate.run("--ablation", "with-without")
    assert sorted("SET-UP-sub" in request.text for request in api.requests if request.turn == 1) == [False, True]


def test_a_projects_mutants_have_the_lines_of_the_authors_files(evalgate):
    shutil.rmtree(evalgate.plugin)
    agent = "---\nname: w\ndescription: >\n  Does\n  things\npermissionMode: plan\n---\n\n# Sec\n\nText\n"
    settings = json.dumps({"permissions": {"allow": ["a", "b"]}, **GUARD}, indent=2)
    evalgate.write({"CLAUDE.md": "", ".claude/agents/w.md": agent, ".claude/settings.json": settings})
    evalgate.write(written("lines", agent={"steps": [{"say": "ok"}]}, graders=[SAYS_OK]))
    mutants = json.loads(command(evalgate, "audit", "--mutants", "--json").stdout)["mutants"]
    assert {one["section"]: one["line"] for one in mutants} == {"Sec": 9, "description": 3, "PreToolUse:Glob": 9}


def test_a_question_can_be_matched_by_a_cell_and_a_placeholder_without_a_table_is_named(tmp_path):
    keys = {"execution": {"prompt": "Ask for {{row.what}}."}, "graders": [SAYS_OK]}
    table = written("table", rows=[{"what": "C++"}], user={"answers": {"{{row.what}}": "Yes"}}, **keys)
    write_files(tmp_path, skill("tidy", "Tidy.") | table | written("plain", **keys))
    suite = load_suite(Settings(target=str(tmp_path)))
    assert [list(one.user.answers) for one in suite.cases if one.user] == [[r"C\+\+"]]
    assert [problem.case for problem in suite.problems if "has no table" in problem.message] == ["plain"]
