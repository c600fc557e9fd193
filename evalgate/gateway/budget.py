"""The cap. No request goes out unless the most that it could cost is covered, and earlier cases are paid for first."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from evalgate.errors import Unscored
from evalgate.tasks import Changes

# Room for an ordinary reply. A request waits for this much sooner than go with less, unless it is the last.
_USUAL_OUTPUT_TOKENS = 4096
_LEAST_OUTPUT_TOKENS = 200


@dataclass(eq=False)
class Account:
    """One run's spending, judges and agent mocks included."""

    # Its case's place in the queue.
    order: int
    max_turns: int
    spent: float = 0
    judge_spent: float = 0
    active: bool = False
    # How many of its requests wait for earlier cases to be paid for.
    waiting: int = 0
    # A lowered max_tokens cut one of its replies, so from now on it waits for all that can be had.
    needs_room: bool = False
    # When the provider first answered it, and so began to keep its prompt in the cache.
    first_reply_at: float = math.inf


@dataclass(frozen=True)
class Quote:
    """The most that a request could cost."""

    input_cost: float
    token_cost: float
    max_tokens: int


@dataclass(eq=False)
class Hold:
    """Money set aside for a request in flight."""

    max_tokens: int
    amount: float


class Budget:
    """What has been spent and set aside, against the cap."""

    def __init__(self, cap: float | None, shares: int = 1) -> None:
        self.cap = None if cap is None else cap / shares
        self.spent = 0.0
        self.exhausted = self.cap == 0
        # Quotes are worst cases. Without some of the promised 5% to cover them, the end of the cap would go unused.
        self._limit = math.inf if cap is None else (cap + 0.8 * max(0.05 * cap, 0.05)) / shares
        # What cut streams may have cost beyond what was seen of them.
        self._unconfirmed = 0.0
        self._holds: set[Hold] = set()
        self._open: dict[Account, None] = {}
        self._finished_cost = 0.0
        self._finished = 0
        self._latest_input_cost = 0.0
        self._changes = Changes()

    def open(self, order: int, max_turns: int) -> Account:
        """Accounts must be opened in their order."""
        account = Account(order, max_turns)
        self._open[account] = None
        return account

    def close(self, account: Account, *, typical: bool) -> None:
        """`typical` is for a run that was live from start to end, and so tells what others will cost."""
        self._open.pop(account, None)
        if typical:
            self._finished += 1
            self._finished_cost += account.spent
        self._changes.announce()

    def charge(self, account: Account, cost: float, unconfirmed: float = 0) -> None:
        account.spent += cost
        self.spent += cost
        self._unconfirmed += unconfirmed

    @property
    def left(self) -> float:
        return self._limit - self.spent - self._unconfirmed

    def refusal(self) -> Unscored:
        return Unscored("cost_ceiling", f"The cap of ${self.cap:.2f} was reached. Raise max-cost-usd to finish.")

    def is_turn_of(self, account: Account) -> bool:
        """Whether the money left looks enough to finish this run's case and all those before it."""
        if self.cap is None or self.exhausted or next(iter(self._open), account).order >= account.order:
            return True
        needed = 0.0
        for other in self._open:
            if other.order > account.order:
                break
            # Until a run has finished there is only the size of a request to go by.
            guess = self._latest_input_cost * other.max_turns / 2
            expected = self._finished_cost / self._finished if self._finished else guess
            needed += max(1.2 * expected - other.spent, other.spent / 2)
        return self.spent + self._unconfirmed + needed <= self.cap

    async def turn_of(self, account: Account, quote: Quote) -> None:
        self._latest_input_cost = max(self._latest_input_cost / 2, quote.input_cost)
        account.waiting += 1
        try:
            await self._changes.until(lambda: self.is_turn_of(account))
        finally:
            account.waiting -= 1

    @asynccontextmanager
    async def hold(self, account: Account, quote: Quote) -> AsyncIterator[Hold]:
        wanted = quote.max_tokens if account.needs_room else min(quote.max_tokens, _USUAL_OUTPUT_TOKENS)
        await self._changes.until(lambda: self.exhausted or not self._holds or self._room(quote) >= wanted)
        room = self._room(quote)
        if self.exhausted or room < min(wanted, _LEAST_OUTPUT_TOKENS):
            self.exhausted = True
            self._changes.announce()
            raise self.refusal()
        share = min(quote.max_tokens, room / self._sharers())
        if 1 <= share < quote.max_tokens:
            # A thinking budget follows max_tokens, and each change to it spoils the provider's cache.
            share = 2 ** int(math.log2(share))
        tokens = int(min(room, max(wanted, share)))
        hold = Hold(tokens, quote.input_cost + tokens * quote.token_cost)
        self._holds.add(hold)
        try:
            yield hold
        finally:
            self._holds.remove(hold)
            self._changes.announce()

    def _room(self, quote: Quote) -> float:
        """The output tokens that the uncommitted money would buy."""
        if self.cap is None:
            return quote.max_tokens
        committed = self.spent + self._unconfirmed + sum(hold.amount for hold in self._holds)
        free = self._limit - committed - quote.input_cost
        if committed >= self.cap or free < 0:
            return 0
        return free / quote.token_cost if quote.token_cost else math.inf

    def _sharers(self) -> int:
        if self.cap is None:
            return 1
        return max(1, sum(account.active for account in self._open) - len(self._holds))
