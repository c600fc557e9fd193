"""Lists what a sandbox gets of a plugin or a suite: files, links and empty folders, and what is left out."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalgate.errors import UserError
from evalgate.formats import limits
from evalgate.plan.exclusions import CREDENTIAL, RESULT, UNREMARKABLE, Exclusions, Reason
from evalgate.sandbox.archive import Folder, Item, Link
from evalgate.secrets import Secrets
from evalgate.suite import layout
from evalgate.suite.files import entries_of, real
from evalgate.suite.model import Plugin, Suite
from evalgate.suite.project import Project
from evalgate.suite.targets import link_boundary

# In a plugin's copy, it holds what links lead to outside the plugin, laid out as in the repository.
LINKED_FOLDER = ".evalgate-linked"
_DOCUMENTS = ("", ".md", ".txt", ".json", ".yaml", ".yml", ".csv", ".pdf", ".png", ".jpg", ".svg")
_PACKAGE_SIGNS = ("package.json", "pyproject.toml", layout.MANIFEST)

_BROKEN = Reason("it is a link that leads nowhere", "Correct the link, or remove it.")
_TOO_FAR = Reason(
    "it is a link that leads outside the plugin's marketplace or repository", "Move its target inside, or copy it."
)
_UPWARDS = Reason("it is a link to a folder that holds it", "Link to the files that are needed.")
_UNREADABLE = Reason("it cannot be read", "Check its permissions.")
_TOO_LARGE = Reason(
    "it is too large to copy along with the link's target inside it",
    "If the target needs what lies beside it, give both a smaller folder.",
)


@dataclass(frozen=True)
class Listing:
    """A copy of the folder `top`."""

    top: Path
    # By name in the copy, each folder before its contents.
    items: dict[str, Item] = field(default_factory=dict)
    # What an author might miss.
    left_out: dict[Path, Reason] = field(default_factory=dict)


class _TooLarge(UserError):
    pass


def plugin_files(plugin: Plugin, credentials: Secrets, *, installed: bool = False) -> Listing:
    """The plugin without its suite. Raises UserError past the limits."""
    rules = Exclusions(
        plugin.boundary or plugin.path,
        suites=plugin.eval_dirs,
        outputs=plugin.withheld,
        with_fixtures=False,
        credentials=credentials,
        installed=installed,
    )
    return _Walk(plugin.path, rules, outside="link").listing()


def fixture_rules(suite: Suite, credentials: Secrets) -> Exclusions:
    """For copies of any of a suite's folders."""
    # A scaffold that copies the repository must not bring a project's set-up into the baseline.
    projects = (each for each in suite.plugins if isinstance(each, Project))
    set_ups = (path for one in projects for name in one.own for path in _apart_from(one.eval_dirs, one.path / name))
    return Exclusions(
        link_boundary(suite.root, suite.root),
        suites={case.eval_dir for case in suite.cases} | {path for each in suite.plugins for path in each.eval_dirs},
        outputs={suite.results_dir, *set_ups, *(path for plugin in suite.plugins for path in plugin.withheld)},
        with_fixtures=True,
        credentials=credentials,
        installed=suite.installed,
    )


def _apart_from(suites: Sequence[Path], path: Path) -> Iterator[Path]:
    """The path or, if a suite lies in it, the rest of what it holds."""
    if not any(suite.is_relative_to(path) for suite in suites):
        yield path
    elif path not in suites:
        yield from (part for name in entries_of(path) for part in _apart_from(suites, path / name))


def fixture_files(folder: Path, rules: Exclusions) -> Listing:
    """A link that leaves the folder becomes a copy, since a run may read nothing outside it."""
    return _Walk(real(folder), rules, outside="copy").listing()


def chosen_files(folder: Path, rules: Exclusions, is_chosen: Callable[[str], bool]) -> Listing:
    """Only the files and folders whose names are chosen."""
    return _Walk(folder, rules, outside="copy", is_chosen=is_chosen).listing()


def scaffold_files(root: Path, rules: Exclusions) -> Listing:
    """The marketplace or repository around a suite's root, or the root alone if that is too large."""
    if rules.boundary != root:
        with suppress(_TooLarge):
            _Walk(rules.boundary, rules, outside="copy").check_size(rules.boundary, apart_from=root)
            root = rules.boundary
    return _Walk(root, rules, outside="copy", unasked=True).listing()


