"""A request's prompt as the provider reads and caches it: one row of blocks, tools first.

The rules of caching are the published ones: platform.claude.com/docs/en/build-with-claude/prompt-caching.
"""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import orjson

from evalgate.scripted.billing import Usage, count_tokens
from evalgate.scripted.script import Json, as_blocks

# api.anthropic.com strips this block when it comes first, so it is neither billed nor part of any prefix.
_ATTRIBUTION = "x-anthropic-billing-header:"
_TOKENS_PER_IMAGE = 1600
_LIFETIMES = {"5m": 300, "1h": 3600}
MOST_BREAKPOINTS = 4
_LOOKBACK_BLOCKS = 20
_HOUR = 3600


@dataclass(frozen=True)
class Prefix:
    """The prompt up to and including one block."""

    digest: bytes
    tokens: int
    # How long the block asks for this prefix to be cached; 0 where it is no breakpoint.
    lifetime: int


def tools_of(body: Json) -> list[Json]:
    """A deferred tool stays out of the prompt until a tool result refers to it."""
    return [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]


def system_of(body: Json) -> list[Json]:
    blocks = as_blocks(body.get("system"))
    return blocks[1:] if blocks and blocks[0]["text"].startswith(_ATTRIBUTION) else blocks


def canonical(block: Json) -> bytes:
    """A block's content, whatever its key order and cache marker."""
    content = {key: value for key, value in block.items() if key != "cache_control"}
    return orjson.dumps(content, option=orjson.OPT_SORT_KEYS)


def prefixes(body: Json) -> list[Prefix]:
    placed = [("tools", tool) for tool in tools_of(body)] + [("system", block) for block in system_of(body)]
    placed += [(message["role"], block) for message in body["messages"] for block in as_blocks(message["content"])]
    running, tokens, row = sha256(body["model"].encode()), 0, []
    for position, (place, block) in enumerate(placed, start=1):
        running.update(place.encode() + canonical(block))
        tokens += _tokens_in(block)
        # A marker on the request itself means "at the last block".
        marker = block.get("cache_control") or (body.get("cache_control") if position == len(placed) else None)
        row.append(Prefix(running.digest(), tokens, _LIFETIMES[marker.get("ttl", "5m")] if marker else 0))
    return row


def _tokens_in(block: dict[str, Any]) -> int:
    match block.get("type"):
        case "text" | "thinking" as kind:
            return count_tokens(block[kind])
        case "image":
            return _TOKENS_PER_IMAGE
        case "tool_result":
            return sum(map(_tokens_in, as_blocks(block.get("content"))))
        case _:
            return count_tokens(canonical(block).decode())


class PromptCache:
    """The provider's prompt cache, which decides how a prompt's tokens are billed."""

    def __init__(self) -> None:
        # digest -> (when it was last used, its lifetime)
        self._entries: dict[bytes, tuple[float, int]] = {}

    def read(self, row: list[Prefix], minimum: int, now: float) -> Usage:
        """Like `quote`, and renews the entry that it reads."""
        if hit := self._hit(row, minimum, now):
            self._entries[hit.digest] = (now, self._entries[hit.digest][1])
        return self.quote(row, minimum, now)

    def quote(self, row: list[Prefix], minimum: int, now: float) -> Usage:
        """Splits a prompt's tokens into read, written and plain."""
        breakpoints, hit = _breakpoints(row, minimum), self._hit(row, minimum, now)
        read = hit.tokens if hit else 0
        for_an_hour = max([read, *(row[point].tokens for point in breakpoints if row[point].lifetime == _HOUR)])
        cached = max([read, *(row[point].tokens for point in breakpoints)])
        return Usage(
            input_tokens=row[-1].tokens - cached,
            cache_read_tokens=read,
            cache_write_1h_tokens=for_an_hour - read,
            cache_write_5m_tokens=cached - for_an_hour,
        )

    def write(self, row: list[Prefix], minimum: int, now: float) -> None:
        """Call this as the response starts: until then, other requests cannot read the entries."""
        for prefix in (row[point] for point in _breakpoints(row, minimum)):
            earlier_lifetime = self._entries[prefix.digest][1] if self._holds(prefix, now) else 0
            self._entries[prefix.digest] = (now, max(prefix.lifetime, earlier_lifetime))

    def _hit(self, row: list[Prefix], minimum: int, now: float) -> Prefix | None:
        breakpoints = _breakpoints(row, minimum)
        reach = {index for point in breakpoints for index in range(max(0, point - _LOOKBACK_BLOCKS + 1), point + 1)}
        return next((row[index] for index in sorted(reach, reverse=True) if self._holds(row[index], now)), None)

    def _holds(self, prefix: Prefix, now: float) -> bool:
        entry = self._entries.get(prefix.digest)
        return entry is not None and now - entry[0] < entry[1]


def _breakpoints(row: list[Prefix], minimum: int) -> list[int]:
    return [index for index, prefix in enumerate(row) if prefix.lifetime and prefix.tokens >= minimum]
