"""The recorded turns of one run, and how requests are compared across days and machines.

A turn is found by the run's replay scope and its whole request, so a run replays until its requests first differ and is
live from there on. Turns stay in memory too, so that a run that is tried again does not pay twice.

Newer models sign their thinking together with all that precedes it. So when a replayed run goes live, its earlier
turns must reach the provider with the date, kernel and subagent details that they were recorded with.
"""

import hashlib
import re
import time
from collections.abc import Container
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import Any

import orjson

from evalgate.digests import digest
from evalgate.formats.messages import Json, Usage
from evalgate.recordings.store import Entry, Store

# For each piece of a request (tools, system, then each message), its volatile values in order: dates and the like.
VolatileValues = list[list[str]]

_MARKERS = (b"Today's date is ", b"OS Version: ", b"The current month is ", b"agentId: ")
_TODAY = "Today's date is "
_BILLING_HEADER = "x-anthropic-billing-header:"
_NOT_PARAMETERS = ("tools", "system", "messages", "metadata")


@cache
def _volatile_pattern() -> re.Pattern[bytes]:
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
        # A digest of everything up to and including each piece, blind to volatile values and cache markers.
        self.prefixes: list[str] = []
        # Those of the prefixes that the provider is asked to cache.
        self.cached_prefixes: list[str] = []
        self._sizes: list[int] = []
        # In one spelling, and without cache markers.
        self.plain_messages: list[Json] = []
        chain = hashlib.sha256(str(body.get("model")).encode())
        for piece in _pieces(body):
            plain, marked = _without_markers(piece)
            self.plain_messages += [plain] if isinstance(piece, dict) else []
            text = orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)
            chain.update(_volatile_pattern().sub(b"\0", text) if _may_vary(text) else text)
            self.prefixes.append(chain.hexdigest())
            self._sizes.append(len(text))
            if marked:
                self.cached_prefixes.append(self.prefixes[-1])

    @property
    def day(self) -> str | None:
        """The date that Claude Code gives as today's."""
        return day_in(self.restore([])[1])

    def shares(self, of: Container[str]) -> dict[str, float]:
        """The part of the whole that the tools, the system prompt, the last of the prefixes `of`, and all of it are."""
        earlier = [index for index, prefix in enumerate(self.prefixes) if prefix in of]
        sizes = list(accumulate(self._sizes))
        return {self.prefixes[index][:12]: round(sizes[index] / sizes[-1], 3) for index in (0, 1, *earlier[-1:], -1)}

    def starting_with(self, messages: list[Json], count: int) -> "Conversation":
        """With these messages in the place of its first `count`. Cache markers stay where they are."""
        own = self.body["messages"]
        for message, replaced in zip(messages, own[:count], strict=False):
            if isinstance(replaced["content"], list) and replaced["content"] and message["content"]:
                message["content"][-1] |= _marker_of(replaced["content"][-1])
        return Conversation(self.body | {"messages": [*messages, *own[count:]]})

    def restore(self, recorded: VolatileValues) -> tuple[Json, VolatileValues]:
        """The body with its first pieces as they were recorded, and the volatile values that it then holds."""
        pieces, held = [], []
        for index, piece in enumerate(_pieces(self.body)):
            text = orjson.dumps(piece)
            present = [found.decode() for found in _volatile_pattern().findall(text)] if _may_vary(text) else []
            wanted = recorded[index] if index < len(recorded) else present
            pieces.append(piece if wanted == present else orjson.loads(_refill(text, wanted)))
            held.append(wanted)
        restored = {"tools": pieces[0], "system": pieces[1], "messages": pieces[2:]}
        return {key: restored.get(key, value) for key, value in self.body.items()}, held


def in_order_of_calls(messages: list[Json]) -> list[Json]:
    """Claude Code sends the results of parallel tool calls as they finish. Here they get the calls' own order."""
    places: dict[str, int] = {}
    ordered = []
    for message in messages:
        blocks = message["content"] if isinstance(message["content"], list) else []
        places |= {block["id"]: index for index, block in enumerate(blocks) if block.get("type") == "tool_use"}
        results = [block for block in blocks if block.get("type") == "tool_result"]
        if results != (wanted := sorted(results, key=lambda block: places.get(block["tool_use_id"], 0))):
            moved = iter(_without_markers(wanted)[0])
            content = [next(moved) | _marker_of(block) if block in results else block for block in blocks]
            message = message | {"content": content}
        ordered.append(message)
    return ordered


def _marker_of(block: Json) -> Json:
    return {key: value for key, value in block.items() if key == "cache_control"}


