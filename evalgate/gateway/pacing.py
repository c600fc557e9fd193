"""Decides when a request may go: after its prefix is in the cache, within rate limits, and again after a fault."""

import asyncio
import math
import random
import time
from bisect import insort
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from evalgate.gateway.attempt import Call
from evalgate.providers.faults import RateLimited, Transient
from evalgate.tasks import Changes, now

_WARM_SECONDS = 280
# Lower goes first.
Rank = tuple[float, float]

# A rate limit is a bucket that refills steadily, from empty to full in this time.
REFILL_SECONDS = 60
_LIMITS = ("requests", "tokens", "input-tokens", "output-tokens")
_HEAD_START_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
# A request that is refused more often than this while others get through has something else wrong with it.
_MOST_TURNS_MISSED = 20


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
            if fault.overloaded and sent >= self._narrowed_at:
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


class Retries:
    """The failures of one request. Only its time at the provider and in backing off counts as an outage."""

    def __init__(self, call: Call, throttle: Throttle, outage_seconds: float) -> None:
        self.began = now()
        self.failures = 0
        self._call = call
        self._throttle = throttle
        self._outage_seconds = outage_seconds
        self._failed_at = self.began - REFILL_SECONDS
        self._held_queue_seconds = 0.0

    async def wait(self, fault: Transient, attempt_seconds: float) -> bool:
        """Returns False, without waiting, if the request should be given up."""
        self.failures += 1
        if self.failures >= fault.most_tries:
            return False
        asked = fault.retry_after or 0
        first = 1 if isinstance(fault, RateLimited) else 0.25
        backoff = min(_LONGEST_BACKOFF_SECONDS, first * 2 ** min(self.failures - 1, 10)) * random.uniform(0.75, 1)
        wait = max(asked, backoff)
        if not self._only_missed_its_turn(fault):
            failing, caller = self._call.session.failing_seconds, self._call.caller
            spent = failing[caller] + attempt_seconds if caller in failing else 0
            left = self._outage_seconds - spent
            if left <= 0 or left < asked:
                return False
            wait = min(wait, left)
            failing[caller] = spent + wait
        self._failed_at = now()
        if self._holds_queue(fault):
            self._held_queue_seconds += wait
            self._throttle.pause(wait)
        else:
            await asyncio.sleep(wait)
        return True

    def _only_missed_its_turn(self, fault: Transient) -> bool:
        return (
            isinstance(fault, RateLimited)
            and (fault.retry_after or 0) <= 2 * REFILL_SECONDS
            and self.failures <= _MOST_TURNS_MISSED
            and self._throttle.has_served_since(self._failed_at)
        )

    def _holds_queue(self, fault: Transient) -> bool:
        """Nothing is sent while a limit refills. But one request must not make all others look like an outage."""
        concerns_all = isinstance(fault, RateLimited) or fault.retry_after is not None
        held = max(self._held_queue_seconds, self._throttle.paused_in_vain)
        return concerns_all and held < min(1.5 * REFILL_SECONDS, self._outage_seconds / 4)
