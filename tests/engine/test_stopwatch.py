"""A sandbox's time is what its work would have taken on an idle machine."""

import asyncio
import random
from dataclasses import dataclass

import pytest

from evalgate.engine.scheduler import Machine
from evalgate.engine.stopwatch import Stopwatch, run_timed
from evalgate.errors import RetryRun
from evalgate.gateway.budget import Budget
from evalgate.gateway.session import RunClock
from evalgate.sandbox.box import Finished, Usage
from evalgate.sandbox.capacity import Capacity
from evalgate.tasks import now
from tests.virtual_time import run_in_virtual_time, suspend

PROCESSORS = 2


@dataclass
class Step:
    """`seconds` on an idle machine. `threads` want a processor, and get `share` of what they would get there."""

    seconds: float
    threads: int = 0
    share: float = 1


class FakeBox:
    def __init__(self, *steps, finished=None, oom_kills=0, limits_hit=()):
        self.limits_hit = limits_hit
        self.steps, self.finished, self.oom_kills = steps, finished or Finished(0, ""), oom_kills
        self.step, self.since, self.cpu_seconds = Step(0), 0, 0

    async def run(self, argv, **options):
        self.work = asyncio.ensure_future(self._work())
        await asyncio.wait([self.work])
        return Finished(137, "") if self.work.cancelled() else self.finished

    async def _work(self):
        for step in self.steps:
            self.cpu_seconds, self.since, self.step = self._used(), now(), step
            await asyncio.sleep(step.seconds / step.share)

    def _used(self):
        return self.cpu_seconds + (now() - self.since) * min(self.step.threads, PROCESSORS) * self.step.share

    async def usage(self):
        return Usage(self._used(), self.step.threads, self.oom_kills, self.limits_hit)

    def interrupt(self):
        self.work.cancel()


def machine():
    return Machine(Capacity(PROCESSORS, lambda: 16 << 30), Budget(None))


def timed(box, limit, meanwhile=None):
    async def scenario():
        if meanwhile:
            asyncio.get_running_loop().call_later(3, meanwhile)
        async with machine().place() as place:
            return (await run_timed(box, place, limit, [], {}))[0], now()

    return run_in_virtual_time(scenario())


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_waiting_for_a_processor_is_not_counted(threads):
    code, took = timed(FakeBox(Step(13, threads, share=1 / 12)), limit=15)
    assert (code, took) == (0, pytest.approx(156))


@pytest.mark.parametrize("threads", [0, 1, 8])
def test_sleeping_and_a_commands_own_threads_are_counted(threads):
    code, took = timed(FakeBox(Step(1000, threads)), limit=20)
    assert (code, took) == (None, pytest.approx(20, abs=1))


def test_an_endless_loop_on_a_busy_machine_times_out_once_it_has_had_its_time():
    code, took = timed(FakeBox(Step(1000, 1, share=0.25)), limit=20)
    assert (code, took) == (None, pytest.approx(80, abs=2))


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_work_and_load_is_timed_as_on_an_idle_machine(seed):
    chance, steps = random.Random(seed), []
    while sum(step.seconds for step in steps) < 60:
        threads = chance.choice([0, 1, 1, 2, 6])
        steps.append(Step(chance.uniform(0.01, 2), threads, chance.choice([1, 0.5, 0.1]) if threads else 1))
    needed = sum(step.seconds for step in steps)
    assert timed(FakeBox(*steps), limit=1.1 * needed)[0] == 0
    assert timed(FakeBox(*steps), limit=0.8 * needed)[0] is None


def test_a_suspension_has_the_command_tried_again():
    with pytest.raises(RetryRun, match="suspended for 600 s"):
        timed(FakeBox(Step(1000)), limit=20, meanwhile=lambda: suspend(600))


def test_a_suspension_while_the_model_is_awaited_changes_nothing():
    async def scenario():
        clock = RunClock(20)
        async with machine().place() as place:
            timing = asyncio.ensure_future(Stopwatch(FakeBox(), place, clock).run())
            with clock.paused():
                await asyncio.sleep(3)
                suspend(600)
                await asyncio.sleep(30)
            assert (clock.elapsed, timing.done()) == (0, False)
            timing.cancel()

    run_in_virtual_time(scenario())


def test_a_suspension_just_after_the_models_reply_is_seen():
    async def scenario():
        clock = RunClock(20)
        async with machine().place() as place:
            timing = asyncio.ensure_future(Stopwatch(FakeBox(), place, clock).run())
            with clock.paused():
                await asyncio.sleep(3.1)
            suspend(600)
            await timing

    with pytest.raises(RetryRun, match="suspended"):
        run_in_virtual_time(scenario())


def test_a_tests_own_timeout_is_its_own_only_at_full_speed():
    failed = Finished(1, "Exceeded timeout of 5000 ms for a test.")
    assert timed(FakeBox(Step(5, 1), finished=failed), limit=60)[0] == 1
    assert timed(FakeBox(Step(5, 1, share=0.3), finished=Finished(1, "1 != 2")), limit=60)[0] == 1
    with pytest.raises(RetryRun) as raised:
        timed(FakeBox(Step(5, 1, share=0.3), finished=failed), limit=60)
    assert raised.value.alone


def test_a_kill_is_the_commands_own_unless_memory_ran_out():
    assert timed(FakeBox(Step(1), finished=Finished(137, "")), limit=60)[0] == 137
    with pytest.raises(RetryRun, match="memory"):
        timed(FakeBox(Step(1), finished=Finished(137, ""), oom_kills=1), limit=60)


@pytest.mark.parametrize("limit", ["memory", "processes"])
@pytest.mark.parametrize("seconds", [1, 1000])
def test_a_limit_of_the_container_is_seen_whatever_the_command_says(limit, seconds):
    assert timed(FakeBox(Step(1), finished=Finished(1, "worker crashed"), oom_kills=1), limit=60)[0] == 1
    with pytest.raises(RetryRun, match=limit):
        timed(FakeBox(Step(seconds), finished=Finished(1, "worker crashed"), limits_hit=[limit]), limit=60)


def test_the_times_of_parallel_subagents_do_not_add_up_and_a_broken_reply_leaves_none():
    clock = RunClock(1000)
    for agent, seconds in [(None, 10), ("a", 100), ("b", 70), ("b", 50), (None, 5)]:
        clock.add_turn(agent, seconds)
    with clock.turn_in_progress(None, lambda: 7), clock.turn_in_progress("a", lambda: 20):
        assert clock.elapsed == 142
    assert clock.elapsed == 135
