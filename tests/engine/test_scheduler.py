"""The order in which jobs are taken, how many at once, and what is left when the work ends early."""

import asyncio
from types import SimpleNamespace

import pytest

from evalgate.engine.scheduler import work_through
from evalgate.tasks import now
from tests.virtual_time import run_in_virtual_time


def job(name, seconds=10, repeat=0, plugins=("demo",), error=None):
    return SimpleNamespace(name=name, seconds=seconds, repeat=repeat, plugins=plugins, error=error)


def work(jobs, concurrency, stop_at=None, cancel_at=None):
    """When each job started, which were cut short, and how and when it all ended."""
    seen = SimpleNamespace(started={}, cut=[], queued=[], error=None)

    async def run_job(job):
        assert job.name not in seen.started
        seen.started[job.name] = now()
        try:
            await asyncio.sleep(job.seconds)
        except asyncio.CancelledError:
            # Removing a sandbox takes a moment.
            await asyncio.sleep(1)
            seen.cut.append(job.name)
            raise
        if job.error:
            raise job.error

    async def main():
        loop, stopped, others = asyncio.get_running_loop(), asyncio.Future(), asyncio.all_tasks()
        working = asyncio.create_task(
            work_through(jobs, run_job, concurrency, stopped, lambda: seen.queued.append(now()))
        )
        if stop_at is not None:
            loop.call_later(stop_at, stopped.set_result, Exception())
        if cancel_at is not None:
            loop.call_later(cancel_at, working.cancel)
        (seen.error,) = await asyncio.gather(working, return_exceptions=True)
        seen.ended = now()
        assert asyncio.all_tasks() == others

    run_in_virtual_time(main())
    return seen


def test_a_free_worker_takes_the_next_job_at_once():
    seen = work([job("slow", 25), *map(job, "abcd")], 2)
    assert seen.started == {"slow": 0, "a": 0, "b": 10, "c": 20, "d": 25}
    assert (seen.ended, seen.error, seen.queued) == (35, None, [0])


def test_only_the_first_jobs_are_reordered_to_warm_the_prompt_cache():
    jobs = [
        job(f"{name}{arm}{repeat}", repeat=repeat, plugins=plugins)
        for name in "ab"
        for arm, plugins in (("-", ()), ("+", ("demo",)))
        for repeat in (0, 1)
    ]
    assert list(work(jobs, 4).started) == ["a+0", "a-0", "a+1", "a-1", "b-0", "b-1", "b+0", "b+1"]


def test_no_jobs_end_at_once():
    seen = work([], 4)
    assert (seen.ended, seen.error, seen.queued) == (0, None, [0])


@pytest.mark.parametrize("how", ["stop_at", "cancel_at"])
def test_an_early_end_starts_nothing_more_and_waits_for_the_cleanup(how):
    seen = work(list(map(job, "abcdef")), 2, **{how: 15})
    assert (list(seen.started), sorted(seen.cut), seen.ended) == (list("abcd"), ["c", "d"], 16)
    assert isinstance(seen.error, asyncio.CancelledError) if how == "cancel_at" else seen.error is None


def test_a_jobs_error_ends_the_others_and_is_raised_bare():
    error = KeyError("a bug")
    seen = work([job("a"), job("broken", 3, error=error), job("b")], 2)
    assert (seen.error, list(seen.started), seen.cut, seen.ended) == (error, ["a", "broken"], ["a"], 4)


def test_a_stop_gets_through_jobs_that_never_wait():
    async def main():
        stopped, done = asyncio.Future(), []

        async def reuse(job):
            done.append(job)
            if len(done) == 5:
                asyncio.get_running_loop().call_soon(stopped.set_result, Exception())

        await work_through(list(map(job, range(1000))), reuse, 2, stopped, lambda: None)
        return len(done)

    assert 5 <= run_in_virtual_time(main()) < 10
