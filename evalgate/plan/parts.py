"""The parts of a plugin that coverage counts, and which of them a run used."""

import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalgate.digests import digest
from evalgate.formats.javascript import quick_matcher
from evalgate.formats.trace import Trace
from evalgate.plan.reads import PluginFiles, words_in
from evalgate.recordings.checkpoints import Read
from evalgate.results.document import CoveredPart, PartKind
from evalgate.suite.layout import MANIFEST
from evalgate.suite.model import Component, MockServer, Plugin, as_in_tool_names, tool_prefix
from evalgate.suite.project import Project, is_within
from evalgate.suite.project_settings import SETTINGS

# These lie beside a skill for people or for tools, and not for the agent.
_NO_REFERENCE = re.compile(
    r"(^|/)(\.[^/]*|node_modules|__pycache__|tests?|evals|(readme|licen[cs]e|changelog|notice)[^/]*"
    r"|package(-lock)?\.json|requirements\.txt|pyproject\.toml|uv\.lock|__init__\.py)(/|$)",
    re.IGNORECASE,
)
_PATH = re.compile(r"[\w.@+-]+(?:/[\w.@+-]+)*")
_PLAIN_MATCHER = re.compile(r"[\w|, -]+")


@dataclass(frozen=True, eq=False)
class PluginPart:
    """A skill, command, agent, reference file, hook, MCP tool or server, or file of a project's instructions."""

    plugin: Plugin
    kind: PartKind
    # A hook's is its event and matcher, as in "PreToolUse:Bash". A reference's is its file.
    name: str
    # Its path in the plugin, with links followed.
    file: str
    # Changes when it is edited.
    digest: str
    line: int | None = None
    component: Component | None = None
    # Of a reference, the skills, commands and agents that lead to it.
    owners: tuple[Component, ...] = ()
    # Of an MCP tool, its name in Claude Code. Of a server, how those of its tools start.
    tool: str = ""

    @property
    def full_name(self) -> str:
        return self.name if isinstance(self.plugin, Project) else f"{self.plugin.name}:{self.name}"

    @property
    def id(self) -> str:
        return f"{self.kind} {self.full_name}"

    @property
    def path(self) -> Path:
        return self.plugin.path / self.file


