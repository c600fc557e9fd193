"""One queue hands out money, memory and processors."""

import asyncio
import random

import pytest

from evalgate.engine.scheduler import Machine
from evalgate.errors import Unscored
from evalgate.gateway.budget import Budget, Quote
from evalgate.sandbox.capacity import Capacity
from evalgate.tasks import now
from tests.virtual_time import run_in_virtual_time

MB = 1 << 20


def roomy(processors=2):
    return Machine(Capacity(processors, lambda: 64_000 * MB), Budget(None))


def test_many_runs_wait_for_the_model_while_few_work_and_no_processor_idles():
    peak = {"waiting": 0, "working": 0}
    present = dict(peak)

    async def spend(kind, seconds):
        present[kind] += 1
        peak[kind] = max(peak[kind], present[kind])
        await asyncio.sleep(seconds)
        present[kind] -= 1

    async def run(machine):
        async with machine.place() as place:
            await spend("working", 0.1)
            place.use(0)
            await spend("waiting", 10)
            await place.wait_for_processor()
            await spend("working", 8)

    async def scenario():
        machine = roomy()
        await asyncio.gather(*(run(machine) for _ in range(24)))
        return now()

    assert run_in_virtual_time(scenario()) == pytest.approx(10.1 + 24 * 8 / 3)
    assert peak == {"waiting": 24, "working": 3}


def test_a_run_that_has_begun_goes_before_one_that_has_not_and_a_parallel_build_counts_for_more():
    order = []

    async def start(machine):
        async with machine.place():
            order.append("new")

    async def scenario():
        machine = roomy()
        async with machine.place() as begun, machine.place() as build, machine.place() as test:
            begun.use(0)
            build.use(2)
            waiting = [asyncio.ensure_future(start(machine)), asyncio.ensure_future(begun.wait_for_processor())]
            await asyncio.sleep(60)
            assert not any(task.done() for task in waiting)
            test.use(0)
            await asyncio.sleep(60)
            assert [task.done() for task in waiting] == [False, True]
        await waiting[0]

    run_in_virtual_time(scenario())
    assert order == ["new"]


def test_a_run_that_needs_room_works_alone():
    spans = {}

    async def run(machine, name, alone):
        async with machine.place(alone=alone):
            began = now()
            await asyncio.sleep(5)
            spans[name] = (began, now())

    async def scenario():
        machine = roomy()
        await asyncio.gather(*(run(machine, name, name == "c") for name in "abcde"))

    run_in_virtual_time(scenario())
    assert spans == {"a": (0, 5), "b": (0, 5), "c": (5, 10), "d": (10, 15), "e": (10, 15)}


@pytest.mark.parametrize(("megabytes", "runs"), [(300, 1), (950, 2), (8000, 20), (64_000, 48)])
def test_the_default_concurrency_follows_memory_and_processors(megabytes, runs):
    assert Machine(Capacity(2, lambda: megabytes * MB), Budget(None)).default_concurrency == runs


@pytest.mark.parametrize("killed", [False, True])
def test_no_sandbox_opens_beyond_the_memory_that_is_left_or_that_a_kill_has_shown(killed):
    open_now, most = set(), []

    async def run(machine):
        async with machine.place() as place:
            open_now.add(place)
            most.append(len(open_now))
            place.use(0)
            await asyncio.sleep(5)
            if killed and len(most) == 4 == len(open_now):
                machine.ran_out_of_memory()
            open_now.remove(place)

    async def scenario():
        machine = Machine(Capacity(8, lambda: (2100 - 350 * len(open_now)) * MB), Budget(None))
        await asyncio.gather(*(run(machine) for _ in range(10)))

    run_in_virtual_time(scenario())
    assert (max(most[:4]), max(most[4:])) == (4, 3 if killed else 4)


@pytest.mark.parametrize("seed", range(40))
def test_short_of_both_memory_and_money_every_run_ends(seed):
    chance = random.Random(seed)
    budget, room, open_now = Budget(chance.choice([0.1, 0.3, 2])), chance.choice([0, 1, 2]), set()
    accounts = [budget.open(order, 10) for order in range(chance.randint(2, 4)) for _ in range(3)]
    quote = Quote(0.02, 0.00001, 1000)

    async def run(machine, account):
        try:
            async with machine.place(account, alone=chance.random() < 0.1) as place:
                open_now.add(account)
                for _ in range(chance.randint(1, 4)):
                    await asyncio.sleep(chance.random())
                    place.use(0)
                    await budget.turn_of(account, quote)
                    async with budget.hold(account, quote):
                        await asyncio.sleep(chance.random())
                        budget.charge(account, 0.02)
                    await place.wait_for_processor()
            return "finished"
        except Unscored as error:
            return error.reason
        finally:
            open_now.discard(account)
            budget.close(account, typical=chance.random() < 0.5)

    async def scenario():
        machine = Machine(Capacity(2, lambda: (16_000 if len(open_now) < room else 100) * MB), budget)
        return await asyncio.gather(*(run(machine, account) for account in chance.sample(accounts, len(accounts))))

    endings = run_in_virtual_time(scenario(), within=1000)
    assert set(endings) <= ({"finished"} if budget.cap == 2 else {"finished", "cost_ceiling"})
    assert 0 < budget.spent <= budget.cap + 0.05
