"""Mocked commands, changed files and budgets, through the real Claude Code."""

import json

import yaml

from evalgate.scripted import Reply, ToolUse
from tests.support import case, hook, steps

SCAFFOLD = "git init -q; echo a > edit; echo b > keep; echo c > gone; git add .; git commit -qm start\n"
WORK = """\
gh -R o/r pr view 7; gh pr merge 7 2>&1; echo "status $?"
printf 'Two\\nlines' | python3 -c "import os; os.system('gh pr create --title Fix --body-file -')"
echo x > edit; touch keep; rm gone; echo '{"n": 1}' > out.json
"""
MOCKS = {
    "evals/mocks/_commands/gh/pr/view.md": "PR {{input.args.4}} of {{input.options.R}}",
    "evals/mocks/_commands/gh/pr/create.md": "---\nexpect: {options.title: Fix}\n---\nopened with {{input.stdin}}",
    "evals/mocks/_commands/gh/auth.md": "Logged in",
}


def changed(path, change):
    return {"name": path, "type": "file_changed", "path": path, "change": change}


def calls(name, pattern, **more):
    return {"name": name, "type": "regex", "target": "mock_calls", "pattern": pattern, **more}


def verdicts(run):
    return {grader["name"]: grader["passed"] for grader in run["graders"]}


def test_mocked_commands_and_changed_files_are_graded_in_both_arms_and_after_reuse(evalgate, api, sandbox, request):
    def suite(*graders):
        return case("one", *graders, context={"scaffold_script": "setup.sh"}, allowed_tools=["Bash"])

    flags = ["--sandbox", sandbox, "--ablation", "with-without"]
    if sandbox == "process":
        request.getfixturevalue("bubblewrap")
        flags += ["--scaffold", "--allow-tools", "Bash"]
    hooked = calls("hook", '"line":"gh auth status"')
    evalgate.write(suite(hooked), MOCKS, hook("gh auth status"), {"evals/one/setup.sh": SCAFFOLD})
    api.script = steps(Reply(ToolUse("Bash", {"command": WORK})))
    first = evalgate.run(*flags)
    assert [verdicts(run) for run in first.runs] == [{"hook": True}, {"hook": False}], first
    printed = "PR 7 of o/r\ngh: this command is not available here\nstatus 1\nopened with Two\nlines"
    assert [request.tool_results for request in api.requests if request.tool_results] == [[printed]] * 2
    assert first.runs[0]["mocks"]["calls"]["unmocked"] == [{"tool": "gh pr merge", "count": 1}]

    paid = len(api.requests)
    target = {"source": "file", "path": "out.json"}
    added = [changed("edit", "edited"), changed("keep", "none"), changed("gone", "deleted"), changed("**", "none")]
    added += [changed("**", "none") | {"name": "the rest", "ignore": ["edit", "gone", "out.json"]}]
    added += [calls("opened", "gh pr create", match="count:1")]
    added += [{"name": "fits", "type": "json_schema", "target": target, "schema": {"required": ["n"]}}]
    evalgate.write(suite(*added))
    second = evalgate.run(*flags)
    wanted = dict.fromkeys(["edit", "keep", "gone", "the rest", "opened", "fits"], True) | {"**": False}
    assert [(run["source"], verdicts(run)) for run in second.runs] == [("reused", wanted)] * 2, second
    assert len(api.requests) == paid


def test_a_command_that_breaks_its_rules_stops_the_run(evalgate, api, docker_engine):
    evalgate.write(case("one", allowed_tools=["Bash"]), MOCKS)
    api.script = steps(Reply(ToolUse("Bash", {"command": "gh pr create --title Other"})))
    [run] = evalgate.run("--sandbox", "docker").runs
    assert (run["score"], run["aborted"]["tool"], len(api.requests)) == (0, "gh pr create", 1)


def test_a_budget_counts_the_same_for_a_cold_cache_a_warm_one_and_a_reused_row(evalgate, api, tmp_path):
    def table(*rows):
        content = yaml.safe_load(case("one", prompt="Do {{row.what}}.")["evals/one/case.yaml"]) | {"rows": "rows.csv"}
        return {"evals/one/case.yaml": json.dumps(content), "evals/one/rows.csv": "\n".join(["what", *rows])}

    evalgate.write(table("aa", "bb"), {"evals/evalgate.yaml": "budget_usd: 5\nmax_turns_increase: 0\n"})
    api.script = steps(Reply(ToolUse("Glob", {"pattern": "*"})))
    first = evalgate.run("-j", "1")
    cold, warm = sorted(first.runs, key=lambda run: -run["liveAgentCostUsd"])
    assert first.code == 0, first
    assert cold["liveAgentCostUsd"] > 1.5 * warm["liveAgentCostUsd"]
    assert abs(cold["use"]["costUsd"] - warm["use"]["costUsd"]) < 1e-4
    assert abs(cold["use"]["costUsd"] / cold["liveAgentCostUsd"] - 1) < 0.02

    evalgate.write(table("cc", "bb", "aa"), {"evals/evalgate.yaml": "budget_usd: 0.001\n"})
    second = evalgate.run("--base", first.folder / "aggregate-result.json")
    assert [run["source"] for run in second.runs] == ["reused", "reused", "live"]
    assert [run["use"] for run in second.runs[:2]] == [run["use"] for run in first.runs]
    assert [case["verdict"]["change"]["status"] for case in second.document["cases"]] == ["unchanged"] * 2 + ["new"]
    assert (second.code, second.stdout.count("over the budget of $0.001")) == (1, 3), second
