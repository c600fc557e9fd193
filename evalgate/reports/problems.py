"""Writes a suite's errors, warnings and notes as a compiler does."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from evalgate.reports.links import from_current_folder, place
from evalgate.results.document import ProblemInfo, ResultDocument
from evalgate.text import inert, one_line

_LONGEST_LINE = 2000


def render_problems(problems: Iterable[ProblemInfo], root: Path | str) -> str:
    """Lines of `file:line: severity: message`, each followed by its fix. There is no closing newline.

    Files are named from the current folder where `root` is inside it, so that editors and terminals can open them.
    """
    folder = from_current_folder(Path(root))
    return "\n".join(problem_lines(problem, str(folder)) for problem in problems)


def problem_lines(problem: ProblemInfo, folder: str) -> str:
    where = place(os.path.normpath(Path(folder, problem.file)), problem.line) + ": " if problem.file else ""
    lines = [f"{where}{problem.severity}: {one_line(problem.message, _LONGEST_LINE)}".replace("\n", "\\n")]
    if problem.fix:
        # A fix may hold a few lines of YAML to paste.
        lines.append("  fix: " + problem.fix.strip().replace("\n", "\n       "))
    return inert("\n".join(lines))


def without_warnings(document: ResultDocument, shown: Collection[ProblemInfo]) -> ResultDocument:
    """A copy for a reader who has already been shown these problems. Errors stay, since the verdict counts them."""
    left = [problem for problem in document.problems if problem.severity != "warning" or problem not in shown]
    return document.model_copy(update={"problems": left})
