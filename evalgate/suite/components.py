"""What a plugin is made of: skills, commands, agents, hooks and servers, in their usual places or the manifest's."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evalgate.errors import UnusableFile
from evalgate.formats.skill_frontmatter import as_text, is_true, read_frontmatter
from evalgate.suite import layout
from evalgate.suite.files import confine, is_folder, read_json_object, readable_entries, real
from evalgate.suite.model import Component, ComponentKind
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.suite.project_settings import dropped_agent_keys
from evalgate.text import quoted

_SKILL_FILE = "SKILL.md"
# Claude Code skips a larger skill, command or agent.
_LARGEST_BYTES = 1024 * 1024
_NOTES = ("readme.md", "claude.md", "agents.md")
_OTHER_CODE_KEYS = ("hooks", "lspServers", "monitors")
_OTHER_CODE_FILES = ("hooks/hooks.json", ".lsp.json", "monitors/monitors.json")
# Where people put a part of a plugin, and where Claude Code looks for it.
_MISPLACED = {
    **{f".claude-plugin/{name}": name for name in ("skills", "commands", "agents", "hooks", ".mcp.json")},
    **dict.fromkeys([".claude-plugin/hooks.json", "hooks.json"], "hooks/hooks.json"),
}


class _PromptFile(NamedTuple):
    kind: ComponentKind
    file: Path
    # The name that its place gives it.
    name: str
    # The `name` in its frontmatter replaces that, and is not merely a second name.
    renames: bool = False


class ComponentFinder:
    """Finds a plugin's parts where Claude Code does, and reports those that Claude Code would leave out."""

    def __init__(self, folder: Path, manifest: dict[str, Any], boundary: Path, problems: Problems) -> None:
        self.folder, self.manifest, self.boundary, self.problems = folder, manifest, boundary, problems
        experimental = manifest.get("experimental")
        declared = manifest | (experimental if isinstance(experimental, dict) else {})
        self.runs_code = any(declared.get(key) for key in _OTHER_CODE_KEYS) or any(
            (folder / name).exists() for name in _OTHER_CODE_FILES
        )
        self._has_closing_hooks = False
        self._files = list({found.file: found for found in self._find()}.values())
        self._main_agent = self._main_agent_name()
        files = [] if layout.is_placeholder(folder) else self._files
        self.found = [*filter(None, map(self._read, files)), *self._inline_commands()]
        self._warn_of_clashes()
        self._warn_of_unread()

    def mcp_servers(self) -> tuple[str, ...]:
        configs = self._configs("mcpServers", ".mcp.json", "MCP servers")
        maps = [config.get("mcpServers", config) for config in configs]
        return tuple(dict.fromkeys(name for servers in maps if isinstance(servers, dict) for name in servers))

    def has_closing_hooks(self) -> bool:
        """It also reports the files of hooks that do not load."""
        configs = self._configs("hooks", "hooks/hooks.json", "hooks")
        return self._has_closing_hooks or any(closes_a_run(config.get("hooks", config)) for config in configs)

    def _paths(self, key: str, usual: str) -> list[Path]:
        return list(dict.fromkeys([self.folder / usual, *self._declared_paths(key)]))

    def _configs(self, key: str, usual: str, what: str) -> list[dict[str, Any]]:
        found = []
        for file in self._paths(key, usual):
            if file.suffix == ".json" and file.exists():
                try:
                    found.append(read_json_object(file, self.boundary))
                except UnusableFile as error:
                    message = f"The plugin's {what} do not load. {error}"
                    self.problems.error(Place(file, error.line), message, error.fix)
        return found + [item for item in self._declared(key) if isinstance(item, dict)]

    def _declared(self, key: str) -> list[Any]:
        value = self.manifest.get(key)
        return value if isinstance(value, list) else [value]

    def _declared_paths(self, key: str) -> list[Path]:
        written = (item for item in self._declared(key) if isinstance(item, str) and "\0" not in item)
        return [Path(os.path.normpath(self.folder / path)) for path in written]

    def _find(self) -> Iterator[_PromptFile]:
        has_own_folder = "skills" in self.manifest or (self.folder / "skills").is_dir()
        for path in filter(self._is_inside, self._paths("skills", "skills") if has_own_folder else [self.folder]):
            if _has_skill_file(path):
                yield _PromptFile("skill", path / _SKILL_FILE, _skill_name(path.name), renames=True)
            elif has_own_folder:
                yield from self._skills_in(path)
        for kind in ("command", "agent"):
            # The manifest's skills add to the usual folder, but its commands and agents replace theirs.
            key = f"{kind}s"
            paths = self._declared_paths(key) if key in self.manifest else [self.folder / key]
            for path in filter(self._is_inside, paths):
                if path.is_file():
                    yield _PromptFile(kind, path, path.stem, renames=kind == "agent")
                yield from self._markdown_below(kind, path, (), (real(path),))

    def _skills_in(self, path: Path) -> Iterator[_PromptFile]:
        for folder in filter(self._is_inside, _subfolders(path)):
            if _has_skill_file(folder):
                yield _PromptFile("skill", folder / _SKILL_FILE, _skill_name(folder.name))
            elif misspelt := _skill_file_in_any_case(folder):
                message = f"Claude Code leaves out the skill {quoted(folder.name)}: it looks only for {_SKILL_FILE}."
                self.problems.error(Place(misspelt), message, f"Rename the file to {_SKILL_FILE}.")

    def _markdown_below(
        self, kind: ComponentKind, folder: Path, names: tuple[str, ...], trail: tuple[Path, ...]
    ) -> Iterator[_PromptFile]:
        if kind == "command" and (file := _skill_file_in_any_case(folder)):
            yield _PromptFile("skill", file, ":".join(names or [folder.name]))
            return
        for name, entry in readable_entries(folder).items():
            path, is_markdown = Path(entry), name.lower().endswith(".md")
            if not (is_markdown or is_folder(entry)) or (entry.is_symlink() and not self._is_followed(path)):
                continue
            if not is_folder(entry):
                yield _PromptFile(kind, path, ":".join([*names, name.removesuffix(".md")]), renames=kind == "agent")
            elif not any(above.is_relative_to(real(path)) for above in trail):
                yield from self._markdown_below(kind, path, (*names, name), (*trail, real(path)))

    def _is_followed(self, link: Path) -> bool:
        """A link out of the plugin is installed as a copy. Any other stays a link, which Claude Code skips here."""
        if real(link).is_relative_to(self.folder):
            message = "Claude Code leaves this out: it follows no link among commands and agents."
            self.problems.warning(Place(link), message, "Put the file itself here, or name it in the manifest.")
            return False
        return self._is_inside(link)

    def _is_inside(self, path: Path) -> bool:
        try:
            confine(path, self.boundary)
        except UnusableFile as error:
            self.problems.warning(Place(path), f"{error} Runs do not get it.", error.fix)
            return False
        return True

    def _main_agent_name(self) -> str:
        settings = self.manifest.get("settings")
        with suppress(UnusableFile):
            settings = read_json_object(self.folder / "settings.json", self.boundary)
        name = as_text(settings.get("agent")) if isinstance(settings, dict) else ""
        return self._without_prefix(name)

    def _without_prefix(self, name: str) -> str:
        return name.removeprefix(f"{self.manifest.get('name') or self.folder.name}:")

    def _read(self, found: _PromptFile) -> Component | None:
        if not self._is_inside(found.file) or not found.file.is_file():
            return None
        try:
            header = _frontmatter(found)
        except UnusableFile as error:
            self.problems.unreadable(Place(found.file), error)
            return None
        return self._component(found, header)

    def _component(self, found: _PromptFile, header: dict[str, Any]) -> Component | None:
        self.runs_code |= "hooks" in header
        self._has_closing_hooks |= closes_a_run(header.get("hooks"))
        name = own_name = self._without_prefix(as_text(header.get("name")))
        if not (own_name and found.renames):
            name = found.name
        elif found.kind == "skill":
            name = _skill_name(own_name)
        else:
            name = ":".join([*found.name.split(":")[:-1], own_name])
        names = tuple(dict.fromkeys(filter(None, [name, own_name])))
        description = as_text(header.get("description"))
        if found.kind == "agent":
            return Component("agent", names, found.file, automatic=name != self._main_agent, description=description)
        description = " - ".join(filter(None, [description, as_text(header.get("when_to_use"))]))
        manual = is_true(header.get("disable-model-invocation"))
        if found.kind == "skill" and not (description or manual):
            self._report_undescribed(found, header)
        slash_command = is_true(header.get("user-invocable", True))
        return Component(found.kind, names, found.file, bool(description) and not manual, slash_command, description)

    def _report_undescribed(self, found: _PromptFile, header: dict[str, Any]) -> None:
        misspelt = (key for key in header.keys() - {"description"} if did_you_mean(key, ["description"]))
        hint = "".join(f" Is {quoted(key)} meant to be one?" for key in sorted(misspelt))
        message = f"Claude Code does not show the skill {quoted(found.name)} to the model: it has no description.{hint}"
        fix = "Add `description:` to its frontmatter, or `disable-model-invocation: true` if it is only for people."
        # With no frontmatter at all nothing is lost, and the file still works as a slash command.
        (self.problems.error if header else self.problems.warning)(Place(found.file, 1), message, fix)

    def _command_map(self) -> dict[str, dict[str, Any]]:
        declared = self.manifest.get("commands")
        commands = declared if isinstance(declared, dict) else {}
        return {name: command for name, command in commands.items() if isinstance(command, dict)}

    def _inline_commands(self) -> Iterator[Component]:
        for name, command in self._command_map().items():
            # A source file may hold the description.
            described = bool(command.get("description") or command.get("source"))
            yield Component("command", (name,), self.folder / layout.MANIFEST, described)

    def _warn_of_clashes(self) -> None:
        first: dict[tuple[str, str], Component] = {}
        for component in self.found:
            other = first.setdefault((component.tool, component.name), component)
            if other is not component and real(other.file) != real(component.file):
                where = os.path.relpath(other.file, self.folder)
                message = f"{where} is also called {quoted(component.name)}, and Claude Code loads only one of the two."
                self.problems.warning(Place(component.file), message, "Rename one of them.")

    def _warn_of_unread(self) -> None:
        """Files that look like parts of the plugin, in places where Claude Code does not look."""
        read = {real(found.file) for found in self._files}
        sources = (command.get("source") for command in self._command_map().values())
        read |= {real(self.folder / source) for source in sources if isinstance(source, str) and "\0" not in source}
        read |= {real(path) for key in ("skills", "hooks", "mcpServers") for path in self._declared_paths(key)}
        for path, why, fix in self._lookalikes():
            if path.exists() and not any(file.is_relative_to(real(path)) for file in read):
                self.problems.warning(Place(path), f"Claude Code leaves this out: {why}.", fix)

    def _lookalikes(self) -> Iterator[tuple[Path, str, str]]:
        why, fix = f"a skill is read from skills/<name>/{_SKILL_FILE}", "Move it, or name its folder in the manifest."
        skills = self.folder / "skills"
        loose = [path for path in skills.glob("*.md") if path.name.lower() not in _NOTES]
        groups = [folder for folder in _subfolders(skills) if not _has_skill_file(folder)]
        nested = [file for folder in groups for file in sorted(folder.glob(f"*/{_SKILL_FILE}"))]
        hidden = sorted(skills.glob(f"*/{_SKILL_FILE}")) if _has_skill_file(skills) else []
        yield from ((path, why, fix) for path in [self.folder / _SKILL_FILE, *loose, *nested, *hidden])
        for key in self.manifest.keys() & {"commands", "agents"}:
            why, fix = f"the manifest's {quoted(key)} replaces this folder", "List it there too, or remove it."
            files = sorted((self.folder / key).rglob("*.md"))
            yield from ((file, why, fix) for file in files if file.name.lower() not in _NOTES)
        for wrong, right in _MISPLACED.items():
            if not (self.folder / right).exists():
                yield self.folder / wrong, f"it looks for {right} at the top of the plugin", "Move it there."


