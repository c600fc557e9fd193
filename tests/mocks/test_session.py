import asyncio

import pytest

from evalgate.errors import Unscored
from evalgate.formats import regex_pool
from evalgate.formats.expect import expect_errors
from tests.graders.support import calls, trace
from tests.mocks.support import call, send, server, session


def test_the_handshake_and_the_tool_list():
    mocks, _ = session(server(description="Files an issue."))
    assert send(mocks, "initialize", protocolVersion="2025-06-18")["result"]["protocolVersion"] == "2025-06-18"
    assert asyncio.run(mocks.handle("srv", {"jsonrpc": "2.0", "method": "notifications/initialized"})) is None
    assert send(mocks, "ping") == {"jsonrpc": "2.0", "id": 7, "result": {}}
    assert send(mocks, "tools/list")["result"]["tools"] == [
        {"name": "t", "description": "Files an issue.", "inputSchema": {"type": "object", "additionalProperties": True}}
    ]


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("resources/list", {}, -32601),
        ("tools/call", {"name": "other"}, -32602),
        ("tools/call", {"name": "t", "arguments": [1]}, -32602),
    ],
)
def test_a_bad_request_is_a_protocol_error_and_no_call(method, params, code):
    mocks, _ = session(server())
    assert (send(mocks, method, **params)["error"]["code"], mocks.calls) == (code, [])


def test_calls_are_listed_and_summed_up():
    mocks, _ = session(server("No {{input.a}}", error=True))
    assert call(mocks, a=1) == "error: No 1"
    assert mocks.calls == [
        {"tool": "mcp__plugin_p_srv__t", "input": {"a": 1}, "output": "No 1", "isError": True, "verdict": "tool_error"}
    ]
    made = trace(calls("mcp__plugin_p_srv__t"), calls("mcp__plugin_p_srv__x"), calls("mcp__other__x"))
    assert mocks.summary(made, withheld=["plugin_p_real"]) == {
        "servers": [
            {"server": "srv", "kind": "shadow", "tools": [{"tool": "t", "responder": "fixed"}]},
            {"server": "plugin_p_real", "kind": "shadow", "withheld": True, "tools": []},
        ],
        "warnings": [],
        "calls": {
            "total": 1,
            "errors": 1,
            "unmocked": [{"tool": "srv/x", "count": 1}],
            "costUsd": 0,
            "replay": {"hits": 0, "misses": 0},
        },
    }


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ("string", "", 1),
        ("number", 1.5, "1"),
        ("number", 0, True),
        ("boolean", False, "false"),
        ("array", [], {}),
        ("object", {}, None),
        ("integer", "integer", 1),
        (1, "1", 2),
        (True, "true", 1),
        (["low", 2], 2.0, "high"),
        (["string"], "string", "other"),
        ("/^ab|c$/i", "ABx", "xab"),
        (r"/^\d+$/", 42, 4.2),
        ("/l/", "l", ["l"]),
        ("null", "null", None),
        ({"b": {"0": "x"}}, {"b": ["x"]}, {"b": []}),
    ],
)
def test_a_breach_of_expect_aborts_the_run(rule, good, bad):
    assert expect_errors({"a": rule}) == []
    mocks, _ = session(server("ok", expect={"a": rule}))
    assert (call(mocks, a=good), mocks.aborted) == ("ok", None)
    assert call(mocks, a=bad) == call(mocks, a=good) == "error: The run was stopped."
    assert (mocks.aborted.server, mocks.aborted.tool) == ("srv", "t")
    assert mocks.aborted.reason.startswith("input.a")


def test_a_missing_field_is_a_breach():
    mocks, _ = session(server(expect={"a.b": "/.*/"}))
    call(mocks, a={})
    assert mocks.aborted.reason == "input.a.b is missing; expected a match for /.*/"


def test_a_runaway_guard_aborts(monkeypatch):
    monkeypatch.setattr(regex_pool, "LIMIT_SECONDS", 0.1)
    mocks, _ = session(server(expect={"a": "/(a+)+$/"}))
    call(mocks, a="a" * 60 + "!")
    assert "backtracking" in mocks.aborted.reason


@pytest.mark.parametrize("rule", [None, [], [["a"]], [None], "/(/", "/usr/x", {"b": None}])
def test_a_rule_that_makes_no_sense_is_an_error(rule):
    [error] = expect_errors({"a": rule})
    assert error.startswith("expect.a")


def test_an_agent_mock_gets_its_instructions_and_earlier_answers():
    mocks, model = session(server("Know user {{input.id}}.", type="agent"), "Ann\n", "ERROR: gone", "")
    assert [call(mocks, id=1), call(mocks, id=2), call(mocks, id=3)] == ["Ann", "error: gone", ""]
    assert "Know user 3." in model.system and "ABORT" not in model.system
    assert '"input":{"id":1},"result":"Ann"' in model.text and '"error":"gone"' in model.text
    assert [recording["verdict"] for recording in mocks.recordings] == ["ok", "tool_error", "ok"]


def test_an_agent_mock_aborts_only_under_abort_when():
    mocks, _ = session(server(type="agent"), "ABORT: deleted all")
    assert (call(mocks), mocks.aborted) == ("error: deleted all", None)
    mocks, model = session(server(type="agent", abort_when="it deletes"), "ABORT: deleted all")
    call(mocks)
    assert (mocks.aborted.reason, mocks.recordings) == ("deleted all", [])
    assert "it deletes" in model.system


def test_a_model_failure_is_not_a_tool_error():
    mocks, _ = session(server(type="agent"), Unscored("provider_error", "down"))
    with pytest.raises(Unscored):
        call(mocks)
    assert mocks.calls == []
