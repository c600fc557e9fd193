"""Free checks before the first run: can the sandbox work, and does each plugin load in it?"""

import asyncio
import json
from collections.abc import Sequence

from evalgate.graders.trace import Event
from evalgate.runner import invocation
from evalgate.runner.plan import Job
from evalgate.runner.services import Services
from evalgate.runner.startup import init_event
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.box import SandboxFailed
from evalgate.suite.model import Plugin, Problem
from evalgate.text import one_line


async def preflight(jobs: Sequence[Job], services: Services) -> dict[tuple[Plugin, ...], list[Problem]]:
    """The problems of each set of plugins that these jobs load. Raises SandboxUnavailable."""
    for plan in {job.plan for job in jobs}:
        for files in (*plan.scaffold_files.values(), *plan.input_files.values()):
            services.files.require_no_credential(files)
    examples = {job.plugins: job for job in jobs if job.plugins}
    for plugin in {plugin for plugins in examples for plugin in plugins}:
        services.files.staged(plugin)
    await services.sandbox.prepare(shell=any("Bash" in job.plan.grants.tools for job in jobs))
    found = await asyncio.gather(*(_load(job, services) for job in examples.values()))
    return dict(zip(examples, found, strict=True))


async def _load(job: Job, services: Services) -> list[Problem]:
    copies = [services.files.staged(plugin) for plugin in job.plugins]
    try:
        async with services.machine.place(), services.sandbox.open(job.lineage, copies) as box:
            settings = json.dumps(invocation.claude_settings(job, box.layout, services))
            await invocation.furnish(box, {"config/settings.json": settings})
            event = await init_event(box, [], invocation.claude_environment(box, services, "none") | job.plan.env)
    except SandboxFailed as error:
        raise SandboxUnavailable(f"{error} Check the sandbox, or choose another with --sandbox.") from error
    # Without the event, the runs themselves will show what is wrong.
    return _problems(job.plugins, event) if "plugins" in event else []


def _problems(plugins: Sequence[Plugin], event: Event) -> list[Problem]:
    reported = "; ".join(one_line(str(error.get("message")), 300) for error in event.get("plugin_errors") or ())
    loaded = [entry for entry in event["plugins"] if entry.get("path") != "builtin"]
    fix = "Run `claude plugin validate` on the plugin."
    if len(loaded) < len(plugins):
        names = ", ".join(plugin.name for plugin in plugins)
        return [Problem("error", f"{names} does not load: {reported or 'Claude Code left it out'}", fix=fix)]
    return [Problem("warning", f"Claude Code left out a part of the plugin: {reported}", fix=fix)] if reported else []
