"""The relay and the scripted model with no socket between them, so that tests can run in virtual time."""

import json
import math
import random
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from evalgate.gateway.attempt import Call
from evalgate.gateway.budget import Budget
from evalgate.gateway.prices import Demand, Prices
from evalgate.gateway.relay import Relay
from evalgate.gateway.session import RunClock, Session
from evalgate.providers.registry import choose_provider
from evalgate.recordings.turns import Conversation, TurnCache
from evalgate.scripted import Fault, Request
from evalgate.scripted.model import ScriptedModel
from evalgate.scripted.script import Failed
from evalgate.secrets import Secrets
from evalgate.tasks import now

SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}


def message(text="Hello", **more):
    body = {"model": "claude-sonnet-5", "max_tokens": 1000, "stream": True}
    return body | {"messages": [{"role": "user", "content": text}], **more}


class Rig:
    """A relay with itself as the upstream."""

    def __init__(self, script, *, cap=None, outage_seconds=600, environ=None, **pace):
        random.seed(1)
        self.model, self.budget = ScriptedModel(script, **pace), Budget(cap)
        self.requests = self.model.requests
        provider = choose_provider(environ or {"ANTHROPIC_API_KEY": "dummy"})
        prices = Prices("anthropic", {}, provider.premium)
        self.relay = Relay(provider, self, self.budget, prices, Secrets([]), outage_seconds, lambda fault: None)

    def session(self, timeout=300):
        return Session(self.budget.open(0, 10), TurnCache("scope", None, may_record=False), RunClock(timeout))

    async def ask(self, body=None, session=None, *, free=False):
        body = body or message()
        call = Call(
            session or self.session(), "/v1/messages", {}, Conversation(body), True, None if free else Demand.of(body)
        )
        return await self.relay.live(call, "key")

    @asynccontextmanager
    async def post(self, target, headers, payload):
        request = Request(json.loads(payload))
        with self.model.serving(request):
            try:
                answer = await self.model.answer(request)
            except Failed as failure:
                fault = failure.fault
                request.status = fault.status
                yield _response(fault.status, fault.headers, _whole(fault.page or json.dumps(fault.body())))
            else:
                request.status = 200
                yield _response(200, {"content-type": "text/event-stream", **answer.headers}, _stream(answer.events))


async def _whole(text):
    yield text.encode()


async def _stream(events):
    try:
        async for event in events:
            yield f"data: {json.dumps(event)}\n\n".encode()
    except Failed as failure:
        if failure.fault.kind == "error":
            yield f"data: {json.dumps(failure.fault.body())}\n\n".encode()


def _response(status, headers, chunks):
    async def text(errors):
        return (await anext(chunks)).decode()

    content = SimpleNamespace(readany=lambda: anext(chunks, b""), read_nowait=lambda: b"")
    return SimpleNamespace(status=status, headers=headers, text=text, content=content)


class RateLimits:
    """Token buckets for each model, by the Messages API's published rules. A cloud sends no headers about them."""

    def __init__(self, rig, *, headers=True, requests=50, input=30_000, output=8000):
        self._rig, self._script, self._headers = rig, rig.model.script, headers
        self._limits = {"requests": requests, "input-tokens": input, "output-tokens": output}
        self._full_at = {}
        rig.model.script = self

    def __call__(self, request):
        needed = {"requests": 1, "input-tokens": self._rig.model.uncached_tokens(request), "output-tokens": 1}
        waits = {kind: (needed[kind] - self._left(request, kind)) * 60 / self._limits[kind] for kind in needed}
        kind = max(waits, key=waits.get)
        if waits[kind] > 0:
            headers = self._report(request) | {"retry-after": str(math.ceil(waits[kind]))} if self._headers else {}
            limit = f"{self._limits[kind]:,} {kind.replace('-', ' ')} per minute"
            return Fault(429, message=f"This request would exceed your rate limit of {limit}", headers=headers)
        reply = self._script(request)
        for kind, amount in (needed | {"output-tokens": reply.hidden_tokens}).items():
            self._full_at[request.model, kind] = now() + self._full_in(request, kind) + amount * 60 / self._limits[kind]
        reply.headers = self._report(request) if self._headers else {}
        return reply

    def _full_in(self, request, kind):
        return max(0, self._full_at.get((request.model, kind), 0) - now())

    def _left(self, request, kind):
        return self._limits[kind] * (1 - self._full_in(request, kind) / 60)

    def _report(self, request):
        headers = {}
        for kind, limit in self._limits.items():
            left = max(0, self._left(request, kind))
            fields = {
                "limit": limit,
                "remaining": int(left if kind == "requests" else round(left, -3)),
                "reset": (datetime.now(UTC) + timedelta(seconds=self._full_in(request, kind))).isoformat(),
            }
            headers |= {f"anthropic-ratelimit-{kind}-{name}": str(value) for name, value in fields.items()}
        return headers
