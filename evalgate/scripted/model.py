"""The scripted model without HTTP: a request goes in, paced events come out, and the bill grows."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace

from evalgate.scripted.billing import CHARACTERS_PER_TOKEN, Usage, tariff
from evalgate.scripted.events import content_steps, first_mismatch, new_id, tokens_wanted
from evalgate.scripted.prompt import MOST_BREAKPOINTS, Prefix, PromptCache, prefixes
from evalgate.scripted.script import Failed, Fault, Json, Reply, Request, WebSearch
from evalgate.tasks import now

Script = Callable[[Request], Reply | Fault]

_PING_SECONDS = 0.25


@dataclass(frozen=True)
class Answer:
    """A response that has started: its headers, and its events as they fall due."""

    headers: Mapping[str, str]
    # Raises Failed for a fault in mid-stream. Only what is taken from it is billed as output.
    events: AsyncIterator[Json]


class ScriptedModel:
    """Answers requests from a script, and keeps the bill that a provider would send."""

    def __init__(self, script: Script, first_token_seconds: float = 0, tokens_per_second: float | None = None) -> None:
        self.script = script
        self.first_token_seconds = first_token_seconds
        self.tokens_per_second = tokens_per_second
        # How prompts are counted, and what the workspace's settings add to the price.
        self.characters_per_token: float = CHARACTERS_PER_TOKEN
        self.inference_geo = "global"
        self.speed = "standard"
        self.script_errors: list[Exception] = []
        self.in_flight = 0
        self.reset()

    def reset(self) -> None:
        """Forgets the requests, the bill and the prompt cache."""
        self.requests: list[Request] = []
        self.peak_in_flight = 0
        self._cache = PromptCache()

    @property
    def bill(self) -> float:
        return sum(request.cost for request in self.requests)

    @contextmanager
    def serving(self, request: Request) -> Iterator[None]:
        self.requests.append(request)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            yield
        finally:
            self.in_flight -= 1

    def count_tokens(self, request: Request) -> int:
        return self._prompt(request)[-1].tokens

    def uncached_tokens(self, request: Request) -> int:
        """What the request would take from a rate limit on input."""
        usage = self._cache.quote(self._prompt(request), tariff(request.model).minimum_prefix, now())
        return usage.prompt_tokens - usage.cache_read_tokens

    def _prompt(self, request: Request) -> list[Prefix]:
        density = CHARACTERS_PER_TOKEN / self.characters_per_token
        return [replace(prefix, tokens=round(prefix.tokens * density)) for prefix in _read_prompt(request.body)]

    async def answer(self, request: Request) -> Answer:
        """Returns once the response starts, or raises Failed."""
        row = self._prompt(request)
        _check(request.body, row)
        outcome = self._ask_script(request)
        reply, fault = (outcome.reply, outcome) if isinstance(outcome, Fault) else (outcome, None)
        if reply is None:
            assert fault is not None
            raise Failed(fault)
        minimum, arrived = tariff(request.model).minimum_prefix, now()
        request.usage = self._cache.read(row, minimum, arrived)
        request.usage.inference_geo, request.usage.speed = self.inference_geo, self.speed
        await asyncio.sleep(self.first_token_seconds + reply.delay)
        self._cache.write(row, minimum, arrived)
        return Answer(reply.headers, self._events(request, reply, fault))

    def _ask_script(self, request: Request) -> Reply | Fault:
        try:
            return self.script(request)
        except Exception as error:
            self.script_errors.append(error)
            raise Failed(Fault(400, message=f"The script raised {error!r}")) from error

    async def _events(self, request: Request, reply: Reply, fault: Fault | None) -> AsyncIterator[Json]:
        yield _message_start(request)
        request.usage.server_tool_use = dict(reply.server_tool_use)
        reply = _run_searches(reply, request.body, request.usage)
        limit = request.body["max_tokens"]
        async for event in self._content(request, reply, min(limit, fault.after_tokens) if fault else limit):
            # A broken stream stops inside a block, with nothing to say that the block is complete.
            if fault and event["type"] == "content_block_stop" and request.usage.output_tokens >= fault.after_tokens:
                break
            yield event
        if fault:
            raise Failed(fault)
        stop_reason = "max_tokens" if tokens_wanted(reply) > limit else reply.stop_reason
        usage = request.usage.as_json()
        del usage["cache_creation"]  # The real API splits cache writes by lifetime only in message_start.
        yield {"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": None}, "usage": usage}
        yield {"type": "message_stop"}

    async def _content(self, request: Request, reply: Reply, limit: int) -> AsyncIterator[Json]:
        # Each step is due at a time counted from the start, so that a busy machine does not slow the model.
        due, stall = now(), reply.stall
        pinger = _Pinger()
        for step in content_steps(reply, request.body, limit):
            if request.usage.output_tokens >= reply.stall_after_tokens:
                due, stall = due + stall, 0
            if self.tokens_per_second:
                due += step.tokens / self.tokens_per_second
            async for ping in pinger.wait_until(due):
                yield ping
            request.usage.output_tokens += step.tokens
            if step.event:
                pinger.restart()
                yield step.event


class _Pinger:
    """Sends pings while a stream has nothing else to send."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._next_ping = now() + _PING_SECONDS

    async def wait_until(self, due: float) -> AsyncIterator[Json]:
        while self._next_ping < due:
            await asyncio.sleep(self._next_ping - now())
            self.restart()
            yield {"type": "ping"}
        await asyncio.sleep(due - now())


def _run_searches(reply: Reply, body: Json, usage: Usage) -> Reply:
    """Bills the reply's searches, after each of which all so far is read again, and fails those beyond `max_uses`."""
    allowed = min((tool["max_uses"] for tool in body.get("tools", ()) if "max_uses" in tool), default=math.inf)
    context, blocks = usage.prompt_tokens, list(reply.blocks)
    for index, block in enumerate(blocks):
        if not isinstance(block, WebSearch) or block.error:
            continue
        done = usage.server_tool_use.get("web_search_requests", 0)
        if done >= allowed:
            blocks[index] = WebSearch(error="max_uses_exceeded")
        else:
            context += block.tokens
            usage.input_tokens += context
            usage.server_tool_use["web_search_requests"] = done + 1
    searched = copy(reply)
    searched.blocks = tuple(blocks)
    return searched


def _message_start(request: Request) -> Json:
    message: Json = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": request.usage.as_json() | {"output_tokens": 1},
    }
    return {"type": "message_start", "message": message}


def _invalid(message: str) -> Failed:
    return Failed(Fault(400, message=message))


def _read_prompt(body: Json) -> list[Prefix]:
    try:
        row = prefixes(body)
    except (KeyError, TypeError, AttributeError) as error:
        raise _invalid(f"This is not a Messages request: {error!r}") from error
    if not row or not body["messages"]:
        raise _invalid("messages: at least one message is required")
    return row


def _check(body: Json, row: list[Prefix]) -> None:
    if not isinstance(body.get("max_tokens"), int) or body["max_tokens"] < 1:
        raise _invalid("max_tokens: a whole number of at least 1 is required")
    thinking = body.get("thinking") or {}
    if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        raise _invalid("`max_tokens` must be greater than `thinking.budget_tokens`")
    if sum(bool(prefix.lifetime) for prefix in row) > MOST_BREAKPOINTS:
        raise _invalid(f"A maximum of {MOST_BREAKPOINTS} blocks with cache_control may be provided")
    forgiving = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    if not forgiving and (path := first_mismatch(body)):
        raise _invalid(f"{path}: Invalid `signature` in `thinking` block: what precedes the block has changed")
