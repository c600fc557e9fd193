"""Paces the suite's requests to one model: fewer at once when it is crowded, more again as it recovers."""

import asyncio
import math
import time
from bisect import insort
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from evalgate.gateway.faults import Transient
from evalgate.gateway.waiting import Changes
from evalgate.tasks import now

# Lower goes first.
Rank = tuple[float, float]

# A rate limit is a bucket that refills steadily, from empty to full in this time.
REFILL_SECONDS = 60
_LIMITS = ("requests", "tokens", "input-tokens", "output-tokens")
_HEAD_START_SECONDS = 0.5


class Throttle:
    """The queue for one model. Providers limit each model by itself."""

    def __init__(self) -> None:
        self.last_success = -math.inf
        # For how long the queue has been paused since then.
        self.paused_in_vain = 0.0
        self._width = math.inf
        self._in_flight = 0
        self._stalled: set[object] = set()
        self._queue: list[Rank] = []
        self._resume_at = 0.0
        self._was_paused = False
        self._narrowed_at = 0.0
        self._changes = Changes()

    @asynccontextmanager
    async def slot(self, rank: Rank) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call if the request stalls, so that it no longer takes up a place."""
        await self._wait_in_queue(rank)
        if self._was_paused:
            # Otherwise smaller requests could overtake this one and use up what it has waited for.
            self._was_paused, self._resume_at = False, now() + _HEAD_START_SECONDS
        sent = now()
        self._in_flight += 1
        request = object()

        def stalled() -> None:
            self._stalled.add(request)
            self._changes.announce()

        try:
            yield stalled
        except Transient as fault:
            # Requests that were already in flight report the same crowding, which should narrow only once.
            if fault.crowded and sent >= self._narrowed_at:
                self._width = max(1, min(self._width, self._in_flight) * 0.7)
                self._narrowed_at = now()
            raise
        finally:
            self._in_flight -= 1
            self._stalled.discard(request)
            self._changes.announce()

    async def _wait_in_queue(self, rank: Rank) -> None:
        insort(self._queue, rank)
        try:
            while True:
                await self._changes.until(lambda: self._queue[0] == rank and self._has_room())
                if (pause := self._resume_at - now()) <= 0:
                    return
                await asyncio.sleep(pause)
        finally:
            self._queue.remove(rank)
            self._changes.announce()

    def _has_room(self) -> bool:
        return self._in_flight - len(self._stalled) + 1 <= self._width

    def has_served_since(self, moment: float) -> bool:
        return self._in_flight > 0 or self.last_success >= moment

    def succeeded(self) -> None:
        self.last_success, self.paused_in_vain = now(), 0
        self._width += 0.5

    def observe(self, headers: Mapping[str, str]) -> None:
        """Slows down before a rate limit is hit, where a reply says how much is left."""
        with suppress(KeyError, ValueError):
            left = int(headers["anthropic-ratelimit-requests-remaining"])
            self._width = min(self._width, max(1, self._in_flight + left))
        for limit in _LIMITS:
            with suppress(KeyError, ValueError):
                if int(headers[f"anthropic-ratelimit-{limit}-remaining"]) <= 0:
                    # The reset is when the bucket is full again. A tenth of it is enough to go on with.
                    full_in = datetime.fromisoformat(headers[f"anthropic-ratelimit-{limit}-reset"]).timestamp()
                    full_in -= time.time()
                    self.pause(min(max(full_in / 10, full_in - 0.9 * REFILL_SECONDS), REFILL_SECONDS))

    def pause(self, seconds: float) -> None:
        self.paused_in_vain += max(0, now() + seconds - max(self._resume_at, now()))
        self._resume_at = max(self._resume_at, now() + seconds)
        self._was_paused = True
