"""Parts of a plugin that do not work are named, with the real Claude Code."""

from evalgate.scripted import Reply, ToolUse
from tests.support import case, has_plugin, hook, skill, steps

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


def test_a_guard_that_blocks_the_prompt_is_graded_and_named(evalgate, api):
    blocked = {"name": "blocked", "type": "regex", "pattern": "not allowed", "target": "trace"}
    evalgate.write(case("one", blocked), hook("echo not allowed >&2; exit 2", "UserPromptSubmit"))
    result = evalgate.run()
    assert (result.code, api.requests) == (0, [])
    assert "blocked the prompt" in " ".join(result.stdout.split())


DYING_SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "tools/call":
        import missing_driver
    about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
    tools = {"tools": [{"name": "q", "inputSchema": {"type": "object"}}]}
    result = about if message["method"] == "initialize" else tools
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def test_parts_that_fail_only_when_they_are_used_are_named(evalgate, api, docker_engine):
    evalgate.write(
        case(allowed_tools=["Skill", "Bash"]),
        hook("bash ${CLAUDE_PLUGIN_ROOT}/guard.sh", "PreToolUse"),
        skill("state", "State: !`no-such-cli status`"),
        {".mcp.json": {"mcpServers": {"db": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/db.py"]}}}},
        {"db.py": DYING_SERVER, "guard.sh": "tool=$(no-yq .tool_name)\nexit 0\n"},
    )
    tool = "mcp__plugin_demo_db__q"
    api.script = steps(Reply(ToolUse("Skill", {"skill": "demo:state"})), Reply(ToolUse(tool, {})))
    result = evalgate.run("--sandbox", "docker", "--allow-real-servers", "--allow-tools", tool)
    faults = {fault["kind"]: fault["stderr"] for fault in result.runs[0]["pluginFaults"]}
    assert faults.keys() == {"hook_lacks_program", "skill_not_loaded", "server_crashed"}
    assert "no-yq" in faults["hook_lacks_program"]
    assert "no-such-cli" in faults["skill_not_loaded"]
    assert "Connection closed" in faults["server_crashed"]


def test_the_answer_of_a_forked_skill_is_the_models(evalgate, api):
    forked = {"skills/apart/SKILL.md": "---\ndescription: Works apart.\ncontext: fork\n---\nAnswer.\n"}
    evalgate.write(case(prompt="/demo:apart now"), forked)
    assert evalgate.run().runs[0]["score"] == 1


def test_a_plugin_that_is_off_by_default_runs(evalgate, api):
    evalgate.write(case(), {".claude-plugin/plugin.json": {"name": "demo", "defaultEnabled": False}})
    assert evalgate.run().code == 0
    assert has_plugin(api.requests[0])
