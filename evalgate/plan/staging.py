"""The files that go into runs, each set listed and digested once."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from evalgate.errors import UserError
from evalgate.plan import listing, project_files
from evalgate.plan.exclusions import Exclusions
from evalgate.plan.filesets import FileSet
from evalgate.plan.listing import Listing
from evalgate.plan.parts import PluginParts
from evalgate.plan.reads import PluginFiles
from evalgate.sandbox.archive import Folder, Link, shared_mode
from evalgate.secrets import Secrets, real_credentials_in
from evalgate.suite.model import Case, Plugin, Problem, Suite
from evalgate.suite.project import Project, project_among

_MOST_WARNINGS = 30


class SuiteFiles:
    """What a suite's sandboxes get of its plugins and fixtures."""

    def __init__(self, suite: Suite, scratch: Path, credentials: Secrets) -> None:
        self.scratch = scratch
        self._suite = suite
        self._credentials = credentials
        self._listings: dict[Path | Plugin, Listing] = {}
        self._sets: dict[Path | Plugin, FileSet] = {}
        self._reads: dict[Plugin, PluginFiles] = {}
        self._parts: dict[Plugin, PluginParts] = {}
        self._mock_folders: dict[Path, FileSet] = {}
        self._cleared: set[FileSet] = set()
        self._repositories: dict[Path, tuple[Listing, FileSet]] = {}
        self._copies: dict[FileSet, Path] = {}
        self._changed_before_copying: set[FileSet] = set()

    def folder(self, path: Path) -> FileSet:
        return self._set(path)

    def plugin(self, plugin: Plugin) -> FileSet:
        return self._set(plugin)

    def repository(self, project: Project) -> FileSet:
        """Its tracked files, without its set-up and its suites. Raises UserError."""
        return self._repository(project)[1]

    def _repository(self, project: Project) -> tuple[Listing, FileSet]:
        if project.path not in self._repositories:
            listed = project_files.repository_files(project, self._credentials)
            self._repositories[project.path] = listed, FileSet(listed.items)
        return self._repositories[project.path]

    def reads(self, plugin: Plugin) -> PluginFiles:
        """A project's folder among the plugins holds nothing. Its files are in the workspace, and in a job's key."""
        if plugin not in self._reads and isinstance(plugin, Project):
            self._reads[plugin] = PluginFiles(replace(plugin, components=()), FileSet({".keep": ""}))
        elif plugin not in self._reads:
            self._reads[plugin] = PluginFiles(plugin, self.plugin(plugin))
        return self._reads[plugin]

    def parts(self, plugin: Plugin) -> PluginParts:
        if plugin not in self._parts:
            files = PluginFiles(plugin, self.plugin(plugin)) if isinstance(plugin, Project) else self.reads(plugin)
            self._parts[plugin] = PluginParts(plugin, files)
        return self._parts[plugin]

    def mock_folder(self, path: Path) -> FileSet:
        """With the names that no sandbox may get, since a mock can read any of them, and new ones too."""
        if path not in self._mock_folders:
            found = sorted(path.rglob("*"))
            files = {file.relative_to(path).as_posix(): file for file in found if file.is_file()}
            # A folder that is missing may come and go, which only the one above it would show.
            nearest = next(folder for folder in (path, *path.parents) if folder.is_dir())
            self._mock_folders[path] = FileSet(files, watched=[nearest, *filter(Path.is_dir, found)])
        return self._mock_folders[path]

    @cached_property
    def for_scaffolds(self) -> FileSet:
        """All that a scaffold script may reach."""
        return FileSet(self._scaffold_listing.items)

    def scaffold_name(self, path: Path) -> str:
        return path.relative_to(self._scaffold_listing.top).as_posix()

    def staged(self, plugin: Plugin) -> Path:
        """A copy for sandboxes, in a folder with the plugin's name. Its links all stay inside it."""
        return self.copy_of(self.reads(plugin).files, plugin.name.replace("/", "-").strip(".") or "plugin")

    def copy_of(self, files: FileSet, name: str = "workspace") -> Path:
        if files not in self._copies:
            self.require_no_credential(files)
            copy = Path(tempfile.mkdtemp(dir=self.scratch), name)
            _write_copy(files, copy)
            if not files.is_unchanged():
                self._changed_before_copying.add(files)
            self._copies[files] = copy
        return self._copies[files]

    def remove_copies(self) -> None:
        while self._copies:
            shutil.rmtree(self._copies.popitem()[1], ignore_errors=True)

    def staged_as_listed(self, plugin: Plugin) -> bool:
        """Whether the copy is what the plugin's digest describes. Later edits do not reach it."""
        return self.plugin(plugin) not in self._changed_before_copying

    def require_no_credential(self, files: FileSet) -> None:
        if files not in self._cleared:
            for path in files.paths:
                with suppress(FileNotFoundError):
                    if self._credentials.found_in(path.read_bytes()):
                        raise UserError(f"{path} holds one of your credentials, and runs would get it. Take it out.")
            self._cleared.add(files)

    def warnings(self) -> list[Problem]:
        """Names what sandboxes do not get, though its author may expect them to."""
        cases = self._suite.cases
        sources: list[Path | Plugin] = [plugin for case in cases for plugin in case.plugins]
        sources += [folder for case in cases for folder in _fixture_folders(case)]
        left_out = {path: why for source in sources for path, why in self._listing(source).left_out.items()}
        for project in {project_among(case.plugins) for case in cases if case.from_repository}:
            left_out |= self._repository(project)[0].left_out if project else {}
        for suite in {case.eval_dir for case in cases if case.scaffold_script}:
            left_out |= {path: why for path, why in self._scaffold_listing.left_out.items() if suite in path.parents}
        problems = [
            Problem("warning", f"Runs do not get {os.path.relpath(path, self._suite.root)}: {why.cause}.", fix=why.fix)
            for path, why in sorted(left_out.items())
        ]
        if more := [os.path.relpath(path, self._suite.root) for path in sorted(left_out)[_MOST_WARNINGS:]]:
            problems[_MOST_WARNINGS:] = [Problem("warning", f"Runs do not get these either: {', '.join(more)}.")]
        if any(case.scaffold_script for case in cases) and self._scaffold_listing.top != self._fixture_rules.boundary:
            message = "Scaffold scripts get nothing from outside the target, since the repository is too large to copy."
            problems.append(Problem("note", message, fix="If one needs a file from there, link to it from the suite."))
        return problems

    @cached_property
    def _fixture_rules(self) -> Exclusions:
        return listing.fixture_rules(self._suite, self._credentials)

    @cached_property
    def _scaffold_listing(self) -> Listing:
        return listing.scaffold_files(self._suite.root, self._fixture_rules)

    def _listing(self, source: Path | Plugin) -> Listing:
        if source not in self._listings:
            if isinstance(source, Project):
                self._listings[source] = project_files.set_up_files(source, self._credentials)
            elif isinstance(source, Plugin):
                self._listings[source] = listing.plugin_files(
                    source, self._credentials, installed=self._suite.installed
                )
            else:
                self._listings[source] = listing.fixture_files(source, self._fixture_rules)
        return self._listings[source]

    def _set(self, source: Path | Plugin) -> FileSet:
        if source not in self._sets:
            overlay = source.overlay if isinstance(source, Plugin) else {}
            folders = {str(folder): Folder() for name in overlay for folder in PurePosixPath(name).parents[:-1]}
            items = {**folders, **self._listing(source).items, **overlay}
            kept = {name: item for name, item in items.items() if item is not None}
            self._sets[source] = FileSet(
                project_files.without_grants(source, kept) if isinstance(source, Project) else kept
            )
        return self._sets[source]


