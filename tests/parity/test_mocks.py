"""Mock files and calls of their tools, through both programs."""

import json
import shutil

from evalgate.scripted import Reply, ToolUse
from tests.parity.programs import OURS, PEER, both, evaluate
from tests.parity.situations import REFUSED, Differs, case_yaml, regex, surprises
from tests.support import steps

TOOL = "mcp__plugin_p_srv__"
ERROR, ABORTED = "a tool error", "aborted"
NAMES = "Spaces and other scripts in templates"
NO_OUTPUT = f"({TOOL}t completed with no output)"
FINISHED = {"finished": regex("finished")}
DECLARED = {".mcp.json": '{"mcpServers": {"srv": {"command": "false"}}}'}
INPUT = {"s": "é {{input.n}}", "n": 1.5, "t": True, "z": None, "l": [1, {"k": "v"}], "id": "one", "up": "../t"}


def mock(body="ok", **keys):
    return "---\n" + "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()) + f"---\n{body}\n"


def guard(rule, value, expected):
    return mock(expect={"a": rule}), {"a": value}, expected


# The mock's file, the call's input, and what the agent gets.
SHARING_A_RUN = [
    ("plain", {}, "plain"),
    ("---\n---\n\n indented\n\nlast\n\n\n", {}, "indented\n\nlast"),
    (" indented\n\n", {}, " indented"),
    ("\ufeff---\r\ntype: fixed\r\n---\r\nwindows\r\n", {}, "windows"),
    (mock("{{input.s}}"), INPUT, "é {{input.n}}"),
    (mock("{{input.n}} {{input.t}} {{input.z}} {{input.l}}"), INPUT, '1.5 true null [1,{"k":"v"}]'),
    (mock("{{ input.l.1.k }}"), INPUT, "v"),
    (mock("[{{input.absent}}{{input.l.5}}{{input.s.x}}]"), INPUT, "[]"),
    (mock("{{input}} {{foo}} {{input.l[0]}}"), INPUT, "{{input}} {{foo}} {{input.l[0]}}"),
    (mock('{"n":{{input.n}}}'), INPUT, '{"n":1.5}'),
    (mock("{{input.a-b}} {{input.a_b}}"), {"a-b": 1, "a_b": 2}, "1 2"),
    (mock("{{input.größe}}"), {"größe": 1}, Differs(NAMES, "{{input.größe}}", "1")),
    (mock("<{{file:fixtures/one.txt}}>"), {}, "<first {{input.id}}\n>"),
    (mock("<{{ file:fixtures/{input.id}.txt }}>"), INPUT, "<first {{input.id}}\n>"),
    (mock("{{file:fixtures/layered.txt}}"), {}, "case"),
    (mock("{{file:fixtures/{input.id}.txt}}"), {"id": "deep/two"}, ERROR),
    (mock("{{file:fixtures/{input.id}.txt}}"), {"id": "two words"}, Differs(NAMES, ERROR, "spaced")),
    (mock("{{file:fixtures/{input.id}.txt}}"), {"id": "absent"}, ERROR),
    (mock("{{file:fixtures/{input.id}.txt}}"), {}, ERROR),
    (mock("{{file:fixtures/{input.up}.txt}}"), INPUT, ERROR),
    (mock("{{file:../../case.yaml}}"), {}, ERROR),
    (mock("{{file:t0.md}}"), {}, Differs("A mock file used as a fixture", "plain", ERROR)),
    (mock("no", error=True), {}, ERROR),
    (mock("Answer SAY<played {{input.id}}>", type="agent"), INPUT, "played one"),
    guard("string", "", "ok"),
    guard("number", 1.5, "ok"),
    guard("boolean", False, "ok"),
    guard("array", [], "ok"),
    guard("object", {}, "ok"),
    guard("integer", "integer", "ok"),
    guard(1, "1", "ok"),
    guard("true", True, "ok"),
    guard(["low", 2], 2, "ok"),
    guard("/B.D/i", "abcde", "ok"),
    guard(r"/^\d+$/", 42, "ok"),
    guard("/a/b.txt", "/a/b.txt", "ok"),
    guard({"b": {"c": "string"}}, {"b": {"c": "x"}}, "ok"),
    (mock(expect={"l.1.k": "v"}), INPUT, "ok"),
]
ALONE = [
    guard("number", "1", ABORTED),
    guard("object", [], ABORTED),
    guard(["string", "/x/"], "x", ABORTED),
    guard("/^b/", "ab", ABORTED),
    guard("/x/", ["x"], ABORTED),
    guard("null", None, ABORTED),
    (mock(expect={"a": "string"}), {}, ABORTED),
    guard(None, 1, REFUSED),
    guard("/usr/x", "/usr/x", REFUSED),
    guard("/^(a|b)$/", "a", Differs("Groups and alternatives in an `expect` regex", REFUSED, "ok")),
    (mock("SAY<ABORT: wrong>", type="agent", abort_when="always"), {}, ABORTED),
    (mock("SAY<ABORT: wrong>", type="agent"), {}, ERROR),
    (mock("SAY<ERROR: down>", type="agent"), {}, ERROR),
    (mock("SAY<>", type="agent"), {}, Differs("An agent mock's empty answer", REFUSED, NO_OUTPUT)),
    (mock(type="agent", error=True), {}, REFUSED),
    (mock(colour="red"), {}, REFUSED),
]
LAYERS = {
    "evals/mocks/srv/suite.md": "suite",
    "evals/mocks/srv/replaced.md": "suite",
    "evals/mocks/srv/inherited.md": "{{file:fixtures/layered.txt}}",
    "evals/mocks/srv/fixtures/layered.txt": "suite",
    "evals/mocks/srv/fixtures/below.txt": "below",
    "evals/shared/mocks/srv/replaced.md": "case",
    "evals/shared/mocks/srv/reaching.md": "{{file:fixtures/{input.id}.txt}}",
    "evals/shared/mocks/srv/_server.md": mock("SAY<whole server>", type="agent", tools=["any"]),
    "evals/shared/mocks/srv/fixtures/layered.txt": "case",
    "evals/shared/mocks/srv/fixtures/one.txt": "first {{input.id}}\n",
    "evals/shared/mocks/srv/fixtures/two words.txt": "spaced",
    "evals/shared/mocks/srv/fixtures/deep/two.txt": "second",
    "evals/shared/mocks/srv/t.txt": "beside",
}
FROM_LAYERS = {
    "suite": "suite",
    "replaced": "case",
    "inherited": "suite",
    "reaching": ERROR,
    "any": "whole server",
    "unmocked": ERROR,
}

