"""Takes one job to its result: reuses or executes the run, tries again if it was disturbed, and grades it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from evalgate.gateway.budget import Account
from evalgate.gateway.faults import NotRecorded, Outage
from evalgate.gateway.meter import Usage
from evalgate.gateway.tape import Tape
from evalgate.graders.evidence import Evidence
from evalgate.graders.grading import grade_run
from evalgate.graders.scoring import run_passed, run_score
from evalgate.recordings.store import Entry
from evalgate.results.document import Aborted, PluginFault, Run, Tokens
from evalgate.runner import transcript
from evalgate.runner.command_grader import run_command
from evalgate.runner.commit_time import asked_for_age, commit_time
from evalgate.runner.ending import failed_run, with_retries
from evalgate.runner.execution import Execution
from evalgate.runner.judge import RunJudge
from evalgate.runner.judge_client import JudgeClient
from evalgate.runner.outcome import Outcome, load_outcome, save_outcome
from evalgate.runner.plan import Job
from evalgate.runner.services import Services


class JobRunner:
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
        job.mock_recordings = outcome.facts.mock_recordings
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
        failed.error = self._services.secrets.redact(str(failed.error))
        if job.run:
            job.run.skipped_paid_graders = failed.unscored_reason == "cost_ceiling"
            failed = job.run.model_copy(update={name: getattr(failed, name) for name in failed.model_fields_set})
        job.run = failed

    async def _outcome(self, job: Job, judge: RunJudge) -> Outcome:
        services = self._services
        if job.sealed and (reused := load_outcome(services.store, job.key, services.secrets)):
            return reused
        if (services.settings.cache == "only" or services.budget.exhausted) and not services.store.get(job.lineage):
            raise NotRecorded if services.settings.cache == "only" else services.budget.refusal()
        tape, kept_time = Tape(job.lineage, services.store, persists=job.persists), commit_time(job, services)
        outcome = await self._execute(job, judge, tape, kept_time)
        if kept_time != services.started_at and asked_for_age(outcome.trace):
            outcome.workspace.close()
            outcome = await self._execute(job, judge, tape, services.started_at)
        inputs = [
            *map(services.files.plugin, job.plugins),
            *job.plan.scaffold_files.values(),
            *job.plan.input_files.values(),
        ]
        if job.sealed and all(files.is_unchanged() for files in inputs):
            save_outcome(services.store, job.key, outcome)
        return outcome

    async def _execute(self, job: Job, judge: RunJudge, tape: Tape, commits_at: int) -> Outcome:
        judge.account.active = True

        async def attempt(alone: bool) -> Outcome:
            tape.rewind()
            judge.used.clear()
            return await Execution(job, self._services, judge, tape).run(commits_at, alone=alone)

        return await with_retries(attempt, partial(self._retrying, job))

    def _retrying(self, job: Job, fault: str) -> None:
        self._on_retry(f"{job.case.name} {job.label}: {self._services.secrets.redact(fault)}")

    def _describe(self, job: Job, outcome: Outcome) -> Run:
        facts, trace, usage = outcome.facts, outcome.trace, Usage(**outcome.facts.usage)
        trace_path = Path("traces", job.case.dir, f"{job.label}.jsonl")
        (self._folder / trace_path).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / trace_path).write_text(trace.text, encoding="utf-8")
        if self._services.settings.keep_temp:
            outcome.workspace.copy_to(self._folder / trace_path.with_suffix(""))
        return Run(
            status="unscored",
            turns=transcript.turns(trace),
            duration_seconds=round(facts.seconds),
            started_at=facts.started_at,
            error=facts.error,
            trace_path=trace_path.as_posix(),
            aborted=facts.aborted and Aborted(**facts.aborted),
            mocks=facts.mock_summary,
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
            skills_fired=transcript.skills_fired(trace, job.case.prompt, job.plugins),
            tool_calls=len(trace.tool_calls),
            failed_tool_calls=transcript.failed_tool_calls(trace),
            refused_hosts=facts.refused_hosts,
            plugin_faults=[PluginFault(**fault) for fault in facts.plugin_faults],
            transcript=transcript.transcript(trace, self._allowance),
            files=transcript.created_files(outcome.workspace, self._allowance),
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
            run.score, run.passed = run_score(run.graders), run_passed(run.graders)
        run.status = "graded"
