"""The recorded turns of one run.

A turn is found by the run's lineage and its whole request, so a run replays until its requests first differ and is
live from there on. Turns stay in memory too, so that a run that is tried again does not pay twice.
"""

import time
from dataclasses import asdict, dataclass, field

from evalgate.gateway.conversation import Conversation, Incidentals, Json, day_in
from evalgate.gateway.meter import Usage
from evalgate.recordings.digests import digest
from evalgate.recordings.store import Entry, Store

_NOT_PARAMETERS = ("tools", "system", "messages", "metadata")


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
    incidentals: Incidentals
    recorded_at: float = field(default_factory=time.time)


class Tape:
    """One run's turns, across its attempts."""

    def __init__(self, lineage: str, store: Store, *, persists: bool) -> None:
        # Turns served to the current attempt, by request key.
        self.played: dict[str, Turn] = {}
        self.replay_only = False
        # Turns that were given another date than the present attempt's count as not recorded.
        self.todays_only = False
        self._today: str | None = None
        self._lineage = lineage
        self._store = store
        self._persists = persists
        self._live: dict[str, Turn] = {}
        self._claimed: set[str] = set()
        self._sent: dict[str, Incidentals] = {}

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
        key = digest("turn", self._lineage, endpoint, parameters, conversation.prefixes[-1])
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
        return day if (day := day_in(turn.incidentals)) != self._today else None

    def _recorded(self, key: str) -> Turn | None:
        if key in self._live:
            return self._live[key]
        entry = self._store.get(key)
        if entry is None:
            return None
        fields: Json = entry.value | {"usage": Usage(**entry.value["usage"])}
        return Turn(reply=entry.attachments[0], **fields)

    def as_recorded(self, conversation: Conversation) -> tuple[Json, Incidentals]:
        """What to send live: earlier turns exactly as the provider saw them."""
        earlier = (self._sent[prefix] for prefix in reversed(conversation.prefixes) if prefix in self._sent)
        return conversation.restore(next(earlier, []))

    def play(self, key: str, conversation: Conversation, turn: Turn) -> None:
        self.played[key] = turn
        self._sent[conversation.prefixes[-1]] = turn.incidentals

    def record(self, key: str, turn: Turn, written: str) -> None:
        self._live[key] = turn
        # Only the joined text shows a secret that was split between deltas, where it could not be masked.
        if self._persists and not self._store.holds_a_secret(written.encode()):
            fields = asdict(turn)
            self._store.put(key, Entry(fields, [fields.pop("reply")], turn.recorded_at))
