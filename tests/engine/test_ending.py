"""Whose doing an ending was, decided without Claude Code."""

import asyncio
import logging
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest

from evalgate.agent.live_trace import LiveTrace
from evalgate.agent.plugin_faults import hook_faults
from evalgate.engine import ending
from evalgate.errors import RetryRun, Unscored, UserError
from evalgate.formats.trace import Trace
from evalgate.gateway.session import Rejection
from evalgate.providers.faults import Outage
from evalgate.sandbox.box import Finished, SandboxFailed
from tests.support import lines
from tests.virtual_time import run_in_virtual_time

CASE = SimpleNamespace(timeout_seconds=20, max_turns=3)
REPLY = {"type": "assistant", "message": {"model": "m", "content": [{"type": "text", "text": "ok"}]}}
OWN_WORDS = {"type": "assistant", "message": {"model": "<synthetic>", "content": [{"type": "text", "text": "No."}]}}
SUCCESS = {"type": "result", "subtype": "success", "is_error": False}
API_ERROR = SUCCESS | {"is_error": True, "result": "API Error: 400", "terminal_reason": "api_error"}
BLOCKED = {"type": "system", "subtype": "informational", "prevent_continuation": True}


def explain(*events, stop=None, code=0, rejection=None, outgrew_context=False):
    rejections = {"caller": rejection} if rejection else {}
    session = SimpleNamespace(
        rejections=rejections,
        outgrew_context=outgrew_context,
        turns=SimpleNamespace(played={}),
        agent_got_a_reply=False,
    )
    return ending.explain_ending(CASE, session, stop, Trace(lines(*events)), Finished(code, ""))


def test_the_agents_own_endings_are_graded():
    assert explain(REPLY, SUCCESS) == explain(REPLY, SUCCESS, stop="answered", code=143) == ending.Ending()
    assert explain(REPLY, stop="timeout", code=137).limit_hit == "timeout"
    assert explain(REPLY, SUCCESS | {"subtype": "error_max_turns"}).limit_hit == "max_turns"
    assert explain(REPLY, API_ERROR, code=1, outgrew_context=True).error == "API Error: 400"
    assert explain(BLOCKED, SUCCESS) == ending.Ending()


@pytest.mark.parametrize(
    ("events", "options"),
    [([], {"stop": "timeout"}), ([SUCCESS], {}), ([OWN_WORDS, API_ERROR], {"outgrew_context": True, "code": 1})],
)
def test_a_run_with_no_model_turn_is_never_graded(events, options):
    with pytest.raises(UserError, match="before the model's first reply"):
        explain(*events, **options)


@pytest.mark.parametrize(("events", "code"), [([REPLY], 137), ([REPLY, SUCCESS], 1), ([REPLY, API_ERROR], 1)])
def test_an_ending_without_evidence_against_the_agent_is_tried_again(events, code):
    with pytest.raises(SandboxFailed):
        explain(*events, code=code)


@pytest.mark.parametrize(("chosen_by", "kind"), [("operator", Outage), ("case", UserError), (None, Unscored)])
def test_an_unknown_model_stops_as_much_as_shares_it(chosen_by, kind):
    with pytest.raises((Unscored, UserError)) as raised:
        explain(REPLY, SUCCESS, rejection=Rejection("HTTP 404", True, chosen_by))
    assert raised.type is kind


def attempts_after(*faults):
    asked, remaining = [], iter(faults)

    async def attempt(alone):
        asked.append(alone)
        if fault := next(remaining, None):
            raise fault

    async def scenario():
        (error,) = await asyncio.gather(ending.with_retries(attempt, lambda _: None), return_exceptions=True)
        return asked, error and error.reason

    return run_in_virtual_time(scenario())


def test_a_starved_run_gets_the_machine_to_itself_once_and_is_then_unscored():
    assert attempts_after(ending.starved_timer()) == ([False, True], None)
    assert attempts_after(*[ending.starved_timer()] * 9) == ([False, True], "machine_overloaded")
    assert attempts_after(*[RetryRun("cut")] * 9) == ([False] * 4, "provider_error")
    assert attempts_after(*[SandboxFailed("gone")] * 9) == ([False] * 4, "sandbox_error")
    assert attempts_after(Unscored("cost_ceiling", "")) == ([False], "cost_ceiling")


def test_a_bug_of_ours_is_named_as_one_and_its_traceback_is_logged():
    records, handler, logger = [], logging.Handler(), logging.getLogger(ending.__name__)
    handler.emit = records.append
    logger.addHandler(handler)
    run = ending.failed_run(error := KeyError("oops"))
    logger.removeHandler(handler)
    assert (run.score, run.unscored_reason, records[0].exc_info[1]) == (None, "internal_error", error)
    assert "bug in evalgate" in run.error


def tool_result(text, details):
    message = {"content": [{"type": "tool_result", "content": text}]}
    return {"type": "user", "message": message, "tool_use_result": details}


def hook_response(event="PreToolUse", **more):
    return {"type": "system", "subtype": "hook_response", "hook_name": event, "hook_event": event, **more}


