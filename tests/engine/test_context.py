"""What a case can set up for its runs, in both sandboxes."""

import json

import pytest

from evalgate.scripted import Reply, ToolUse
from tests.support import JUDGED, case, has_plugin, hook, steps

BOTH_ARMS = ("--ablation", "with-without")


def test_the_plugin_is_in_one_arm_only(evalgate, api, sandbox):
    evalgate.write(case("one", {"name": "helped", "type": "regex", "pattern": "helped"}, JUDGED))
    api.script = lambda request: steps(last="helped" if has_plugin(request) else "no")(request)
    result = evalgate.run("--sandbox", sandbox, *BOTH_ARMS)
    assert result.code == 0
    assert result.cases["one"]["aggregates"]["delta"] == 0.5
    assert f"Sandbox: {sandbox}" in result.stderr
    assert result.document["suite"]["sandbox"] == sandbox
    assert result.document["costUsd"] == pytest.approx(api.bill)
    assert sum(run["costUsd"] for run in result.runs) == pytest.approx(api.bill)
    judges = [request for request in api.requests if not request.is_agent]
    assert len(judges) == 4
    assert sum(run["judgeCostUsd"] for run in result.runs) == pytest.approx(sum(request.cost for request in judges))
    assert list(evalgate.tmp.glob("*/*")) == []


def test_scaffold_inputs_variables_and_system_prompt_reach_the_run(evalgate, api, sandbox):
    evalgate.write(
        case(
            "one",
            {"name": "seeded", "type": "regex", "pattern": "^a fixture$", "target": {"source": "file", "path": "seed"}},
            {"name": "only-new", "type": "regex", "pattern": "^new.txt$", "target": "files"},
            context={"scaffold_script": "setup.sh", "add_dirs": ["notes"]},
            env={"EVAL_OWN": "from-case"},
            append_system_prompt="Speak softly.",
            allowed_tools=["Read"],
        ),
        {"evals/one/setup.sh": '\ufeffcp "$(dirname "$0")/../shared.txt" seed\r\n', "evals/shared.txt": "a fixture"},
        {"evals/one/notes/n.txt": "a note"},
        hook("echo saw $EVAL_OWN $EVAL_OPERATOR"),
    )

    def script(request):
        folder = next(word for word in (request.text + request.system_text).split() if word.endswith("inputs/notes"))
        calls = (
            ToolUse("Read", {"file_path": f"{folder}/n.txt"}),
            ToolUse("Write", {"file_path": "new.txt", "content": ""}),
        )
        return steps(Reply(*calls))(request)

    api.script = script
    result = evalgate.run("--sandbox", sandbox, "--scaffold", "--allow-tools", "Write", EVAL_OPERATOR="from-operator")
    assert result.code == 0
    assert "Speak softly." in api.requests[0].system_text
    assert "saw from-case from-operator" in api.requests[0].text
    assert "a note" in api.requests[1].tool_results[0]


def test_a_history_file_is_continued_and_left_alone(evalgate, api, sandbox):
    common = {"sessionId": "11111111-1111-4111-8111-111111111111", "timestamp": "2026-01-01T00:00:00.000Z"}
    said = {"role": "assistant", "id": "m", "model": "claude-sonnet-5", "content": [{"type": "text", "text": "Noted."}]}
    lines = [
        {"type": "user", "uuid": "u1", "parentUuid": None, "message": {"role": "user", "content": "I am Ada."}},
        {"type": "assistant", "uuid": "u2", "parentUuid": "u1", "message": said},
    ]
    history = "".join(json.dumps(line | common) + "\n" for line in lines)
    evalgate.write(case(context={"history_file": "h.jsonl"}), {"evals/one/h.jsonl": history})
    assert evalgate.run("--sandbox", sandbox).code == 0
    assert "I am Ada." in api.requests[0].text
    assert "Do one." in api.requests[0].text
    assert sorted(path.name for path in (evalgate.plugin / "evals/one").iterdir()) == ["case.yaml", "h.jsonl"]


def test_mocks_replace_the_plugins_servers(evalgate, api, sandbox):
    evalgate.write(
        case(
            "one",
            {
                "name": "asked",
                "type": "regex",
                "pattern": "Filed crash.*It is fine",
                "flags": "s",
                "target": "mock_calls",
            },
        ),
        {".mcp.json": {"mcpServers": {"tracker": {"command": "false"}}}},
        {
            "evals/mocks/tracker/file.md": "Filed {{input.title}}",
            "evals/mocks/tracker/ask.md": "---\ntype: agent\n---\nPlay.",
        },
    )
    calls = ToolUse("mcp__plugin_demo_tracker__file", {"title": "crash"}), ToolUse("mcp__plugin_demo_tracker__ask")
    api.script = steps(*map(Reply, calls))
    result = evalgate.run("--sandbox", sandbox)
    assert result.code == 0
    assert "mcp__plugin_demo_tracker__file" in api.requests[0].text
    assert api.requests[1].tool_results[0].startswith("Filed crash")
    assert result.runs[0]["mocks"]["calls"]["costUsd"] > 0
    assert (result.folder / "mock-recordings/ADOPT.txt").exists()


def test_a_breached_expectation_stops_the_run_at_once(evalgate, api):
    evalgate.write(case(), {"evals/mocks/solo/file.md": "---\nexpect:\n  title: string\n---\nFiled"})
    api.script = steps(Reply(ToolUse("mcp__solo__file", {"title": 1})))
    run = evalgate.run().runs[0]
    assert (run["score"], run["error"], run["aborted"]["tool"], run["graders"]) == (0, None, "file", [])
    assert len(api.requests) == 1


