"""Paces requests for the whole suite: fewer at once when the provider is crowded, more again as it recovers."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from evalgate.gateway.faults import Transient
from evalgate.gateway.waiting import Changes
from evalgate.tasks import now

_LIMITS = ("requests", "tokens", "input-tokens", "output-tokens")
_LONGEST_WAIT = 30.0


class Throttle:
    def __init__(self) -> None:
        self.last_success = -math.inf
        self._width = math.inf
        self._in_flight = 0
        self._resume_at = 0.0
        self._narrowed_at = 0.0
        self._changes = Changes()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        while True:
            await self._changes.until(lambda: self._in_flight + 1 <= self._width)
            if (pause := self._resume_at - now()) <= 0:
                break
            await asyncio.sleep(pause)
        sent = now()
        self._in_flight += 1
        try:
            yield
        except Transient as fault:
            # Requests that were already in flight report the same crowding, which should narrow only once.
            if fault.crowded and sent >= self._narrowed_at:
                self._width = max(1, min(self._width, self._in_flight) * 0.7)
                self._narrowed_at = now()
            raise
        finally:
            self._in_flight -= 1
            self._changes.announce()

    def succeeded(self) -> None:
        self.last_success = now()
        self._width += 0.5

    def observe(self, headers: Mapping[str, str]) -> None:
        """Slows down before a rate limit is hit, where the provider says how much is left."""
        with suppress(KeyError, ValueError):
            left = int(headers["anthropic-ratelimit-requests-remaining"])
            self._width = min(self._width, max(1, self._in_flight + left))
        for limit in _LIMITS:
            with suppress(KeyError, ValueError):
                if int(headers[f"anthropic-ratelimit-{limit}-remaining"]) <= 0:
                    reset = datetime.fromisoformat(headers[f"anthropic-ratelimit-{limit}-reset"])
                    self._pause(min(reset.timestamp() - time.time(), 2 * _LONGEST_WAIT))

    async def back_off(self, fault: Transient, failures: int, at_most: float) -> float:
        """Returns how long the request is held back."""
        wait = min(min(_LONGEST_WAIT, 0.25 * 2 ** min(failures - 1, 10)) * random.uniform(0.75, 1), at_most)
        if fault.retry_after is not None:
            self._pause(fault.retry_after)
        await asyncio.sleep(wait)
        return max(wait, fault.retry_after or 0)

    def _pause(self, seconds: float) -> None:
        self._resume_at = max(self._resume_at, now() + seconds)
