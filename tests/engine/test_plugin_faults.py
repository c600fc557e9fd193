"""Parts of a plugin that do not work are named, with the real Claude Code."""

from evalgate.scripted import Reply, ToolUse
from tests.support import case, has_plugin, hook, steps

GLOB = Reply(ToolUse("Glob", {"pattern": "*"}))


def hooks(**commands):
    events = {event: [{"hooks": [{"type": "command", **entry}]}] for event, entry in commands.items()}
    return {"hooks/hooks.json": {"hooks": events}}


def test_a_guard_that_cannot_start_fails_its_case_unless_a_rule_allows_it(evalgate, api, sandbox):
    evalgate.write(case(), hook("no-such-guard", "PreToolUse"))
    api.script = steps(GLOB)
    result = evalgate.run("--sandbox", sandbox)
    assert (result.code, result.runs[0]["score"]) == (1, 1)
    assert "no-such-guard: not found" in " ".join(result.stdout.split())
    evalgate.write({"evals/evalgate.yaml": "allow_hook_failures: true"})
    allowed = evalgate.run("--sandbox", sandbox)
    assert (allowed.code, allowed.runs[0]["pluginFaults"]) == (0, result.runs[0]["pluginFaults"])
    assert len(api.requests) == 2


def test_hooks_that_crash_or_hang_and_a_server_that_dies_are_named_with_their_stderr(evalgate, api):
    evalgate.write(
        case(),
        hooks(
            SessionStart={"command": "echo at-start >&2; exit 1"},
            PreToolUse={"command": "echo before >&2; exit 3"},
            PostToolUse={"command": "sleep 60", "timeout": 1},
            Stop={"command": "sleep 60", "async": True},
            SessionEnd={"command": "echo at-end >&2; exit 1"},
        ),
        {".mcp.json": {"mcpServers": {"my db": {"command": "sh", "args": ["-c", "echo no-database >&2; exit 1"]}}}},
    )
    api.script = steps(GLOB)
    result = evalgate.run("--allow-real-servers")
    faults = {
        fault["name"]: (fault["kind"], fault["stderr"].split("\n")[0]) for fault in result.runs[0]["pluginFaults"]
    }
    assert faults == {
        "SessionStart:startup": ("hook_crashed", "at-start"),
        "PreToolUse:Glob": ("hook_crashed", "before"),
        "PostToolUse:Glob": ("hook_timed_out", ""),
        "SessionEnd": ("hook_crashed", "at-end"),
        "demo:my db": ("server_not_started", "no-database"),
    }
    assert result.code == 0
    assert "no-database" in result.stdout


def test_a_guard_that_blocks_the_prompt_is_graded_and_is_no_fault(evalgate, api):
    blocked = {"name": "blocked", "type": "regex", "pattern": "not allowed", "target": "trace"}
    evalgate.write(case("one", blocked), hook("echo not allowed >&2; exit 2", "UserPromptSubmit"))
    result = evalgate.run()
    assert (result.code, result.runs[0]["pluginFaults"], api.requests) == (0, [], [])


def test_a_plugin_that_is_off_by_default_runs(evalgate, api):
    evalgate.write(case(), {".claude-plugin/plugin.json": {"name": "demo", "defaultEnabled": False}})
    assert evalgate.run().code == 0
    assert has_plugin(api.requests[0])