SERVER = """
import json, sys
info = {"name": "real", "version": "1"}
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
    "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "from " + sys.argv[1]}]},
}
for message in map(json.loads, sys.stdin):
    result = results.get(message["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


@pytest.mark.parametrize(
    ("flags", "answers"),
    [
        ((), ["from a mock", "No such tool"]),
        (("--allow-real-servers",), ["from a mock", "from b"]),
        (("--mocks", "off", "--sandbox", "docker"), ["from a", "from b"]),
    ],
)
def test_real_servers_start_only_when_allowed(evalgate, api, flags, answers, request):
    if "docker" in flags:
        request.getfixturevalue("docker_engine")
    servers = {name: {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py", name]} for name in "ab"}
    evalgate.write(
        case(), {".mcp.json": {"mcpServers": servers}, "server.py": SERVER, "evals/mocks/a/ping.md": "from a mock"}
    )
    api.script = steps(*(Reply(ToolUse(f"mcp__plugin_demo_{name}__ping")) for name in "ab"))
    evalgate.run(*flags, "--allow-tools", "mcp__plugin_demo_a__*", "mcp__plugin_demo_b__*")
    first, second = api.requests[-1].tool_results
    assert first.splitlines()[0] == answers[0]
    assert answers[1] in second


def test_user_config_is_set_and_sensitive_values_are_kept_out_of_results(evalgate, api):
    option = {"type": "string", "title": "t", "description": "d"}
    manifest = {"name": "demo", "userConfig": {"region": option, "token": option | {"sensitive": True}}}
    grader = {"name": "has-it", "type": "regex", "pattern": "token is hunt"}
    evalgate.write(case("one", grader), {".claude-plugin/plugin.json": manifest}, hook("env | grep _PLUGIN_OPTION"))
    api.script = steps(last="ok, the token is hunter2-hunter2")
    result = evalgate.run("--user-config", "region=eu west", "--user-config", "demo.token=hunter2-hunter2")
    assert "CLAUDE_PLUGIN_OPTION_REGION=eu west" in api.requests[0].text
    assert "CLAUDE_PLUGIN_OPTION_TOKEN=hunter2-hunter2" in api.requests[0].text
    assert "[redacted]" in (result.folder / result.runs[0]["tracePath"]).read_text()
    assert (result.code, evalgate.leaks("hunter2", result)) == (0, [])
    assert "Did you mean region?" in evalgate.run("--user-config", "regoin=eu").stderr
    assert "8 characters" in evalgate.run("--user-config", "token=test").stderr


def test_scoped_rules_hold(evalgate, api, docker_engine):
    evalgate.write(case("one", {"name": "f", "type": "regex", "pattern": "^allowed\nout/b$", "target": "files"}))
    shell = (ToolUse("Bash", {"command": command}) for command in ("touch allowed", "cp allowed refused"))
    writes = (ToolUse("Write", {"file_path": path, "content": "x"}) for path in ("out/b", "elsewhere"))
    api.script = steps(*map(Reply, (*shell, *writes)))
    result = evalgate.run("--sandbox", "docker", "--allow-tools", "Bash(touch *)", "Write(out/**)")
    assert (result.code, result.runs[0]["failedToolCalls"]) == (0, 2)


def test_a_subagents_calls_count_and_are_paid_for(evalgate, api):
    evalgate.write(case("one", {"name": "globbed", "type": "tool_used", "tool": "Glob", "max": 1}))
    delegate = ToolUse("Agent", {"description": "d", "prompt": "Look.", "run_in_background": False})
    api.script = lambda request: steps(
        Reply(ToolUse("Glob", {"pattern": "*"}) if request.prompt == "Look." else delegate)
    )(request)
    result = evalgate.run()
    assert (result.code, len(api.requests)) == (0, 4)
    assert result.runs[0]["costUsd"] == pytest.approx(api.bill)


def test_a_judge_alias_means_what_claude_code_takes_it_for(evalgate, api):
    evalgate.write(case("one", JUDGED))
    api.script = steps()
    assert evalgate.run(EVALGATE_JUDGE_MODEL="").code == 0
    assert api.requests[-1].model.startswith("claude-haiku-")


def test_links_work_in_the_sandbox_and_what_is_withheld_is_named_on_reuse_too(evalgate, api, docker_engine):
    evalgate.write(
        case(context={"add_dirs": ["notes"]}),
        {"tool/bin/cli": 'cat "$(dirname "$(readlink -f "$0")")/../lib"', "tool/lib": "from-lib", ".env": "A=1"},
        {"evals/one/notes/real": ""},
        hook('bash "$CLAUDE_PLUGIN_ROOT/cli"; readlink /sandbox/inputs/notes/alias; ls -d /sandbox/inputs/notes/*/'),
    )
    (evalgate.plugin / "cli").symlink_to("tool/bin/cli")
    (evalgate.plugin / "evals/one/notes/alias").symlink_to("real")
    (evalgate.plugin / "evals/one/notes/empty").mkdir()
    for source in ("live", "reused"):
        result = evalgate.run("--sandbox", "docker")
        assert result.runs[0]["source"] == source
        assert "Runs do not get .env" in result.stdout
    assert "from-libreal\n/sandbox/inputs/notes/empty/" in api.requests[0].text