class PluginParts:
    """Finds a plugin's parts among the files that its runs get."""

    def __init__(self, plugin: Plugin, files: PluginFiles) -> None:
        self.plugin, self.files = plugin, files
        self.prompts = [part for component in plugin.components if (part := self._prompt(component))]
        self.instructions = self._instructions()
        self.references = self._references()
        self._hooks_file = SETTINGS if isinstance(plugin, Project) else "hooks/hooks.json"
        self.hooks = self._hooks()

    def everything(self, mocks: Iterable[MockServer]) -> list[PluginPart]:
        return [*self.instructions, *self.prompts, *self.references, *self.hooks, *self._mcp(mocks)]

    def text(self, name: str) -> str:
        return self.files.content(name).decode("utf-8-sig", errors="replace")

    def used(
        self,
        mocks: Sequence[MockServer],
        trace: Trace,
        fired: Collection[str],
        hook_names: Collection[str],
        reads: Sequence[Read] | None,
    ) -> list[PluginPart]:
        """Those that a run used. `reads` are its reads of this plugin, or None if it was not observed."""
        # A project's files are in the workspace, where nothing observes them.
        reads = None if isinstance(self.plugin, Project) else reads
        opened = {read.name for read in reads or () if read.aspect == "content"}
        # A folder counts as opened where nothing shows which of its files were. The calls' own words must do then.
        unseen = ("",) if reads is None or "." in opened else tuple(f"{name}/" for name in opened)
        words = words_in(" ".join(str(call.input) for call in trace.tool_calls)) if self.references else set()
        tools = {call.name for call in trace.tool_calls}
        loaded = self.files.prompts_in(trace.text) if reads is None else opened
        return [
            *self.instructions,
            *(part for part in self.prompts if part.name in fired or (part.file in loaded and part.file != MANIFEST)),
            *(
                part
                for part in self.references
                if part.file in opened or (part.file.startswith(unseen) and posixpath.basename(part.file) in words)
            ),
            *(part for part in self.hooks if _has_run(part.name, hook_names, trace)),
            *(part for part in self._mcp(mocks) if any(is_called_as(part, tool) for tool in tools)),
        ]

    def without_hook(self, part: PluginPart) -> dict[str, str]:
        """The texts of the files that declare this hook, without it."""
        texts = {}
        for file, whole, maps in self._configs("hooks", self._hooks_file):
            before = json.dumps(whole)
            for events in maps:
                for event in list(events):
                    kept = [group for group in _groups(events[event]) if _hook_name(event, group) != part.name]
                    events.update({event: kept}) if kept else events.pop(event)
            if json.dumps(whole) != before:
                texts[file] = json.dumps(whole, indent=2)
        return texts

    def _prompt(self, component: Component) -> PluginPart | None:
        if not component.file.is_relative_to(self.plugin.path):
            return None
        file = self.files.real_name(component.file.relative_to(self.plugin.path).as_posix())
        # A command that the manifest holds has not changed just because the version has.
        content = component.name if file == MANIFEST else self._digest(file)
        return PluginPart(self.plugin, component.kind, component.name, file, content, component=component)

    def _instructions(self) -> list[PluginPart]:
        """A project's CLAUDE.md files, rules and imports. Nothing shows which a run loaded, so all count as used."""
        own = self.plugin.own if isinstance(self.plugin, Project) else frozenset()
        return [
            PluginPart(self.plugin, "instructions", name, name, self._digest(name))
            for name in (self.files.files.files if own else ())
            if name.endswith(".md") and is_within(name, own) and self.files.files.size_of(name)
            if ".claude/" not in name or re.search(r"\.claude/(rules/|CLAUDE\.md)", name)
        ]

    def _references(self) -> list[PluginPart]:
        """The files in a skill's folder, and those elsewhere whose paths a prompt gives."""
        files, owners = self.files.files, dict[str, list[Component]]()
        for part in self.prompts:
            assert part.component
            folder = posixpath.dirname(part.file)
            names = files.at_and_below(folder) if part.kind == "skill" and folder else []
            paths = (path.rstrip(".") for path in _PATH.findall(self.text(part.file) * (part.file != MANIFEST)))
            for name in dict.fromkeys([*names, *(posixpath.normpath(path) for path in paths)]):
                if name in files.files and not _NO_REFERENCE.search(name.removeprefix(f"{folder}/")):
                    owners.setdefault(self.files.real_name(name), []).append(part.component)
        prompts = {part.file for part in (*self.prompts, *self.instructions)}
        return [
            PluginPart(self.plugin, "reference", name, name, self._digest(name), owners=tuple(components))
            for name, components in sorted(owners.items())
            if name not in prompts and files.size_of(name)
        ]

    def _hooks(self) -> list[PluginPart]:
        """Claude Code reports hooks by event and subject, so those with one event and matcher are one part."""
        found: dict[str, tuple[str, list[dict[str, Any]]]] = {}
        for file, _, maps in self._configs("hooks", self._hooks_file):
            for event, groups in (item for events in maps for item in events.items()):
                for group in _groups(groups):
                    found.setdefault(_hook_name(event, group), (file, []))[1].append(group)
        parts = []
        for name, (file, groups) in found.items():
            scripts = [self._digest(script) for script in self.files.files.named(words_in(json.dumps(groups)))]
            line = self._line_of(file, name.partition(":")[0])
            parts.append(PluginPart(self.plugin, "hook", name, file, digest(groups, scripts)[:12], line))
        return parts

    def _mcp(self, mocks: Iterable[MockServer]) -> Iterator[PluginPart]:
        """Only its mocks name a server's tools, so a server without any is one part."""
        if not self.plugin.mcp_servers:
            return
        own = [mock for mock in mocks if mock.plugin == self.plugin.name]
        configs = self._configs("mcpServers", ".mcp.json")
        declared = {name: (file, servers[name]) for file, _, maps in configs for servers in maps for name in servers}
        for server in self.plugin.mcp_servers:
            file, config = declared.get(server, (MANIFEST, None))
            where = file, digest(config)[:12], self._line_of(file, server)
            prefix = tool_prefix(self.plugin.name, server)
            tools = sorted({tool.name for mock in own if mock.name == server for tool in mock.tools})
            for tool in tools:
                yield PluginPart(
                    self.plugin, "mcp_tool", f"{server}/{tool}", *where, tool=prefix + as_in_tool_names(tool)
                )
            if not tools:
                yield PluginPart(self.plugin, "mcp_server", server, *where, tool=prefix)

    def _configs(self, key: str, usual: str) -> list[tuple[str, dict[str, Any], list[dict[str, Any]]]]:
        """Each file that may declare hooks or servers: its name, its JSON, and the mappings in that which hold them."""
        manifest = self._json(MANIFEST)
        declared = manifest[key] if isinstance(manifest.get(key), list) else [manifest.get(key)]
        paths = [usual, *(posixpath.normpath(item) for item in declared if isinstance(item, str))]
        wholes = {name: self._json(name) for name in map(self.files.real_name, paths)}
        found = [(name, whole, [whole]) for name, whole in wholes.items()]
        found.append((MANIFEST, manifest, [item for item in declared if isinstance(item, dict)]))
        return [
            (name, whole, [inner for item in items if isinstance(inner := item.get(key, item), dict)])
            for name, whole, items in found
        ]

    def _json(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(self.text(name)), dict):
                return value
        return {}

    def _line_of(self, file: str, key: str) -> int | None:
        # Runs get a project's settings cut down, and the line must be that of the author's file.
        is_cut = isinstance(self.plugin, Project)
        text = (self.plugin.path / file).read_text(errors="replace") if is_cut else self.text(file)
        before, found, _ = text.partition(f'"{key}"')
        return before.count("\n") + 1 if found else None

    def _digest(self, name: str) -> str:
        files = self.files.files
        return digest(name in files.files and files.identity(name))[:12]


