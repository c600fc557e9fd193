"""Works through jobs in order, until they are done or all must stop. machine.py decides when each may work."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import chain

from evalgate.gateway.budget import Account, Budget
from evalgate.runner.job_runner import JobRunner
from evalgate.runner.plan import Job, Planner
from evalgate.runner.progress import Progress
from evalgate.tasks import until_any


class Scheduler:
    def __init__(
        self,
        runner: JobRunner,
        planner: Planner,
        budget: Budget,
        progress: Progress,
        concurrency: int,
        stopped: asyncio.Future[Exception],
    ) -> None:
        self._runner = runner
        self._planner = planner
        self._budget = budget
        self._progress = progress
        self._concurrency = concurrency
        self._stopped = stopped

    async def run(self, jobs: Sequence[Job]) -> None:
        """Every job has a run afterwards, whether or not it got its turn."""
        order = {plan: index for index, plan in enumerate(dict.fromkeys(job.plan for job in jobs))}
        unfinished = {job: self._budget.open(order[job.plan], job.case.max_turns) for job in jobs}
        self._progress.expect(len(jobs))
        # The first jobs all get a worker at once, but start one by one. Those that warm the prompt cache for their
        # repeats go first, then those with the plugin, which tend to take longer. The rest keep the cases' order.
        first = sorted(jobs[: self._concurrency], key=lambda job: (job.repeat > 0, job.arm == "without"))
        queue = chain(first, jobs[self._concurrency :])
        workers = [asyncio.create_task(self._work(queue, unfinished)) for _ in range(min(self._concurrency, len(jobs)))]
        work = asyncio.gather(*workers)
        try:
            await until_any(work, self._stopped)
            if work.done():
                work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, *workers, return_exceptions=True)
        for job, account in unfinished.items():
            self._runner.abandon(job, self._stopped.result())
            self._settle(job, account)

    async def _work(self, queue: Iterator[Job], unfinished: dict[Job, Account]) -> None:
        while not self._stopped.done() and (job := next(queue, None)):
            await self._runner.run(job, unfinished[job], self._planner.judging(job.case))
            self._settle(job, unfinished.pop(job))
            if not self._stopped.done():
                self._progress.finished(job)
            # Reused runs never wait, and a signal must still get through.
            await asyncio.sleep(0)

    def _settle(self, job: Job, account: Account) -> None:
        assert job.run
        job.run.cost_usd, job.run.judge_cost_usd = account.spent, account.judge_spent
        self._budget.close(
            account, typical=job.run.status == "graded" and account.spent > 0 and job.run.source == "live"
        )
