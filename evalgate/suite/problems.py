"""Gathers what is wrong with a suite, so that all of it is reported at once."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from evalgate.errors import UnusableFile
from evalgate.graders.base import KeyProblem
from evalgate.suite.model import Problem
from evalgate.text import quoted

_SEVERITIES = ("error", "warning", "note")


class Place(NamedTuple):
    """The file and line that a problem is about. Both are None for the suite as a whole."""

    file: Path | None = None
    line: int | None = None


class Problems:
    """Collects problems, and counts the errors among them."""

    def __init__(self, *, notes_peer: bool = True) -> None:
        """Without `notes_peer`, nothing is said of what `claude plugin eval` would refuse."""
        self._notes_peer = notes_peer
        self.found: list[Problem] = []
        self.errors = 0

    def extend(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.found.append(problem)
            self.errors += problem.severity == "error"

    def add(self, place: Place, problem: KeyProblem) -> None:
        self.extend([Problem(problem.severity, problem.message, *place, problem.fix)])

    def error(self, place: Place, message: str, fix: str) -> None:
        self.extend([Problem("error", message, *place, fix)])

    def warning(self, place: Place, message: str, fix: str) -> None:
        self.found.append(Problem("warning", message, *place, fix))

    def note(self, place: Place, message: str, fix: str) -> None:
        self.found.append(Problem("note", message, *place, fix))

    def unreadable(self, place: Place, error: UnusableFile) -> None:
        self.error(Place(place.file, error.line or place.line), str(error), error.fix)

    def incompatible(self, place: Place, what: str, fix: str) -> None:
        """A note on something that evalgate accepts and `claude plugin eval` does not."""
        if self._notes_peer:
            self.note(place, f"{what}; `claude plugin eval` would refuse this.", fix)


def has_error(problems: Iterable[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def in_order(problems: list[Problem]) -> tuple[Problem, ...]:
    """Worst first, then by file and line, and each only once."""
    unique = dict.fromkeys(problems)
    return tuple(sorted(unique, key=lambda one: (_SEVERITIES.index(one.severity), str(one.file or ""), one.line or 0)))


def quoted_list(names: Iterable[object]) -> str:
    return ", ".join(map(quoted, names))


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(str(word)[:200].casefold(), by_folded, n=1, cutoff=0.7)
    return f" Did you mean {quoted(by_folded[close[0]])}?" if close else ""
