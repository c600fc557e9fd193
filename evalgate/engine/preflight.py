"""Free checks before the first run: is the plugin trusted, can the sandbox work, and does each plugin load in it?"""

import asyncio
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter

from evalgate import __version__
from evalgate.agent import command
from evalgate.agent.command import init_event
from evalgate.digests import digest
from evalgate.engine.project_workspace import fill_workspace
from evalgate.engine.services import Services
from evalgate.errors import UserError
from evalgate.formats.trace import Event
from evalgate.git import repository_of
from evalgate.plan.jobs import Job
from evalgate.recordings.store import Entry
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.box import SandboxFailed
from evalgate.suite.model import Plugin, Problem, Suite
from evalgate.suite.plugin_check import plugin_problems
from evalgate.suite.problems import has_error
from evalgate.suite.project import Project
from evalgate.tasks import both, cancel_and_wait, in_thread, together
from evalgate.text import one_line, quoted

# Asks whether the code in a folder may run. It returns None if there is nobody to ask.
AskForTrust = Callable[[Path], bool | None]
Plugins = tuple[Plugin, ...]

_PROBLEMS = TypeAdapter(list[Problem])
# An organization's instructions, which Claude Code loads along with a project's and lets no setting exclude.
_MANAGED_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_IN_PART = "Claude Code left out a part of the plugin: "


def require_trust(suite: Suite, environ: Mapping[str, str], ask: AskForTrust | None) -> None:
    remembered = platformdirs.user_config_path("evalgate") / "trusted.jsonl"
    if suite.installed or _is_trusted(suite.root, remembered, environ):
        return
    if (trusted := ask(suite.root) if ask else None) is None:
        raise UserError(
            f"{suite.root} is not trusted, and without a container its hooks would run as you. "
            "Add --trust-plugin if you would run its code yourself, or start Docker."
        )
    if not trusted:
        raise UserError(f"{suite.root} is not trusted, so nothing was run. Start Docker to run it in a container.")
    remembered.parent.mkdir(parents=True, exist_ok=True)
    with remembered.open("a", encoding="utf-8") as file:
        print(json.dumps(str(suite.root)), file=file)


def _is_trusted(root: Path, remembered: Path, environ: Mapping[str, str]) -> bool:
    with suppress(OSError):
        if json.dumps(str(root)) in remembered.read_text(encoding="utf-8").splitlines():
            return True
    # Claude Code trusts a whole repository at once.
    repository = repository_of(root) or root
    with suppress(OSError, ValueError, KeyError, AttributeError):
        state = Path(environ.get("CLAUDE_CONFIG_DIR") or environ["HOME"], ".claude.json")
        projects = json.loads(state.read_bytes())["projects"]
        return any(projects.get(str(folder), {}).get("hasTrustDialogAccepted") is True for folder in (root, repository))
    return False


def require_no_managed_instructions(folders: Sequence[Path] = _MANAGED_FOLDERS) -> None:
    for path in (folder / name for folder in folders for name in ("CLAUDE.md", ".claude/rules")):
        if path.exists():
            raise SandboxUnavailable(
                f"Without a container, {path} would load along with the project's set-up and count towards its Δ. "
                "Use --sandbox docker."
            )


