"""Repeats a recorded run up to a checkpoint, however the output of its tools differs this time.

The tools do run again, since that gives Claude Code its state. But at each checkpoint the files are put back as they
were, and the model's side of the run gets the recorded output. So the live turns go on from the recorded run itself.
"""

import asyncio
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from evalgate.digests import digest
from evalgate.formats.messages import Json
from evalgate.formats.trace import parse_event
from evalgate.gateway.attempt import Call
from evalgate.plan.reuse import Match
from evalgate.recordings.checkpoints import Course, Request
from evalgate.recordings.turns import Conversation, Turn
from evalgate.sandbox.box import Box
from evalgate.tasks import Changes

_SECONDS_FOR_THE_MAIN_AGENT = 30
_NOTIFICATION = b"<task-notification>"
OTHER_COURSE = "took another course when it was replayed"


@dataclass(frozen=True)
class Route:
    """A recorded run, and the last of its checkpoints that an attempt is to come to."""

    match: Match
    course: Course
    last: int
    # The attempt only shows whether the recording holds, and ends at that checkpoint.
    only_checks: bool = False

    @property
    def tripwires(self) -> Sequence[Sequence[str]]:
        """For each plugin, the names that get one."""
        return self.match.tripwires if self.only_checks else ()


class LeftRoute(Exception):
    """The attempt cannot go on. The recording held for `valid` checkpoints, and nothing has been paid for."""

    def __init__(self, valid: int, cause: str = OTHER_COURSE) -> None:
        super().__init__(cause)
        self.valid = valid
        self.cause = cause


def previous_reply(conversation: Conversation) -> str:
    replies = (message for message in reversed(conversation.plain_messages) if message["role"] == "assistant")
    return digest(next(replies, None))[:16]


class Follower:
    """Puts recorded messages in the place of one attempt's own. Its methods raise LeftRoute."""

    def __init__(self, route: Route) -> None:
        self.route = route
        # So many of the main agent's requests have been made, and so many answered as recorded.
        self.asked = self.answered = 0
        requests = [request for request in route.course.requests if request.after <= route.last + request.is_main]
        self._main = [request for request in requests if request.is_main]
        self._of_subagents: defaultdict[str, deque[Request]] = defaultdict(deque)
        for request in requests:
            if not request.is_main:
                self._of_subagents[request.follows].append(request)
        self._due = {request.replied_at: request.after for request in requests}
        # By a digest of a request as it was made, how many messages it had and what stands in their place.
        self._replaced: dict[str, tuple[int, Request]] = {}
        self._day: str | None = None
        self._sent: set[str] = set()
        self._changes = Changes()

    @property
    def has_arrived(self) -> bool:
        return self.answered > self.route.last

    def rewrite(self, call: Call) -> Conversation:
        conversation = call.conversation
        self._day = self._day or conversation.day
        if call.is_agents_turn and not self.has_arrived and (recorded := self._recorded(call)):
            self._replaced[conversation.prefixes[-1]] = len(conversation.plain_messages), recorded
        for prefix in reversed(conversation.prefixes):
            if prefix in self._replaced:
                count, recorded = self._replaced[prefix]
                return conversation.starting_with(self.route.course.messages_of(recorded, self._day), count)
        return conversation

    def _recorded(self, call: Call) -> Request | None:
        follows, messages = previous_reply(call.conversation), call.conversation.plain_messages
        if call.agent is not None:
            # Nothing tells a subagent's first request from another's but its text, so that has to be the same.
            is_first = not any(message["role"] == "assistant" for message in messages)
            return None if is_first or not self._of_subagents[follows] else self._of_subagents[follows].popleft()
        if self.asked >= len(self._main) or self._main[self.asked].follows != follows:
            raise LeftRoute(self.answered)
        recorded = self._main[self.asked]
        if self.asked == self.route.last and not self.route.only_checks:
            # One that is still to come would be told twice.
            earlier = self.route.course.messages_of(recorded, self._day)
            if orjson.dumps(earlier).count(_NOTIFICATION) != orjson.dumps(messages).count(_NOTIFICATION):
                raise LeftRoute(self.answered)
        self.asked += 1
        return recorded

    async def restore(self, box: Box, index: int, *, now: bool) -> list[str] | None:
        """Puts back the files of this checkpoint. Returns the paths that differed, or None if it could not."""
        course = self.route.course
        if index >= len(course.file_changes):
            return None
        delta = course.file_changes[index]
        new = {entry[2] for entry in delta.values() if isinstance(entry, list)} & course.contents.keys() - self._sent
        self._sent |= new
        contents = {identity: b64encode(course.contents[identity]).decode() for identity in new}
        restored: list[str] | None = await box.observe(
            "restore", expected={"delta": delta, "contents": contents}, now=now
        )
        return restored

    def release_subagents(self) -> None:
        """Call it once the checkpoint before the main agent's latest request has been taken."""
        self._changes.announce()

    async def check_reply(self, call: Call, turn: Turn) -> None:
        if self.has_arrived or not call.is_agents_turn:
            return
        if call.agent is None:
            if turn.recorded_at != self._main[self.answered].replied_at:
                raise LeftRoute(self.answered)
            self.answered += 1
            return
        # A replayed subagent is quick, and would report back earlier than it did.
        try:
            async with asyncio.timeout(_SECONDS_FOR_THE_MAIN_AGENT):
                await self._changes.until(lambda: self.asked >= self._due[turn.recorded_at])
        except (TimeoutError, KeyError):
            raise LeftRoute(self.answered) from None

    def splice(self, trace: str) -> str:
        """The recorded trace up to the last checkpoint, and this attempt's from there on."""
        earlier, present = _replies_in(self.route.course.trace), _replies_in(trace)
        shared = [reply for reply in present if reply in earlier][: self.route.last + 1]
        return self.route.course.trace[: earlier[shared[-1]]] + trace[present[shared[-1]] :] if shared else trace


def _replies_in(trace: str) -> dict[str, int]:
    """Where each of the main agent's replies starts, by its id."""
    found: dict[str, int] = {}
    start = 0
    for line in trace.split("\n"):
        event: Json = (parse_event(line) if '"assistant"' in line else None) or {}
        if event.get("type") == "assistant" and not event.get("parent_tool_use_id"):
            found.setdefault(str(event["message"].get("id")), start)
        start += len(line) + 1
    return found
