"""A run's diffs: as much of them as the result document has room for, and whole in a file beside the trace."""

import json
import re
from collections.abc import Iterable

from evalgate.formats import file_changes
from evalgate.formats.unified_diff import hunks
from evalgate.graders.fitting import fair_share
from evalgate.results.document import FileChange

# Of the text of one run's files. Diffs are made between other runs' turns, so they must be quick.
_MOST_COMPARED = 4_000_000
_INSTALLED = re.compile(r"(^|/)(node_modules|\.venv|site-packages|__pycache__)/")
_HEADER = re.compile(r"^evalgate: (created|edited|deleted) (\".*\")\n(?:--- .*\n\+\+\+ .*\n)?", re.MULTILINE)


def whole_changes(changed: Iterable[file_changes.FileChange]) -> list[FileChange]:
    """Installed packages come last and get no diff, so that they cannot crowd out the agent's own work."""
    own, installed, room = list[FileChange](), list[FileChange](), _MOST_COMPARED
    for path, kind, before, after in changed:
        before, after = "" if kind == "created" else before, "" if kind == "deleted" else after
        if _INSTALLED.search(path):
            installed.append(FileChange(path=path, kind=kind))
        elif before is None or after is None or len(before) + len(after) > room:
            own.append(FileChange(path=path, kind=kind))
        else:
            room -= len(before) + len(after)
            own.append(_change(path, kind, "".join(hunks(before, after))))
    return own + installed


def fit_changes(changes: list[FileChange], allowance: int) -> list[FileChange]:
    """Cuts the longest diffs, so that together they have no more characters than the allowance."""
    limit = fair_share([len(change.diff or "") for change in changes], allowance)
    return [
        change.model_copy(update={"diff": change.diff[: change.diff.rfind("\n", 0, limit) + 1], "is_cut": True})
        if change.diff and len(change.diff) > limit
        else change
        for change in changes
    ]


def as_patch(changes: Iterable[FileChange]) -> str:
    """`git apply` reads it. A line of our own before each file also lists those that have no diff."""
    parts = []
    for change in changes:
        parts.append(f"evalgate: {change.kind} {json.dumps(change.path, ensure_ascii=False)}\n")
        if change.diff:
            old = "/dev/null" if change.kind == "created" else _named(f"a/{change.path}")
            new = "/dev/null" if change.kind == "deleted" else _named(f"b/{change.path}")
            parts.append(f"--- {old}\n+++ {new}\n{change.diff}")
    return "".join(parts)


def read_patch(text: str) -> list[FileChange]:
    """The reverse of `as_patch`, but that an empty diff becomes none. Raises ValueError for a damaged name."""
    pieces = _HEADER.split(text)[1:]
    return [
        _change(json.loads(name), kind, diff or None)
        for kind, name, diff in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    ]


def _change(path: str, kind: str, diff: str | None) -> FileChange:
    added, removed = (diff or "").count("\n+"), (diff or "").count("\n-")
    return FileChange.model_validate({"path": path, "kind": kind, "diff": diff, "added": added, "removed": removed})


def _named(path: str) -> str:
    return json.dumps(path, ensure_ascii=False) if re.search(r'[\x00-\x20"\\]', path) else path
