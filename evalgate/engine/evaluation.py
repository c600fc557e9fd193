"""One evaluation of a suite, from its settings to a concluded result. The CLI, the action and the API share it."""

import asyncio
import logging
import time
from asyncio import sleep
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from itertools import count as numbers
from typing import Any, TypeVar

from evalgate import __version__
from evalgate.bugs import known_failure
from evalgate.config import Settings
from evalgate.engine.describe import current_commit, describe_case, describe_problems, describe_suite
from evalgate.engine.evaluator import Evaluator, open_evaluator
from evalgate.engine.events import Event, Listener, Notice, ProblemsFound, Retrying, RunFinished
from evalgate.engine.preflight import AskForTrust
from evalgate.errors import Unscored, UserError
from evalgate.mocks.adoption import write_recordings
from evalgate.plan.grants import sensitive_values, user_config_problems
from evalgate.plan.jobs import Job, RunRequest
from evalgate.plan.variants import Comparison
from evalgate.providers.registry import choose_provider
from evalgate.results.document import Arms, CaseResult, ResultDocument
from evalgate.results.storage import read_base
from evalgate.results.withholding import WITHHELD, is_withheld, withhold, withhold_run
from evalgate.secrets import credentials_in
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Case, Problem
from evalgate.tasks import run_until
from evalgate.text import count, timestamp
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.gates import plan_confirmation
from evalgate.verdict.trend import read_history

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Evaluation:
    """Runs each case's usual comparison, confirms near misses, and concludes. It writes traces, but no reports.

    Making one loads the suite. That and its methods raise UserError for a set-up that cannot start.
    """

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        listener: Listener,
        ask_for_trust: AskForTrust | None = None,
    ) -> None:
        self._started = time.monotonic()
        self.document = ResultDocument(started_at=timestamp(), evalgate_version=__version__)
        self._settings, self._environ, self._listener, self._ask_for_trust = settings, environ, listener, ask_for_trust
        self._suite, provider = load_suite(settings), choose_provider(environ)
        self._base = read_base(settings.base) if settings.base else None
        if settings.history:
            read_history(settings.history)
        self.document.suite = describe_suite(self._suite, settings, provider)
        self.document.commit = current_commit(self._suite.root)
        name = self.document.started_at.replace(":", "-").replace(".", "-")
        self.folder = settings.output_dir or self._suite.results_dir / name
        # No output may show these.
        self.secrets = [*credentials_in(environ, provider.secrets), *sensitive_values(self._suite.plugins, settings)]
        self._comparisons = {case: Comparison.usual(case) for case in self._suite.cases}
        self._results: dict[Case, CaseResult] = {}
        self._evaluator: Evaluator | None = None
        self._stop_reason: Unscored | None = None
        self._report([*self._suite.problems, *user_config_problems(self._suite.plugins, settings)])

    @property
    def has_private_runs(self) -> bool:
        """Whether `traces` withholds some case, so that no error's text may be shown either."""
        traces = self._settings.traces
        return any(is_withheld(traces, reaches_outside=case.reaches_outside) for case in self.document.cases)

    def stop(self, reason: Unscored) -> None:
        """Has `run` return soon, with a partial result."""
        self._stop_reason = self._stop_reason or reason
        if self._evaluator:
            self._evaluator.in_a_hurry = self.document.signal is not None
            self._evaluator.stop(reason)

    async def estimate(self) -> str | None:
        """What would run and what it would cost, or None if nothing would."""
        if not self._suite.cases:
            return None
        async with self._open_evaluator() as evaluator:
            return evaluator.estimate(await self._plan(evaluator), self._base)

    async def run(self, seconds_used: float = 0) -> ResultDocument:
        """`seconds_used` of the deadline's time had passed before this evaluation was made."""
        deadline = asyncio.create_task(self._stop_at_deadline(seconds_used + time.monotonic() - self._started))
        try:
            if self._suite.cases:
                await self._run_to_a_result()
        finally:
            deadline.cancel()
            withhold(self.document, self.folder, self._settings.traces)
        self.document.duration_seconds = round(time.monotonic() - self._started)
        conclude(self.document, self._base)
        return self.document

    async def _run_to_a_result(self) -> None:
        """A failure that is not the user's makes the result partial, and the runs that it holds are kept."""
        document, failure = self.document, None
        try:
            async with self._open_evaluator() as evaluator:
                self._evaluator, document.claude_version = evaluator, evaluator.claude_version
                if self._stop_reason:
                    self.stop(self._stop_reason)
                if jobs := await _unless_stopped(evaluator, self._plan(evaluator)):
                    await self._run_jobs(evaluator, jobs)
            failure = evaluator.stopped.result() if evaluator.stopped.done() else None
        except (Exception, asyncio.CancelledError) as error:
            task, failure = asyncio.current_task(), known_failure(error)
            if isinstance(failure, UserError) or (task and task.cancelling()):
                raise
            if failure is None:
                _log.exception("The suite stopped.")
                document.partial_reason, document.partial_message = "internal_error", None
        if isinstance(failure, Unscored):
            document.partial_reason, document.partial_message = failure.reason, str(failure)
        document.cost_usd = self._evaluator.budget.spent if self._evaluator else 0

    def _open_evaluator(self) -> AbstractAsyncContextManager[Evaluator]:
        settings, shards = self._settings, self._settings.shard[1] if self._settings.shard else 1
        return open_evaluator(
            self._suite, settings, self._environ, self._on_event, ask_for_trust=self._ask_for_trust, shards=shards
        )

    async def _plan(self, evaluator: Evaluator) -> list[Job]:
        jobs = await evaluator.plan(
            RunRequest(case, variant, repeat)
            for case, comparison in self._comparisons.items()
            for variant in comparison.variants
            for repeat in range(case.runs)
        )
        self.document.suite.sandbox = evaluator.sandbox.name
        # A baseline is not worth paying for when the plugin does not load.
        measurable = {job.case for job in jobs if job.variant is self._comparisons[job.case].candidate}
        return [job for job in jobs if job.case in measurable]

    async def _run_jobs(self, evaluator: Evaluator, jobs: list[Job]) -> None:
        document = self.document
        self._make_folder()
        plans = dict.fromkeys(job.plan for job in jobs)
        self._results = {plan.case: describe_case(plan, self._suite.root) for plan in plans}
        document.cases, document.suite.concurrency = list(self._results.values()), evaluator.concurrency
        self._listener(
            Notice(
                f"{count(len(plans), 'case')}, {count(len(jobs), 'run')}, up to {evaluator.concurrency} at once. "
                f"Sandbox: {evaluator.sandbox.name}. Claude Code {evaluator.claude_version}. "
                f"Credential: {evaluator.provider.credential or 'none'}."
            )
        )
        await evaluator.run(jobs, self.folder, keep_workspaces=self._settings.keep_temp)
        self._add_runs(jobs, confirmation=False)
        await self._confirm(evaluator)
        try:
            write_recordings(self.folder, ((job.case, job.mock_recordings) for job in jobs))
        except OSError as error:
            self._report([Problem("warning", f"the mocks' answers could not be saved: {error}")])

    async def _confirm(self, evaluator: Evaluator) -> None:
        while not evaluator.stopped.done() and (wanted := plan_confirmation(self.document, self._base)):
            requests = []
            for case, result in self._results.items():
                extra = result.confirmation_runs or Arms()
                done = [*result.arms.with_, *extra.with_], [*(result.arms.without or ()), *(extra.without or ())]
                for variant, runs, more in zip(
                    self._comparisons[case].variants, done, wanted.get(case.dir, ()), strict=False
                ):
                    requests += [RunRequest(case, variant, len(runs) + index) for index in range(more)]
            cases, runs_to_come = count(len(wanted), "borderline case"), count(len(requests), "more run")
            self._listener(Notice(f"Confirming {cases} with {runs_to_come}."))
            jobs = await _unless_stopped(evaluator, evaluator.plan(requests)) or []
            await evaluator.run(jobs, self.folder, keep_workspaces=self._settings.keep_temp)
            self._add_runs(jobs, confirmation=True)

    def _add_runs(self, jobs: Sequence[Job], *, confirmation: bool) -> None:
        for job in jobs:
            assert job.run
            result = self._results[job.case]
            if confirmation:
                arms = result.confirmation_runs = result.confirmation_runs or Arms()
            else:
                arms = result.arms
            if job.variant is self._comparisons[job.case].candidate:
                arms.with_.append(job.run)
            else:
                arms.without = [*(arms.without or ()), job.run]

    def _make_folder(self) -> None:
        """Two evaluations of one suite can start within the same millisecond."""
        wanted = self.folder
        for number in numbers(2):
            with suppress(FileExistsError):
                self.folder.mkdir(parents=True, exist_ok=bool(self._settings.output_dir))
                return
            if self._settings.output_dir:
                raise UserError(f"--output-dir: {wanted} is a file. Give a folder.")
            self.folder = wanted.with_name(f"{wanted.name}-{number}")

    async def _stop_at_deadline(self, seconds_used: float) -> None:
        if minutes := self._settings.deadline_minutes:
            await sleep(minutes * 60 - seconds_used)
            advice = "Run again to go on from the recordings, or raise --deadline-minutes."
            self.stop(Unscored("deadline", f"Stopped at the deadline of {minutes:g} min. {advice}"))

    def _report(self, problems: Sequence[Problem]) -> None:
        self._on_event(ProblemsFound(describe_problems(problems, self._suite.root), self._suite.root))

    def _on_event(self, event: Event) -> None:
        """A log has the same readers as the results, so it is kept from the same things."""
        match event:
            case ProblemsFound():
                self.document.problems += event.problems
            case Retrying() if self.has_private_runs:
                event = Retrying(WITHHELD)
            case RunFinished() if is_withheld(self._settings.traces, reaches_outside=event.reaches_outside):
                event = replace(event, run=event.run.model_copy(deep=True))
                withhold_run(event.run)
        self._listener(event)


async def _unless_stopped(evaluator: Evaluator, work: Coroutine[Any, Any, T]) -> T | None:
    task = await run_until(work, evaluator.stopped)
    return None if task.cancelled() and evaluator.stopped.done() else task.result()
