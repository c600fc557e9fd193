"""Compares requests across days and machines, and puts back what differed.

Newer models sign their thinking together with all that precedes it. So when a replayed run goes live, its earlier
turns must reach the provider with the date, kernel and subagent details that they were recorded with.
"""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import orjson

Json = dict[str, Any]
# For each piece of a request (tools, system, then each message), its incidental values in order.
Incidentals = list[list[str]]

_MARKERS = (b"Today's date is ", b"OS Version: ", b"The current month is ", b"agentId: ")
_TODAY = "Today's date is "
_BILLING_HEADER = "x-anthropic-billing-header:"


@cache
def _incidental() -> re.Pattern[bytes]:
    # Only dates that are today in some time zone: another one was written by the plugin, and editing it is a change.
    days = [datetime.now(UTC) + timedelta(days=offset) for offset in (-1, 0, 1, 2)]
    dates = "|".join(f"{day:%Y-%m-%d}" for day in days)
    months = "|".join(f"{day:%B %Y}" for day in days)
    patterns = [
        rf"Today's date is (?:{dates})",
        rf"The current month is (?:{months})",
        r"\\n - OS Version: [^\\\"]*",
        # A finished subagent. The ids of background tasks stay, because later replies may use them.
        r"agentId: a\w+[^\\]*\\n<usage>subagent_tokens: \d+\\ntool_uses: \d+\\nduration_ms: \d+",
    ]
    return re.compile("|".join(patterns).encode())


class Conversation:
    """The body of one request to the model."""

    def __init__(self, body: Json) -> None:
        self.body = body
        # A digest of everything up to and including each piece, blind to incidentals and cache markers.
        self.prefixes: list[str] = []
        # Those of the prefixes that the provider is asked to cache.
        self.cached_prefixes: list[str] = []
        chain = hashlib.sha256(str(body.get("model")).encode())
        for piece in _pieces(body):
            plain, marked = _without_markers(piece)
            text = orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)
            chain.update(_incidental().sub(b"\0", text) if _may_vary(text) else text)
            self.prefixes.append(chain.hexdigest())
            if marked:
                self.cached_prefixes.append(self.prefixes[-1])

    @property
    def day(self) -> str | None:
        """The date that Claude Code gives as today's."""
        return day_in(self.restore([])[1])

    def restore(self, recorded: Incidentals) -> tuple[Json, Incidentals]:
        """The body with its first pieces as they were recorded, and the incidentals that it then holds."""
        pieces, held = [], []
        for index, piece in enumerate(_pieces(self.body)):
            text = orjson.dumps(piece)
            present = [found.decode() for found in _incidental().findall(text)] if _may_vary(text) else []
            wanted = recorded[index] if index < len(recorded) else present
            pieces.append(piece if wanted == present else orjson.loads(_refill(text, wanted)))
            held.append(wanted)
        restored = {"tools": pieces[0], "system": pieces[1], "messages": pieces[2:]}
        return {key: restored.get(key, value) for key, value in self.body.items()}, held


def day_in(incidentals: Incidentals) -> str | None:
    """The first date that was given as today's. Claude Code keeps to it for a whole conversation."""
    return next((value.removeprefix(_TODAY) for piece in incidentals for value in piece if _TODAY in value), None)


def _pieces(body: Json) -> list[Any]:
    return [body.get("tools"), body.get("system"), *body["messages"]]


def _may_vary(text: bytes) -> bool:
    return any(marker in text for marker in _MARKERS)


def _refill(text: bytes, values: list[str]) -> bytes:
    remaining = iter(values)
    return _incidental().sub(lambda match: next(remaining, match[0].decode()).encode(), text)


def _without_markers(piece: Any) -> tuple[Any, bool]:
    """The piece in one spelling, and whether it had a cache marker. Markers move from turn to turn."""
    if isinstance(piece, dict):
        content, marked = _without_markers(piece.get("content"))
        return piece | {"content": content}, marked
    blocks = [{"type": "text", "text": piece}] if isinstance(piece, str) else piece or []
    plain = [
        {key: value for key, value in block.items() if key != "cache_control"}
        for block in blocks
        if not block.get("text", "").startswith(_BILLING_HEADER)
    ]
    return plain, any("cache_control" in block for block in blocks)
