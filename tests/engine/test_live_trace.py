"""A request can reach the gateway before the output that Claude Code printed ahead of it."""

import asyncio

import pytest

from evalgate.agent.live_trace import LiveTrace
from tests.support import lines
from tests.virtual_time import run_in_virtual_time

RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call", "content": "Started."}]}
ENDED = "<task-notification>\n<task-id>a1</task-id>\n<status>completed</status>\n</task-notification>"
GOES_ON = "<task-notification>\n<task-id>a1</task-id>\n<event>A line.</event>\n</task-notification>"
REPLY = {"role": "assistant", "content": "Wait."}


def tasks(*names):
    return {"type": "system", "subtype": "background_tasks_changed", "tasks": [{"task_id": name} for name in names]}


def said(text):
    return {"role": "user", "content": text}


def catch_up(messages, printed, late, lag):
    """Whether the trace caught up, and whether it then shows a background task."""
    output = LiveTrace(lambda: False, lambda _: False)

    async def wait():
        output.feed(lines(*printed).encode())
        asyncio.get_running_loop().call_later(lag, output.feed, lines(*late).encode())
        return await output.catch_up(messages), output.has_background_tasks

    return run_in_virtual_time(wait())


@pytest.mark.parametrize(("lag", "expected"), [(1, (True, True)), (60, (False, False))])
def test_a_task_that_has_just_started_is_waited_for(lag, expected):
    late = [tasks("a1"), {"type": "user", "message": RESULT}]
    assert catch_up([REPLY, RESULT], [], late, lag) == expected


@pytest.mark.parametrize(("lag", "expected"), [(1, (True, False)), (60, (False, True))])
def test_a_task_that_has_just_ended_is_waited_for(lag, expected):
    assert catch_up([REPLY, said(ENDED)], [tasks("a1")], [tasks()], lag) == expected


@pytest.mark.parametrize("messages", [[REPLY, said(GOES_ON)], [RESULT, said(ENDED), REPLY, said("Go on.")]])
def test_a_task_that_goes_on_and_earlier_turns_are_not_waited_for(messages):
    assert catch_up(messages, [tasks("a1")], [tasks()], 1) == (True, True)
