import asyncio
import random

import aiohttp
import pytest

from evalgate.errors import RetryRun
from evalgate.scripted import Fault, Reply
from tests.gateway.in_process import message
from tests.support import API_KEY


def post_one(through_gateway, path, body, **options):
    async def scenario(gateway):
        async with gateway.connect(**options) as (_, client), client.post(path, json=body) as response:
            return response.status, await response.text()

    return through_gateway(scenario)


URL_IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/wrong-token/v1/messages", message(), 401),
        ("v1/messages/batches", message(), 404),
        ("v1/files", message(), 404),
        ("v1/messages/%2e%2e/files", message(), 404),
        ("v1/messages", [], 400),
        ("v1/messages", message(max_tokens="many"), 400),
        ("v1/messages", message(max_tokens=0.5), 400),
        ("v1/messages", message(messages=[7]), 400),
        ("v1/messages", message(messages=[{"role": "user", "content": [{"type": "image"}]}]), 400),
        ("v1/messages", message(thinking="hard"), 400),
        ("v1/messages", message(tools=[{"type": "web_search_20250305", "name": "web_search"}]), 400),
        ("v1/messages", message(tools=[{"type": "web_fetch_20250910", "name": "web_fetch"}]), 400),
        ("v1/messages", message(tools=[{"type": "code_execution_20250825", "name": "code_execution"}]), 400),
        ("v1/messages", message(mcp_servers=[{"type": "url", "url": "https://example.com"}]), 400),
        ("v1/messages", message([URL_IMAGE]), 400),
        ("v1/messages/count_tokens", message([{"type": "tool_result", "content": [URL_IMAGE]}]), 400),
    ],
)
def test_what_is_not_a_plain_model_call_never_reaches_the_provider(through_gateway, api, path, body, status):
    assert post_one(through_gateway, path, body)[0] == status
    assert api.requests == []


def test_a_granted_search_and_both_kinds_of_cache_write_are_priced(through_gateway, api):
    api.script = lambda request: Reply("found", server_tool_use={"web_search_requests": 3})
    system = [
        {"type": "text", "text": "long " * 2000, "cache_control": {"type": "ephemeral", "ttl": "1h"}},
        {"type": "text", "text": "more " * 2000, "cache_control": {"type": "ephemeral"}},
    ]
    body = message(system=system, tools=[{"type": "web_search_20250305", "name": "web_search"}])

    async def scenario(gateway):
        async with gateway.connect(server_tools=("web_search_",)) as (_, client):
            for stream in (True, False):
                await (await client.post("v1/messages", json=body | {"stream": stream})).read()
        return gateway.budget.spent

    assert through_gateway(scenario) == pytest.approx(api.bill)
    first, second = (request.usage for request in api.requests)
    assert min(first.cache_write_1h_tokens, first.cache_write_5m_tokens, second.cache_read_tokens) > 0


def test_a_token_dies_with_its_session(through_gateway):
    async def scenario(gateway):
        async with gateway.connect() as (dead, _):
            pass
        async with gateway.connect() as (_, client):
            return (await client.post(f"/{dead.token}/v1/messages", json=message())).status

    assert through_gateway(scenario) == 401


def test_a_stream_is_charged_when_it_is_cut(through_gateway, api):
    api.script = lambda request: Reply("Z" * 1600, stall=600, stall_after_tokens=200)

    async def scenario(gateway):
        async with gateway.connect() as (session, client):
            asking = asyncio.ensure_future(client.post("v1/messages", json=message()))
            while not (session.clock.elapsed and api.requests[0].usage.output_tokens >= 200):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
            asking.cancel()
        return gateway.budget.spent

    assert through_gateway(scenario) == pytest.approx(api.bill, rel=0.1)


def test_an_error_is_passed_on_without_the_key_in_it(through_gateway, api):
    api.script = lambda request: Fault(400, message=f"bad field for {API_KEY}")
    status, text = post_one(through_gateway, "v1/messages", message())
    assert status == 400
    assert "bad field for [redacted]" in text


def test_a_crowded_provider_gets_fewer_requests_until_it_recovers(through_gateway, api):
    def script(request):
        serving = sum(earlier.status == 200 and not earlier.usage.output_tokens for earlier in api.requests)
        return Fault(529) if serving >= 4 else Reply("ok", stall=0.1)

    api.script = script

    async def burst(client, label):
        replies = await asyncio.gather(*(client.post("v1/messages", json=message(f"{label}{n}")) for n in range(40)))
        return [await reply.text() for reply in replies]

    async def scenario(gateway):
        async with gateway.connect() as (_, client):
            assert all("message_stop" in text for text in await burst(client, "a"))
            refused = sum(request.status == 529 for request in api.requests)
            api.script = lambda request: Reply("ok", stall=0.3)
            await burst(client, "b")
            api.reset()
            await burst(client, "c")
            return refused

    # The first burst alone has 36 refusals. Without narrowing, each later round would have nearly as many.
    assert through_gateway(scenario) < 100
    assert api.peak_in_flight > 15


def test_a_spent_rate_limit_holds_requests_back(through_gateway, api):
    headers = {"anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": "2999-01-01T00:00:00Z"}
    api.script = lambda request: Reply("ok", headers=headers)

    async def scenario(gateway):
        async with gateway.connect() as (_, client):
            await (await client.post("v1/messages", json=message("first"))).read()
            with pytest.raises(TimeoutError):
                await client.post("v1/messages", json=message("second"), timeout=aiohttp.ClientTimeout(0.5))

    through_gateway(scenario)
    assert len(api.requests) == 1


@pytest.mark.parametrize(("seed", "cap", "runs"), [(1, 1, 1), (2, 1, 64), (3, 0.2, 16), (4, 20, 64), (5, 5, 8)])
def test_the_cap_holds_whatever_is_asked_answered_or_cut(through_gateway, api, seed, cap, runs):
    chance = random.Random(seed)

    def script(request):
        reply = Reply("word " * chance.choice([5, 500]), hidden_tokens=chance.choice([0, 300, 9000, 127_000]))
        return chance.choice([reply, reply, reply, Fault.drop_midstream(Reply("word " * 500), 300)])

    api.script = script

    async def ask(client):
        body = message("x" * chance.choice([10, 5000, 90_000]), model="claude-opus-5-6", max_tokens=128_000)
        await (await client.post("v1/messages", json=body)).read()

    async def run_away(gateway):
        while True:
            async with gateway.connect() as (session, client):
                asking = asyncio.gather(ask(client), ask(client), return_exceptions=True)
                await asyncio.wait([asking, session.failure], return_when=asyncio.FIRST_COMPLETED)
            gateway.budget.close(session.account, typical=False)
            if session.failure.done() and not isinstance(session.failure.result(), RetryRun):
                return session.failure.result().reason

    async def scenario(gateway):
        return await asyncio.gather(*(run_away(gateway) for _ in range(runs)))

    assert set(through_gateway(scenario, cap=cap)) == {"cost_ceiling"}
    assert 0 < api.bill <= cap + max(0.05 * cap, 0.05)
