"""Finds the case folders in a target's eval directories."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.formats.yaml12 import Keys
from evalgate.suite import layout, unread_files
from evalgate.suite.documents import Document
from evalgate.suite.files import Entries, confine, entries_of, follow, is_folder
from evalgate.suite.problems import Place, Problems
from evalgate.suite.table import Row
from evalgate.suite.targets import EvalDir, Target

_Layers = tuple[os.DirEntry[str], ...]


@dataclass(frozen=True)
class CaseFolder:
    """A folder that holds a case, before its files are read."""

    eval_dir: EvalDir
    # As the author sees it, through any link.
    shown: Path
    path: Path
    entries: Entries
    # The `mocks` folders of the suite, its groups and the case, outermost first.
    mock_layers: _Layers
    # The shared-graders.yaml of the suite and its groups, outermost first.
    shared_grader_files: _Layers = ()
    # Once the case's own files are read: the graders in those that it gets, and the row that it stands for.
    shared_graders: tuple[tuple[Document, Keys], ...] = ()
    row: Row | None = None


def find_cases(target: Target, problems: Problems) -> list[CaseFolder]:
    found: list[CaseFolder] = []
    for eval_dir in target.eval_dirs:
        try:
            search = _Search(target, eval_dir, problems)
            found += search.visit(eval_dir.path, (confine(eval_dir.path, target.root),), (), ())
        except UnusableFile as error:
            problems.unreadable(Place(eval_dir.path), error)
    return sorted(found, key=lambda folder: str(folder.shown))


class _Search:
    def __init__(self, target: Target, eval_dir: EvalDir, problems: Problems) -> None:
        self.target, self.eval_dir, self.problems = target, eval_dir, problems
        self.visited = 0

    def visit(self, shown: Path, trail: tuple[Path, ...], layers: _Layers, shared: _Layers) -> Iterator[CaseFolder]:
        """`trail` holds the real folders that led here, this one last."""
        self.visited += 1
        if self.visited > limits.SUITE_FOLDERS or len(trail) > limits.FOLDER_DEPTH:
            limit = f"{limits.SUITE_FOLDERS:,} folders or {limits.FOLDER_DEPTH} levels"
            raise UnusableFile(f"The suite is over the limit of {limit}.", "Move what is not a case out of it.")
        try:
            entries = entries_of(trail[-1])
        except OSError as error:
            self.problems.error(Place(shown), f"The folder cannot be read: {error.strerror}.", "Check its permissions.")
            return
        if "mocks" in entries and is_folder(entries["mocks"]):
            layers = (*layers, entries["mocks"])
        shared += tuple(entries[name] for name in layout.SHARED_GRADERS_SPELLINGS if name in entries)
        if layout.is_case(entries):
            yield CaseFolder(self.eval_dir, shown, trail[-1], entries, layers, shared)
            return
        if layout.is_virtualenv(entries):
            return
        unread_files.check_group(shown, entries, self.problems)
        if shown != self.eval_dir.path:
            unread_files.check_misplaced_routing(shown, entries, self.problems)
        for name, entry in entries.items():
            if is_folder(entry) and self.is_wanted(shown / name) and (path := self.enter(shown / name, entry, trail)):
                yield from self.visit(shown / name, (*trail, path), layers, shared)

    def is_wanted(self, shown: Path) -> bool:
        only = self.target.only
        return only is None or only.is_relative_to(shown) or shown.is_relative_to(only)

    def enter(self, shown: Path, entry: os.DirEntry[str], trail: tuple[Path, ...]) -> Path | None:
        try:
            path = follow(entry, self.target.root)
        except UnusableFile as error:
            self.problems.unreadable(Place(shown), error)
            return None
        if entry.name in layout.NEVER_CASES or entry.name == "mocks":
            if layout.is_case(entries_of(path)):
                message = f"`{entry.name}` is a reserved name, so this case does not run."
                self.problems.warning(Place(shown), message, "Rename the folder.")
            return None
        loops = entry.is_symlink() and any(folder.is_relative_to(path) for folder in trail)
        return None if loops else path
