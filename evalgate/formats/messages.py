"""The Messages API's format: its JSON, its events, and the usage that a reply reports as it streams."""

from dataclasses import astuple, dataclass
from typing import Any

Json = dict[str, Any]
Event = Json

_CHARACTERS_PER_TOKEN = 4
# Factors on the price of tokens. That of fast mode depends on the model, and this is the highest.
REGIONAL_SURCHARGE = 1.1
_FAST_SURCHARGE = 6


@dataclass(frozen=True)
class Usage:
    """What the provider bills for: tokens of each kind, and searches."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write_5m + self.cache_write_1h

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    @classmethod
    def reported(cls, fields: Event) -> "Usage":
        long_lived = (fields.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        usage = cls(
            input=fields.get("input_tokens") or 0,
            output=fields.get("output_tokens") or 0,
            cache_read=fields.get("cache_read_input_tokens") or 0,
            cache_write_5m=max(0, (fields.get("cache_creation_input_tokens") or 0) - long_lived),
            cache_write_1h=long_lived,
            web_searches=(fields.get("server_tool_use") or {}).get("web_search_requests") or 0,
        )
        # The totals leave out what the provider spent on compacting the conversation.
        compactions = (step for step in fields.get("iterations") or () if step.get("type") == "compaction")
        return sum(map(cls.reported, compactions), usage)


class Meter:
    """Reads the events of one reply, and keeps its usage, its text and how it ended."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.started = False
        self.finished = False
        self.stop_reason: str | None = None
        self.error: Event | None = None
        self.searched = False
        # The codes of searches that failed inside the reply.
        self.search_errors: set[str] = set()
        self._fields: Event = {}
        self._written: list[str] = []

    def read(self, event: Event) -> None:
        match event.get("type"):
            case "message_start":
                self._start(event["message"])
            case "content_block_start":
                self._note_search(event["content_block"])
            case "content_block_delta":
                delta = event["delta"]
                self._written.append(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
            case "message_delta":
                self.stop_reason = event["delta"].get("stop_reason")
                self._fields |= {key: value for key, value in (event.get("usage") or {}).items() if value}
            case "message_stop":
                self.finished = True
            case "message":
                self._start(event)
                self.finished = True
            case "error":
                self.error = event
            case None if "input_tokens" in event:
                self.started = self.finished = True

    @property
    def written(self) -> str:
        return "".join(self._written)

    @property
    def exact(self) -> bool:
        """Output is reported only as a stream ends."""
        return self.finished or self.stop_reason is not None

    @property
    def usage(self) -> Usage:
        if self.exact:
            return Usage.reported(self._fields)
        return Usage.reported(self._fields | {"output_tokens": -(-len(self.written) // _CHARACTERS_PER_TOKEN)})

    @property
    def surcharge(self) -> float:
        """A workspace's settings or a gateway can raise the price of a request that did not ask for it."""
        is_regional = self._fields.get("inference_geo") not in (None, "", "global", "not_available")
        is_fast = self._fields.get("speed") == "fast"
        return (REGIONAL_SURCHARGE if is_regional else 1) * (_FAST_SURCHARGE if is_fast else 1)

    def _note_search(self, block: Event) -> None:
        if block.get("type") != "web_search_tool_result":
            return
        self.searched = True
        if isinstance(block.get("content"), dict):
            self.search_errors.add(str(block["content"].get("error_code")))

    def _start(self, message: Event) -> None:
        self.started = True
        self.model = message.get("model")
        self.stop_reason = message.get("stop_reason")
        self._fields = dict(message.get("usage") or {})
        for block in message.get("content") or ():
            self._note_search(block)


def since_last_reply(messages: list[Json]) -> list[Json]:
    """The messages of a request that the model has not answered yet."""
    replies = (index for index, message in enumerate(messages) if message["role"] == "assistant")
    return messages[max(replies, default=-1) + 1 :]
