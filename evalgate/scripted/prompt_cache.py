"""The published rules of prompt caching: platform.claude.com/docs/en/build-with-claude/prompt-caching."""

from evalgate.scripted.billing import Usage
from evalgate.scripted.prompt import Prefix

MOST_BREAKPOINTS = 4
_LOOKBACK_BLOCKS = 20
_HOUR = 3600


class PromptCache:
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
