"""The evaluator, which owns the gateway, the cap, the sandboxes and the recordings for as long as it is open."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from secrets import token_hex

import platformdirs

from evalgate.config import EngineSettings
from evalgate.digests import digest
from evalgate.engine.activity import ActivityReporter, shown_name
from evalgate.engine.describe import describe_problems
from evalgate.engine.events import BatchStarted, Listener, Notice, ProblemsFound, Retrying, RunFinished
from evalgate.engine.job_runner import JobRunner
from evalgate.engine.judge import JudgeClient, RunJudge
from evalgate.engine.preflight import AskForTrust, Preflight, require_trust
from evalgate.engine.run_writer import RunWriter, allowance_per_run
from evalgate.engine.scaffold import Scaffolds
from evalgate.engine.scheduler import Machine, work_through
from evalgate.engine.services import Services
from evalgate.formats import regex_pool
from evalgate.gateway.attempt import Upstream
from evalgate.gateway.budget import Account, Budget
from evalgate.gateway.prices import Prices
from evalgate.gateway.relay import Relay
from evalgate.gateway.server import Gateway
from evalgate.plan.estimate import Estimator
from evalgate.plan.grants import passed_through, sensitive_values
from evalgate.plan.jobs import Job, Planner, RunRequest
from evalgate.plan.samples import Samples
from evalgate.plan.staging import SuiteFiles
from evalgate.providers.registry import choose_provider
from evalgate.providers.variables import custom_headers
from evalgate.recordings.store import Store
from evalgate.results.document import ResultDocument
from evalgate.sandbox.base import Sandbox, SandboxUnavailable
from evalgate.sandbox.capacity import own_capacity, runs_within_file_limit
from evalgate.sandbox.claude import LinuxClaude, claude_version, find_claude
from evalgate.sandbox.process import ProcessSandbox
from evalgate.sandbox.scratch import scratch_bases, scratch_folder, sweep
from evalgate.secrets import Secrets, credentials_in, real_credentials_in
from evalgate.suite.model import Problem, Suite
from evalgate.tasks import both, in_thread, together

_ROOM_FOR_A_LONG_ANSWER = 8192
_WITHOUT_A_CREDENTIAL = (
    "There is no credential for the model, so only scripted cases and recorded runs are scored. "
    "Set ANTHROPIC_API_KEY for the rest."
)


@asynccontextmanager
async def open_evaluator(
    suite: Suite,
    settings: EngineSettings,
    environ: Mapping[str, str],
    listener: Listener = lambda _: None,
    *,
    ask_for_trust: AskForTrust | None = None,
    shards: int = 1,
) -> AsyncIterator["Evaluator"]:
    """Raises UserError for a set-up with which nothing could run. It leaves no sandbox or process behind.

    With `shards`, it gets only that share of the cap.
    """
    async with scratch_folder(f"suite-{token_hex(4)}") as scratch, AsyncExitStack() as cleanup:
        cleanup.enter_context(regex_pool.in_use())
        evaluator = Evaluator(
            suite, settings, environ, Budget(settings.max_cost_usd, shards), scratch, listener, ask_for_trust
        )
        await evaluator._start(cleanup)
        yield evaluator


class Evaluator:
    """Plans and runs batches of runs of a suite's cases, on any variants and with any drivers, all under one cap.

    It prints nothing, and touches no signal handler or other state of the process. `open_evaluator` makes one.
    """

    def __init__(
        self,
        suite: Suite,
        settings: EngineSettings,
        environ: Mapping[str, str],
        budget: Budget,
        scratch: Path,
        listener: Listener,
        ask_for_trust: AskForTrust | None,
    ) -> None:
        self.provider = choose_provider(environ)
        self.budget = budget
        # Set to the reason once no run may go on, as after an outage.
        self.stopped: asyncio.Future[Exception] = asyncio.Future()
        # A signal is waiting for the exit, so cleaning up takes a second at most.
        self.in_a_hurry = False
        self._suite, self._settings, self._environ, self._scratch = suite, settings, environ, scratch
        self._emit, self._ask_for_trust = listener, ask_for_trust
        self._prices = Prices(self.provider.price_list, dict(settings.price), self.provider.premium)
        self._planner: Planner | None = None
        self._one_batch_at_a_time = asyncio.Lock()
        self._case_order = count()
        self._runs = 0

    async def _start(self, cleanup: AsyncExitStack) -> None:
        settings, environ, provider = self._settings, self._environ, self.provider
        if not (settings.dry_run or settings.cache == "only") and self._needs_a_model():
            if not provider.credential and any(case.steps for case in self._suite.cases):
                settings = self._settings = replace(settings, cache="only")
                self._emit(Notice(_WITHOUT_A_CREDENTIAL, is_warning=True))
            else:
                await provider.check(settings.judge_model if self._needs_a_judge() else None)
        self._claude = find_claude(settings.claude)
        self.claude_version = claude_version(self._claude)
        upstream = await cleanup.enter_async_context(aclosing(Upstream(provider, environ)))
        # The judge keeps these services, with the process sandbox, whichever sandbox the runs get.
        self._services = self._build_services(upstream)
        self._variables = passed_through(environ, self._services.credentials)
        self._judge = JudgeClient(self._services, self._scratch, self._variables)
        self._scaffolds: Scaffolds | None = None
        cleanup.push_async_callback(self._close)

    def _build_services(self, upstream: Upstream) -> Services:
        settings, environ, provider = self._settings, self._environ, self.provider
        credentials = Secrets(real_credentials_in(environ, provider.secrets))
        sensitive = sensitive_values(self._suite.plugins, settings)
        secrets = Secrets([*credentials_in(environ, provider.secrets), *sensitive])
        cache_dir = (settings.cache_dir or platformdirs.user_cache_path("evalgate")).resolve()
        private = (Path(environ.get("HOME") or Path.home()), self._suite.root, cache_dir, *scratch_bases())

        def on_retry(cause: str) -> None:
            self._emit(Retrying(secrets.redact_excerpts(cause)))

        store = Store(
            cache_dir,
            reads=settings.cache in ("use", "extend", "only"),
            writes=settings.cache != "off" and not settings.dry_run,
            days=settings.cache_days,
            secrets=credentials,
            masked=Secrets(sensitive),
        )
        relay = Relay(provider, upstream, self.budget, self._prices, secrets, settings.outage_seconds, on_retry)
        return Services(
            settings=settings,
            environ=environ,
            provider=provider,
            gateway=Gateway(provider, None if settings.cache == "only" else relay, self.stop),
            budget=self.budget,
            prices=self._prices,
            store=store,
            secrets=secrets,
            credentials=credentials,
            sandbox=ProcessSandbox(self._claude, environ, private),
            files=SuiteFiles(self._suite, self._scratch, credentials),
            samples=Samples(store, self._suite.root),
            machine=Machine(own_capacity(), self.budget),
            started_at=int(time.time()),
            on_retry=on_retry,
        )

    @property
    def sandbox(self) -> Sandbox:
        """The first `plan` chooses it."""
        return self._services.sandbox

    @property
    def store(self) -> Store:
        return self._services.store

    @property
    def files(self) -> SuiteFiles:
        return self._services.files

    @property
    def samples(self) -> Samples:
        return self._services.samples

    @property
    def extends_recordings(self) -> bool:
        return self._settings.cache == "extend"

    @property
    def concurrency(self) -> int:
        return runs_within_file_limit(self._settings.concurrency or self._services.machine.default_concurrency)

    def stop(self, reason: Exception) -> None:
        """Ends the runs that are under way, and all later ones, as unscored."""
        if not self.stopped.done():
            self.stopped.set_result(reason)

    async def plan(self, requests: Iterable[RunRequest]) -> list[Job]:
        """Does all that is free. A request that could measure nothing gets no job, and a `ProblemsFound` says why."""
        async with self._one_batch_at_a_time:
            if self._planner:
                jobs, problems = await self._plan_with(self._planner, list(requests))
            else:
                jobs, problems = await self._choose_sandbox_and_plan(list(requests))
                problems += self._services.files.warnings()
        self._report(problems)
        return jobs

    def estimate(self, jobs: Sequence[Job], base: ResultDocument | None) -> str:
        """A table of what running the jobs would cost."""
        store, judge_model = self._services.store, self._settings.judge_model
        return Estimator(store, self._services.reuse, self._prices, judge_model, self.budget.cap, base).report(
            jobs, extends=self.extends_recordings
        )

    async def run(self, jobs: Sequence[Job], folder: Path, *, keep_workspaces: bool = False) -> None:
        """Gives each job its `run`, also if the evaluator is stopped. Traces go into the folder.

        If the cap is too small, cases are paid for in the order of their first jobs. Batches wait for one another.
        """
        async with self._one_batch_at_a_time:
            self._runs += len(jobs)
            self._scaffolds = self._scaffolds or Scaffolds(self._services)
            writer = RunWriter(folder, self._services.secrets, allowance_per_run(self._runs), keep_workspaces)
            runner = JobRunner(self._services, self._judge, self._scaffolds, writer)
            order = {plan: next(self._case_order) for plan in dict.fromkeys(job.plan for job in jobs)}
            jobs = sorted(jobs, key=lambda job: order[job.plan])
            accounts = {job: self.budget.open(order[job.plan], job.case.max_turns) for job in jobs}
            reporter = ActivityReporter(self._services, self._emit)

            # Without a container, runs of one scope share a folder. One that waits for it must hold no processor.
            folders = defaultdict[object, asyncio.Lock](asyncio.Lock)

            async def run_one(job: Job) -> None:
                async with folders[job if self._services.sandbox.contained else job.replay_scope]:
                    with reporter.in_flight(job, accounts[job]):
                        await runner.run(job, accounts[job])
                self._settle(job, accounts.pop(job))
                if job.run and not self.stopped.done():
                    reaches_outside = job.plan.grants.reach_outside
                    self._emit(RunFinished(shown_name(job), job.label, job.run, job.plan.skipped, reaches_outside))

            self._emit(BatchStarted(len(jobs)))
            await work_through(jobs, run_one, self.concurrency, self.stopped, partial(self._warm_up_judge, jobs))
            for job, account in accounts.items():
                runner.abandon(job, self.stopped.result())
                self._settle(job, account)

    def judge(self, *, may_record: bool = False) -> RunJudge:
        """For questions to the judge's model outside any run. They count against the cap."""
        account = self.budget.open(next(self._case_order), 1)
        judge = RunJudge("", account, self._judge, self._services, may_record=may_record)
        judge.max_tokens = _ROOM_FOR_A_LONG_ANSWER
        return judge

    async def _choose_sandbox_and_plan(self, requests: Sequence[RunRequest]) -> tuple[list[Job], list[Problem]]:
        settings, processes = self._settings, self._services.sandbox
        if settings.sandbox != "process":
            try:
                return await self._plan_in(await in_thread(self._container_sandbox), requests)
            except SandboxUnavailable as error:
                if settings.needs_container:
                    raise
                await self.sandbox.close(hurry=True)
                self._emit(Notice(f"Not using Docker. {str(error).partition('. ')[0].rstrip('.')}.", is_warning=True))
        sweep()
        if not (settings.dry_run or settings.trust_plugin):
            await in_thread(partial(require_trust, self._suite, self._environ, self._ask_for_trust))
        return await self._plan_in(processes, requests)

    def _container_sandbox(self) -> Sandbox:
        # Docker's library is slow to import.
        from evalgate.sandbox.container import ContainerSandbox
        from evalgate.sandbox.engine import connect
        from evalgate.sandbox.image import Image

        def say(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, Notice(text))

        settings, environ, loop = self._settings, self._environ, self.stopped.get_loop()
        engine = connect(environ)
        image = Image(engine, settings.image, settings.dockerfile, environ, say)
        claude = LinuxClaude(self._claude if settings.claude else None, environ, say)
        sandbox = ContainerSandbox(self._scratch, claude, engine, image)
        sandbox.sweep(sweep())
        return sandbox

    async def _plan_in(self, sandbox: Sandbox, requests: Sequence[RunRequest]) -> tuple[list[Job], list[Problem]]:
        services = self._services = replace(self._services, sandbox=sandbox)
        services.machine.resize(await in_thread(sandbox.capacity))
        # A company gateway may choose the provider by a header.
        headers = sorted(custom_headers(self._environ).items())
        routing = [(name, value) for name, value in headers if services.credentials.redact(value) == value]
        origin = digest(self.provider.name, self.provider.base_url, routing, self.claude_version)
        planner = Planner(self._settings, services.files, self._variables, origin, sandbox, services.samples)
        self._preflight = Preflight(services, self._claude, origin)
        planned = await self._plan_with(planner, requests)
        self._planner = planner
        return planned

    async def _plan_with(self, planner: Planner, requests: Sequence[RunRequest]) -> tuple[list[Job], list[Problem]]:
        jobs: list[Job] = []
        for request in requests:
            jobs += filter(None, [planner.job(request)])
            # Digesting a large suite takes a while, and a signal must still get through.
            await asyncio.sleep(0)
        to_execute = [] if self._settings.dry_run else [job for job in jobs if not self._is_recorded(job)]
        loading_prices = [in_thread(self._prices.load)] if any(not job.case.steps for job in to_execute) else []
        await together([self._preflight.check(jobs, to_execute), *loading_prices])
        problems = [*planner.take_problems(), *self._preflight.take_problems()]
        return [job for job in jobs if self._preflight.loads(job.plugins)], problems

    def _is_recorded(self, job: Job) -> bool:
        if job.plan.skipped:
            return True
        match = self._services.reuse.best(job)
        return bool(match and match.is_whole and match.is_certain and self._services.store.has(match.recording.run))

    def _needs_a_model(self) -> bool:
        return self._needs_a_judge() or not all(case.steps for case in self._suite.cases)

    def _needs_a_judge(self) -> bool:
        """Without cases, the evaluator is only there to ask the judge."""
        cases = self._suite.cases
        judged = not self._settings.free_only and any(case.has_judge for case in cases)
        return judged or not cases or any(case.has_agent_mock or case.has_persona for case in cases)

    def _warm_up_judge(self, jobs: Sequence[Job]) -> None:
        if self._settings.cache != "only" and any(job.plan.judging and not self._is_recorded(job) for job in jobs):
            self._judge.warm_up()

    def _settle(self, job: Job, account: Account) -> None:
        assert job.run
        job.run.cost_usd, job.run.judge_cost_usd = account.spent, account.judge_spent
        self.budget.close(
            account, typical=job.run.status == "graded" and account.spent > 0 and job.run.source == "live"
        )

    def _report(self, problems: Sequence[Problem]) -> None:
        if problems:
            self._emit(ProblemsFound(describe_problems(problems, self._suite.root), self._suite.root))

    async def _close(self) -> None:
        if self._scaffolds:
            self._scaffolds.close()
        await self._judge.close()
        # Each takes a while for a large plugin.
        await both(self.sandbox.close(hurry=self.in_a_hurry), in_thread(self._services.files.remove_copies))
        store = self._services.store
        try:
            if not self.in_a_hurry:
                store.prune(self._settings.cache_mb, was_restored=self._settings.cache_public)
        except OSError as error:
            store.write_error = error
        self._report(list(self._closing_warnings()))

    def _closing_warnings(self) -> Iterable[Problem]:
        for model, dearest in self._prices.assumed.items():
            message = f"{model} has no known price, so it was counted at the dearest one, that of {dearest}"
            yield Problem("warning", message, fix=f"Add --price {model}=IN,OUT, in dollars per million tokens.")
        if error := self._services.store.write_error:
            yield Problem("warning", f"recordings could not be saved: {error}", fix="Choose another --cache-dir.")
