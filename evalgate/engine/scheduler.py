"""Decides when each job works, with one queue for money, memory and processors.

A sandbox starts once its case looks affordable and there is memory and a processor for it. After that it needs a
processor only between the model's replies. So many runs can wait for the model, while few build or test at once.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from evalgate.engine.events import Activity
from evalgate.gateway.budget import Account, Budget
from evalgate.plan.jobs import Job
from evalgate.sandbox.capacity import MEMORY_PER_RUN, Capacity
from evalgate.tasks import until_any

WAITING_FOR_MONEY = "waiting for room under the cap"
_MOST_SPARE_MEMORY = 700 << 20
# Runs mostly wait for the model. More than this would only wait longer for a processor.
_RUNS_PER_PROCESSOR = 24
_RECHECK_SECONDS = 0.25


async def work_through(
    jobs: Sequence[Job],
    run_job: Callable[[Job], Awaitable[None]],
    concurrency: int,
    stopped: asyncio.Future[Exception],
    once_queued: Callable[[], None],
) -> None:
    """Takes the jobs in order, until all are done or `stopped` is. `once_queued` can start work behind the first."""
    # The first jobs are all taken at once, but start one by one. Those that warm the prompt cache for their repeats go
    # first, then those with plugins, which tend to take longer.
    first = sorted(jobs[:concurrency], key=lambda job: (job.repeat > 0, not job.plugins))
    queue = iter([*first, *jobs[concurrency:]])

    async def work() -> None:
        while not stopped.done() and (job := next(queue, None)):
            await run_job(job)
            # Reused runs never wait, and a signal must still get through.
            await asyncio.sleep(0)

    workers = [asyncio.create_task(work()) for _ in first]
    everything = asyncio.gather(*workers)
    try:
        once_queued()
        await until_any(everything, stopped)
        if everything.done():
            everything.result()
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(everything, *workers, return_exceptions=True)


@dataclass(eq=False)
class Place:
    """One sandbox's claim on the machine."""

    machine: "Machine"
    account: Account | None
    # Nothing else is let in while it works.
    alone: bool
    needs_memory: bool
    # The processors that it keeps busy.
    demand: int = 0
    # Its memory does not show in the machine's figures yet.
    starting: bool = True
    # Set once the agent is at work in it.
    activity: Callable[[], Activity] | None = None

    def use(self, processors: int) -> None:
        self.demand, self.starting = processors, False
        self.machine.dispatch()

    async def wait_for_processor(self) -> None:
        if not self.demand:
            await self.machine.wait_for_turn(self)


class Machine:
    """Decides which sandbox may start, and which run may go on to its next tool call."""

    def __init__(self, capacity: Capacity, budget: Budget) -> None:
        self._budget = budget
        self._places: set[Place] = set()
        self._queue: dict[asyncio.Future[None], Place] = {}
        self._most_places = math.inf
        self._recheck: asyncio.TimerHandle | None = None
        self.resize(capacity)

    def resize(self, capacity: Capacity) -> None:
        self.processors = capacity.processors
        self._free_memory = capacity.free_memory
        free = capacity.free_memory()
        self._spare_memory = min(_MOST_SPARE_MEMORY, free // 5)
        by_memory = (free - self._spare_memory) // MEMORY_PER_RUN
        self.default_concurrency = max(1, min(by_memory, _RUNS_PER_PROCESSOR * self.processors))

    @asynccontextmanager
    async def place(
        self, account: Account | None = None, *, alone: bool = False, needs_memory: bool = True
    ) -> AsyncIterator[Place]:
        """Waits for room to start. With an account, it also waits until the cap looks enough for that run's case."""
        place = Place(self, account, alone, needs_memory)
        try:
            await self.wait_for_turn(place)
            yield place
        finally:
            self._places.discard(place)
            self._most_places += 0.1
            self.dispatch()

    def ran_out_of_memory(self) -> None:
        """Some limit is lower than the figures said, so fewer sandboxes are kept open from now on."""
        self._most_places = max(1, min(self._most_places, len(self._places) * 0.7))

    def activities(self) -> dict[Account, Activity]:
        """What each run that has a sandbox, or waits for one, is doing."""
        found = {place: place.activity() if place.activity else Activity("setting up") for place in self._places}
        shortage = "a processor" if not self._queue or self._has_memory() else "memory"
        for place in self._queue.values():
            if place in found:
                found[place] = Activity("waiting for a processor", found[place].turn)
            else:
                found[place] = Activity(f"waiting for {shortage}" if self._is_affordable(place) else WAITING_FOR_MONEY)
        return {place.account: activity for place, activity in found.items() if place.account}

    async def wait_for_turn(self, place: Place) -> None:
        turn: asyncio.Future[None] = asyncio.Future()
        self._queue[turn] = place
        try:
            self.dispatch()
            await turn
        finally:
            self._queue.pop(turn, None)

    def dispatch(self) -> None:
        while (turn := self._next_turn()) is not None:
            place = self._queue.pop(turn)
            place.demand = max(1, place.demand)
            self._places.add(place)
            turn.set_result(None)
        if self._recheck:
            self._recheck.cancel()
        if self._queue:
            # Nothing announces that memory or money has come free.
            self._recheck = asyncio.get_running_loop().call_later(_RECHECK_SECONDS, self.dispatch)

    def _next_turn(self) -> asyncio.Future[None] | None:
        # One more than there are processors keeps them all busy.
        busy = [place for place in self._places if place.demand]
        if sum(place.demand for place in busy) > self.processors:
            return None
        waiting = [turn for turn in self._queue if not turn.done()]
        # Runs that have started go first, while the provider still has their prompts in its cache.
        turn = next((turn for turn in waiting if self._queue[turn] in self._places), None) or self._next_start(waiting)
        if turn is None:
            return None
        place = self._queue[turn]
        return None if any(place.alone or other.alone for other in busy if other is not place) else turn

    def _next_start(self, waiting: list[asyncio.Future[None]]) -> asyncio.Future[None] | None:
        if waiting and not self._has_memory():
            if all(place.account and place.account.waiting for place in self._places):
                # All that is open waits for earlier cases to be paid for. Without one of those, nothing would go on.
                waiting = sorted(waiting, key=lambda turn: _case_order(self._queue[turn]))
            else:
                waiting = [turn for turn in waiting if not self._queue[turn].needs_memory]
        return next((turn for turn in waiting if self._is_affordable(self._queue[turn])), None)

    def _has_memory(self) -> bool:
        promised = MEMORY_PER_RUN * sum(place.starting and place.needs_memory for place in self._places)
        enough = self._free_memory() - promised >= self._spare_memory + MEMORY_PER_RUN
        return enough and len(self._places) + 1 <= self._most_places

    def _is_affordable(self, place: Place) -> bool:
        return place.account is None or self._budget.is_turn_of(place.account)


def _case_order(place: Place) -> int:
    return place.account.order if place.account else -1
