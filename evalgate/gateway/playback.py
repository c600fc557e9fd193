"""Answers the requests of a scripted run, with no provider, price or recording."""

import asyncio
from collections.abc import Callable, Iterator

import orjson
from aiohttp import web

from evalgate.errors import UserError
from evalgate.formats.javascript import stringify
from evalgate.formats.messages import Json
from evalgate.gateway.attempt import Call
from evalgate.providers.anthropic_api import AnthropicApi

# A scripted run speaks the plain Messages API, whichever provider the suite has.
SCRIPTED_PROVIDER = AnthropicApi({})


async def play(call: Call, script: Callable[[Call], list[Json]]) -> web.Response:
    session = call.session
    if not call.demand:
        return web.json_response({"input_tokens": 1})
    try:
        content = script(call)
    except UserError as error:
        # It is this case's mistake, so the other cases go on.
        session.fail(error)
        return await asyncio.Future()
    session.clock.add_turn(call.agent, 0)
    if session.processors:
        await session.processors.wait_for_processor()
    session.agent_got_a_reply = True
    events = _events(f"msg_scripted_{session.clock.turns:03}", call.model, content)
    stream = b"".join(b"event: %s\ndata: %s\n\n" % (event["type"].encode(), orjson.dumps(event)) for event in events)
    return web.Response(body=stream, content_type="text/event-stream")


def _events(message_id: str, model: str, content: list[Json]) -> Iterator[Json]:
    """A reply as it would stream. It uses no tokens."""
    usage = {"input_tokens": 0, "output_tokens": 0}
    message = {"id": message_id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, block in enumerate(content):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": stringify(block["input"])},
            )
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_reason = "end_turn" if content[-1]["type"] == "text" else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}
