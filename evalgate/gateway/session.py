"""One attempt's access to the gateway, and the time that counts against its timeout."""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from evalgate.formats.messages import Json, Meter
from evalgate.gateway.budget import Account
from evalgate.recordings.turns import Conversation, Turn, TurnCache

# A model that is writing is never quiet for longer than this, or slower than this.
_LONGEST_GAP_SECONDS = 3
_SLOWEST_TOKENS_PER_SECOND = 20
# Thinking can be billed without being streamed. It is known to have taken at least the time that this speed gives.
_FASTEST_TOKENS_PER_SECOND = 100
McpHandler = Callable[[str, Json], Awaitable[Json | None]]
# An agent (None is the main one) and a model. For a request of a hook or a tool, also a digest of its messages.
Caller = tuple[str | None, str, str | None]
ModelChooser = Literal["operator", "case"]

_FINISHING_SECONDS = 5


class RunClock:
    """The sum of a run's time in its sandbox and of its turns' times, live or replayed. Waiting adds nothing."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.sandbox_seconds = 0.0
        self.turns = 0
        self._pauses = 0
        self._was_up = False
        # By agent, where None is the main one. Subagents work side by side, so their times do not add up.
        self._model_seconds: dict[str | None, float] = {None: 0.0}
        self._in_progress: dict[Callable[[], float], str | None] = {}

    @property
    def elapsed(self) -> float:
        unfinished = (self._start_of(agent) + seconds() for seconds, agent in self._in_progress.items())
        return self.sandbox_seconds + max([*self._model_seconds.values(), *unfinished])

    @property
    def is_up(self) -> bool:
        # A reply that breaks off takes its time back, but by then the run is being stopped.
        self._was_up = self._was_up or self.elapsed >= self.limit
        return self._was_up

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the run waits for the gateway, time in its sandbox does not count."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    @contextmanager
    def turn_in_progress(self, agent: str | None, seconds: Callable[[], float]) -> Iterator[None]:
        """Counts a reply while it streams. One that breaks off leaves no time behind."""
        self._in_progress[seconds] = agent
        try:
            yield
        finally:
            del self._in_progress[seconds]

    def add_turn(self, agent: str | None, seconds: float) -> None:
        self.turns += 1
        self._model_seconds[agent] = self._start_of(agent) + seconds

    def _start_of(self, agent: str | None) -> float:
        """The main agent waits for its slowest subagent."""
        times = self._model_seconds
        return max(times.values()) if agent is None else times.get(agent, times[None])


class ReplyClock:
    """The part of a reply's time in which the model was seen to work. Silence, pings and a trickle are left out."""

    def __init__(self, meter: Meter, sent_at: float) -> None:
        self._meter = meter
        self._sent_at = self.progressed_at = sent_at
        self._flowing = 0.0

    def progressed(self, now: float) -> None:
        if (gap := now - self.progressed_at) <= _LONGEST_GAP_SECONDS:
            self._flowing += gap
        self.progressed_at = now

    def seconds(self) -> float:
        tokens = self._meter.usage.output
        streamed = min(self._flowing, _LONGEST_GAP_SECONDS + tokens / _SLOWEST_TOKENS_PER_SECOND)
        return min(self.progressed_at - self._sent_at, max(streamed, tokens / _FASTEST_TOKENS_PER_SECOND))


@dataclass(frozen=True)
class Rejection:
    """An error that the provider would give again for the same request."""

    message: str
    unknown_model: bool
    # None for the model of a subagent, a skill or a tool.
    chosen_by: ModelChooser | None


class Processors(Protocol):
    """A run's claim on the machine's processors, which it does not need while it waits for the model."""

    def use(self, processors: int) -> None: ...

    async def wait_for_processor(self) -> None: ...


class TurnListener(Protocol):
    """Sees each request that would be paid for, with `gateway.attempt.Call` as its argument."""

    def rewrite(self, call: Any) -> Conversation:
        """What is looked up in the recordings, and sent."""

    async def before_turn(self, call: Any) -> None: ...

    async def after_turn(self, call: Any, turn: Turn) -> None:
        """The reply is held back until it returns."""


@dataclass(eq=False)
class Session:
    """What the gateway knows of one attempt at a run, or of one question to the judge."""

    account: Account
    turns: TurnCache
    clock: RunClock = field(default_factory=lambda: RunClock(math.inf))
    model_chosen_by: ModelChooser = "operator"
    for_judge: bool = False
    server_tools: tuple[str, ...] = ()
    mcp: McpHandler | None = None
    processors: Processors | None = None
    listener: TurnListener | None = None
    # A reply can set off a shell or a hook, so each one waits for a processor.
    runs_code: bool = False
    # Is given each agent's turn: its messages, and whether it is the main agent's. After True, no turn is answered.
    is_decided: Callable[[list[Json], bool], Awaitable[bool]] | None = None

    # Is given each request's messages, and returns those that the model is to see.
    amend: Callable[[list[Json]], Awaitable[list[Json]]] | None = None
    # Stands in for the model. It is given each `gateway.attempt.Call`, and returns the content of the reply.
    script: Callable[[Any], list[Json]] | None = None

    token: str = field(default_factory=lambda: secrets.token_hex(16))
    # Set to the reason why the attempt must end.
    failure: asyncio.Future[Exception] = field(default_factory=asyncio.Future)
    # The provider's last refusal for each caller that has not got past it.
    rejections: dict[Caller, Rejection] = field(default_factory=dict)
    # The provider said that the conversation has grown too long, which is the agent's doing.
    outgrew_context: bool = False
    was_decided: bool = False
    agent_got_a_reply: bool = False
    # For how long each caller has been failing. Kept here, since a client that tires of waiting sends a new request.
    failing_seconds: dict[Caller, float] = field(default_factory=dict)
    _streams: set[asyncio.Future[None]] = field(default_factory=set)

    def detach(self) -> None:
        """Lets go of the attempt and its trace. Closed connections hold a session until the next garbage collection."""
        self.mcp = self.processors = self.listener = self.is_decided = self.amend = self.script = None

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Around each request that is being paid for. None starts once the attempt has failed."""
        if self.failure.done():
            raise self.failure.result()
        ended: asyncio.Future[None] = asyncio.Future()
        self._streams.add(ended)
        try:
            yield
        finally:
            self._streams.remove(ended)
            ended.set_result(None)

    async def finish_streams(self) -> None:
        """A stream that is left to end has an exact cost, and a reply that the next attempt can use."""
        if self._streams:
            await asyncio.wait(list(self._streams), timeout=_FINISHING_SECONDS)

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)