class _Walk:
    """Works on strings, since making a Path of every entry takes longer than the walk itself."""

    def __init__(
        self,
        top: Path,
        rules: Exclusions,
        *,
        outside: Literal["link", "copy"],
        unasked: bool = False,
        trail: tuple[Path, ...] = (),
        is_chosen: Callable[[str], bool] | None = None,
    ) -> None:
        """`trail` has the folders whose links led to this one."""
        self._trail = (*trail, top)
        self._is_chosen = is_chosen
        self._top, self._rules, self._outside, self._unasked = top, rules, outside, unasked
        # By real path, the name in the copy and what is there.
        self._found: dict[str, tuple[str, Item]] = {str(top): (".", Folder())}
        # By name, what stands in the place of links.
        self._copies: dict[str, Item] = {}
        self._links: deque[tuple[str, str]] = deque()
        self._left_out: dict[str, Reason] = {}
        self._bytes = 0

    def listing(self) -> Listing:
        self._rules.reason_on_the_way(self._top, self._top)
        self._add_contents(str(self._top), "", unasked=self._unasked)
        kept = []
        while self._links:
            path, name = self._links.popleft()
            if self._follow(path, name):
                kept.append((path, name))
        # The walk may have passed a file before it met the suite that links to it.
        late = tuple(f"{path}/" for path in self._found if self._rules.is_suites_own(path) and path != str(self._top))
        self._found = {path: found for path, found in self._found.items() if not f"{path}/".startswith(late)}
        items = {name: item for name, item in self._found.values() if name != "."} | self._copies
        names = {*items, *(name for _, name in kept)}
        items |= {name: link for path, name in kept if (link := self._link(path, name, names))}
        named = {Path(path): reason for path, reason in self._left_out.items() if reason not in UNREMARKABLE}
        return Listing(self._top, dict(sorted(items.items())), named)

    def check_size(self, folder: Path, apart_from: Path) -> None:
        """Raises _TooLarge for a folder that is too large to come along unasked."""
        pending, count, size = [str(folder)], 0, 0
        while pending:
            for entry, kind, reason in self._entries(pending.pop()):
                if not reason and entry.path != str(apart_from):
                    count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
                    pending += [entry.path] if kind == "folder" else []
            if count > limits.SURROUNDING_ENTRIES or size > limits.SURROUNDING_BYTES:
                raise _TooLarge(f"{folder} is too large.")

    def _entries(self, folder: str) -> Iterator[tuple[os.DirEntry[str], str, Reason | None]]:
        entries = entries_of(folder)
        self._rules.enter(folder, entries)
        start = len(str(self._top)) + 1
        for entry in entries.values():
            if self._is_chosen and not self._is_chosen(entry.path[start:]):
                continue
            kind: Literal["file", "folder", "link"]
            kind = "link" if entry.is_symlink() else "folder" if entry.is_dir() else "file"
            if kind == "link" or os.access(entry.path, os.R_OK):
                if kind != "file" or entry.is_file():
                    yield entry, kind, self._rules.reason(entry.path, kind)
            else:
                yield entry, kind, _UNREADABLE

    def _add_contents(self, folder: str, prefix: str, *, unasked: bool) -> None:
        """`unasked` files are left out if they hold a credential. Others make evalgate refuse to start."""
        before, reasons = len(self._found) + len(self._links), set()
        for entry, kind, reason in self._entries(folder):
            if entry.path in self._found:
                continue
            if not reason and unasked and kind == "file":
                reason = CREDENTIAL if self._rules.credentials.found_in(Path(entry).read_bytes()) else None
            if reason:
                self._left_out[entry.path] = reason
                reasons.add(reason)
            elif kind == "link":
                self._links.append((entry.path, prefix + entry.name))
            else:
                self._add(entry, prefix + entry.name, unasked=unasked)
        # A folder that exists only for results must not make the second run's plugin differ from the first's.
        is_empty = len(self._found) + len(self._links) == before
        if is_empty and prefix and (RESULT in reasons or self._rules.holds_outputs(folder)):
            del self._found[folder]

    def _add(self, source: os.DirEntry[str] | Path, name: str, *, unasked: bool) -> None:
        path, is_folder = os.fspath(source), source.is_dir()
        self._found[path] = name, Folder() if is_folder else Path(path)
        self._count(name, 0 if is_folder else source.stat().st_size)
        if is_folder:
            self._add_contents(path, f"{name}/", unasked=unasked)

    def _count(self, name: str, size: int) -> None:
        self._bytes += size
        count = len(self._found) + len(self._links) + len(self._copies)
        if count > limits.COPY_ENTRIES or self._bytes > limits.COPY_BYTES or name.count("/") >= limits.FOLDER_DEPTH:
            raise _TooLarge(
                f"{self._top} is too large to copy into a sandbox: at {name} it passes the limit of "
                f"{limits.COPY_ENTRIES:,} files, {limits.COPY_BYTES // limits.MEGABYTE:,} MB or {limits.FOLDER_DEPTH} "
                "levels. Give the plugin a folder of its own, or remove build output first."
            )

    def _follow(self, link: str, name: str) -> bool:
        """Adds what the link leads to. True if the link itself stays."""
        target = real(link)
        is_inside = target.is_relative_to(self._top)
        if is_inside and str(target) in self._found:
            return True
        if reason := self._obstacle(target):
            self._left_out[link] = reason
            # It is just as broken where its author has it, and something may yet create its target.
            return reason is _BROKEN and is_inside and not target.is_symlink()
        if is_inside:
            return True
        # Claude Code follows no link among commands and agents, and gets copies of these when it installs a plugin.
        if self._outside == "copy" or _is_document(target) or name.partition("/")[0] in ("commands", "agents"):
            self._copy(target, name)
            return False
        if str(target) not in self._found:
            source = self._surroundings(target)
            linked_name = f"{LINKED_FOLDER}/{source.relative_to(self._rules.boundary)}"
            self._add(source, posixpath.normpath(linked_name), unasked=source != target)
        return True

    def _copy(self, target: Path, name: str) -> None:
        copies: dict[str, Item] = {name: target}
        if target.is_dir():
            inner = _Walk(target, self._rules, outside="copy", unasked=self._unasked, trail=self._trail).listing()
            copies = {name: Folder()} | {f"{name}/{below}": item for below, item in inner.items.items()}
            self._left_out |= {str(path): reason for path, reason in inner.left_out.items()}
        elif self._unasked and self._rules.credentials.found_in(target.read_bytes()):
            self._left_out[str(target)] = CREDENTIAL
            return
        self._copies |= copies
        self._count(name, sum(item.stat().st_size for item in copies.values() if isinstance(item, Path)))

    def _obstacle(self, target: Path) -> Reason | None:
        if not target.is_relative_to(self._rules.boundary):
            return _TOO_FAR
        if not os.access(target, os.R_OK) or not (target.is_file() or target.is_dir()):
            return _BROKEN
        if any(folder.is_relative_to(target) for folder in self._trail):
            return _UPWARDS
        if reason := self._rules.reason_on_the_way(target, self._top):
            return _leads_to(reason)
        return None

    def _surroundings(self, target: Path) -> Path:
        """What a script there may load: its package, or else all of its branch of the repository."""
        branch = [folder for folder in (target, *target.parents) if not self._top.is_relative_to(folder)]
        packages = [folder for folder in branch if any((folder / sign).exists() for sign in _PACKAGE_SIGNS)]
        nearest = target if target.is_dir() else target.parent
        widest = packages[0] if packages else branch[-1] if branch[-1].is_dir() else nearest
        for folder in dict.fromkeys((widest, nearest)):
            try:
                if folder != target:
                    self.check_size(folder, apart_from=self._top)
                return folder
            except _TooLarge:
                self._left_out[str(folder)] = _TOO_LARGE
        return target

    def _link(self, link: str, name: str, names: set[str]) -> Link | None:
        target, folder = real(link), posixpath.dirname(name)
        if str(target) in self._found:
            wanted = self._found[str(target)][0]
        elif self._left_out.get(link) is _BROKEN:
            wanted = target.relative_to(self._top).as_posix()
        else:
            self._left_out[link] = _leads_to(self._left_out.get(str(target), UNREMARKABLE[1]))
            return None
        # A link to another link of the copy stays one.
        written = Path(link).readlink()
        step = posixpath.normpath(posixpath.join(folder, written))
        if step in names and real(self._top / step) == target and not step.startswith(LINKED_FOLDER):
            wanted = step
        return Link(posixpath.relpath(f"/{wanted}", f"/{folder}"))


def _is_document(path: Path) -> bool:
    """Whether it is a file that loads nothing from beside itself."""
    if not path.is_file() or path.suffix.lower() not in _DOCUMENTS:
        return False
    with path.open("rb") as file:
        return file.read(2) != b"#!"


def _leads_to(reason: Reason) -> Reason:
    return Reason(f"it is a link, and its target is left out because {reason.cause}", reason.fix)
