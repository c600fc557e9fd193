"""Everything that is free: chooses the sandbox, plans the jobs, and refuses the cases that cannot be measured."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from evalgate.errors import UserError
from evalgate.runner.grants import grants_for
from evalgate.runner.plan import Job, Planner
from evalgate.runner.preflight import preflight
from evalgate.runner.progress import Progress
from evalgate.runner.refusals import grant_problems
from evalgate.runner.services import Services
from evalgate.runner.setup import Setup
from evalgate.runner.trust import require_trust
from evalgate.sandbox.base import Sandbox, SandboxUnavailable
from evalgate.sandbox.scratch import sweep
from evalgate.suite.model import Problem, Suite
from evalgate.tasks import in_thread


@dataclass(frozen=True)
class Prepared:
    services: Services
    planner: Planner
    jobs: list[Job]
    # The jobs that cannot be reused whole.
    to_execute: list[Job]
    problems: list[Problem]


@dataclass(frozen=True)
class Preparation:
    suite: Suite
    setup: Setup
    origin: str
    progress: Progress

    async def prepare(self) -> Prepared:
        settings, environ = self.setup.services.settings, self.setup.services.environ
        needs_container = settings.sandbox == "docker" or settings.image or settings.dockerfile
        if settings.sandbox != "process":
            try:
                return await self._prepare_in(await in_thread(self._container_sandbox))
            except SandboxUnavailable as error:
                if needs_container:
                    raise
                self.progress.warn(f"Not using Docker. {str(error).partition('. ')[0].rstrip('.')}.")
        if needs_container:
            raise UserError("--image and --dockerfile are for containers. Leave them out, or use --sandbox docker.")
        sweep()
        if not settings.dry_run:
            await in_thread(partial(require_trust, self.suite, settings, environ))
        return await self._prepare_in(self.setup.services.sandbox)

    def _container_sandbox(self) -> Sandbox:
        from evalgate.sandbox.container import ContainerSandbox
        from evalgate.sandbox.engine import connect
        from evalgate.sandbox.image import Image
        from evalgate.sandbox.linux_claude import LinuxClaude

        settings, environ = self.setup.services.settings, self.setup.services.environ
        engine = connect(environ)
        image = Image(engine, settings.image, settings.dockerfile, environ, self.progress.say)
        claude = LinuxClaude(self.setup.claude if settings.claude else None, environ, self.progress.say)
        sandbox = ContainerSandbox(self.setup.scratch, claude, engine, image)
        sandbox.sweep(sweep())
        return sandbox

    async def _prepare_in(self, sandbox: Sandbox) -> Prepared:
        services = replace(self.setup.services, sandbox=sandbox)
        settings = services.settings
        services.machine.resize(await in_thread(sandbox.capacity))
        planner = Planner(settings, services.files, self.origin, sandbox.identity, contained=sandbox.contained)
        jobs: list[Job] = []
        problems: list[Problem] = []
        for case in self.suite.cases:
            grants = grants_for(case, settings, contained=sandbox.contained)
            found = grant_problems(case, grants, settings)
            problems += found
            if not _has_error(found):
                jobs += planner.planned_jobs(planner.case(case, grants, self.setup.passed_through))
            await asyncio.sleep(0)
        to_execute = [job for job in jobs if not (job.plan.skipped or (job.sealed and services.store.has(job.key)))]
        prepared = Prepared(services, planner, jobs, to_execute, problems)
        if not to_execute or settings.dry_run:
            return prepared
        try:
            loading, _ = await asyncio.gather(preflight(to_execute, services), in_thread(self.setup.prices.load))
        except BaseException:
            await sandbox.close(hurry=True)
            raise
        refused = {plugins for plugins, found in loading.items() if _has_error(found)}
        jobs = [job for job in jobs if job.case.plugins not in refused]
        if not jobs:
            await sandbox.close(hurry=False)
        return replace(
            prepared,
            jobs=jobs,
            problems=problems + [problem for found in loading.values() for problem in found],
        )


def _has_error(problems: list[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)
