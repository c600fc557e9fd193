"""The batches of an evaluation: the planned runs, the other version's, and those that gates and answers still need."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from evalgate.engine.against import OtherVersion
from evalgate.engine.evaluator import Evaluator
from evalgate.engine.events import Listener, Notice
from evalgate.engine.extension import Extension
from evalgate.engine.model_runs import ModelRuns
from evalgate.errors import Unscored
from evalgate.plan.jobs import Job, RunRequest
from evalgate.results.document import ProblemInfo, Run
from evalgate.suite.model import Case
from evalgate.tasks import in_thread, run_until
from evalgate.text import count
from evalgate.verdict.samples import CaseRecord, attach_history

T = TypeVar("T")
# Plans requests, and returns what it finds wrong instead of reporting it.
PlanQuietly = Callable[[list[RunRequest]], Awaitable[tuple[list[Job], list[ProblemInfo]]]]

# Runs differ in cost, and a round that the cap cuts short is wasted.
_HEADROOM = 1.2


class Rounds:
    """Runs batches on an evaluator, for all models at once, until no gate and no comparison wants more."""

    def __init__(
        self,
        evaluator: Evaluator,
        models: Sequence[ModelRuns],
        history: Sequence[CaseRecord],
        listener: Listener,
        plan_quietly: PlanQuietly,
        run_batch: Callable[[Sequence[Job]], Awaitable[None]],
    ) -> None:
        self._evaluator, self._models, self._history = evaluator, models, history
        self._listener, self._plan_quietly, self._run_batch = listener, plan_quietly, run_batch
        self._only_missing = False
        self._began = time.time()
        self._nights: dict[ModelRuns, Extension] = {}

    async def plan(self) -> list[Job]:
        jobs = await self._evaluator.plan(request for model in self._models for request in model.planned_requests())
        return [job for model in self._models for job in model.measurable(jobs)]

    async def plan_other(
        self, other: OtherVersion, cases: Iterable[Case], scratch: Path, more: Callable[[], list[RunRequest]]
    ) -> list[Job]:
        """The other version's planned runs of these cases, and `more`. Raises UserError if it does not load."""
        await in_thread(partial(other.load, scratch))
        cases, self._only_missing = list(dict.fromkeys(cases)), other.description.only_missing
        for model in self._models:
            model.other = other
        requests = [*self._gather(lambda model: model.planned_against_requests(cases)), *more()]
        jobs, problems = await self._plan_quietly(requests)
        if errors := [problem for problem in problems if problem.severity == "error"]:
            raise other.does_not_load(errors[0].message)
        return jobs

    async def run(self, jobs: Sequence[Job]) -> None:
        await self._run_batch(jobs)
        for model in self._models:
            model.add(jobs)
            attach_history(model.document, self._nights[model].history if self._nights else self._history)

    async def run_further(self) -> None:
        if self._evaluator.extends_recordings:
            self._nights = {each: Extension(self._evaluator, each, self._history, self._began) for each in self._models}
        await self._run_rounds()
        for night in self._nights.values():
            night.keep_scores()

    async def _run_rounds(self) -> None:
        await self._take_fresh_runs()
        await self._catch_up()
        while not self._evaluator.stopped.done():
            if requests := self._gather(lambda model: self._nights.get(model, model).confirmation_requests()):
                cases = count(len({request.case for request in requests}), "borderline case")
                self._listener(Notice(f"Confirming {cases} with {count(len(requests), 'more run')}."))
                await self._plan_and_run(requests)
                await self._take_fresh_runs()
                await self._catch_up()
            elif (requests := self._gather(ModelRuns.comparison_requests)) and self._can_afford(requests):
                self._listener(Notice(f"The comparison is still open. Adding {count(len(requests), 'run')} a side."))
                jobs = await self._plan_and_run(requests)
                jobs += await self._catch_up()
                for model in self._models:
                    model.take_back(jobs)
            else:
                return

    async def _take_fresh_runs(self) -> None:
        nights, stopped = self._nights.values(), self._evaluator.stopped
        while not stopped.done() and (requests := [request for night in nights for request in night.requests()]):
            self._listener(Notice(f"Extending the recordings with {count(len(requests), 'fresh run')}."))
            await self._plan_and_run(requests)

    def _can_afford(self, requests: Sequence[RunRequest]) -> bool:
        budget = self._evaluator.budget
        expected = sum(model.expected_cost(requests) for model in self._models)
        if budget.cap is None or (not budget.exhausted and budget.spent + _HEADROOM * expected <= budget.cap):
            return True
        self._listener(Notice(f"The comparison stops here: its next round would cost about ${expected:.2f} more."))
        return False

    async def _catch_up(self) -> list[Job]:
        """The other version runs after today's, so that it finds the runs and turns that both can share."""
        if not (requests := self._gather(ModelRuns.against_requests)):
            return []
        jobs, _ = await unless_stopped(self._evaluator, self._plan_quietly(requests)) or ([], [])
        await self.run(jobs)
        for model in self._models if self._only_missing else ():
            # Nobody asked for this base by name, and a fork without a key cannot pay for it.
            model.take_back(jobs, ["not_recorded"])
        return jobs

    async def _plan_and_run(self, requests: list[RunRequest]) -> list[Job]:
        jobs = await unless_stopped(self._evaluator, self._evaluator.plan(requests)) or []
        await self.run(jobs)
        return jobs

    def _gather(self, requests_of: Callable[[ModelRuns], list[RunRequest]]) -> list[RunRequest]:
        return [request for model in self._models for request in requests_of(model)]


async def unless_stopped(evaluator: Evaluator, work: Awaitable[T]) -> T | None:
    task = await run_until(work, evaluator.stopped)
    return None if task.cancelled() and evaluator.stopped.done() else task.result()


def raise_if_unscored(evaluator: Evaluator, runs: Iterable[Run | None] = ()) -> None:
    """For a caller that can use only whole results. Raises what stopped the evaluator, or else Unscored."""
    if evaluator.stopped.done():
        raise evaluator.stopped.result()
    for run in runs:
        if run and run.status == "unscored":
            raise Unscored(run.unscored_reason or "sandbox_error", run.error or "A run is unscored.")