@pytest.mark.parametrize(
    ("events", "fired"),
    [
        ([tool_result("Command did not complete within its 120s timeout", {"stdout": ""})], True),
        ([tool_result("Exit code 1\nError: Test timed out in 5000ms.", "Error")], True),
        ([hook_response(outcome="cancelled")], True),
        ([{"type": "system", "subtype": "init", "mcp_servers": [{"name": "db", "status": "failed"}]}], True),
        ([tool_result("Exit code 1\nplugins: timeout-2.1\n1 failed", "Error")], False),
        ([tool_result("raise TimeoutError", {"type": "text", "file": {}})], False),
        ([SUCCESS, hook_response(outcome="cancelled")], False),
    ],
)
def test_a_timer_counts_against_the_machine_only_if_it_fired_while_the_run_was_starved(events, fired):
    for starved in (True, False):
        output = LiveTrace(lambda starved=starved: starved, ending.timer_fired)
        output.feed(lines(*events).encode())
        assert output.timer_fired_while_starved == (fired and starved)


def test_graders_see_no_hook_events_that_the_peer_leaves_out():
    start, guard = hook_response("SessionStart", outcome="success"), hook_response(outcome="error")
    output = LiveTrace(lambda: False, ending.timer_fired)
    for byte in (lines(start, guard, REPLY) + '{"half').encode():
        output.feed(bytes([byte]))
    assert (output.take_text(), output.hook_errors) == (lines(start, REPLY) + '{"half', [guard])


IMPORT_FAILS = (
    "Traceback (most recent call last):\n  File \"{}/a.py\", line 1\nModuleNotFoundError: No module named 'x'"
)


@pytest.mark.parametrize(
    ("code", "stderr", "kind", "fix"),
    [
        (127, "/bin/sh: 1: deno: not found", "hook_not_started", "--dockerfile"),
        (127, "env: 'bash\\r': No such file or directory", "hook_not_started", "line endings"),
        (126, "/bin/sh: 1: /plugins/demo/guard.sh: Permission denied", "hook_not_started", "chmod +x"),
        (2, "python3: can't open file '/plugins/demo/gone.py': [Errno 2]", "hook_not_started", "Correct"),
        (2, "/plugins/demo/guard.sh: line 3: syntax error near `fi'", "hook_not_started", "Correct its script"),
        (1, "Error occurred while executing hook command: Executable not found", "hook_not_started", "Correct"),
        (1, IMPORT_FAILS.format("/plugins/demo"), "hook_not_started", "library"),
        (1, "Error: Cannot find module '/plugins/demo/a.js'\n code: 'MODULE_NOT_FOUND'", "hook_not_started", "library"),
        (1, "npm error code E403\nnpm error 403 Forbidden", "hook_not_started", "downloads"),
        (1, IMPORT_FAILS.format("/sandbox/home/cwd"), "hook_crashed", ""),
        (1, "KeyError: 'tool_input'", "hook_crashed", ""),
        (2, "Using CPython 3.13\nerror: `/plugins/demo/.venv`: Read-only file system", "hook_not_started", "DATA"),
        (1, "OSError: Read-only file system: '/plugins/demo/log'", "hook_crashed", "DATA"),
        (1, "npm warn exec will be installed\nnpm error code E403", "hook_not_started", "downloads"),
        (2, "usage: g.py [-h]\ng.py: error: unrecognized arguments: --typo", "hook_not_started", "Correct"),
        (0, "/plugins/demo/g.sh: line 1: yq: command not found", "hook_lacks_program", "--dockerfile"),
        (0, "/sandbox/home/cwd/build.sh: line 1: yq: command not found", None, ""),
        (0, "Checked 3 files.", None, ""),
        (2, 'File "/plugins/demo/lint.py", line 3\n  File "/sandbox/home/cwd/a.py"\nSyntaxError: bad', None, ""),
        (2, "Blocked: rm -rf is not allowed", None, ""),
        (2, "The tests fail:\n" + IMPORT_FAILS.format("/sandbox/home/cwd"), None, ""),
        (2, "Blocked: /sandbox/home/cwd/a.py has a SyntaxError. See /plugins/demo/rules.md", None, ""),
    ],
)
def test_a_hook_that_cannot_start_is_told_from_one_that_crashes_or_blocks(code, stderr, kind, fix):
    events = [hook_response(outcome="error" if code else "success", exit_code=code, stderr=stderr)] * 3
    faults = hook_faults(events, "", [PurePosixPath("/plugins/demo")], contained=True)
    assert [fault.kind for fault in faults] == ([kind] if kind else [])
    assert all(fix in (fault.fix or "") and "/plugins/demo" not in fault.stderr for fault in faults)


def test_two_hooks_of_one_event_are_both_named_with_both_ends_of_their_output():
    outputs = ["first", "start" + "." * 5000 + "end"]
    events = [hook_response(outcome="error", exit_code=1, stderr=output) for output in outputs]
    first, second = (fault.stderr for fault in hook_faults(events, "", [], contained=True))
    assert (first, second[:5], second[-3:], len(second) < 1100) == ("first", "start", "end", True)
