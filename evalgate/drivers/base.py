"""What every driver offers, and the usual one."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from evalgate.formats.messages import Json
from evalgate.formats.trace import ToolCall, Trace
from evalgate.graders.evidence import Ask
from evalgate.suite.model import Case


class Response(NamedTuple):
    """What the agent is told when it has asked the user something through a tool."""

    text: str
    # The user answered, or approved.
    agrees: bool
    unanswered: tuple[str, ...] = ()


@dataclass(frozen=True)
class Driver:
    """Sends a case's prompt, and lets the agent work until it answers. Other drivers override the methods.

    A driver keeps no state, since its run may be tried again. Its class and fields are part of the run's key, so they
    must cover all that decides what it does, and have a `repr` that does not vary.
    """

    # Claude Code stays open after each answer, and `next_message` is asked.
    converses: ClassVar[bool] = False
    # `is_decided` is asked.
    stops_early: ClassVar[bool] = False
    # It differs from `Driver` only by stopping runs whose score is settled, so any run that ended by itself serves it.
    only_saves_turns: ClassVar[bool] = False

    @classmethod
    def for_case(cls, case: Case) -> Self | None:
        """The driver that this case asks for, if it is of this class."""
        return cls()

    async def next_message(self, trace: Trace, ask: Ask) -> str | None:
        """What the user says to the answer that ends this trace. None ends the run."""
        return None

    async def respond(self, call: ToolCall, trace: Trace, ask: Ask) -> Response:
        """To a call of AskUserQuestion or ExitPlanMode, which only a case with a `user` is offered."""
        return Response("The user is away.", agrees=False)

    async def is_decided(self, trace: Trace) -> bool:
        """Asked before each turn but the first, a subagent's too, with the trace so far. True ends the run there."""
        return False

    def observe(self, messages: list[Json]) -> Json | None:
        """What to keep of the run's first request, which no trace shows. It becomes the job's `observed`."""
        return None
