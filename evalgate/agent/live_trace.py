"""Follows Claude Code's output while it runs."""

import asyncio
from collections.abc import Callable

from evalgate.digests import digest
from evalgate.formats.trace import Event, parse_event

LARGEST_TRACE = 64 << 20
# Claude Code prints the others only because evalgate asks for them. Graders see what `claude plugin eval` shows them.
_HOOKS_IN_THE_TRACE = ("SessionStart", "Setup")


class LiveTrace:
    """Collects the trace, and keeps track of what decides how the run is ended."""

    def __init__(self, is_starved: Callable[[], bool], timer_fired: Callable[[Event], bool]) -> None:
        self._timer_fired = timer_fired
        self._awaiting_answer: asyncio.Future[None] | None = None
        self.is_too_large = False
        self.timer_fired_while_starved = False
        self.hook_errors: list[Event] = []
        # A digest of how each hook ended, and of what it printed.
        self.hook_outputs: list[str] = []
        # Such as "PreToolUse:Bash", for each hook that has ended.
        self.hook_names: list[str] = []
        self.servers: list[Event] = []
        self._is_starved = is_starved
        self._kept = bytearray()
        self._unfinished = bytearray()
        self._has_answered = False
        self._background_tasks: list[Event] = []

    @property
    def has_background_tasks(self) -> bool:
        return bool(self._background_tasks)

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

    @property
    def text(self) -> str:
        return (self._kept + self._unfinished).decode(errors="replace")

    def next_answer(self) -> asyncio.Future[None]:
        self._awaiting_answer = asyncio.Future()
        return self._awaiting_answer

    def take_text(self) -> str:
        """The text, after which its memory is free."""
        text = self.text
        self._kept.clear()
        self._unfinished.clear()
        return text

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
            if self._awaiting_answer and not self._awaiting_answer.done():
                self._awaiting_answer.set_result(None)
        elif kind == "init":
            # It comes again whenever a finished background task wakes the agent.
            self._has_answered, self.servers = False, event.get("mcp_servers") or []
        elif kind == "background_tasks_changed":
            self._background_tasks = event.get("tasks") or []
        elif kind == "hook_response" and not cut_off:
            self.hook_outputs.append(digest([event.get(key) for key in ("hook_name", "exit_code", "stdout", "stderr")]))
            self.hook_names.append(str(event.get("hook_name")))
            self.hook_errors += [event] if event.get("outcome") != "success" or event.get("stderr") else []
        is_hook_event = kind in ("hook_started", "hook_progress", "hook_response")
        return not is_hook_event or event.get("hook_event") in _HOOKS_IN_THE_TRACE
