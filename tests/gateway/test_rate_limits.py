import asyncio

import pytest

from evalgate.errors import Unscored
from evalgate.providers.faults import Outage
from evalgate.scripted import Fault, Reply
from evalgate.tasks import now
from tests.gateway.in_process import RateLimits, Rig, message
from tests.virtual_time import run_in_virtual_time

CACHED = {"cache_control": {"type": "ephemeral"}}
SYSTEM_TOKENS, RUNS, TURNS = 6000, 36, 4


async def agent(rig, name, tokens_per_turn):
    session, said = rig.session(), []
    for turn in range(TURNS):
        said.append({"type": "text", "text": f"{name:2}{turn} " * tokens_per_turn})
        system = [{"type": "text", "text": "sys " * SYSTEM_TOKENS, **CACHED}]
        await rig.ask(message([*said[:-1], said[-1] | CACHED], system=system, max_tokens=32_000), session)
        await asyncio.sleep(3)


@pytest.mark.parametrize(
    ("input", "output", "headers", "cap"),
    [(3000, 40, True, 6), (3000, 40, False, None), (200, 640, True, None), (50, 8, True, None)],
)
def test_a_suite_takes_about_as_long_as_its_tightest_limit_demands(input, output, headers, cap):
    rig = Rig(lambda request: Reply("ok", hidden_tokens=output, delay=2), cap=cap, tokens_per_second=200)
    RateLimits(rig, headers=headers)

    async def suite():
        await asyncio.gather(*(agent(rig, name, input) for name in range(RUNS)))
        return now()

    seconds, requests = run_in_virtual_time(suite()), RUNS * TURNS
    # Each bucket starts full.
    least = 60 * max(requests / 50, (SYSTEM_TOKENS + requests * input) / 30_000, requests * output / 8000) - 60
    assert seconds < 1.1 * least + 40
    uncached = sum(request.usage.prompt_tokens - request.usage.cache_read_tokens for request in rig.requests)
    assert uncached == SYSTEM_TOKENS + requests * input
    assert len(rig.requests) < (2 if headers else 3) * requests


def test_waiting_for_a_limit_that_others_use_is_no_outage():
    rig = Rig(lambda request: Reply("ok", delay=1), outage_seconds=5)
    RateLimits(rig)

    async def suite():
        await asyncio.gather(*(rig.ask(message(f"{name:4}" * 20_000)) for name in range(20)))
        return now()

    assert run_in_virtual_time(suite()) > 700


def test_one_models_limit_holds_no_other_back():
    rig = Rig(lambda request: Reply("ok"))
    RateLimits(rig)

    async def suite():
        crowd = asyncio.gather(*(rig.ask(message(f"{name:4}" * 25_000)) for name in range(4)))
        await asyncio.sleep(5)
        await rig.ask(message(model="claude-haiku-4-5"))
        answered_at = now()
        await crowd
        return answered_at, now()

    answered_at, ended_at = run_in_virtual_time(suite())
    assert answered_at == pytest.approx(5) and ended_at > 100


def test_a_request_larger_than_the_whole_limit_ends_at_once_and_alone():
    rig = Rig(lambda request: Reply("ok"))
    RateLimits(rig)

    async def suite():
        with pytest.raises(Unscored, match=r"larger than the whole rate limit .*30,000 input tokens") as caught:
            await rig.ask(message("word" * 31_000))
        assert (type(caught.value), now()) == (Unscored, 0)
        await rig.ask(message("word" * 29_000))

    run_in_virtual_time(suite(), within=1)


@pytest.mark.parametrize("fault", [Fault(429), Fault(429, headers={"retry-after": "20"}), Fault(500), Fault(529)])
def test_a_request_that_always_fails_ends_while_others_go_on(fault):
    rig = Rig(lambda request: fault if request.prompt == "cursed" else Reply("ok"))

    async def suite():
        cursed, served = asyncio.ensure_future(rig.ask(message("cursed"))), 0
        while not cursed.done():
            await rig.ask()
            await asyncio.sleep(5)
            served += 1
        return cursed.exception(), served

    error, served = run_in_virtual_time(suite(), within=1200)
    assert type(error) is Unscored and served > 100


@pytest.mark.parametrize("fault", [Fault(429), Fault(429, headers={"retry-after": "20"}), Fault(529)])
def test_a_provider_that_serves_nobody_is_an_outage_in_about_the_time_allowed(fault):
    rig = Rig(lambda request: fault)

    async def suite():
        asking = [asyncio.ensure_future(rig.ask()) for _ in range(10)]
        done, _ = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
        error, seconds = done.pop().exception(), now()
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)
        return error, seconds

    error, seconds = run_in_virtual_time(suite())
    assert isinstance(error, Outage) and 570 < seconds < 1000
    assert f"times in {seconds:.0f} s" in str(error)


REJECTED = {"anthropic-ratelimit-unified-status": "rejected"}


@pytest.mark.parametrize(
    ("credential", "headers", "said"),
    [
        ("CLAUDE_CODE_OAUTH_TOKEN", REJECTED | {"retry-after": "10800"}, "subscription's usage limit.* in 3 hours"),
        ("CLAUDE_CODE_OAUTH_TOKEN", REJECTED | {"anthropic-ratelimit-unified-reset": "9999999999"}, "subscription"),
        ("CLAUDE_CODE_OAUTH_TOKEN", REJECTED, "subscription's usage limit"),
        ("CLAUDE_CODE_OAUTH_TOKEN", {"retry-after": "3600"}, "subscription's usage limit.* in 60 minutes"),
        ("ANTHROPIC_API_KEY", {"retry-after": "3600"}, "asks for a wait of 60 minutes"),
    ],
)
def test_a_limit_that_lasts_for_hours_is_named_at_once(credential, headers, said):
    rig = Rig(lambda request: Fault(429, headers=headers), environ={credential: "dummy"})
    with pytest.raises(Outage, match=said):
        run_in_virtual_time(rig.ask(), within=1)
