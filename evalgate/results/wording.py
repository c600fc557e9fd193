"""Phrases that verdicts and reports share."""

from collections.abc import Sequence

from evalgate.text import one_line

# By `PluginFault.kind`: what failed, and how.
FAULT_WORDS = {
    "hook_not_started": ("hook", "could not start"),
    "hook_crashed": ("hook", "crashed"),
    "hook_timed_out": ("hook", "timed out"),
    "server_not_started": ("MCP server", "did not start"),
}


def listed(names: Sequence[str], most: int = 3) -> str:
    """Such as "`a`, `b`, `c` and 2 more"."""
    shown = [f"`{one_line(name, 60)}`" for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
