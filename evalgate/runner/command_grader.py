"""Runs a command grader on a copy of the finished workspace, in a fresh sandbox like the run's."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from evalgate.graders.evidence import CommandOutcome
from evalgate.graders.roles import roles
from evalgate.recordings.digests import digest
from evalgate.recordings.store import Entry
from evalgate.runner import invocation
from evalgate.runner.ending import with_retries
from evalgate.runner.outcome import Outcome
from evalgate.runner.plan import Job
from evalgate.runner.services import Services
from evalgate.runner.stopwatch import run_timed
from evalgate.sandbox.egress import Egress
from evalgate.suite.grader_specs import CommandGrader


async def run_command(
    job: Job, outcome: Outcome, services: Services, on_retry: Callable[[str], None], grader: CommandGrader
) -> CommandOutcome:
    files = services.files.folder(job.case.path)
    key = _key(job, outcome, services, grader)
    if key and (entry := services.store.get(key)):
        return CommandOutcome(**entry.value)
    services.files.require_no_credential(files)
    result = await with_retries(partial(_execute, job, outcome, services, grader), on_retry)
    if key and files.is_unchanged():
        services.store.put(key, Entry(asdict(result)))
    return result


def runs_a_command(job: Job, outcome: Outcome, services: Services) -> bool:
    """Whether grading would run a command, and not only look up what one gave earlier."""
    graders = (role.grader for role in roles(job.case, job.arm, services.settings.free_only))
    keys = (_key(job, outcome, services, grader) for grader in graders if isinstance(grader, CommandGrader))
    return not outcome.facts.aborted and not all(key and services.store.get(key) for key in keys)


def _key(job: Job, outcome: Outcome, services: Services, grader: CommandGrader) -> str | None:
    """None where a command could depend on the outside, so that its result is not recorded."""
    if not (job.sealed and services.sandbox.contained):
        return None
    run, files = (job.key_before_scaffold, outcome.facts.started_at), services.files.folder(job.case.path)
    return digest("command", run, files.digest, grader.run, grader.timeout_seconds)


async def _execute(
    job: Job, outcome: Outcome, services: Services, grader: CommandGrader, alone: bool
) -> CommandOutcome:
    files = services.files.folder(job.case.path)
    async with (
        services.machine.place(alone=alone) as place,
        services.sandbox.open(job.lineage) as box,
        Egress(job.plan.grants.hosts, services.environ).serving(box.proxy),
    ):
        texts = {"trace.jsonl": outcome.trace.text, "reply.txt": outcome.trace.last_message}
        await invocation.furnish(box, {**texts, **files.under("case")}, ["case"])
        await box.unpack(outcome.workspace.archive, box.layout.workspace)
        places = {"EVAL_CASE_DIR": "case", "EVAL_TRACE": "trace.jsonl", "EVAL_REPLY": "reply.txt"}
        env = invocation.shell_environment(box.layout) | invocation.proxy_environment(box, services) | job.plan.env
        env |= {variable: str(box.layout.root / name) for variable, name in places.items()}
        command = services.sandbox.confined(["bash", "-c", grader.run], box.layout, online=bool(job.plan.grants.hosts))
        code, output = await run_timed(box, place, grader.timeout_seconds, command, env)
    return CommandOutcome(code, output)
