"""Reads the frontmatter of a skill, command or agent as Claude Code does, which is not quite as YAML does."""

import json
import re
from typing import Any

from evalgate.errors import UnusableFile
from evalgate.formats import yaml12

# The frontmatter ends at the next three dashes, even in the middle of a line.
_FENCED = re.compile(r"---[^\S\n]*\n(.*?)---(.*)", re.DOTALL)
_KEY_LINE = re.compile(r"^[\w-]+:(\s|$)", re.MULTILINE)
_NEARLY_FENCED = re.compile(r"\s*-{3,}\s*\n[\w-]+:")
_CLOSING_FENCE = re.compile(r"^---", re.MULTILINE)
_TOP_LEVEL_VALUE = re.compile(r"^([A-Za-z_-]+):[^\S\n]+(.+)$", re.MULTILINE)
_NEEDS_QUOTES = re.compile(r"[{}\[\]*&#!|>%@`]|: ")
_BLANK_LINE = re.compile(r"^[ \t]+$", re.MULTILINE)
_LEADING_TABS = re.compile(r"^\t+", re.MULTILINE)


def read_frontmatter(content: bytes) -> dict[str, Any]:
    """Empty for a file that has none. Raises UnusableFile if it has some, and Claude Code loses it."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UnusableFile("The file is UTF-16.", "Save it as UTF-8.", 1)
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    fenced = _FENCED.match(text)
    if not fenced:
        if _NEARLY_FENCED.match(text):
            fix = "Make `---` the very first line, and put another line of `---` below the keys."
            raise UnusableFile("It does not stand between two lines of `---` at the top of the file.", fix, 1)
        return {}
    header, rest = fenced.groups()
    if header.rpartition("\n")[2].strip() and _KEY_LINE.search(_CLOSING_FENCE.split(rest.partition("\n")[2])[0]):
        message = "It ends at the `---` in this line, so the keys below are lost."
        raise UnusableFile(message, "Write the line without three dashes in a row.", header.count("\n") + 2)
    value = _parse(header)
    if not isinstance(value, dict | None):
        raise UnusableFile("It holds no keys.", "Write one `key: value` on each line, with a space after the colon.", 2)
    return value or {}


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "yes", "on", "1")


def as_text(value: Any) -> str:
    """Claude Code takes a number for text, but drops a list or a mapping."""
    return "" if isinstance(value, list | dict | None) else str(value).strip()


def _parse(header: str) -> Any:
    """After a failure, Claude Code quotes one-line values, turns leading tabs into spaces and tries once more."""
    header = _BLANK_LINE.sub("", header)
    try:
        return yaml12.parse(header, 2, lenient=True).value
    except UnusableFile:
        quoted = _TOP_LEVEL_VALUE.sub(_quote, header)
        spaced = _LEADING_TABS.sub(lambda tabs: "  " * len(tabs[0]), quoted)
        return yaml12.parse(spaced, 2, lenient=True).value


def _quote(line: re.Match[str]) -> str:
    key, value = line.groups()
    if (value[0] in "\"'" and value.endswith(value[0])) or not _NEEDS_QUOTES.search(value) or _is_list(value):
        return line[0]
    return f"{key}: {json.dumps(value, ensure_ascii=False)}"


def _is_list(value: str) -> bool:
    try:
        return value.startswith("[") and isinstance(yaml12.parse(value, lenient=True).value, list)
    except UnusableFile:
        return False
