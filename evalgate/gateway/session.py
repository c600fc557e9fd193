"""One attempt's access to the gateway."""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from evalgate.gateway.budget import Account
from evalgate.gateway.clock import RunClock
from evalgate.gateway.conversation import Json
from evalgate.gateway.tape import Tape

McpHandler = Callable[[str, Json], Awaitable[Json | None]]
# An agent (None is the main one) and a model. For a request of a hook or a tool, also a digest of its messages.
Caller = tuple[str | None, str, str | None]
ModelChooser = Literal["operator", "case"]

_FINISHING_SECONDS = 5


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


@dataclass(eq=False)
class Session:
    """What the gateway knows of one attempt at a run, or of one question to the judge."""

    account: Account
    tape: Tape
    clock: RunClock = field(default_factory=lambda: RunClock(math.inf))
    model_chosen_by: ModelChooser = "operator"
    for_judge: bool = False
    server_tools: tuple[str, ...] = ()
    mcp: McpHandler | None = None
    processors: Processors | None = None
    # A reply can set off a shell or a hook, so each one waits for a processor.
    runs_code: bool = False

    token: str = field(default_factory=lambda: secrets.token_hex(16))
    # Set to the reason why the attempt must end.
    failure: asyncio.Future[Exception] = field(default_factory=asyncio.Future)
    # The provider's last refusal for each caller that has not got past it.
    rejections: dict[Caller, Rejection] = field(default_factory=dict)
    # The provider said that the conversation has grown too long, which is the agent's doing.
    outgrew_context: bool = False
    # For how long each caller has been failing. Kept here, since a client that tires of waiting sends a new request.
    failing_seconds: dict[Caller, float] = field(default_factory=dict)
    _streams: set[asyncio.Future[None]] = field(default_factory=set)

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