def withheld_file_warnings(suite: Suite, environ: Mapping[str, str]) -> list[Problem]:
    """The warnings that a run would give about files that its sandboxes do not get. Nothing is copied."""
    try:
        return SuiteFiles(suite, Path(os.devnull), Secrets(real_credentials_in(environ))).warnings()
    except UserError as error:
        return [Problem("error", str(error))]


def _fixture_folders(case: Case) -> list[Path]:
    has_command = any(grader.runs_a_command for grader in case.graders)
    return [*case.add_dirs, *([case.path] if has_command else [])]


def _write_copy(files: FileSet, copy: Path) -> None:
    made: set[Path] = set()

    def make(folder: Path) -> None:
        if folder not in made and folder != copy.parent:
            make(folder.parent)
            folder.mkdir()
            # A container's user must be able to read it, whatever the umask.
            folder.chmod(0o755)
            made.add(folder)

    make(copy)
    for name, item in files.files.items():
        path = copy / name
        make(path if isinstance(item, Folder) else path.parent)
        if isinstance(item, Link):
            path.symlink_to(item.target)
        elif isinstance(item, str):
            path.write_text(item, encoding="utf-8")
            path.chmod(0o755 if item.startswith("#!") else 0o644)
        elif isinstance(item, Path):
            with suppress(FileNotFoundError):
                shutil.copyfile(item, path).chmod(shared_mode(item.stat().st_mode))
