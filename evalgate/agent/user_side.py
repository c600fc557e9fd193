"""Carries out the user's side of a conversation: follow-ups, answers to questions and verdicts on plans.

Claude Code stays as confined as in any other run. So it denies the two tools that need a user, though only once their
input has been checked and the plugin's PreToolUse hooks have had their say. The user's response then takes the place of
that denial, in the trace and in every request to the model.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from itertools import count

from evalgate.agent import command
from evalgate.agent.live_trace import LiveTrace
from evalgate.drivers.base import Driver, Response
from evalgate.errors import RetryRun
from evalgate.formats.dialogue import PLAN_TOOL, QUESTION_TOOL, UNANSWERED, USER_TURN
from evalgate.formats.messages import Json, since_last_reply
from evalgate.formats.trace import Event, Trace, blocks_of, text_of
from evalgate.gateway.session import Session
from evalgate.graders.evidence import Ask

_DENIALS = tuple(f"Permission to use {tool} has been denied" for tool in (QUESTION_TOOL, PLAN_TOOL))
_SECONDS_TO_REACT = 60


class UserSide:
    """Connects a driver to one attempt: to Claude Code's input and output, and to its requests at the gateway."""

    def __init__(self, driver: Driver, output: LiveTrace, session: Session, ask: Ask) -> None:
        self._driver, self._output, self._session, self._ask = driver, output, session, ask
        self._input: asyncio.Queue[bytes] = asyncio.Queue()
        # By the id of the call that each responds to.
        self._responses: dict[str, Response] = {}
        self._mode_changed = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()
        output.on_control, session.amend = self._on_control, self._amend

    async def stdin(self) -> AsyncIterator[bytes]:
        while data := await self._input.get():
            yield data

    async def talk(self, prompt: str) -> None:
        """Returns when the user has no more to say. A failure ends the attempt."""
        message: str | None = prompt
        try:
            for turn in count(1):
                if message is None:
                    return self._input.put_nowait(b"")
                answered = self._output.next_answer()
                content = [{"type": "text", "text": message}]
                self._output.add({"type": "user", "message": {"role": "user", "content": content}, USER_TURN: turn})
                self._input.put_nowait(command.user_message(message))
                await answered
                with self._session.clock.paused():
                    message = await self._driver.next_message(Trace(self._output.text), self._ask)
        except Exception as error:
            self._session.fail(error)

    async def _amend(self, messages: list[Json]) -> list[Json]:
        try:
            async with self._one_at_a_time:
                for call_id in _denied_in_latest_turn(messages):
                    if call_id not in self._responses:
                        await self._respond(call_id)
        except Exception as error:
            # Raised at the gateway, a mistake in this case would stop the whole suite.
            self._session.fail(error)
            await asyncio.Future()
        return list(map(self._with_responses, messages))

    async def _respond(self, call_id: str) -> None:
        if not await self._output.shows_results([call_id], _SECONDS_TO_REACT):
            raise RetryRun("Claude Code did not print a question that it had asked", "sandbox_error")
        trace = Trace(self._output.text)
        call = next(call for call in trace.tool_calls if call.id == call_id)
        if call.name not in (QUESTION_TOOL, PLAN_TOOL):
            return
        response = await self._driver.respond(call, trace, self._ask)
        self._responses[call_id] = response
        self._output.replace_denial(call_id, _result(call_id, response), {UNANSWERED: list(response.unanswered)})
        if call.name == PLAN_TOOL and response.agrees:
            await self._leave_plan_mode()

    async def _leave_plan_mode(self) -> None:
        self._mode_changed.clear()
        request = {"subtype": "set_permission_mode", "mode": command.PERMISSION_MODE}
        self._send({"type": "control_request", "request_id": f"plan-{len(self._responses)}", "request": request})
        try:
            await asyncio.wait_for(self._mode_changed.wait(), _SECONDS_TO_REACT)
        except TimeoutError:
            raise RetryRun("Claude Code did not leave plan mode", "sandbox_error") from None

    def _with_responses(self, message: Json) -> Json:
        def amended(block: Json) -> Json:
            call_id = block.get("tool_use_id")
            if call_id not in self._responses:
                return block
            # Claude Code appends to a result what else the model is to be told, such as what a hook added.
            _, opening, rest = text_of(block.get("content")).partition("\n\n<system-reminder>")
            result = _result(call_id, self._responses[call_id])
            return block | result | {"content": result["content"] + opening + rest}

        content = message["content"]
        return message | {"content": list(map(amended, content))} if isinstance(content, list) else message

    def _on_control(self, event: Event) -> None:
        if event["type"] == "control_response" and event["response"].get("subtype") == "success":
            self._mode_changed.set()
        elif event["type"] == "control_request":
            # The user grants nothing. A hook that asks for permission is refused, as in a run without a user.
            request, response = event["request"], {"request_id": event["request_id"]}
            if request.get("subtype") == "can_use_tool":
                reason = request.get("decision_reason") or "This call needs a permission that the run does not have."
                response |= {"subtype": "success", "response": {"behavior": "deny", "message": reason}}
            else:
                response |= {"subtype": "error", "error": "evalgate does not answer this request."}
            self._send({"type": "control_response", "response": response})

    def _send(self, message: Json) -> None:
        self._input.put_nowait(json.dumps(message).encode() + b"\n")


def _denied_in_latest_turn(messages: list[Json]) -> list[str]:
    results = (block for message in since_last_reply(messages) for block in blocks_of({"message": message}))
    failed = (block for block in results if block.get("is_error"))
    return [block["tool_use_id"] for block in failed if text_of(block.get("content")).startswith(_DENIALS)]


def _result(call_id: str, response: Response) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": response.text, "is_error": not response.agrees}
