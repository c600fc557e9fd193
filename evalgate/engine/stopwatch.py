"""Times the work in a sandbox as if it had the machine to itself."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from evalgate.engine.ending import check_limits, mentions_a_kill, mentions_a_timeout, starved_timer
from evalgate.engine.scheduler import Place
from evalgate.errors import RetryRun
from evalgate.gateway.session import RunClock
from evalgate.sandbox.box import Box, Usage
from evalgate.tasks import cancel_and_wait, now, until_any

_TICK_SECONDS = 0.25
# A tick that comes this late means that evalgate or the sandbox was not running.
_SUSPENDED_SECONDS = 5
# Using less of a processor than this, the sandbox is idle.
_IDLE_SHARE = 0.15
_STARVED_SHARE, _LEAST_STARVED_SECONDS = 0.2, 0.5


class Stopwatch:
    """Samples a sandbox, and gives the clock the time that was not spent waiting for a processor."""

    def __init__(self, box: Box, place: Place, clock: RunClock) -> None:
        # For how long nothing has been at work, neither the model nor a process.
        self.idle_seconds = 0.0
        self._box = box
        self._place = place
        self._clock = clock
        self._seconds = self._lost = 0.0
        # The same two, since the model's last reply.
        self._step_seconds = self._step_lost = 0.0
        self._step = 0

    @property
    def is_starved(self) -> bool:
        """Whether the work since the model's last reply has been much slower than on an idle machine."""
        return self._step_lost >= max(_LEAST_STARVED_SECONDS, _STARVED_SHARE * self._step_seconds)

    async def run(self) -> None:
        """Returns when the clock is up. Raises RetryRun after a suspension, and SandboxFailed."""
        earlier, sampled_at = await self._box.usage(), now()
        while not self._clock.is_up:
            began, began_on_the_wall, was_paused = now(), time.time(), self._clock.is_paused
            await asyncio.sleep(_TICK_SECONDS)
            counts = not self._clock.is_paused
            usage = await self._box.usage() if counts or self._place.demand else None
            seconds = now() - began
            # Only the wall clock goes on while a laptop sleeps.
            if (counts or not was_paused) and (
                gap := max(seconds, time.time() - began_on_the_wall)
            ) > _SUSPENDED_SECONDS:
                # The timers of tools, hooks and tests may have fired, or their connections may have broken.
                raise RetryRun(f"the machine or evalgate was suspended for {gap:.0f} s", "machine_overloaded")
            if not counts:
                self.idle_seconds = 0
            if usage:
                share = max(0, usage.cpu_seconds - earlier.cpu_seconds) / (now() - sampled_at)
                self._report_demand(usage, share)
                if counts:
                    self._count(min(seconds, 4 * _TICK_SECONDS), usage, share)
                earlier, sampled_at = usage, now()

    def _report_demand(self, usage: Usage, share: float) -> None:
        self._place.use(min(usage.runnable, self._place.machine.processors) or int(share > _IDLE_SHARE))

    def _count(self, seconds: float, usage: Usage, share: float) -> None:
        # On an idle machine, each thread that wants a processor has one, as far as there are any. One sample can be
        # wrong either way, since it compares a moment with a whole tick, but the errors cancel out.
        wanted = min(usage.runnable, self._place.machine.processors)
        lost = seconds * (bool(wanted) - min(1, share / max(1, wanted)))
        self._seconds, self._lost = self._seconds + seconds, max(0, self._lost + lost)
        self._clock.sandbox_seconds = self._seconds - self._lost
        if self._step != self._clock.turns:
            self._step, self._step_seconds, self._step_lost = self._clock.turns, 0, 0
        self._step_seconds, self._step_lost = self._step_seconds + seconds, self._step_lost + lost
        # Idle servers wake now and then, so one busy tick takes back only a little.
        busy = wanted or share > _IDLE_SHARE
        self.idle_seconds = max(0, self.idle_seconds - 4 * seconds) if busy else self.idle_seconds + seconds


async def run_timed(
    box: Box, place: Place, seconds: float, argv: Sequence[str], env: Mapping[str, str]
) -> tuple[int | None, str]:
    """A command's exit code, or None if its time ran out, and its output. Raises RetryRun if the machine broke it."""
    stopwatch = Stopwatch(box, place, RunClock(seconds))
    running, timing = asyncio.create_task(box.run(argv, env=env, alone=False)), asyncio.create_task(stopwatch.run())
    try:
        await until_any(running, timing)
        if timed_out := timing.done():
            timing.result()
            box.interrupt()
        finished = await running
    finally:
        await cancel_and_wait(running, timing)
    check_limits(await box.usage(), place.machine, lambda: not timed_out and mentions_a_kill(finished))
    if finished.code and not timed_out and stopwatch.is_starved and mentions_a_timeout(finished.output):
        raise starved_timer()
    return None if timed_out else finished.code, finished.output