# By case and tool.
SITUATIONS = {("shared", f"t{number}"): situation for number, situation in enumerate(SHARING_A_RUN)}
SITUATIONS |= {("shared", tool): (None, {"id": "below"}, expected) for tool, expected in FROM_LAYERS.items()}
SITUATIONS |= {(f"alone-{number}", "t"): situation for number, situation in enumerate(ALONE)}
EXPECTED = {(*key, repr(text), repr(arguments)): expected for key, (text, arguments, expected) in SITUATIONS.items()}


def calling(calls_by_prompt):
    def script(request):
        if not request.is_agent:
            return Reply(request.system_text.partition("SAY<")[2].partition(">")[0])
        calls = [ToolUse(TOOL + tool, arguments) for tool, arguments in calls_by_prompt(request.prompt)]
        loading = ToolUse("ToolSearch", {"query": "select:" + ",".join(call.name for call in calls)})
        return [Reply(loading), Reply(*calls), Reply("finished")][request.turn]

    return script


def answers(evaluated, prompt):
    """Each call's tool, with what the agent was told."""
    last = [request for request in evaluated.requests if request.is_agent and request.prompt == prompt][-1]
    results = zip(last.blocks("user", "tool_result"), last.tool_results, strict=True)
    told = {block["tool_use_id"]: ERROR if block.get("is_error") else text for block, text in results}
    return [(call["name"].removeprefix(TOOL), told[call["id"]]) for call in last.tool_calls[1:]]


