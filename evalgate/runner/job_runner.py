"""Takes one job to its result: reuses or executes the run, tries again if it was disturbed, and grades it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from evalgate.gateway.budget import Account
from evalgate.gateway.faults import NotRecorded, Outage
from evalgate.gateway.meter import Usage
from evalgate.gateway.tape import NeedsLiveTurn, Tape
from evalgate.graders.evidence import Evidence
from evalgate.graders.grading import grade_run
from evalgate.graders.scoring import run_passed, run_score
from evalgate.graders.trace import Trace
from evalgate.recordings.digests import digest
from evalgate.recordings.store import Entry
from evalgate.results.document import Aborted, PluginFault, Run, Tokens
from evalgate.runner import transcript
from evalgate.runner.command_grader import run_command, runs_a_command
from evalgate.runner.commit_time import CommitTime, commit_time
from evalgate.runner.dates import is_of_another_day, today
from evalgate.runner.ending import failed_run, with_retries
from evalgate.runner.execution import Execution
from evalgate.runner.judge import RunJudge
from evalgate.runner.judge_client import JudgeClient
from evalgate.runner.outcome import Outcome, load_outcome, save_outcome
from evalgate.runner.plan import Job
from evalgate.runner.scaffold import NeedsAllFiles, Scaffolded, Scaffolds
from evalgate.runner.services import Services


class JobRunner:
    """Runs and grades a suite's jobs. Graders see a run as it was, and all that is written out is redacted."""

    def __init__(
        self,
        services: Services,
        judge_client: JudgeClient,
        folder: Path,
        allowance: int,
        on_retry: Callable[[str], None],
    ) -> None:
        self._services = services
        self._judge_client = judge_client
        self._folder = folder
        self._allowance = allowance
        self._on_retry = on_retry
        self._scaffolds = Scaffolds(services)

    async def run(self, job: Job, account: Account, judging: str | None) -> None:
        """Sets `job.run` to as much as is known at each moment, since it may be cancelled at any."""
        if job.plan.skipped:
            job.run = Run()
            return
        judge = RunJudge(job.lineage, account, self._judge_client, self._services, persists=job.persists)
        try:
            with closing((outcome := await self._outcome(job, judge)).workspace):
                run = job.run = self._describe(job, outcome)
                judge.used.clear()
                await self._grade(job, run, outcome, judge)
        except Exception as error:
            # Whatever went wrong, the other runs have been paid for and must reach the result.
            self.abandon(job, error)
            if isinstance(error, Outage):
                self._services.gateway.stop(error)
            return
        run.live_judge_cost_usd += judge.live_cost
        if run.mocks:
            run.mocks["calls"]["costUsd"] = 0 if run.source == "reused" else outcome.facts.mock_cost
        job.mock_recordings = self._services.secrets.redact_excerpts(outcome.facts.mock_recordings)
        if job.persists and (run.source != "reused" or account.spent):
            costs = {
                "agent": run.live_agent_cost_usd,
                "judge": run.live_judge_cost_usd,
                "judging": judging,
                # With these, an estimate can price the same run for other models.
                "usage": outcome.facts.usage,
                "models": outcome.facts.models,
                "judge_model": self._services.settings.judge_model,
            }
            self._services.store.put(job.lineage, Entry(costs))

    def abandon(self, job: Job, error: BaseException) -> None:
        failed = failed_run(error)
        failed.error = self._services.secrets.redact_excerpts(str(failed.error))
        if job.run:
            job.run.skipped_paid_graders = failed.unscored_reason == "cost_ceiling"
            failed = job.run.model_copy(update={name: getattr(failed, name) for name in failed.model_fields_set})
        job.run = failed

    def close(self) -> None:
        self._scaffolds.close()

    async def _outcome(self, job: Job, judge: RunJudge) -> Outcome:
        services = self._services
        if job.sealed and (reused := self._reusable(job, job.key)):
            return reused
        if (services.settings.cache == "only" or services.budget.exhausted) and not services.store.get(job.lineage):
            raise NotRecorded if services.settings.cache == "only" else services.budget.refusal()
        tape, commits = Tape(job.lineage, services.store, persists=job.persists), commit_time(job, services)
        while True:
            tape.replay_only = commits.aged
            try:
                outcome, scaffolded = await self._execute(job, judge, tape, commits.seconds)
            except NeedsAllFiles:
                continue
            except NeedsLiveTurn:
                commits = CommitTime(services.started_at)
                continue
            if outcome.source == "reused" or tape.todays_only or not self._is_outdated(job, outcome):
                self._save(job, outcome, scaffolded)
                return outcome
            outcome.workspace.close()
            tape.todays_only, commits = True, CommitTime(services.started_at)

    def _reusable(self, job: Job, key: str) -> Outcome | None:
        outcome = load_outcome(self._services.store, key, self._services.secrets)
        if outcome and self._is_outdated(job, outcome):
            outcome.workspace.close()
            return None
        return outcome

    def _is_outdated(self, job: Job, outcome: Outcome) -> bool:
        """Whether the run wrote an earlier day's date, and code that knows today's has met it or is about to."""
        services = self._services
        present = today(services.environ, contained=services.sandbox.contained)
        if outcome.facts.days == [present.isoformat()]:
            return False
        ran_code = outcome.source != "reused" and job.runs_code
        meets_the_clock = ran_code or runs_a_command(job, outcome, services)
        return meets_the_clock and is_of_another_day(outcome, present, job.case.prompt)

    def _save(self, job: Job, outcome: Outcome, scaffolded: Scaffolded | None) -> None:
        files, store = self._services.files, self._services.store
        if not (job.sealed and all(map(files.staged_as_listed, job.plugins))):
            return
        if scaffolded and not files.for_scaffolds.is_unchanged(scaffolded.read):
            return
        if all(inputs.is_unchanged() for inputs in job.plan.read_late):
            save_outcome(store, job.key, outcome)
            if scaffolded:
                store.put(_key_after(job, scaffolded), Entry({"key": job.key}))

    async def _execute(
        self, job: Job, judge: RunJudge, tape: Tape, commits_at: int
    ) -> tuple[Outcome, Scaffolded | None]:
        judge.account.active = True
        latest: Scaffolded | None = None

        def recorded(scaffolded: Scaffolded) -> Outcome | None:
            nonlocal latest
            latest = scaffolded
            entry = self._services.store.get(_key_after(job, scaffolded)) if job.sealed else None
            return self._reusable(job, entry.value["key"]) if entry else None

        async def attempt(alone: bool) -> Outcome:
            tape.rewind()
            judge.used.clear()
            execution = Execution(job, self._services, judge, tape, self._scaffolds)
            return await execution.run(commits_at, recorded, alone=alone)

        return await with_retries(attempt, partial(self._retrying, job)), latest

    def _retrying(self, job: Job, fault: str) -> None:
        self._on_retry(f"{job.case.name} {job.label}: {self._services.secrets.redact_excerpts(fault)}")

    def _describe(self, job: Job, outcome: Outcome) -> Run:
        secrets, facts, usage = self._services.secrets, outcome.facts, Usage(**outcome.facts.usage)
        trace, workspace = Trace(secrets.redact(outcome.trace.text)), outcome.workspace.redacted()
        trace, hide = outcome.trace if trace.text == outcome.trace.text else trace, secrets.redact_excerpts
        trace_path = Path("traces", job.case.dir, f"{job.label}.jsonl")
        (self._folder / trace_path).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / trace_path).write_text(trace.text, encoding="utf-8")
        if self._services.settings.keep_temp:
            workspace.copy_to(self._folder / trace_path.with_suffix(""))
        return Run(
            status="unscored",
            turns=transcript.turns(trace),
            duration_seconds=round(facts.seconds),
            started_at=facts.started_at,
            error=hide(facts.error),
            trace_path=trace_path.as_posix(),
            aborted=facts.aborted and Aborted(**hide(facts.aborted)),
            mocks=hide(facts.mock_summary),
            source=outcome.source,
            sample=facts.sample,
            live_agent_cost_usd=facts.agent_cost,
            live_judge_cost_usd=facts.mock_cost,
            tokens=Tokens(
                input=usage.input,
                output=usage.output,
                cache_read=usage.cache_read,
                cache_write=usage.cache_write_5m + usage.cache_write_1h,
            ),
            served_models=facts.models,
            limit_hit=facts.limit_hit,
            skills_fired=transcript.skills_fired(outcome.trace, job.case.prompt, job.plugins),
            tool_calls=len(trace.tool_calls),
            failed_tool_calls=transcript.failed_tool_calls(trace),
            refused_hosts=hide(facts.refused_hosts),
            plugin_faults=[PluginFault(**fault) for fault in hide(facts.plugin_faults)],
            transcript=transcript.transcript(trace, self._allowance),
            files=transcript.created_files(workspace, self._allowance),
        )

    async def _grade(self, job: Job, run: Run, outcome: Outcome, judge: RunJudge) -> None:
        if run.aborted:
            run.score = 0
        else:
            run.graders = await grade_run(
                job.case,
                job.arm,
                Evidence(outcome.trace, outcome.workspace, outcome.facts.mock_calls),
                ask=judge,
                run_command=partial(run_command, job, outcome, self._services, partial(self._retrying, job)),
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
