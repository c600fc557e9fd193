"""Takes one job to its result: reuses or executes the run, tries again if it was disturbed, and grades it."""

from contextlib import closing
from functools import partial

from evalgate.digests import digest
from evalgate.engine.attempt import RunAttempt
from evalgate.engine.command_grader import run_command, runs_a_command
from evalgate.engine.describe import RunWriter
from evalgate.engine.ending import failed_run, with_retries
from evalgate.engine.grading import grade_run, run_passed, run_score
from evalgate.engine.judge import JudgeClient, RunJudge
from evalgate.engine.scaffold import CommitTime, NeedsAllFiles, Scaffolded, Scaffolds, commit_time
from evalgate.engine.services import Services
from evalgate.gateway.budget import Account
from evalgate.graders.evidence import Evidence
from evalgate.plan.jobs import Job
from evalgate.providers.faults import NotRecorded, Outage
from evalgate.recordings.runs import FinishedRun, is_of_another_day, load_run, save_run, today
from evalgate.recordings.store import Entry
from evalgate.recordings.turns import NeedsLiveTurn, TurnCache
from evalgate.results.document import Run


class JobRunner:
    """Runs and grades a suite's jobs. Graders see a run as it was, and all that is written out is redacted."""

    def __init__(self, services: Services, judge_client: JudgeClient, scaffolds: Scaffolds, writer: RunWriter) -> None:
        self._services = services
        self._judge_client = judge_client
        self._scaffolds = scaffolds
        self._writer = writer

    async def run(self, job: Job, account: Account) -> None:
        """Sets `job.run` to as much as is known at each moment, since it may be cancelled at any."""
        if job.plan.skipped:
            job.run = Run()
            return
        judge = RunJudge(job.replay_scope, account, self._judge_client, self._services, may_record=job.may_record)
        try:
            with closing((finished := await self._reuse_or_execute(job, judge)).workspace):
                run = job.run = self._writer.write(job, finished)
                judge.used.clear()
                await self._grade(job, run, finished, judge)
        except Exception as error:
            # Whatever went wrong, the other runs have been paid for and must reach the result.
            self.abandon(job, error)
            if isinstance(error, Outage):
                self._services.gateway.stop(error)
            return
        run.live_judge_cost_usd += judge.live_cost
        job.observed = finished.facts.observed
        if run.mocks:
            run.mocks["calls"]["costUsd"] = 0 if run.source == "reused" else finished.facts.mock_cost
        job.mock_recordings = self._services.secrets.redact_excerpts(finished.facts.mock_recordings)
        if job.may_record and (run.source != "reused" or account.spent):
            costs = {
                "agent": run.live_agent_cost_usd,
                "judge": run.live_judge_cost_usd,
                "judging": job.plan.judging,
                # With these, an estimate can price the same run for other models.
                "usage": finished.facts.usage,
                "models": finished.facts.models,
                "judge_model": self._services.settings.judge_model,
            }
            self._services.store.put(job.replay_scope, Entry(costs))

    def abandon(self, job: Job, error: BaseException) -> None:
        failed = failed_run(error)
        failed.error = self._services.secrets.redact_excerpts(str(failed.error))
        if job.run:
            job.run.skipped_paid_graders = failed.unscored_reason == "cost_ceiling"
            failed = job.run.model_copy(update={name: getattr(failed, name) for name in failed.model_fields_set})
        job.run = failed

    async def _reuse_or_execute(self, job: Job, judge: RunJudge) -> FinishedRun:
        services = self._services
        if job.hermetic and (reused := self._reusable(job, job.key)):
            return reused
        if (services.settings.cache == "only" or services.budget.exhausted) and not services.store.get(
            job.replay_scope
        ):
            raise NotRecorded if services.settings.cache == "only" else services.budget.refusal()
        turns, commits = (
            TurnCache(job.replay_scope, services.store, may_record=job.may_record),
            commit_time(job, services),
        )
        while True:
            turns.replay_only = commits.aged
            try:
                finished, scaffolded = await self._execute(job, judge, turns, commits.seconds)
            except NeedsAllFiles:
                continue
            except NeedsLiveTurn:
                commits = CommitTime(services.started_at)
                continue
            if finished.source == "reused" or turns.todays_only or not self._is_outdated(job, finished):
                self._save(job, finished, scaffolded)
                return finished
            finished.workspace.close()
            turns.todays_only, commits = True, CommitTime(services.started_at)

    def _reusable(self, job: Job, key: str) -> FinishedRun | None:
        finished = load_run(self._services.store, key, self._services.secrets)
        if finished and self._is_outdated(job, finished):
            finished.workspace.close()
            return None
        return finished

    def _is_outdated(self, job: Job, finished: FinishedRun) -> bool:
        """Whether the run wrote an earlier day's date, and code that knows today's has met it or is about to."""
        services = self._services
        present = today(services.environ, contained=services.sandbox.contained)
        if finished.facts.days == [present.isoformat()]:
            return False
        ran_code = finished.source != "reused" and job.runs_code
        meets_the_clock = ran_code or runs_a_command(job, finished, services)
        return meets_the_clock and is_of_another_day(finished, present, job.case.prompt)

    def _save(self, job: Job, finished: FinishedRun, scaffolded: Scaffolded | None) -> None:
        files, store = self._services.files, self._services.store
        if not (job.hermetic and all(map(files.staged_as_listed, job.plugins))):
            return
        if scaffolded and not files.for_scaffolds.is_unchanged(scaffolded.read):
            return
        if all(inputs.is_unchanged() for inputs in job.plan.read_late):
            save_run(store, job.key, finished)
            if scaffolded:
                store.put(_key_after(job, scaffolded), Entry({"key": job.key}))

    async def _execute(
        self, job: Job, judge: RunJudge, turns: TurnCache, commits_at: int
    ) -> tuple[FinishedRun, Scaffolded | None]:
        judge.account.active = True
        latest: Scaffolded | None = None

        def recorded(scaffolded: Scaffolded) -> FinishedRun | None:
            nonlocal latest
            latest = scaffolded
            entry = self._services.store.get(_key_after(job, scaffolded)) if job.hermetic else None
            return self._reusable(job, entry.value["key"]) if entry else None

        async def attempt(alone: bool) -> FinishedRun:
            turns.rewind()
            judge.used.clear()
            return await RunAttempt(job, self._services, judge, turns, self._scaffolds).run(
                commits_at, recorded, alone=alone
            )

        return await with_retries(attempt, partial(self._retrying, job)), latest

    def _retrying(self, job: Job, fault: str) -> None:
        self._services.on_retry(f"{job.case.name} {job.label}: {fault}")

    async def _grade(self, job: Job, run: Run, finished: FinishedRun, judge: RunJudge) -> None:
        if run.aborted:
            run.score = 0
        else:
            run.graders = await grade_run(
                job.case,
                Evidence(finished.trace, finished.workspace, finished.facts.mock_calls),
                has_plugins=bool(job.plugins),
                ask=judge,
                run_command=partial(run_command, job, finished, self._services, partial(self._retrying, job)),
                free_only=self._services.settings.free_only,
            )
            hide = self._services.secrets.redact_excerpts
            for result in run.graders:
                result.explanation, result.evidence = hide(result.explanation), hide(result.evidence)
                result.judge_reasons = hide(result.judge_reasons)
            run.score, run.passed = run_score(run.graders), run_passed(run.graders)
        run.status = "graded"


def _key_after(job: Job, scaffolded: Scaffolded) -> str:
    """Finds the run that started from the same workspace, whatever else was within the scaffold's reach."""
    return digest("scaffolded", job.key_before_scaffold, scaffolded.fingerprint)
