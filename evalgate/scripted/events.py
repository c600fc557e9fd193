"""A reply as the events of a Messages stream, its thinking signed together with all that precedes it.

A signature depends on content alone, so it holds in another session and on another server.
"""

import secrets
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

import orjson

from evalgate.scripted.billing import CHARACTERS_PER_TOKEN, count_tokens
from evalgate.scripted.prompt import canonical, system_of, tools_of
from evalgate.scripted.script import Block, Json, Reply, Thinking, ToolUse, WebSearch, as_blocks

_TOKENS_PER_DELTA = 8
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


@dataclass(frozen=True)
class Step:
    """An event, and the output tokens that it takes to produce. Hidden tokens have no event."""

    event: Json | None
    tokens: int = 0


def new_id(kind: str) -> str:
    return f"{kind}_01{secrets.token_hex(11)}"


def tokens_wanted(reply: Reply) -> int:
    return reply.hidden_tokens + sum(count_tokens(_payload(block)) for block in reply.blocks)


def content_steps(reply: Reply, body: Json, limit: int) -> Iterator[Step]:
    """The reply's content, up to `limit` tokens of it."""
    hidden = min(reply.hidden_tokens, limit)
    for start in range(0, hidden, _TOKENS_PER_DELTA):
        yield Step(None, min(_TOKENS_PER_DELTA, hidden - start))
    left = limit - hidden
    for index, block in enumerate(reply.blocks):
        if left <= 0:
            return
        payload = _payload(block)[: left * CHARACTERS_PER_TOKEN]
        left -= count_tokens(payload)
        yield from _block_steps(index, block, payload, body)


def _payload(block: Block) -> str:
    if isinstance(block, WebSearch):
        return ""
    if isinstance(block, ToolUse):
        return orjson.dumps(dict(block.input)).decode()
    return block.text if isinstance(block, Thinking) else block


def _opening(block: Block) -> tuple[Json, str]:
    """The block while it is empty, and the type of the deltas that fill it."""
    if isinstance(block, WebSearch):
        found = [{"type": "web_search_result", "title": "Example", "url": "https://example.com/"}]
        content = {"type": "web_search_tool_result_error", "error_code": block.error} if block.error else found
        return {"type": "web_search_tool_result", "tool_use_id": new_id("srvtoolu"), "content": content}, ""
    if isinstance(block, ToolUse):
        return {"type": "tool_use", "id": new_id("toolu"), "name": block.name, "input": {}}, "input_json_delta"
    if isinstance(block, Thinking):
        return {"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta"
    return {"type": "text", "text": ""}, "text_delta"


def _block_steps(index: int, block: Block, payload: str, body: Json) -> Iterator[Step]:
    empty, delta_type = _opening(block)
    yield Step({"type": "content_block_start", "index": index, "content_block": empty})
    size = _TOKENS_PER_DELTA * CHARACTERS_PER_TOKEN
    for piece in (payload[start : start + size] for start in range(0, len(payload), size)):
        delta = {"type": delta_type, _DELTA_FIELDS[delta_type]: piece}
        yield Step({"type": "content_block_delta", "index": index, "delta": delta}, count_tokens(piece))
    if isinstance(block, Thinking):
        delta = {"type": "signature_delta", "signature": sign(body, payload)}
        yield Step({"type": "content_block_delta", "index": index, "delta": delta})
    yield Step({"type": "content_block_stop", "index": index})


def assemble(events: Iterable[Json]) -> Json:
    """The message that a request without `stream` gets."""
    message: Json = {}
    pieces: list[str] = []
    for event in events:
        match event:
            case {"type": "message_start"}:
                message = event["message"]
            case {"type": "content_block_start"}:
                message["content"].append(event["content_block"])
                pieces = []
            case {"delta": {"type": "signature_delta", "signature": signature}}:
                message["content"][-1]["signature"] = signature
            case {"type": "content_block_delta", "delta": delta}:
                pieces.append(delta[_DELTA_FIELDS[delta["type"]]])
            case {"type": "content_block_stop"}:
                _fill(message["content"][-1], "".join(pieces))
            case {"type": "message_delta"}:
                message |= event["delta"] | {"usage": message["usage"] | event["usage"]}
    return message


def _fill(block: Json, payload: str) -> None:
    if block["type"] in ("text", "thinking"):
        block[block["type"]] = payload
    elif block["type"] == "tool_use":
        # A call that max_tokens cut short keeps its empty input.
        with suppress(orjson.JSONDecodeError):
            block["input"] = orjson.loads(payload)


def sign(body: Json, thinking: str) -> str:
    """The signature for thinking in the reply to `body`."""
    return _signature(_digests(body)[-1], thinking)


def first_mismatch(body: Json) -> str | None:
    """The path of the first thinking block whose signature does not fit what precedes it."""
    for index, (message, digest) in enumerate(zip(body["messages"], _digests(body), strict=False)):
        for position, block in enumerate(as_blocks(message["content"])):
            if block["type"] == "thinking" and block.get("signature") != _signature(digest, block["thinking"]):
                return f"messages.{index}.content.{position}"
    return None


def _digests(body: Json) -> list[bytes]:
    """Item N stands for all that precedes message N."""
    running = sha256(b"".join([*sorted(map(canonical, tools_of(body))), *map(canonical, system_of(body))]))
    digests = [running.digest()]
    for message in body["messages"]:
        blocks = (block for block in as_blocks(message["content"]) if block["type"] != "thinking")
        running.update(message["role"].encode() + b"".join(map(canonical, blocks)))
        digests.append(running.digest())
    return digests


def _signature(prefix: bytes, thinking: str) -> str:
    return b64encode(sha256(prefix + thinking.encode()).digest()).decode()