class Preflight:
    """Checks each set of plugins once. What it finds is recorded, so that a reused run is reported alike."""

    def __init__(self, services: Services, claude: Path, origin: str) -> None:
        self._services = services
        self._claude = claude
        self._origin = origin
        self._found: dict[Plugins, list[Problem]] = {}
        self._unreported: list[Problem] = []
        self._prepared_for_shell: set[bool] = set()

    def loads(self, plugins: Plugins) -> bool:
        return not has_error(self._found.get(plugins, []))

    def take_problems(self) -> list[Problem]:
        """Those that have been found since the last call."""
        problems, self._unreported = list(dict.fromkeys(self._unreported)), []
        return problems

    async def check(self, jobs: Sequence[Job], to_execute: Sequence[Job]) -> None:
        """No sandbox is started unless some job is to be executed. Raises SandboxUnavailable and UserError."""
        if not self._services.sandbox.contained and any(job.project for job in to_execute):
            require_no_managed_instructions()
        examples = {job.plugins: job for job in (*jobs, *to_execute) if job.plugins and job.plugins not in self._found}
        found = {plugins: self._recorded(job) for plugins, job in examples.items()}
        unknown = [plugins for plugins, problems in found.items() if problems is None]
        on_host, in_sandbox = await both(
            in_thread(partial(plugin_problems, unknown, self._claude)),
            self._prepare_and_load(to_execute, [examples[plugins] for plugins in unknown if to_execute]),
        )
        for plugins, loading in zip_longest(unknown, in_sandbox):
            problems = found[plugins] = _combined(
                [each for one in plugins for each in on_host.get(one, ())], loading or []
            )
            if loading is not None and not has_error(problems):
                self._record(examples[plugins], problems)
        for plugins in found:
            self._found[plugins] = found[plugins] or []
            self._unreported += self._found[plugins]

    async def _prepare_and_load(self, jobs: Sequence[Job], to_load: Sequence[Job]) -> list[list[Problem]]:
        """Every run waits for both, so they overlap. A sandbox that cannot work explains itself best as it prepares."""

        async def load() -> list[list[Problem]]:
            await in_thread(partial(self._stage, jobs))
            return await together(_load(job, self._services) for job in to_load)

        loading, shell = asyncio.create_task(load()), any("Bash" in job.plan.grants.tools for job in jobs)
        try:
            if jobs and shell not in self._prepared_for_shell:
                await self._services.sandbox.prepare(shell=shell)
                self._prepared_for_shell |= {shell, False}
            return await loading
        finally:
            await cancel_and_wait(loading)

    def _stage(self, jobs: Sequence[Job]) -> None:
        files = self._services.files
        for plan in {job.plan for job in jobs}:
            for inputs in (*plan.scaffold_files.values(), *plan.input_files.values()):
                files.require_no_credential(inputs)
        for plugin in {plugin for job in jobs for plugin in job.plugins}:
            files.staged(plugin)
        for workspace_files in {each for job in jobs for each in job.workspace_files}:
            files.copy_of(workspace_files)

    def _key(self, job: Job) -> str:
        files = [(str(plugin.path), self._services.files.plugin(plugin).digest) for plugin in job.plugins]
        return digest("preflight", __version__, self._origin, self._services.sandbox.identity, files, job.options)

    def _recorded(self, job: Job) -> list[Problem] | None:
        entry = self._services.store.get(self._key(job))
        return _PROBLEMS.validate_python(entry.value["problems"]) if entry else None

    def _record(self, job: Job, problems: list[Problem]) -> None:
        if all(map(self._services.files.staged_as_listed, job.plugins)):
            self._services.store.put(self._key(job), Entry({"problems": _PROBLEMS.dump_python(problems, mode="json")}))


async def _load(job: Job, services: Services) -> list[Problem]:
    copies = [services.files.staged(plugin) for plugin in job.plugins]
    try:
        async with services.machine.place(), services.sandbox.open(job.replay_scope, copies) as box:
            settings = json.dumps(command.claude_settings(job, box.layout, services.sandbox))
            await command.write_home(box, {"config/settings.json": settings})
            await fill_workspace(job, box, services)
            environment = command.claude_environment(box, services.provider, "none") | job.plan.env
            event = await init_event(box, command.project_arguments(job), environment)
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
    if len(loaded) < sum(not isinstance(plugin, Project) for plugin in plugins):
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
        names = {_letters(plugin.listed_name(replace(component, names=(name,)))) for name in component.names}
        if listing is not None and names.isdisjoint(map(_letters, listing)):
            message = f"Claude Code leaves out the {component.kind} {quoted(component.name)} in the sandbox."
            fix = "Check its frontmatter, and that its file is not a link or withheld from the sandbox."
            # A project's own settings may turn a skill off.
            yield Problem("warning" if isinstance(plugin, Project) else "error", message, component.file, fix=fix)


def _letters(name: str) -> str:
    """Versions of Claude Code differ in how they spell a name's other characters."""
    return re.sub("[^A-Za-z0-9]", "", name)