class ProjectComponentFinder(ComponentFinder):
    """The same for a project's .claude folder, for which Claude Code has slightly different rules."""

    def __init__(self, project: Path, problems: Problems) -> None:
        # The hooks in frontmatter, as JSON.
        self.hooks_text = ""
        super().__init__(project / ".claude", {}, project, problems)

    def has_closing_hooks(self) -> bool:
        return self._has_closing_hooks

    def _is_followed(self, link: Path) -> bool:
        return self._is_inside(link)

    def _main_agent_name(self) -> str:
        return ""

    def _component(self, found: _PromptFile, header: dict[str, Any]) -> Component | None:
        self.hooks_text += json.dumps(header.get("hooks", ""))
        place = Place(found.file, 1)
        if found.kind != "agent":
            # Without a description, the model is shown the start of the body.
            return super()._component(found, header | {"description": header.get("description") or found.name})
        if not (as_text(header.get("name")) and as_text(header.get("description"))):
            if found.file.name.lower() not in _NOTES:
                message = "Claude Code leaves out this agent: it lacks a `name` or a `description`."
                self.problems.warning(place, message, "Add both to its frontmatter.")
            return None
        if dropped := dropped_agent_keys(header):
            fix = "Runs take grants and servers from evalgate's own options."
            self.problems.note(place, f"Runs get this agent without {quoted_list(dropped)}.", fix)
        # Its folder is no part of its name.
        return super()._component(found._replace(name=found.file.stem), header)

    def _lookalikes(self) -> Iterator[tuple[Path, str, str]]:
        for path, why, _ in super()._lookalikes():
            if path.suffix == ".md":
                yield path, why, "Move it there."
        for name in ("hooks.json", "hooks/hooks.json"):
            yield self.folder / name, "a project's hooks are read from .claude/settings.json", "Move them there."


