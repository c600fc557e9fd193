"""The provider's cache holds a prompt prefix only once a reply to it has started. So one request goes first."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from evalgate.gateway.waiting import Changes
from evalgate.tasks import now

_WARM_SECONDS = 280


@dataclass(frozen=True)
class Lead:
    """What a request calls to let those behind it go."""

    # Its reply has started, so its prefixes are in the cache.
    started: Callable[[], None]
    # It is taking too long, so another request may try.
    give_up: Callable[[], None]


class Warmup:
    """Knows which prefixes are in the provider's cache, and which are on their way there."""

    def __init__(self) -> None:
        self._warm_until: dict[str, float] = {}
        self._warming: set[str] = set()
        self._changes = Changes()

    @asynccontextmanager
    async def lead_or_follow(self, prefixes: Sequence[str]) -> AsyncIterator[Lead]:
        """Waits while another request is warming any of the prefixes."""
        await self._changes.until(lambda: self._warming.isdisjoint(prefixes))
        led = {prefix for prefix in prefixes if self._warm_until.get(prefix, 0) <= now()}
        self._warming |= led

        def release() -> None:
            self._warming -= led
            led.clear()
            self._changes.announce()

        def started() -> None:
            self._warm_until.update(dict.fromkeys(prefixes, now() + _WARM_SECONDS))
            release()

        try:
            yield Lead(started, release)
        finally:
            release()
