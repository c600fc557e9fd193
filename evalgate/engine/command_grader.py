"""Runs a command grader on a copy of the finished workspace, in a fresh sandbox like the run's."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from evalgate.agent import command
from evalgate.digests import digest
from evalgate.engine.ending import with_retries
from evalgate.engine.grading import roles
from evalgate.engine.services import Services
from evalgate.engine.stopwatch import run_timed
from evalgate.graders.evidence import CommandResult
from evalgate.graders.registry import CommandGrader
from evalgate.plan.jobs import Job
from evalgate.recordings.runs import FinishedRun
from evalgate.recordings.store import Entry
from evalgate.sandbox.egress import Egress


async def run_command(
    job: Job, finished: FinishedRun, services: Services, on_retry: Callable[[str], None], grader: CommandGrader
) -> CommandResult:
    files = services.files.folder(job.case.path)
    key = _key(job, finished, services, grader)
    if key and (entry := services.store.get(key)):
        return CommandResult(**entry.value)
    services.files.require_no_credential(files)
    result = await with_retries(partial(_execute, job, finished, services, grader), on_retry)
    if key and files.is_unchanged():
        services.store.put(key, Entry(asdict(result)))
    return result


def runs_a_command(job: Job, finished: FinishedRun, services: Services) -> bool:
    """Whether grading would run a command, and not only look up what one gave earlier."""
    graders = (
        role.grader for role in roles(job.case, has_plugins=bool(job.plugins), free_only=services.settings.free_only)
    )
    keys = (_key(job, finished, services, grader) for grader in graders if isinstance(grader, CommandGrader))
    return not finished.facts.aborted and not all(key and services.store.get(key) for key in keys)


def _key(job: Job, finished: FinishedRun, services: Services, grader: CommandGrader) -> str | None:
    """None where a command could depend on the outside, so that its result is not recorded."""
    if not (job.hermetic and services.sandbox.contained):
        return None
    run, files = (job.key, finished.facts.started_at, finished.facts.sample), services.files.folder(job.case.path)
    return digest("command", run, files.digest, grader.run, grader.timeout_seconds)


async def _execute(
    job: Job, finished: FinishedRun, services: Services, grader: CommandGrader, alone: bool
) -> CommandResult:
    files = services.files.folder(job.case.path)
    async with (
        services.machine.place(alone=alone) as place,
        services.sandbox.open(job.replay_scope) as box,
        Egress(job.plan.grants.hosts, services.environ).serving(box.proxy),
    ):
        places = await command.write_grading_home(box, finished.trace, files.under("case"))
        await box.unpack(finished.workspace.archive, box.layout.workspace)
        env = command.shell_environment(box.layout) | command.proxy_environment(box, services.sandbox) | job.plan.env
        env |= places
        argv = services.sandbox.confined(["bash", "-c", grader.run], box.layout, online=bool(job.plan.grants.hosts))
        code, output = await run_timed(box, place, grader.timeout_seconds, argv, env)
    return CommandResult(code, output)
