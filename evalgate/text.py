"""Writes text for people, and keeps text from plugins, cases and models inert in a terminal or a CI log."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub's runner obeys "::name::" at the start of a line and "##[name]" anywhere in one.
_LINE_COMMAND = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
# By `PluginFault.kind`: what failed, and how.
FAULT_WORDS = {
    "hook_not_started": ("hook", "could not start"),
    "hook_crashed": ("hook", "crashed"),
    "hook_timed_out": ("hook", "timed out"),
    "hook_lacks_program": ("hook", "went on without a missing program"),
    "hook_blocked_prompt": ("hook", "blocked the prompt"),
    "skill_not_loaded": ("skill", "did not load"),
    "server_not_started": ("MCP server", "did not start"),
    "server_crashed": ("MCP server", "crashed"),
}


def inert(text: str) -> str:
    """The text with control characters spelled out and workflow commands broken up. Newlines stay."""
    visible = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
    return _LINE_COMMAND.sub(r"\1: ", visible).replace("##[", "## [")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 200) -> str:
    return inert(shorten(" ".join(text.split()), limit))


def count(number: int, noun: str) -> str:
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def timestamp(seconds: float | None = None) -> str:
    """Of now, or of a time as `time.time` gives it."""
    zone = timezone.utc  # noqa: UP017 - the action's own steps may run on Python 3.10
    moment = datetime.now(zone) if seconds is None else datetime.fromtimestamp(seconds, zone)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def listed(names: Sequence[str], most: int = 3) -> str:
    """Such as "`a`, `b`, `c` and 2 more"."""
    shown = [f"`{one_line(name, 60)}`" for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return _with_and(shown)


def _with_and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def part_noun(kind: str) -> str:
    """For a `CoveredPart.kind`."""
    return kind.replace("mcp_", "MCP ").replace("instructions", "instruction file")


def named_parts(parts: Sequence[tuple[str, str]]) -> str:
    """Such as "the skill `a:b` and the hook `a:Stop`", from kinds and names."""
    kinds = {kind: [name for other, name in parts if other == kind] for kind, _ in parts}
    groups = [f"the {part_noun(kind)}{'s' * (len(names) > 1)} {listed(names)}" for kind, names in kinds.items()]
    return _with_and(groups)


def quoted(value: object) -> str:
    return f"`{shorten(str(value), 80)}`"