def day_in(volatile_values: VolatileValues) -> str | None:
    """The first date that was given as today's. Claude Code keeps to it for a whole conversation."""
    return next((value.removeprefix(_TODAY) for piece in volatile_values for value in piece if _TODAY in value), None)


def _pieces(body: Json) -> list[Any]:
    return [body.get("tools"), body.get("system"), *body["messages"]]


def _may_vary(text: bytes) -> bool:
    return any(marker in text for marker in _MARKERS)


def _refill(text: bytes, values: list[str]) -> bytes:
    remaining = iter(values)
    return _volatile_pattern().sub(lambda match: next(remaining, match[0].decode()).encode(), text)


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


class NeedsLiveTurn(Exception):
    """An attempt that may only replay has made a request that is not recorded."""


@dataclass(frozen=True)
class Turn:
    """One reply of the model, and what it cost."""

    reply: bytes
    content_type: str
    seconds: float
    usage: Usage
    cost: float
    model: str | None
    stop_reason: str | None
    volatile_values: VolatileValues
    recorded_at: float = field(default_factory=time.time)


class TurnCache:
    """One run's turns, across its attempts."""

    def __init__(self, replay_scope: str, store: Store, *, may_record: bool, not_before: float = 0) -> None:
        """Turns that were live before `not_before` count as not recorded."""
        # Turns served to the current attempt, by request key.
        self.played: dict[str, Turn] = {}
        # For each, the parts of its prompt that the provider's cache might hold, as in `Conversation.shares`.
        self.prompt_shares: dict[str, dict[str, float]] = {}
        self.replay_only = False
        # Turns that were given another date than the present attempt's count as not recorded.
        self.todays_only = False
        self._today: str | None = None
        self._replay_scope = replay_scope
        self._store = store
        self._may_record = may_record
        self._not_before = not_before
        self._live: dict[str, Turn] = {}
        self._claimed: set[str] = set()
        self._sent: dict[str, VolatileValues] = {}

    @property
    def live_turns(self) -> int:
        return len(self.played.keys() & self._live.keys())

    @property
    def other_days(self) -> set[str]:
        """The dates that the played turns took for today's, where that is not what this attempt was told."""
        return {day for turn in self.played.values() if (day := self._other_day(turn))}

    def rewind(self) -> None:
        self._today = None
        self.played.clear()
        self._claimed.clear()
        self._sent.clear()

    def claim(self, conversation: Conversation, *endpoint: str) -> str:
        """The request's key. A request that a run makes twice gets two, as it got two replies."""
        self._today = self._today or conversation.day
        parameters = {key: value for key, value in conversation.body.items() if key not in _NOT_PARAMETERS}
        key = digest("turn", self._replay_scope, endpoint, parameters, conversation.prefixes[-1])
        while key in self._claimed:
            key = digest(key)
        self._claimed.add(key)
        return key

    def release(self, key: str) -> None:
        if key not in self.played:
            self._claimed.discard(key)

    def find(self, key: str) -> Turn | None:
        turn = self._recorded(key)
        if turn and not (self.todays_only and self._other_day(turn)):
            return turn
        if self.replay_only:
            raise NeedsLiveTurn
        return None

    def _other_day(self, turn: Turn) -> str | None:
        return day if (day := day_in(turn.volatile_values)) != self._today else None

    def _recorded(self, key: str) -> Turn | None:
        if key in self._live:
            return self._live[key]
        entry = self._store.get(key)
        if entry is None or entry.recorded_at < self._not_before:
            return None
        fields: Json = entry.value | {"usage": Usage(**entry.value["usage"])}
        return Turn(reply=entry.attachments[0], **fields)

    def as_recorded(self, conversation: Conversation) -> tuple[Json, VolatileValues]:
        """What to send live: earlier turns exactly as the provider saw them."""
        earlier = (self._sent[prefix] for prefix in reversed(conversation.prefixes) if prefix in self._sent)
        return conversation.restore(next(earlier, []))

    def play(self, key: str, conversation: Conversation, turn: Turn) -> None:
        self.played[key], self.prompt_shares[key] = turn, conversation.shares(self._sent)
        self._sent[conversation.prefixes[-1]] = turn.volatile_values

    def record(self, key: str, turn: Turn, written: str) -> None:
        self._live[key] = turn
        # Only the joined text shows a secret that was split between deltas, where it could not be masked.
        if self._may_record and not self._store.holds_a_secret(written.encode()):
            fields = asdict(turn)
            self._store.put(key, Entry(fields, [fields.pop("reply")], turn.recorded_at))
