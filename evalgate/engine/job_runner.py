"""Takes one job to its result: obtains its run, grades it, and notes what it cost."""

from contextlib import closing
from functools import partial

from evalgate.engine.command_grader import run_command
from evalgate.engine.ending import failed_run
from evalgate.engine.grading import grade_run, run_passed, run_score
from evalgate.engine.judge import JudgeClient, RunJudge
from evalgate.engine.obtain import Obtainer
from evalgate.engine.run_use import use_of
from evalgate.engine.run_writer import RunWriter
from evalgate.engine.scaffold import Scaffolds
from evalgate.engine.services import Services
from evalgate.gateway.budget import Account
from evalgate.graders.evidence import Evidence
from evalgate.plan.jobs import Job
from evalgate.providers.faults import Outage
from evalgate.recordings.runs import FinishedRun
from evalgate.recordings.store import Entry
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
        obtainer = Obtainer(job, self._services, judge, self._scaffolds, partial(self._retrying, job))
        try:
            with closing((finished := await obtainer.finished_run()).workspace):
                run = job.run = self._writer.write(job, finished)
                run.use = use_of(run, finished.facts, job.variant.model, job.case.rules.budget, self._services.prices)
                run.cost_alone_usd = finished.facts.cost_alone
                run.used = obtainer.parts_used(run, finished)
                if run.source in ("live", "continued"):
                    run.paid_because = self._services.secrets.redact(obtainer.cause)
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
        is_own_slot = job.plugins in ((), job.case.plugins) and not job.case.steps
        if job.may_record and is_own_slot and (run.source != "reused" or account.spent):
            last_run = {
                "inputs": job.inputs,
                "cause": obtainer.cause,
                "reusable": obtainer.is_reusable,
                "agent": run.live_agent_cost_usd,
                "judge": run.live_judge_cost_usd,
                "judging": job.plan.judging,
                # With these, an estimate can price the same run for other models.
                "usage": finished.facts.usage,
                "models": finished.facts.models,
                "judge_model": self._services.settings.judge_model,
            }
            self._services.store.put(job.slot, Entry(last_run))

    def abandon(self, job: Job, error: BaseException) -> None:
        failed = failed_run(error)
        failed.error = self._services.secrets.redact_excerpts(str(failed.error))
        if job.run:
            job.run.skipped_paid_graders = failed.unscored_reason == "cost_ceiling"
            failed = job.run.model_copy(update={name: getattr(failed, name) for name in failed.model_fields_set})
        job.run = failed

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
