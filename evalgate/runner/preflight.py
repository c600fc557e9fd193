"""Free checks before the first run: can the sandbox work, and does each plugin load in it?"""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

from evalgate.graders.trace import Event
from evalgate.runner import invocation
from evalgate.runner.plan import Job
from evalgate.runner.services import Services
from evalgate.runner.startup import init_event
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.box import SandboxFailed
from evalgate.sandbox.claude import find_claude
from evalgate.suite.model import Plugin, Problem
from evalgate.suite.plugin_check import plugin_problems
from evalgate.suite.problems import has_error, quoted
from evalgate.tasks import in_thread
from evalgate.text import one_line

_IN_PART = "Claude Code left out a part of the plugin: "


async def preflight(jobs: Sequence[Job], services: Services) -> dict[tuple[Plugin, ...], list[Problem]]:
    """The problems of each set of plugins that these jobs load. Raises SandboxUnavailable."""
    for plan in {job.plan for job in jobs}:
        for files in (*plan.scaffold_files.values(), *plan.input_files.values()):
            services.files.require_no_credential(files)
    examples = {job.plugins: job for job in jobs if job.plugins}
    for plugin in {plugin for plugins in examples for plugin in plugins}:
        services.files.staged(plugin)
    await services.sandbox.prepare(shell=any("Bash" in job.plan.grants.tools for job in jobs))
    on_host, in_sandbox = await asyncio.gather(
        in_thread(partial(plugin_problems, examples, find_claude(services.settings.claude))),
        asyncio.gather(*(_load(job, services) for job in examples.values())),
    )
    return {
        plugins: _combined([problem for plugin in plugins for problem in on_host[plugin]], found)
        for plugins, found in zip(examples, in_sandbox, strict=True)
    }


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


def _combined(on_host: list[Problem], in_sandbox: list[Problem]) -> list[Problem]:
    """The checks on the host are those of `validate`. They name the file and the cause, so they come first."""
    if has_error(on_host):
        return on_host
    said = " ".join(problem.message for problem in on_host)
    return on_host + [problem for problem in in_sandbox if problem.message.removeprefix(_IN_PART) not in said]


def _problems(plugins: Sequence[Plugin], event: Event) -> list[Problem]:
    reported = [one_line(str(error.get("message")), 300) for error in event.get("plugin_errors") or ()]
    loaded = [entry for entry in event["plugins"] if entry.get("path") != "builtin"]
    fix = "Run `claude plugin validate` on the plugin."
    if len(loaded) < len(plugins):
        names = ", ".join(plugin.name for plugin in plugins)
        why = "; ".join(reported) or "Claude Code left it out, and gave no reason"
        return [Problem("error", f"{names} does not load: {why}", fix=fix if reported else None)]
    missing = [problem for plugin in plugins for problem in unlisted_components(plugin, event)]
    return missing + [Problem("warning", _IN_PART + message, fix=fix) for message in reported]


def unlisted_components(plugin: Plugin, event: Event) -> Iterator[Problem]:
    """Compares what is on disk with what Claude Code lists as it starts."""
    for component in plugin.components:
        if any(map(component.file.is_relative_to, (*plugin.eval_dirs, *plugin.withheld))):
            continue
        # It lists no skill that only the model can start, and no command with a space in its name.
        if component.kind != "agent" and (not component.slash_command or " " in component.name):
            continue
        is_skill = component.kind == "skill" and component.automatic
        listing = event.get("agents" if component.kind == "agent" else "skills" if is_skill else "slash_commands")
        names = {_letters(f"{plugin.name}:{name}") for name in component.names}
        if listing is not None and names.isdisjoint(map(_letters, listing)):
            message = f"Claude Code leaves out the {component.kind} {quoted(component.name)} in the sandbox."
            fix = "Check its frontmatter, and that its file is not a link or withheld from the sandbox."
            yield Problem("error", message, component.file, fix=fix)


def _letters(name: str) -> str:
    """Versions of Claude Code differ in how they spell a name's other characters."""
    return re.sub("[^A-Za-z0-9]", "", name)
