"""One evaluation of a suite, from its settings to a concluded result. The CLI, the action and the API share it."""

import asyncio
import logging
import math
import time
from asyncio import sleep
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count as numbers
from pathlib import Path
from secrets import token_hex

from evalgate import __version__
from evalgate.bugs import known_failure
from evalgate.config import Settings
from evalgate.engine.against import OtherVersion, find_other_version
from evalgate.engine.coverage import describe_coverage
from evalgate.engine.describe import current_commit, describe_problems, describe_suite
from evalgate.engine.evaluator import Evaluator, open_evaluator
from evalgate.engine.events import Event, Listener, Notice, ProblemsFound, Retrying, RunFinished, Working
from evalgate.engine.model_list import suites_by_model
from evalgate.engine.model_runs import ModelRuns
from evalgate.engine.preflight import AskForTrust
from evalgate.engine.rounds import Rounds, unless_stopped
from evalgate.engine.suite_routing import SuiteRouting
from evalgate.engine.ties import judge_ties
from evalgate.errors import Unscored, UserError
from evalgate.mocks.adoption import write_recordings
from evalgate.plan.grants import sensitive_values, user_config_problems
from evalgate.plan.jobs import Job, RunRequest
from evalgate.providers.registry import choose_provider
from evalgate.results.document import ProblemInfo, ResultDocument
from evalgate.results.scores import cases_and_queries, own_runs
from evalgate.results.storage import read_base
from evalgate.results.withholding import WITHHELD, is_withheld, withhold, withhold_run
from evalgate.sandbox.scratch import scratch_folder
from evalgate.secrets import Secrets, credentials_in
from evalgate.suite.model import Case, Problem
from evalgate.suite.targets import resolve_target
from evalgate.text import count, timestamp
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.trend import read_history

_log = logging.getLogger(__name__)


