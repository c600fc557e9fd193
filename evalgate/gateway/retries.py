"""Decides when a request that failed is sent again, and when it is given up."""

import asyncio
import random

from evalgate.gateway.attempt import Call
from evalgate.gateway.faults import RateLimited, Transient
from evalgate.gateway.throttle import REFILL_SECONDS, Throttle
from evalgate.tasks import now

_LONGEST_BACKOFF_SECONDS = 30
# A request that is refused more often than this while others get through has something else wrong with it.
_MOST_TURNS_MISSED = 20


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
