"""The globs of `file_exists`: `*` stays in one folder, `**` crosses folders, `?` is any one character."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"\*{2,}/?|\*|\?|[^*?]+")
_HERE = re.compile(r"^(?:\./+)+")

# Each of these is taken literally, and so would match no real file.
_NEVER_MATCHES = {
    r"^\s*$": "it is empty; give a path such as out/*.md",
    r"^/|^~/": "it is absolute; give a path relative to the workspace",
    r"(^|/)\.\.(/|$)": "it holds '..'; give a path inside the workspace",
    r"/$|^\.$": "it names a folder, and only files count; end it with /** for any file inside",
    r"//|/\.(/|$)": "it has an empty or '.' part; remove that part",
    r"\\": "it holds a backslash; separate folders with /",
    r"^!": "a leading ! does not negate; use exists: false",
    r"\{[^{},]*,[^{}]*\}": "{a,b} is not supported; use a grader for each, or a regex grader with target: files",
    r"[@+!]\([^()]*\)": "@(a|b) is not supported; use a regex grader with target: files",
    r"\[[!^]?(\w-\w)+\]": "[a-z] is not supported; use ? or *, or a regex grader with target: files",
}


def glob_error(glob: str) -> str | None:
    """Why the glob could match no file, with the fix. None for a usable glob."""
    relative = _HERE.sub("", glob)
    return next((reason for shape, reason in _NEVER_MATCHES.items() if re.search(shape, relative)), None)


def matching(glob: str, paths: Iterable[str]) -> list[str]:
    tokens = _TOKEN.findall(_HERE.sub("", glob))
    literals = [token for token in tokens if token[0] not in "*?"]
    return [path for path in paths if all(literal in path for literal in literals) and _matches(tokens, path)]


def _matches(tokens: list[str], path: str) -> bool:
    # Following every position at once cannot backtrack, as a regex made from the glob would.
    positions = {0}
    for token in tokens:
        positions = _after(token, path, positions)
        if not positions:
            return False
    return len(path) in positions


def _after(token: str, path: str, starts: set[int]) -> set[int]:
    """Where the token can end, when it begins at one of `starts`."""
    if token == "?":
        return {start + 1 for start in starts if start < len(path)}
    if token == "*":
        return {end for start in starts for end in range(start, (path + "/").index("/", start) + 1)}
    if not token.startswith("*"):
        return {start + len(token) for start in starts if path.startswith(token, start)}
    if token.endswith("/"):
        return starts | {index + 1 for index in range(min(starts), len(path)) if path[index] == "/"}
    return set(range(min(starts), len(path) + 1))