def describe_part(part: PluginPart, root: Path) -> CoveredPart:
    file = os.path.relpath(part.path, root)
    return CoveredPart(kind=part.kind, name=part.full_name, file=file, line=part.line, digest=part.digest)


def is_called_as(part: PluginPart, tool: str) -> bool:
    return tool.startswith(part.tool) if part.kind == "mcp_server" else tool == part.tool


def _groups(value: object) -> list[dict[str, Any]]:
    return [group for group in value if isinstance(group, dict)] if isinstance(value, list) else []


def _hook_name(event: str, group: dict[str, Any]) -> str:
    return event if group.get("matcher") in (None, "", "*") else f"{event}:{group['matcher']}"


def _has_run(hook: str, reported: Collection[str], trace: Trace) -> bool:
    event, _, matcher = hook.partition(":")
    if event == "SessionEnd":
        # It comes after the last thing that Claude Code reports.
        return trace.result is not None
    subjects = [name.partition(":")[2] for name in reported if name.partition(":")[0] == event]
    return any(not (matcher and subject) or _matches(matcher, subject) for subject in subjects)


def _matches(matcher: str, subject: str) -> bool:
    if _PLAIN_MATCHER.fullmatch(matcher):
        # Task is the old name of Agent, and still matches it.
        return subject in {"Agent" if name == "Task" else name for name in re.findall(r"[\w-]+", matcher)}
    return (matches := quick_matcher(matcher)) is None or matches(subject)