def observe(evaluated, name):
    folder, tool, *_ = name
    run = evaluated.run(folder)
    if run and run.get("aborted"):
        assert (run["score"], run["error"], run["graders"]) == (0, None, [])
        assert (run["aborted"]["server"], run["aborted"]["tool"]) == ("srv", tool)
        return ABORTED
    return dict(answers(evaluated, folder))[tool] if run and run["graders"] else REFUSED


def responders(summary):
    [server] = summary["servers"]
    return {tool["tool"]: tool["responder"] for tool in server["tools"]}


def test_mocks_give_the_same_answers(tmp_path):
    files = DECLARED | LAYERS
    logged = regex(f'^{{"tool":"{TOOL}t0","input":{{}},"output":"plain","verdict":"ok"}}$', "mock_calls", flags="m")
    failed = regex('"output":"no","isError":true,"verdict":"tool_error"}', "mock_calls")
    for (folder, tool), (text, _, _) in SITUATIONS.items():
        files |= case_yaml(folder, folder, {"logged": logged, "failed": failed} if folder == "shared" else FINISHED)
        files |= {f"evals/{folder}/mocks/srv/{tool}.md": text} if text else {}
    script = calling(lambda prompt: [(key[1], found[1]) for key, found in SITUATIONS.items() if key[0] == prompt])
    peer, ours = both(tmp_path, files, script, "--ablation", "none")

    found = surprises(EXPECTED, observe, peer, ours)
    assert not found, found
    assert peer.run("shared")["score"] == ours.run("shared")["score"] == 1
    for folder in "shared", "alone-0":
        theirs, mine = (evaluated.run(folder)["mocks"] for evaluated in (peer, ours))
        assert responders(mine) == responders(theirs)
        assert mine["calls"] | {"costUsd": 0} == theirs["calls"] | {"costUsd": 0}


def test_recordings_of_either_program_answer_with_no_model(tmp_path):
    files = DECLARED | case_yaml("c", "Go", FINISHED) | {"evals/mocks/srv/t.md": mock("Play.", type="agent")}
    agent = calling(lambda _: [("t", {"a": 1}), ("t", {"a": 1}), ("t", {"a": 2})])

    for name, recorder in ("peer", PEER), ("ours", OURS):
        replies = iter(["one", "two", "ERROR: three"])

        def script(request, replies=replies):
            return agent(request) if request.is_agent else Reply(next(replies))

        recorded = evaluate(recorder, tmp_path / name, files, script, ["--ablation", "none"])
        [folder] = recorded.root.glob("evals/results/*/mock-recordings")
        assert "evals/mocks/.replay/srv/" in (folder / "ADOPT.txt").read_text()
        shutil.copytree(folder / "srv", tmp_path / f"{name}-again/plugin/evals/mocks/.replay/srv")

        replayed = evaluate(OURS, tmp_path / f"{name}-again", files, script, ["--ablation", "none"])
        assert answers(replayed, "Go") == [("t", "one"), ("t", "two"), ("t", ERROR)]
        assert replayed.run("c")["mocks"]["calls"]["replay"] == {"hits": 3, "misses": 0}


def test_a_server_is_mocked_under_its_name_in_its_tools(tmp_path):
    tool = "mcp__plugin_p_team_calendar__list"
    files = {
        ".mcp.json": '{"mcpServers": {"team calendar": {"command": "false"}}}',
        "evals/mocks/team_calendar/list.md": "Standup",
        **case_yaml("c", "Go", {"answered": regex(f'"tool":"{tool}".*Standup', "mock_calls")}),
    }
    peer, ours = both(tmp_path, files, steps(Reply(ToolUse(tool))), "--ablation", "none", "--allow-real-servers")
    assert peer.run("c")["score"] == ours.run("c")["score"] == 1
    assert peer.run("c")["mocks"]["servers"] == ours.run("c")["mocks"]["servers"]