class Evaluation:
    """Runs a suite on each model, in rounds, and concludes. It writes traces, but no reports.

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
        suites, provider = suites_by_model(settings), choose_provider(environ)
        self._suite = next(iter(suites.values()))
        self._base = read_base(settings.base) if settings.base else None
        self._history = read_history(settings.history).cases if settings.history else []
        self._models: list[ModelRuns] = []
        for model, suite in suites.items():
            document = ResultDocument() if self._models else self.document
            document.suite = describe_suite(suite, replace(settings, model=model), provider)
            self._models.append(ModelRuns(suite, document, self._base, is_first=document is self.document))
        self._routing = SuiteRouting(self._models)
        self.document.commit = current_commit(self._suite.root)
        name = self.document.started_at.replace(":", "-").replace(".", "-")
        self.folder = settings.output_dir or self._suite.results_dir / name
        # No output may show these.
        self.secrets = [*credentials_in(environ, provider.secrets), *sensitive_values(self._suite.plugins, settings)]
        # While it is a list, problems go there: those of the other version are not the suite's.
        self._held_back: list[ProblemInfo] | None = None
        self._scratch = Path()
        self._evaluator: Evaluator | None = None
        self._stop_reason: Unscored | None = None
        problems = dict.fromkeys(problem for suite in suites.values() for problem in suite.problems)
        self._report([*problems, *user_config_problems(self._suite.plugins, settings)])
        self._other, warnings = find_other_version(self._suite, settings)
        self._report(warnings)
        self.document.suite.against = self._other.description if self._other else None

    @property
    def has_private_runs(self) -> bool:
        """Whether `traces` withholds some case, so that no error's text may be shown either."""
        traces, tests = self._settings.traces, cases_and_queries(self.document)
        return any(is_withheld(traces, reaches_outside=each.reaches_outside) for each in tests)

    def stop(self, reason: Unscored) -> None:
        """Has `run` return soon, with a partial result."""
        self._stop_reason = self._stop_reason or reason
        if self._evaluator:
            self._evaluator.in_a_hurry = self.document.signal is not None
            self._evaluator.stop(reason)

    async def estimate(self) -> str | None:
        """What would run and what it would cost, or None if nothing would."""
        if not (self._suite.cases or self._suite.queries):
            return None
        async with self._open_evaluator() as evaluator:
            ours, theirs = await self._plan(evaluator, self._rounds(evaluator))
            order = {plan: index for index, plan in enumerate(dict.fromkeys(job.plan for job in ours))}
            return evaluator.estimate(sorted(ours + theirs, key=lambda job: order[job.plan]), self._base)

    async def run(self, seconds_used: float = 0) -> ResultDocument:
        """`seconds_used` of the deadline's time had passed before this evaluation was made."""
        deadline = asyncio.create_task(self._stop_at_deadline(seconds_used + time.monotonic() - self._started))
        try:
            self._routing.describe()
            if self._suite.cases or self._suite.queries:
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
                rounds = self._rounds(evaluator)
                jobs, _ = await unless_stopped(evaluator, self._plan(evaluator, rounds)) or ([], [])
                if jobs:
                    await self._run_jobs(evaluator, rounds, jobs)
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
        for other in document.other_models or ():
            other.cost_usd = math.fsum(run.cost_usd for run in own_runs(other))

    @asynccontextmanager
    async def _open_evaluator(self) -> AsyncIterator[Evaluator]:
        settings, shards = self._settings, self._settings.shard[1] if self._settings.shard else 1
        async with AsyncExitStack() as stack:
            if self._other:
                self._scratch = await stack.enter_async_context(scratch_folder(f"base-{token_hex(4)}"))
                if settings.cache == "off":
                    # The two versions share runs through recordings, so this evaluation has some of its own.
                    settings = replace(settings, cache="refresh", cache_dir=self._scratch / "recordings")
            yield await stack.enter_async_context(
                open_evaluator(
                    self._suite.with_queries_as_cases(),
                    settings,
                    self._environ,
                    self._on_event,
                    ask_for_trust=self._ask_for_trust,
                    shards=shards,
                )
            )

    def _rounds(self, evaluator: Evaluator) -> Rounds:
        async def plan_quietly(requests: list[RunRequest]) -> tuple[list[Job], list[ProblemInfo]]:
            found: list[ProblemInfo] = []
            self._held_back = found
            try:
                return await evaluator.plan(requests), found
            finally:
                self._held_back = None

        async def run_batch(jobs: Sequence[Job]) -> None:
            await evaluator.run(jobs, self.folder, keep_workspaces=self._settings.keep_temp)

        return Rounds(evaluator, self._models, self._history, self._listener, plan_quietly, run_batch)

    async def _plan(self, evaluator: Evaluator, rounds: Rounds) -> tuple[list[Job], list[Job]]:
        """Today's jobs, and those of --against, so that a version that does not load is found before any spend."""
        jobs = [*await self._routing.plan(evaluator), *await rounds.plan()]
        self.document.suite.sandbox = evaluator.sandbox.name
        if jobs and self._other and self._settings.against:
            return jobs, await self._plan_other(rounds, self._other, [job.case for job in jobs])
        return jobs, []

    async def _plan_other(self, rounds: Rounds, other: OtherVersion, cases: Sequence[Case]) -> list[Job]:
        return await rounds.plan_other(other, cases, self._scratch, partial(self._routing.against_requests, other))

    async def _run_jobs(self, evaluator: Evaluator, rounds: Rounds, jobs: list[Job]) -> None:
        self._make_folder()
        self.document.suite.concurrency = evaluator.concurrency
        self._describe_cases(jobs)
        queries = f"{count(len(self._suite.queries), 'routing query')}, " if self._suite.queries else ""
        self._listener(
            Notice(
                f"{count(len(self.document.cases), 'case')}, {queries}{count(len(jobs), 'run')}, "
                f"up to {evaluator.concurrency} at once. "
                f"Sandbox: {evaluator.sandbox.name}. Claude Code {evaluator.claude_version}. "
                f"Credential: {evaluator.provider.credential or 'none'}."
            )
        )
        # Queries cost little, so under a tight cap they go first.
        self._report(await self._routing.run(evaluator, jobs, self.folder, keep_workspaces=self._settings.keep_temp))
        await rounds.run([job for job in jobs if not self._routing.has(job)])
        await unless_stopped(evaluator, self._choose_cases_to_compare(rounds))
        await self._routing.run_other(evaluator, self.folder, is_optional=not self._settings.against)
        await rounds.run_further()
        # One case or group by itself says nothing of what the suite covers.
        if resolve_target(self._settings).only is None:
            self.document.coverage = describe_coverage(self._suite, evaluator.files, self._other)
        if self._settings.judge_ties:
            judging = judge_ties(evaluator, self.document, self.folder, Secrets(self.secrets))
            self._report(await unless_stopped(evaluator, judging) or [])
        try:
            write_recordings(self.folder, ((job.case, job.mock_recordings) for job in jobs))
        except OSError as error:
            self._report([Problem("warning", f"the mocks' answers could not be saved: {error}")])

    def _describe_cases(self, jobs: Sequence[Job]) -> None:
        top = self.document
        for model in self._models:
            model.describe_cases(jobs)
        top.other_models = [model.document for model in self._models[1:]] or None
        for other in top.other_models or ():
            own = {"model_override": other.suite.model_override, "ablation": other.suite.ablation}
            other.suite = top.suite.model_copy(update=own)
            other.started_at, other.commit, other.claude_version = top.started_at, top.commit, top.claude_version

    async def _choose_cases_to_compare(self, rounds: Rounds) -> None:
        if not self._other:
            return
        everywhere = bool(self._settings.against)
        chosen = {model: list(model.results) if everywhere else model.cases_without_base() for model in self._models}
        missing = [case for cases in chosen.values() for case in cases]
        if not everywhere and (missing or self._routing.lacks_a_base()):
            try:
                await self._plan_other(rounds, self._other, missing)
            except UserError as error:
                self._report([Problem("warning", str(error))])
                self._routing.forget_other()
                return
        for model, cases in chosen.items():
            model.compare_with_other(cases)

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
            case ProblemsFound() if self._held_back is not None:
                self._held_back += event.problems
                return
            case ProblemsFound():
                self.document.problems += event.problems
            case Retrying() if self.has_private_runs:
                event = Retrying(WITHHELD)
            case RunFinished() if is_withheld(self._settings.traces, reaches_outside=event.reaches_outside):
                event = replace(event, run=event.run.model_copy(deep=True))
                withhold_run(event.run)
            case Working() if self._settings.traces != "all":
                runs = [
                    replace(run, activity=replace(run.activity, tool=None))
                    if is_withheld(self._settings.traces, reaches_outside=run.reaches_outside)
                    else run
                    for run in event.runs
                ]
                event = replace(event, runs=runs)
        self._listener(event)