def _frontmatter(found: _PromptFile) -> dict[str, Any]:
    """Raises UnusableFile if Claude Code would load less than the file says."""
    what = f"the {found.kind} {quoted(found.name)}"
    try:
        if found.file.stat().st_size > _LARGEST_BYTES:
            raise UnusableFile(f"Claude Code leaves out {what}: it is over 1 MB.", "Move its details into other files.")
        content = found.file.read_bytes()
    except OSError as error:
        raise UnusableFile(f"Claude Code cannot read {what}: {error.strerror}.", "Check its permissions.") from error
    try:
        header = read_frontmatter(content)
    except UnusableFile as error:
        raise UnusableFile(f"Claude Code drops the frontmatter of {what}. {error}", error.fix, error.line) from error
    if isinstance(header.get("description"), list | dict):
        message = f"Claude Code drops the description of {what}: YAML reads it as a list or a mapping."
        raise UnusableFile(message, "Put all of it in single quotes.", 1)
    return header


def closes_a_run(hooks: Any) -> bool:
    return isinstance(hooks, dict) and not hooks.keys().isdisjoint(("Stop", "SessionEnd"))


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in readable_entries(folder).values() if is_folder(entry)]


def _has_skill_file(folder: Path) -> bool:
    # By the listing, since a Mac also opens skill.md under this name and a Linux sandbox does not.
    return _SKILL_FILE in readable_entries(folder)


def _skill_file_in_any_case(folder: Path) -> Path | None:
    return next((folder / name for name in readable_entries(folder) if name.lower() == _SKILL_FILE.lower()), None)


def _skill_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)
