"""Follows Claude Code's output while it runs."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import orjson

from evalgate.digests import digest
from evalgate.formats.messages import Json, since_last_reply
from evalgate.formats.trace import Event, blocks_of, parse_event
from evalgate.tasks import Changes

LARGEST_TRACE = 64 << 20
# Claude Code prints the others only because evalgate asks for them. Graders see what `claude plugin eval` shows them.
_HOOKS_IN_THE_TRACE = ("SessionStart", "Setup")
_LONGEST_LAG_SECONDS = 2
_ENDED_TASK = re.compile(r"<task-id>(\w+)</task-id>(?:(?!</task-notification>).)*<status>")
_TAIL_BYTES = 32_000


class LiveTrace:
    """Collects the trace, and keeps track of what decides how the run is ended."""

    def __init__(
        self, is_starved: Callable[[], bool], timer_fired: Callable[[Event], bool], *, keeps_hooks: bool = False
    ) -> None:
        """With `keeps_hooks`, the trace shows how every hook ended."""
        # Is given Claude Code's requests and responses to evalgate, which are no part of the trace.
        self.on_control: Callable[[Event], None] = lambda _: None
        self._keeps_hooks = keeps_hooks
        self._has_planned = False
        self._answered_calls: set[str] = set()
        self._timer_fired = timer_fired
        self._awaiting_answer: asyncio.Future[None] | None = None
        self.is_too_large = False
        self.timer_fired_while_starved = False
        self.hook_errors: list[Event] = []
        # A digest of how each hook ended, and of what it printed.
        self.hook_outputs: list[str] = []
        # Such as "PreToolUse:Bash", for each hook that has ended.
        self.hook_names: list[str] = []
        # The responses that the trace lacks, each with the number of lines before it.
        self.hooks_left_out: list[Event] = []
        self.servers: list[Event] = []
        self._is_starved = is_starved
        self._kept = bytearray()
        self._unfinished = bytearray()
        self._has_answered = False
        self._background_tasks: list[Event] = []
        self._changes = Changes()

    @property
    def has_background_tasks(self) -> bool:
        return bool(self._background_tasks)

    @property
    def has_planned(self) -> bool:
        """The file of a plan has a random name, so no request can be repeated once the agent has entered plan mode."""
        return self._has_planned

    @property
    def commands_left(self) -> int:
        """How many background commands there are, if the agent has answered and Claude Code waits for nothing else."""
        kinds = {task.get("task_type") for task in self._background_tasks}
        return len(self._background_tasks) if self._has_answered and kinds == {"local_bash"} else 0

    def feed(self, data: bytes) -> None:
        if len(self._kept) + len(self._unfinished) >= LARGEST_TRACE:
            self.is_too_large = True
            return
        self._unfinished += data
        if b"\n" in data:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in lines:
                if self._note(line):
                    self._kept += line + b"\n"
            self._changes.announce()

    @property
    def text(self) -> str:
        return (self._kept + self._unfinished).decode(errors="replace")

    def tail(self) -> bytes:
        return bytes(self._kept[-_TAIL_BYTES:])

    def next_answer(self) -> asyncio.Future[None]:
        """Done when the agent has answered, and no subagent is left to wake it."""
        self._awaiting_answer, self._has_answered = asyncio.Future(), False
        return self._awaiting_answer

    async def catch_up(self, messages: list[Json]) -> bool:
        """Waits for what the main agent's request tells the model, since a request can overtake the output before it.

        Returns False if the output lags for too long.
        """
        news = since_last_reply(messages)
        blocks = (block for message in news for block in blocks_of({"message": message}))
        calls = [call for block in blocks if (call := block.get("tool_use_id"))]
        ended = set(_ENDED_TASK.findall(orjson.dumps(news).decode()))
        return await self.shows_results(calls, _LONGEST_LAG_SECONDS) and await self._comes_true(
            lambda: ended.isdisjoint(task.get("task_id") for task in self._background_tasks), _LONGEST_LAG_SECONDS
        )

    async def shows_results(self, calls: Sequence[str], seconds: float) -> bool:
        return await self._comes_true(lambda: all(map(self._shows_result, calls)), seconds)

    def add(self, event: Event) -> None:
        self._kept += orjson.dumps(event) + b"\n"

    def replace_denial(self, call: str, result: Event, more: Event) -> None:
        """Makes the trace show this result for a call that Claude Code denied, in an event with `more` keys."""
        self._answered_calls.add(call)
        lines, self._kept = self._kept.split(b"\n")[:-1], bytearray()
        for line in lines:
            event = (parse_event(line) if call.encode() in line else None) or {}
            if any(block.get("tool_use_id") == call for block in blocks_of(event)):
                decision = {"decision": "reject" if result["is_error"] else "accept"}
                event["message"]["content"], event["tool_use_result"] = [result], result["content"]
                self.add(event | {"tool_result_meta": [{"id": call, "permission_decision": decision}]} | more)
            elif event.get("subtype") != "permission_denied":
                self._kept += line + b"\n"

    def take_text(self) -> str:
        """The text, after which its memory is free."""
        text = self.text
        self._kept.clear()
        self._unfinished.clear()
        return text

    async def _comes_true(self, condition: Callable[[], bool], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changes.until(condition)
                return True
        return False

    def _shows_result(self, call: str) -> bool:
        """Other events name the call too, and come before its result."""
        name, found = f'"tool_use_id":"{call}"'.encode(), len(self._kept)
        while (found := self._kept.rfind(name, 0, found)) >= 0:
            if self._kept.startswith(b'{"type":"user"', self._kept.rfind(b"\n", 0, found) + 1):
                return True
        return False

    def _note(self, line: bytearray) -> bool:
        """Returns whether the line belongs in the trace."""
        # Messages are most of a trace, and parsing them here too would double that work.
        starved = self._is_starved()
        event = (parse_event(line) if starved or b'"subtype":' in line else None) or {}
        kind = event.get("subtype")
        # Claude Code cancels the hooks that still run in the background when it ends.
        cut_off = self._has_answered and event.get("outcome") == "cancelled"
        self.timer_fired_while_starved |= starved and not cut_off and self._timer_fired(event)
        if event.get("type") == "result":
            self._has_answered = True
            is_final = event.get("is_error") or self.commands_left == len(self._background_tasks)
            if is_final and self._awaiting_answer and not self._awaiting_answer.done():
                self._awaiting_answer.set_result(None)
            if self._answered_calls:
                denials = event.get("permission_denials") or ()
                kept = [denial for denial in denials if denial.get("tool_use_id") not in self._answered_calls]
                self.add(event | {"permission_denials": kept})
                return False
        elif line.startswith(b'{"type":"control_'):
            self.on_control(parse_event(line) or {"type": None})
            return False
        elif kind == "status":
            self._has_planned |= event.get("permissionMode") == "plan"
        elif kind == "init":
            # It comes again whenever a finished background task wakes the agent.
            self._has_answered, self.servers = False, event.get("mcp_servers") or []
        elif kind == "background_tasks_changed":
            self._background_tasks = event.get("tasks") or []
        elif kind == "hook_response" and not cut_off:
            self.hook_outputs.append(digest([event.get(key) for key in ("hook_name", "exit_code", "stdout", "stderr")]))
            self.hook_names.append(str(event.get("hook_name")))
            self.hook_errors += [event] if event.get("outcome") != "success" or event.get("stderr") else []
            if self._keeps_hooks or event.get("hook_event") in _HOOKS_IN_THE_TRACE:
                return True
            self.hooks_left_out.append(event | {"line": self._kept.count(b"\n")})
        is_hook_event = kind in ("hook_started", "hook_progress", "hook_response")
        return not is_hook_event or event.get("hook_event") in _HOOKS_IN_THE_TRACE
