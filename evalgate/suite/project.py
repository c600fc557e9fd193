"""A project's set-up as what is under test: its CLAUDE.md files, what they import, and its .claude folders."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalgate.errors import UnusableFile
from evalgate.formats.skill_frontmatter import read_frontmatter
from evalgate.git import ask_git, repository_of
from evalgate.suite import layout
from evalgate.suite.components import ProjectComponentFinder, closes_a_run
from evalgate.suite.files import is_folder, read_json_object, readable_entries, real
from evalgate.suite.model import Component, Plugin, Problem, Suite
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.suite.project_settings import KEPT_SETTINGS, SETTINGS, dropped_settings, kept_settings
from evalgate.text import quoted

CLAUDE_MD = "CLAUDE.md"
# Claude Code reads AGENTS.md where there is no CLAUDE.md.
INSTRUCTION_FILES = (CLAUDE_MD, "AGENTS.md")
# One person's own files, and servers that only the operator may start. Neither arm gets them.
_NEVER_GIVEN = re.compile(r"(.*/)?(CLAUDE\.local\.md|\.mcp\.json|\.claude/(settings\.local\.json|worktrees)(/.*)?)")
_INSTRUCTIONS = re.compile(r"(.*/)?((CLAUDE|AGENTS)\.md|\.claude/rules/.*\.md)")
_PROSE = (".md", ".markdown", ".mdx", ".mdc", ".txt", ".rst", ".adoc")
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s\\#])+)")
_IMPORT_HOPS = 4
_SETTINGS_ADVICE = "Runs take grants, variables, servers and the model from evalgate's own options."


@dataclass(frozen=True, eq=False)
class Project(Plugin):
    """A project's set-up. It stands where a plugin would, but its files go into the workspace.

    Its names are paths below its folder, each of a file or of a whole folder.
    """

    # What the baseline lacks.
    own: frozenset[str] = frozenset()
    # What the set-up needs and the repository does too, such as an imported package.json or a hook's script.
    shared: frozenset[str] = frozenset()
    # The real paths of the files that Claude Code may load as agents.
    agent_files: frozenset[Path] = frozenset()

    def listed_name(self, component: Component) -> str:
        return component.name

    def spellings_of(self, component: Component) -> list[str]:
        return [f"{prefix}{name}" for name in component.names for prefix in ("", "/")]

    def is_own(self, name: str) -> bool:
        return is_within(name, self.own) or is_never_given(name)


def under_test(plugins: Sequence[Plugin]) -> str:
    """What messages call them."""
    return "set-up" if project_among(plugins) else "plugin"


def project_among(plugins: Sequence[Plugin]) -> Project | None:
    return next((plugin for plugin in plugins if isinstance(plugin, Project)), None)


def starts_from_repository(workspace: str, plugins: Sequence[Plugin], file: Path, problems: Problems) -> bool:
    """Reports a `workspace` that cannot hold for the case in this file."""
    if workspace == "repository" and not project_among(plugins):
        message = "`workspace: repository` is only for a project: the repository would give the baseline the plugin."
        problems.error(Place(file), message, f"Add `subject: project` to {layout.RULES_FILE}, or use a scaffold.")
    return workspace == "repository"


def is_within(name: str, names: frozenset[str]) -> bool:
    while name and name not in names:
        name = name.rpartition("/")[0]
    return bool(name)


def is_never_given(name: str) -> bool:
    return bool(_NEVER_GIVEN.fullmatch(name))


def has_claude_md(folder: Path) -> bool:
    # By the listing, since a Mac also opens claude.md under this name and a Linux sandbox does not.
    return any(CLAUDE_MD in readable_entries(path) for path in (folder, folder / ".claude"))


def has_set_up(folder: Path) -> bool:
    return not readable_entries(folder).keys().isdisjoint((*INSTRUCTION_FILES, ".claude"))


def git_files(folder: Path, *options: str) -> list[str]:
    return list(filter(None, ask_git(folder, "ls-files", "-z", *options).split("\0")))


def read_project(folder: Path, suites: Sequence[Path], withheld: Sequence[Path], problems: Problems) -> Project:
    finder = _SetUpFinder(folder, [*suites, *withheld], problems)
    components = ProjectComponentFinder(folder, problems)
    settings = _read_settings(folder, problems)
    finder.add_named_files(json.dumps(settings.get("hooks", "")) + components.hooks_text)
    return Project(
        name=folder.name,
        path=folder,
        eval_dirs=tuple(suites),
        components=tuple(components.found),
        runs_code=bool(settings.get("hooks")) or components.runs_code or finder.has_nested_hooks(),
        has_closing_hooks=closes_a_run(settings.get("hooks")) or components.has_closing_hooks(),
        boundary=folder,
        withheld=tuple(withheld),
        own=frozenset(finder.own),
        shared=frozenset(name for name in finder.shared if not is_within(name, frozenset(finder.own))),
        agent_files=frozenset(real(folder / name) for name in finder.files if ".claude/agents/" in name),
    )


def _read_settings(folder: Path, problems: Problems) -> dict[str, Any]:
    if not (file := folder / SETTINGS).exists():
        return {}
    try:
        settings = read_json_object(file, folder)
    except UnusableFile as error:
        problems.error(Place(file, error.line), f"The project's settings do not load. {error}", error.fix)
        return {}
    if dropped := dropped_settings(settings):
        hint = "".join(did_you_mean(key, ["permissions", *KEPT_SETTINGS]) for key in dropped if "." not in key)
        problems.note(Place(file), f"Runs do not get {quoted_list(dropped)}.{hint}", _SETTINGS_ADVICE)
    return kept_settings(settings)


class _SetUpFinder:
    """Finds the files that Claude Code would load in a project, and what they link to or import."""

    def __init__(self, folder: Path, hidden: Sequence[Path], problems: Problems) -> None:
        self.own: set[str] = set()
        self.shared: set[str] = set()
        # Each file of the set-up, by the name that Claude Code finds it under.
        self.files: list[str] = []
        self._folder, self._hidden, self._problems = folder, hidden, problems
        for name in sorted({*self._top_names(), *self._nested_names()}):
            self.own.add(name)
            self._add_files(name, ())
        self._follow_imports()

    def add_named_files(self, text: str) -> None:
        """Those of the project that hooks' commands spell out."""
        words = re.findall(r"[\w./@+-]+", re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?\\?\"?/", " ", text))
        names = {os.path.normpath(word) for word in words if not word.startswith(("/", ".."))}
        self.shared |= {name for name in names if os.path.isfile(self._folder / name)}  # noqa: PTH113, never raises

    def has_nested_hooks(self) -> bool:
        """Skills in subfolders load once the agent works there."""
        for name in self.files:
            if "/.claude/" in name and name.endswith(".md"):
                with suppress(OSError, UnusableFile):
                    if "hooks" in read_frontmatter((self._folder / name).read_bytes()):
                        return True
        return False

    def _top_names(self) -> set[str]:
        """These count even if git ignores them."""
        return readable_entries(self._folder).keys() & {*INSTRUCTION_FILES, ".claude"}

    def _nested_names(self) -> Iterator[str]:
        in_git = repository_of(self._folder)
        listings = (["--recurse-submodules"], ["-o", "--exclude-standard"])
        for name in (n for each in listings for n in git_files(self._folder, *each)) if in_git else _walk(self._folder):
            above, found, _ = f"/{name}/".partition("/.claude/")
            if (found or name.rpartition("/")[2] in INSTRUCTION_FILES) and not self._is_hidden(self._folder / name):
                yield f"{above}/.claude"[1:] if found else name

    def _is_hidden(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._hidden))

    def _add_files(self, name: str, trail: tuple[Path, ...]) -> None:
        path = self._folder / name
        target = real(path)
        loops = any(folder.is_relative_to(target) for folder in (self._folder, *trail))
        if loops or is_never_given(name) or not target.is_relative_to(self._folder) or self._is_hidden(target):
            return
        if path.is_symlink():
            # A link deeper in a skill may lead to the repository's own code.
            is_part = target.suffix in _PROSE or re.fullmatch(r"(.*/)?\.claude(/[^/]+){0,2}", name)
            (self.own if is_part else self.shared).add(self._name(target))
        if target.is_file():
            self.files.append(name)
        for entry in readable_entries(target):
            if entry != "node_modules":
                self._add_files(f"{name}/{entry}", (*trail, target))

    def _follow_imports(self) -> None:
        files = {real(self._folder / name) for name in self.files if _INSTRUCTIONS.fullmatch(name)}
        seen = set(files)
        for _ in range(_IMPORT_HOPS):
            files = {found for file in sorted(files) for found in self._imported_by(file)} - seen
            seen |= files

    def _imported_by(self, file: Path) -> Iterator[Path]:
        try:
            content = file.read_bytes()
        except OSError:
            return
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            self._problems.error(
                Place(file, 1), "Claude Code cannot read this file: it is UTF-16.", "Save it as UTF-8."
            )
            return
        for written, line in _imports_in(content.decode("utf-8-sig", errors="replace")):
            path = Path(os.path.normpath(file.parent / written))
            is_file, target = os.path.isfile(path), real(path)  # noqa: PTH113, never raises
            is_inside = path.is_relative_to(self._folder) and target.is_relative_to(self._folder)
            if written.startswith(("~/", "/")) or not is_inside:
                why, fix = "it is outside the project, or its path is not relative", "Import it by a relative path."
            elif is_file and self._is_hidden(target):
                why, fix = "it belongs to the suite or its results", "Move it out of the suite."
            elif is_file:
                (self.own if target.suffix.lower() in _PROSE else self.shared).update(map(self._name, (path, target)))
                yield target
                continue
            elif path.suffix in _PROSE:
                why, fix = "there is no such file", "Correct the path, which starts from the importing file's folder."
            else:
                # People write @name for a person or a package too.
                continue
            self._problems.warning(Place(file, line), f"Runs do not get the import {quoted(written)}: {why}.", fix)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()


