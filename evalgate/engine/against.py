"""The other version of a suite's plugins, from the git ref or the folder that --against names."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.git import ask_git, check_out, commit_of, repository_of
from evalgate.plan.listing import LINKED_FOLDER, plugin_files
from evalgate.plan.project_files import set_up_files
from evalgate.plan.variants import Variant
from evalgate.results.document import Against
from evalgate.secrets import Secrets
from evalgate.suite import layout
from evalgate.suite.model import Plugin, Problem, Suite
from evalgate.suite.plugins import PluginLoader
from evalgate.suite.problems import Problems, did_you_mean
from evalgate.suite.project import CLAUDE_MD, Project, has_set_up
from evalgate.suite.targets import EvalDir, Target
from evalgate.text import one_line, quoted

_DEPENDENCIES = frozenset({"node_modules", ".venv", "vendor"})
_MOST_NAMED = 3


class OtherVersion:
    """Finds the version at once, and loads its plugins on demand. Both raise UserError. The checkout is only read."""

    def __init__(self, suite: Suite, settings: Settings) -> None:
        name = settings.against or settings.against_missing or ""
        self._suite, self._settings = suite, settings
        self._flag = f"--against{'' if settings.against else '-missing'} {one_line(name)}"
        self._repository = repository_of(suite.root)
        self._folder = Path(os.path.expanduser(name))  # noqa: PTH111 - it takes `~1` for a plain name
        commit = commit_of(self._repository, name) if self._repository else None
        is_folder = os.path.isdir(self._folder)  # noqa: PTH112 - it takes a name that is too long for a missing one
        if commit and is_folder:
            raise UserError(f"{self._flag}: that is both a git ref and a folder. Write ./{name} or {name}^0.")
        if not (commit or is_folder):
            raise UserError(f"{self._flag}: {self._why_not_found(name)}")
        self.description = Against(name=name, commit=commit, only_missing=not settings.against)
        self._plugins: dict[Path, Plugin] = {}

    def load(self, scratch: Path) -> None:
        """A git ref is checked out into the scratch folder."""
        if self._plugins:
            return
        if not self._suite.plugins:
            raise UserError(f"{self._flag}: these cases test no plugin, so there is nothing to compare.")
        root = self._check_out(scratch) if self.description.commit else self._root_in_folder()
        for ours in self._suite.plugins:
            if _holds(ours, folder := self._counterpart(ours.path, root)):
                if self.description.commit:
                    self._lend_ignored_files(ours, root)
                self._plugins[ours.path] = self._load_plugin(ours, folder, root)
        if not self._plugins:
            ours = self._suite.plugins[0]
            where = ours.path.relative_to(self._repository or self._suite.root)
            raise UserError(
                f"{self._flag}: the {_kind(ours)} {quoted(ours.name)} is not there, at {quoted(where)}. "
                "Name a version that has it, or the folder of a copy."
            )

    def variant(self, candidate: Variant) -> Variant | None:
        """The candidate with this version's plugins, or None if it has none of them."""
        plugins = tuple(self._plugins[ours.path] for ours in candidate.plugins if ours.path in self._plugins)
        name = "base" + "".join(candidate.name.partition("@")[1:])
        # In the candidate's replay scope, runs that read nothing that differs are shared.
        made_from = candidate.made_from or candidate.name
        return replace(candidate, name=name, plugins=plugins, made_from=made_from) if plugins else None

    def does_not_load(self, cause: str) -> UserError:
        return UserError(f"{self._flag}: that version has an error. {cause} Name another version.")

    def _why_not_found(self, name: str) -> str:
        if not self._repository:
            return "there is no such folder, and the target is in no git repository. Give the folder of a copy."
        refs = ask_git(self._repository, "for-each-ref", "--format=%(refname:short)").splitlines()
        hint = f" Did you mean `origin/{name}`?" if f"origin/{name}" in refs else did_you_mean(name, refs)
        return f"there is no such git ref or folder.{hint} If it is a ref that this clone lacks, fetch it first."

    def _check_out(self, scratch: Path) -> Path:
        assert self._repository
        assert self.description.commit
        # A plugin without a manifest is named after its folder.
        copy = scratch.resolve() / "checkout" / self._repository.name
        paths = [plugin.path.relative_to(self._repository).as_posix() for plugin in self._suite.plugins]
        try:
            check_out(self._repository, self.description.commit, paths, copy)
        except subprocess.CalledProcessError as error:
            cause = one_line(error.stderr, 300)
            fix = (
                "Fetch it with its files: `git fetch --refetch --no-filter`, or `git fetch --unshallow` in a submodule."
            )
            raise UserError(f"{self._flag}: git cannot check it out ({cause}). {fix}") from error
        return copy / self._suite.root.relative_to(self._repository)

    def _lend_ignored_files(self, ours: Plugin, root: Path) -> None:
        """No commit has what git ignores, such as installed packages. Without them, that version is broken."""
        repository, commit = self._repository, self.description.commit
        assert repository
        assert commit
        checkout = Path(*root.parts[: len(root.parts) - len(self._suite.root.relative_to(repository).parts)])
        listed = ask_git(repository, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = {name.rstrip("/") for name in listed.split("\0")} - {""}
        built = []
        for name in _sources(ours, repository) if ignored else ():
            copy, is_ignored = checkout / name, not ignored.isdisjoint(map(str, (name, *name.parents)))
            if is_ignored and not os.path.lexists(copy) and copy.parent.resolve().is_relative_to(checkout):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(repository / name, copy, follow_symlinks=False)
                built += [name.as_posix()] if _DEPENDENCIES.isdisjoint(name.parts) else []
        # They may have been built from what has changed since.
        if built and ask_git(repository, "diff-index", "--name-only", commit, "--", str(ours.path)):
            self.description.borrowed = [*(self.description.borrowed or ()), *built][:_MOST_NAMED]

    def _root_in_folder(self) -> Path:
        """The folder is a copy of the target, or of the repository around it."""
        folder = self._folder.resolve()
        inner = folder / self._suite.root.relative_to(self._repository or self._suite.root)
        is_copy_of_repository = any(_holds(one, self._counterpart(one.path, inner)) for one in self._suite.plugins)
        return inner if is_copy_of_repository else folder

    def _counterpart(self, path: Path, root: Path) -> Path:
        counterpart = root / path.relative_to(self._suite.root)
        is_the_plugin_itself = len(self._suite.plugins) == 1 and not self.description.commit and _holds_a_plugin(root)
        return root if is_the_plugin_itself and not counterpart.exists() else counterpart

    def _load_plugin(self, ours: Plugin, folder: Path, root: Path) -> Plugin:
        suites = tuple(EvalDir(folder, folder / path.relative_to(ours.path)) for path in ours.eval_dirs)
        problems = Problems()
        loader = PluginLoader(Target(root, suites, self._suite.results_dir), self._settings, problems)
        plugin = loader.load(folder / CLAUDE_MD if isinstance(ours, Project) else folder)
        if plugin is None:
            raise self.does_not_load(next(each.message for each in problems.found if each.severity == "error"))
        if (
            not self.description.commit
            and layout.manifest_of(folder)
            and plugin.name != ours.name
            and not isinstance(ours, Project)
        ):
            theirs, fix = quoted(plugin.name), "Give the folder of another version of it."
            raise UserError(f"{self._flag}: that is the plugin {theirs}, and not {quoted(ours.name)}. {fix}")
        # What runs do not get of today's version, they do not get of this one, or no run could be shared.
        withheld = [folder / path.relative_to(ours.path) for path in ours.withheld if path.is_relative_to(ours.path)]
        name = plugin.name if layout.manifest_of(folder) and not isinstance(ours, Project) else ours.name
        return replace(plugin, name=name, withheld=(*plugin.withheld, *withheld, *(each.path for each in suites)))


def find_other_version(suite: Suite, settings: Settings) -> tuple[OtherVersion | None, list[Problem]]:
    """The version, and warnings. A fault of --against-missing is only a warning, since nobody chose its ref."""
    if not (settings.against or settings.against_missing):
        unused = Problem("warning", "--judge-ties has no other version to compare with.", fix="Add --against REF.")
        return None, [unused] if settings.judge_ties else []
    try:
        return OtherVersion(suite, settings), []
    except UserError as error:
        if settings.against:
            raise
        return None, [Problem("warning", str(error))]


def _holds(ours: Plugin, folder: Path) -> bool:
    return has_set_up(folder) if isinstance(ours, Project) else _holds_a_plugin(folder)


def _kind(ours: Plugin) -> str:
    return "set-up of" if isinstance(ours, Project) else "plugin"


def _holds_a_plugin(folder: Path) -> bool:
    return folder.is_dir() and (layout.is_plugin(folder) or any(folder.glob("skills/*/SKILL.md")))


def _sources(ours: Plugin, repository: Path) -> list[Path]:
    """The files and links of the repository that a run gets of the plugin, wherever its links lead."""
    files = set_up_files(ours, Secrets([])) if isinstance(ours, Project) else plugin_files(ours, Secrets([]))
    paths = {item for item in files.items.values() if isinstance(item, Path)}
    for name in files.items:
        folder, _, rest = name.partition("/")
        path = (ours.boundary or ours.path) / rest if folder == LINKED_FOLDER else ours.path / name
        paths |= {path} if path.is_symlink() else set()
    return sorted(path.relative_to(repository) for path in paths if path.is_relative_to(repository))
