"""The cap, with no provider: what may go out, in which order, and what it can cost at worst."""

import asyncio
import random

import pytest

from evalgate.errors import Unscored
from evalgate.gateway.budget import Budget, Quote
from evalgate.tasks import now
from tests.virtual_time import run_in_virtual_time

# Ten cents for the prompt, and a cent for each thousand tokens of the reply.
QUOTE = Quote(0.1, 1e-5, 32_000)


async def request(budget, account, quote=QUOTE, seconds=10, used=1.0):
    """When it went out, and with how many tokens. It is billed this share of the most that it could cost."""
    await budget.turn_of(account, quote)
    async with budget.hold(account, quote) as hold:
        sent = now(), hold.max_tokens
        await asyncio.sleep(seconds)
        budget.charge(account, used * (quote.input_cost + hold.max_tokens * quote.token_cost))
    return sent


def at_once(budget, count, **options):
    async def main():
        accounts = [budget.open(0, 10) for _ in range(count)]
        return await asyncio.gather(*(request(budget, one, **options) for one in accounts), return_exceptions=True)

    return run_in_virtual_time(main())


@pytest.mark.parametrize("cap", [None, 100])
def test_with_money_to_spare_nothing_waits_or_is_shortened(cap):
    assert at_once(Budget(cap), 20) == [(0, 32_000)] * 20


def test_a_cap_of_zero_lets_nothing_out():
    (refusal,) = at_once(Budget(0), 1)
    assert isinstance(refusal, Unscored) and "Raise max-cost-usd" in str(refusal)


def test_a_request_waits_for_money_that_another_turns_out_not_to_need():
    budget = Budget(0.5)
    assert at_once(budget, 2, used=0.1) == [(0, 32_000), (10, 32_000)]
    assert not budget.exhausted


def test_the_last_request_is_shortened_and_the_next_refused():
    budget = Budget(0.2)
    (_, tokens), refusal = at_once(budget, 2)
    assert 4096 <= tokens <= 15_000
    assert isinstance(refusal, Unscored) and budget.exhausted


def test_what_a_cut_stream_may_have_cost_is_not_spent_again():
    budget = Budget(1)
    budget.charge(budget.open(0, 10), 0.1, unconfirmed=0.9)
    assert isinstance(at_once(budget, 1)[0], Unscored)
    assert budget.spent == 0.1


def test_a_cancelled_request_frees_its_money():
    async def main():
        budget = Budget(0.5)
        first, second = (asyncio.create_task(request(budget, budget.open(0, 10))) for _ in range(2))
        await asyncio.sleep(3)
        first.cancel()
        return await second

    assert run_in_virtual_time(main()) == (3, 32_000)


@pytest.mark.parametrize(("cap", "sent_at"), [(1, 60), (100, 0)])
def test_a_later_case_waits_only_if_the_cap_may_not_cover_the_earlier_one(cap, sent_at):
    async def main():
        budget = Budget(cap)
        earlier, later = budget.open(0, 10), budget.open(1, 10)
        asyncio.get_running_loop().call_later(60, lambda: budget.close(earlier, typical=False))
        return await request(budget, later)

    assert run_in_virtual_time(main())[0] == sent_at


async def random_suite(budget, chance):
    """How many runs were refused, and all that the provider may have billed."""
    bills = []

    async def run(account):
        await asyncio.sleep(chance.uniform(0, 5))
        account.active, account.needs_room, whole = True, chance.random() < 0.1, False
        try:
            async with asyncio.timeout(chance.choice([15, None, None, None])):
                for _ in range(chance.randint(1, 6)):
                    await turn(account)
            whole = True
        except (Unscored, TimeoutError) as error:
            return isinstance(error, Unscored)
        finally:
            budget.close(account, typical=whole)
        return False

    async def turn(account):
        quote = Quote(chance.uniform(0, 0.1), chance.choice([0, 5e-6, 75e-6]), chance.choice([100, 4096, 64_000]))
        await budget.turn_of(account, quote)
        async with budget.hold(account, quote) as hold:
            assert min(200, quote.max_tokens) <= hold.max_tokens <= quote.max_tokens
            bill = quote.input_cost + hold.max_tokens * quote.token_cost * chance.choice([0.01, 0.01, 0.3, 1])
            # Until the reply is whole, none of its cost has been seen.
            seen = 0
            try:
                await asyncio.sleep(chance.uniform(0, 10))
                seen = bill
            finally:
                bills.append(bill)
                budget.charge(account, seen, unconfirmed=bill - seen)

    accounts = [budget.open(order, 6) for order in range(chance.randint(1, 6)) for _ in range(chance.randint(1, 4))]
    return sum(await asyncio.gather(*map(run, accounts))), sum(bills)


def test_no_suite_hangs_passes_the_cap_or_is_refused_with_money_left():
    refusals = []
    for seed in range(300):
        chance = random.Random(seed)
        cap, shards = chance.choice([0.05, 0.5, 3, 20]), chance.choice([1, 1, 3])
        refused, billed = run_in_virtual_time(random_suite(Budget(cap, shards), chance))
        assert billed * shards <= cap + max(0.05 * cap, 0.05), seed
        # The dearest prompt, and the shortest reply worth asking for.
        assert not refused or cap / shards - billed < 0.1 + 200 * 75e-6, seed
        refusals.append(bool(refused))
    assert 50 < sum(refusals) < 250