def _walk(folder: Path, prefix: str = "") -> Iterator[str]:
    entries = readable_entries(folder)
    for name, entry in () if layout.is_virtualenv(entries) else entries.items():
        if not is_folder(entry) or entry.is_symlink():
            yield prefix + name
        elif name not in layout.NEVER_CASES:
            yield from _walk(folder / name, f"{prefix}{name}/")


def _imports_in(text: str) -> Iterator[tuple[str, int]]:
    """Each path with the first line of its paragraph. Code and comments import nothing."""
    # Suites without a project should not wait for this import.
    from markdown_it import MarkdownIt

    for block in MarkdownIt().parse(text) if "@" in text else ():
        texts = [token.content for token in block.children or () if token.type == "text"]
        if block.type == "html_block" and block.content.lstrip().startswith("<!--"):
            texts = re.split("<!--.*?(?:-->|$)", block.content, flags=re.DOTALL)
        for written in _IMPORT.findall(" ".join(texts)):
            yield written.replace("\\ ", " ").rstrip(".,;:!?)"), block.map[0] + 1 if block.map else 1


def set_up_notes(suite: Suite) -> Iterator[Problem]:
    """What `validate` says of project files that will not load, here or under `claude plugin eval`."""
    for folder in dict.fromkeys(case.eval_dir for case in suite.cases if project_among(case.plugins)):
        message = "These cases test the project's set-up; `claude plugin eval` would run them without it."
        yield Problem("note", message, folder, fix="Run them with evalgate.")
    cases = [case for case in suite.cases if not project_among(case.plugins)]
    owners = {plugin.path for case in cases for plugin in case.plugins} | ({suite.root} if cases else set())
    loaded = [plugin.path for plugin in suite.plugins]
    for owner in sorted(owners):
        names = (*INSTRUCTION_FILES, *(f".claude/{name}" for name in (CLAUDE_MD, "rules", "settings.json")))
        names += tuple(f".claude/{name}" for name in ("skills", "agents", "commands"))
        found = [name for name in names if (owner / name).exists()]
        if found := [name for name in found if not any(path.is_relative_to(owner / name) for path in loaded)]:
            message = f"Runs do not load {quoted_list(found)}: a project's own files load only when it is under test."
            fix = f"To test them, give a suite beside them `subject: project` in its {layout.RULES_FILE}."
            yield Problem("note", message, owner / found[0], fix=fix)
    scripts = {case.scaffold_script: project_among(case.plugins) for case in suite.cases if case.scaffold_script}
    for script, project in scripts.items():
        if named := re.search(r"CLAUDE\.md|AGENTS\.md|\.claude/", script.read_text(errors="replace")):
            where = "the baseline" if project else "a run"
            message = f"If this script writes {quoted(named[0])}, Claude Code does not load it in {where}."
            yield Problem("note", message, script, fix="Put such instructions in the case's `append_system_prompt`.")
