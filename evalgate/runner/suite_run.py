"""Runs a loaded suite and fills in its result document."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evalgate.errors import Unscored
from evalgate.gateway.providers.base import Provider
from evalgate.gateway.providers.variables import custom_headers
from evalgate.graders import grading
from evalgate.mocks.adoption import write_recordings
from evalgate.recordings.digests import digest
from evalgate.reports.problems import render_problems
from evalgate.results.document import Arms, CaseResult, ResultDocument
from evalgate.runner.describe import describe_case, describe_problems
from evalgate.runner.estimate import Estimator
from evalgate.runner.job_runner import JobRunner
from evalgate.runner.plan import CasePlan, Job
from evalgate.runner.preparation import Preparation, Prepared
from evalgate.runner.progress import Progress
from evalgate.runner.scheduler import Scheduler
from evalgate.runner.setup import Setup, set_up
from evalgate.runner.transcript import allowance_per_run
from evalgate.sandbox.capacity import allow_open_files
from evalgate.sandbox.claude import claude_version
from evalgate.settings import Settings
from evalgate.suite.model import Problem, Suite
from evalgate.tasks import until_any
from evalgate.text import count
from evalgate.verdict.confirmation import plan_confirmation


class SuiteRun:
    def __init__(
        self,
        suite: Suite,
        settings: Settings,
        environ: Mapping[str, str],
        provider: Provider,
        document: ResultDocument,
        progress: Progress,
    ) -> None:
        self._suite = suite
        self._settings = settings
        self._environ = environ
        self._provider = provider
        self._document = document
        self._progress = progress
        self._stopped: asyncio.Future[Exception] = asyncio.Future()

    def stop(self, reason: Exception) -> None:
        if not self._stopped.done():
            self._stopped.set_result(reason)

    def add_problems(self, problems: Iterable[Problem]) -> None:
        described = describe_problems(problems, self._suite.root)
        self._document.problems += described
        if shown := [problem for problem in described if problem.severity != "note" or not self._settings.json]:
            self._progress.warn(render_problems(shown, self._suite.root))

    async def run(self, folder: Path, base: ResultDocument | None) -> str | None:
        """Under --dry-run, returns the estimate instead."""
        async with set_up(
            self._suite, self._settings, self._environ, self._provider, self._progress, self.stop
        ) as setup:
            self._document.claude_version = claude_version(setup.claude)
            prepared = await self._prepare(setup)
            if prepared and self._settings.dry_run:
                return Estimator(prepared.services, prepared.planner, setup.prices, base).report(prepared.jobs)
            if prepared and prepared.jobs:
                await self._run_jobs(prepared, setup, folder, base)
        if self._stopped.done() and isinstance(reason := self._stopped.result(), Unscored):
            self._document.partial_reason, self._document.partial_message = reason.reason, str(reason)
        return None

    async def _prepare(self, setup: Setup) -> Prepared | None:
        """None if a signal came first."""
        provider, secrets = self._provider, setup.services.credentials
        # A company gateway may choose the provider by a header.
        routing = sorted(item for item in custom_headers(self._environ).items() if secrets.redact(item[1]) == item[1])
        origin = digest(provider.name, provider.base_url, routing, self._document.claude_version)
        preparation = Preparation(self._suite, setup, origin, self._progress)
        preparing = asyncio.create_task(preparation.prepare())
        await until_any(preparing, self._stopped)
        if preparing.cancel():
            await asyncio.wait([preparing])
            return None
        prepared = preparing.result()
        self._document.suite.sandbox = prepared.services.sandbox.name
        self.add_problems([*prepared.problems, *prepared.services.files.warnings()])
        return prepared

    async def _run_jobs(self, prepared: Prepared, setup: Setup, folder: Path, base: ResultDocument | None) -> None:
        services, jobs, document = prepared.services, prepared.jobs, self._document
        folder.mkdir(parents=True, exist_ok=True)
        wanted = self._settings.concurrency or services.machine.default_concurrency
        concurrency = document.suite.concurrency = allow_open_files(wanted)
        cases = {
            plan: describe_case(plan, self._suite.root, prepared.planner.fingerprint(plan))
            for plan in dict.fromkeys(job.plan for job in jobs)
        }
        document.cases = list(cases.values())
        self._progress.say(
            f"{count(len(cases), 'case')}, {count(len(jobs), 'run')}, up to {concurrency} at once. "
            f"Sandbox: {services.sandbox.name}. Claude Code {document.claude_version}. "
            f"Credential: {self._provider.credential or 'none'}."
        )
        judge = setup.judge_client()
        runner = JobRunner(services, judge, folder, allowance_per_run(len(jobs)), self._progress.retrying)
        scheduler = Scheduler(runner, prepared.planner, services.budget, self._progress, concurrency, self._stopped)
        if self._settings.cache != "only" and any(prepared.planner.judging(job.case) for job in prepared.to_execute):
            asyncio.get_running_loop().call_later(0.1, judge.warm_up)
        try:
            await scheduler.run(jobs)
            _add_runs(jobs, cases, confirmation=False)
            await self._confirm(scheduler, prepared, cases, base)
        finally:
            grading.close()
            runner.close()
            await judge.close()
            await services.sandbox.close(hurry=document.signal is not None)
        document.cost_usd = services.budget.spent
        try:
            write_recordings(folder, ((job.case, job.mock_recordings) for job in jobs))
            if not document.signal:
                services.store.prune(self._settings.cache_mb)
        except OSError as error:
            services.store.write_error = error
        self.add_problems(_closing_warnings(prepared, setup))

    async def _confirm(
        self, scheduler: Scheduler, prepared: Prepared, cases: dict[CasePlan, CaseResult], base: ResultDocument | None
    ) -> None:
        while not self._stopped.done() and (wanted := plan_confirmation(self._document, base)):
            jobs = []
            for plan, case in cases.items():
                more_with, more_without = wanted.get(case.dir, (0, 0))
                extra = case.confirmation_runs or Arms()
                first = len(case.arms.with_) + len(extra.with_)
                jobs += [prepared.planner.job(plan, "with", first + index) for index in range(more_with)]
                first = len(case.arms.without or ()) + len(extra.without or ())
                jobs += [prepared.planner.job(plan, "without", first + index) for index in range(more_without)]
            self._progress.say(
                f"Confirming {count(len(wanted), 'borderline case')} with {count(len(jobs), 'more run')}."
            )
            await scheduler.run(jobs)
            _add_runs(jobs, cases, confirmation=True)


def _add_runs(jobs: Sequence[Job], cases: Mapping[CasePlan, CaseResult], *, confirmation: bool) -> None:
    for job in jobs:
        assert job.run
        case = cases[job.plan]
        if confirmation:
            arms = case.confirmation_runs = case.confirmation_runs or Arms()
        else:
            arms = case.arms
        if job.arm == "with":
            arms.with_.append(job.run)
        else:
            arms.without = [*(arms.without or ()), job.run]


def _closing_warnings(prepared: Prepared, setup: Setup) -> Iterable[Problem]:
    for model, dearest in setup.prices.assumed.items():
        message = f"{model} has no known price, so it was counted at the dearest one, that of {dearest}"
        yield Problem("warning", message, fix=f"Add --price {model}=IN,OUT, in dollars per million tokens.")
    if error := prepared.services.store.write_error:
        yield Problem("warning", f"recordings could not be saved: {error}", fix="Choose another --cache-dir.")
