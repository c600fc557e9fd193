"""Cases with `agent.steps`, through the real Claude Code."""

import json

import yaml

from tests.support import case, hook

CONTEXT = json.dumps({"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "Mind the tests."}})
GUARD = "if grep -q '[.]env'; then echo 'Hands off.' >&2; exit 2; fi"
HOOKS = {
    "PreToolUse": [{"matcher": "Write", "hooks": [{"type": "command", "command": GUARD}]}],
    "PostToolUse": [{"matcher": "Write", "hooks": [{"type": "command", "command": f"echo '{CONTEXT}'"}]}],
}


def scripted(name, steps, *graders):
    graders = [{"name": f"grader-{index}", **grader} for index, grader in enumerate(graders)]
    content = {"schema_version": "1.1", "name": name, "agent": {"steps": steps}, "graders": graders}
    return {f"evals/{name}/case.yaml": yaml.safe_dump(content)}


def write(path):
    return {"tool": "Write", "input": {"file_path": path, "content": "x"}}


def used(tool, outcome, **more):
    return {"type": "tool_used", "tool": tool, "outcome": outcome, "min": 1, "max": 1, **more}


def test_steps_meet_the_real_hooks_and_mocks_with_no_key(evalgate, api, sandbox):
    steps = [write(".env"), {"say": "Then this."}, write("${CLAUDE_PROJECT_DIR}/a.txt")]
    steps += [{"tool": "Read", "input": {"file_path": "none"}}, {"tool": "mcp__issues__get"}, {"say": "All ok."}]
    graders = (
        used("Write", "denied", input_match="[.]env", output_match="Hands off"),
        used("Write", "ok"),
        used("Read", "error"),
        {"type": "regex", "target": "hooks", "pattern": "PreToolUse:Write stderr: Hands off"},
        {"type": "regex", "target": "hook_context", "pattern": r"^Mind the tests\.$"},
        {"type": "regex", "target": "tool_results", "pattern": "Seven are open"},
        {"type": "file_exists", "path": "a.txt"},
        {"type": "regex", "pattern": r"^All ok\.$"},
    )
    files = {"hooks/hooks.json": {"hooks": HOOKS}, "evals/mocks/issues/get.md": "Seven are open."}
    evalgate.write(files, scripted("guard", steps, *graders))
    flags = "--sandbox", sandbox, "--allow-tools", "Write", "--ablation", "with-without", "--runs", "3"
    result = evalgate.run(*flags, "--cache", "extend", ANTHROPIC_API_KEY="")
    [run] = result.runs
    assert (result.code, run["source"], run["error"], run["costUsd"], api.requests) == (0, "scripted", None, 0, []), (
        result
    )
    assert "failed tool call" not in result.stdout


def test_scripted_cases_are_scored_where_the_others_lack_a_key(evalgate):
    says_ok = {"type": "regex", "pattern": "ok"}
    evalgate.write(case("live"), scripted("short", [{"say": "ok"}, {"say": "Never said."}], says_ok))
    result = evalgate.run(ANTHROPIC_API_KEY="")
    live, short = result.runs
    assert (live["unscoredReason"], short["score"]) == ("not_recorded", 1), result
    assert short["error"] == "ended after 1 of its 2 steps"
    assert result.code != 0


def test_a_hook_that_needs_a_model_and_a_tool_that_is_not_offered_are_named(evalgate, api):
    judged = {"PreToolUse": [{"matcher": "Glob", "hooks": [{"type": "prompt", "prompt": "Is it safe?"}]}]}
    evalgate.write(
        {"hooks/hooks.json": {"hooks": judged}},
        scripted("asks", [{"tool": "Glob", "input": {"pattern": "*"}}], used("Glob", "ok")),
        scripted("writes", [write("a")], {"type": "regex", "pattern": "Done"}),
    )
    result = evalgate.run()
    [run] = result.runs
    assert (result.code, run["status"], api.requests) == (1, "failed_to_start", []), result
    assert "asked the model" in run["error"]
    assert "a step calls Write, which is not granted" in result.stdout + result.stderr


def test_a_stop_hook_and_a_user_keep_a_script_going_and_any_fall_is_a_regression(evalgate):
    once = """if grep -q '"stop_hook_active":false'; then echo 'Test first.' >&2; exit 2; fi"""
    steps = [{"say": "Early."}, {"say": "Tested."}, {"say": "Early again."}, {"say": "Bye."}]
    replies = {"type": "regex", "target": "replies", "pattern": r"^Tested\.\n\nBye\.$"}
    [(name, text)] = scripted("stops", steps, replies).items()
    evalgate.write(hook(once, "Stop"), {name: text + "user: {replies: More.}\n"})
    before = evalgate.run()
    assert before.code == 0, before

    evalgate.write(hook("true", "Stop"))
    base = before.folder / "aggregate-result.json"
    after = evalgate.run("--base", base, "--fail-on-regression", "--threshold", "0", "--max-runs", "9")
    fallen = after.cases["stops"]
    assert [failure["gate"] for failure in fallen["verdict"]["failures"]] == ["regression"], after
    assert "confirmationRuns" not in fallen
