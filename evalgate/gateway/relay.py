"""Gets a whole reply from the provider, riding out its faults within the cap.

No part of a reply is passed on before all of it has come. So a fault in mid-stream costs one request and not the run.
"""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

import orjson

from evalgate.errors import RetryRun, Unscored
from evalgate.formats.messages import Json
from evalgate.gateway.attempt import Attempt, Call, Refused, Upstream
from evalgate.gateway.budget import Budget, Hold, Quote
from evalgate.gateway.pacing import Retries, Throttle, Warmup
from evalgate.gateway.prices import CHARACTERS_PER_TOKEN, Demand, Prices, Quoter, with_search_limit
from evalgate.gateway.session import Rejection
from evalgate.providers import faults
from evalgate.providers.base import Provider
from evalgate.providers.faults import Outage, RateLimited, Transient, WebPage
from evalgate.recordings.turns import Turn
from evalgate.secrets import Secrets
from evalgate.tasks import now

_FAST_TOKENS_PER_SECOND = 150
_LEAST_THINKING_BUDGET = 1024
_NOTICEABLE_WAIT_SECONDS = 0.5
_LEAST_PATIENCE_SECONDS, _JUDGES_PATIENCE_SECONDS = 10, 120
# A request without progress for this long holds up no others. Going on without its warm cache costs more.
_STALLED_SECONDS = 5
_TRIES_OF_A_LIKELY_DEAD_END = 3
# Each of these tries is paid for.
_TRIES_OF_A_SEARCH = 8
_PROVIDERS_SEARCH_ERRORS = {"unavailable", "too_many_requests"}


class Relay:
    """The way to the provider, for requests that have no recording."""

    def __init__(
        self,
        provider: Provider,
        upstream: Upstream,
        budget: Budget,
        prices: Prices,
        secrets: Secrets,
        outage_seconds: float,
        on_retry: Callable[[str], None],
    ) -> None:
        self._provider = provider
        self._upstream = upstream
        self._budget = budget
        self._prices = prices
        self._secrets = secrets
        self._outage_seconds = outage_seconds
        self._on_retry = on_retry
        self._quoter = Quoter(prices)
        self._throttles: defaultdict[str, Throttle] = defaultdict(Throttle)
        self._warmup = Warmup()
        # Thinking can be billed without being streamed, so a cut stream is assumed to have run at the top speed.
        self._top_tokens_per_second = 0.0

    async def live(self, call: Call, key: str) -> Turn:
        """Raises Refused for an error that the client should get, and Unscored or RetryRun to end its run."""
        session, began = call.session, now()
        body, volatile_values = session.turns.as_recorded(call.conversation)
        attempts: list[Attempt] = []
        try:
            if call.demand:
                await self._with_retries(call, call.demand, body, attempts)
            else:
                await self._count_tokens(call, body, attempts)
        except asyncio.CancelledError:
            # A hook has a timeout of its own, and would go on without its answer.
            if now() - began - (attempts[-1].clock.seconds() if attempts else 0) > _NOTICEABLE_WAIT_SECONDS:
                session.fail(RetryRun("Claude Code stopped waiting for a request that was held up"))
            raise
        except Refused as refusal:
            if call.demand:
                self._note_refusal(call, call.demand, refusal)
            headers = refusal.headers | {"x-should-retry": "false"}
            raise Refused(refusal.status, self._secrets.redact(refusal.body), headers) from None
        attempt, meter = attempts[-1], attempts[-1].meter
        turn = Turn(
            reply=b"".join(attempt.chunks),
            content_type=attempt.headers.get("content-type", ""),
            seconds=attempt.clock.seconds(),
            usage=meter.usage,
            cost=attempt.cost,
            model=meter.model,
            stop_reason=meter.stop_reason,
            volatile_values=volatile_values,
        )
        session.turns.record(key, turn, meter.written)
        return turn

    async def _count_tokens(self, call: Call, body: Json, attempts: list[Attempt]) -> None:
        """Counting is free, has rate limits of its own, and Claude Code can do without it. So it holds nothing up."""
        for pause in (0.5, 1, None):
            attempts[:] = [Attempt(lambda: None, _LEAST_PATIENCE_SECONDS)]
            try:
                await self._send(call, _payload(call, body), attempts[0])
                return
            except Transient as fault:
                if pause is None:
                    error = {"type": "error", "error": {"type": "api_error", "message": str(fault)}}
                    raise Refused(502, orjson.dumps(error).decode(), {"content-type": "application/json"}) from fault
                await asyncio.sleep(pause)

    async def _with_retries(self, call: Call, demand: Demand, body: Json, attempts: list[Attempt]) -> None:
        """Returns once the last of `attempts` holds a whole reply."""
        session, retries = call.session, Retries(call, self._throttles[call.model], self._outage_seconds)
        # Thinking may be hidden, so a reply without progress is given as long as the whole run may take.
        limit = session.clock.limit
        patience = max(_LEAST_PATIENCE_SECONDS, limit) if limit < math.inf else _JUDGES_PATIENCE_SECONDS
        while True:
            try:
                if await self._attempt(call, demand, body, patience, retries.began, attempts):
                    session.failing_seconds.pop(call.caller, None)
                    return
                session.account.needs_room = True
            except Transient as fault:
                self._require_room_in_rate_limit(demand, fault)
                if isinstance(fault, WebPage) and self._last_success == -math.inf:
                    fault.most_tries = _TRIES_OF_A_LIKELY_DEAD_END
                self._on_retry(self._secrets.redact(str(fault)))
                # An attempt that took longer than its patience was suspended.
                if not await retries.wait(fault, min(attempts[-1].seconds, patience)):
                    raise self._giving_up(fault, retries) from fault
                patience *= 2 if attempts[-1].deadline.expired() else 1

    @property
    def _last_success(self) -> float:
        return max(throttle.last_success for throttle in self._throttles.values())

    def _require_room_in_rate_limit(self, demand: Demand, fault: Transient) -> None:
        size = self._quoter.prompt_tokens(demand), demand.max_tokens
        if isinstance(fault, RateLimited) and (limit := fault.outgrown_limit(*size)):
            raise Unscored(
                "provider_error",
                f"One request is larger than the whole rate limit of {demand.model} ({limit}), so no wait would help. "
                "Have the limit raised, or use another model.",
            )

    def _giving_up(self, fault: Transient, retries: Retries) -> Unscored:
        said, asked = self._secrets.redact(str(fault)), fault.retry_after or 0
        is_long = asked > self._outage_seconds
        if isinstance(fault, RateLimited) and (fault.of_subscription or (is_long and self._provider.only_claude_code)):
            reset = f" It resets in {_duration(asked)}." if asked > 0 else ""
            message = f"The subscription's usage limit is reached ({said}).{reset} Run again later, or use an API key."
            return Outage("provider_error", message)
        if is_long:
            what = f"The provider asks for a wait of {_duration(asked)}, which is more than outage-seconds allows"
        elif retries.failures == 1:
            what = "A request to the provider failed"
        else:
            what = f"A request to the provider failed {retries.failures} times in {_duration(now() - retries.began)}"
        if isinstance(fault, WebPage):
            fix = "Check the base URL and the proxy."
        else:
            fix = (
                "Run again later."
                if retries.failures >= fault.most_tries
                else "Run again later, or raise outage-seconds."
            )
        return (Outage if self._last_success < retries.began else Unscored)("provider_error", f"{what} ({said}). {fix}")

    async def _attempt(
        self, call: Call, wanted: Demand, body: Json, patience: float, asked_at: float, attempts: list[Attempt]
    ) -> bool:
        """Returns False for a reply that was cut short to hold the cap."""
        session, account, throttle = call.session, call.session.account, self._throttles[call.model]
        has_all_room = account.needs_room
        async with AsyncExitStack() as held:
            await self._budget.turn_of(account, self._quoter.quote(replace(wanted, searches=0)))
            lead = await held.enter_async_context(self._warmup.lead_or_follow(call.conversation.cached_prefixes))
            # Runs that have begun go first: one that waits for minutes loses its prompt cache, and then needs more of
            # the rate limit. Money is set aside only after this queue, or those behind could keep it from those ahead.
            free_slot = await held.enter_async_context(throttle.slot((account.first_reply_at, asked_at)))
            demand = self._quoter.with_searches_for(wanted, self._budget.left * (0.9 if has_all_room else 0.5))
            quote = self._quoter.quote(demand)
            hold = await held.enter_async_context(self._budget.hold(account, quote))
            held.enter_context(session.streaming())
            payload = _payload(call, _within(body, demand, hold))
            attempts[:] = [attempt := Attempt(lead.started, patience)]
            for seconds, let_others_go in ((_STALLED_SECONDS, free_slot), (3 * _STALLED_SECONDS, lead.give_up)):
                held.callback(asyncio.create_task(attempt.when_stalled(seconds, let_others_go)).cancel)
            held.enter_context(session.clock.turn_in_progress(call.agent, attempt.clock.seconds))
            try:
                await self._send(call, payload, attempt, throttle)
            finally:
                self._settle(call, attempt, quote, hold)
            meter = attempt.meter
            self._quoter.learn(call.model, len(payload), meter)
            throttle.succeeded()
            account.first_reply_at = min(account.first_reply_at, now())
        if failed := meter.search_errors & _PROVIDERS_SEARCH_ERRORS:
            raise Transient(f"its web search failed: {min(failed)}", most_tries=_TRIES_OF_A_SEARCH)
        lacked_searches = demand.searches < wanted.searches and "max_uses_exceeded" in meter.search_errors
        if lacked_searches and has_all_room:
            raise _too_little_left()
        return not (lacked_searches or (hold.max_tokens < quote.max_tokens and meter.stop_reason == "max_tokens"))

    async def _send(self, call: Call, payload: bytes, attempt: Attempt, throttle: Throttle | None = None) -> None:
        try:
            async with attempt.deadline, self._upstream.post(call.target, call.headers, payload) as response:
                if throttle and response.status == 200:
                    throttle.observe(response.headers)
                await attempt.receive(response, self._provider.decoder(response.headers.get("content-type", "")))
        except TimeoutError as error:
            attempt.abandoned = True
            raise Transient(f"the reply made no progress for {attempt.patience:g} s") from error
        except asyncio.CancelledError:
            attempt.abandoned = True
            raise

    def _settle(self, call: Call, attempt: Attempt, quote: Quote, hold: Hold) -> None:
        meter, account, abandoned = attempt.meter, call.session.account, attempt.abandoned
        if meter.started:
            attempt.cost = self._prices.cost(meter.usage, call.model, meter.model, meter.surcharge)
        unconfirmed = 0.0
        if meter.exact:
            self._top_tokens_per_second = max(
                self._top_tokens_per_second, 1.5 * meter.usage.output / max(attempt.seconds, 0.001)
            )
        elif meter.started or abandoned:
            at_top_speed = attempt.seconds * max(_FAST_TOKENS_PER_SECOND, self._top_tokens_per_second)
            most = min(hold.max_tokens, max(at_top_speed, len(meter.written) / CHARACTERS_PER_TOKEN))
            # Until some reply has shown the model's speed, it may have been any.
            unseen = (hold.max_tokens if abandoned and not self._top_tokens_per_second else most) - meter.usage.output
            # Searches and their results are reported only as a reply ends.
            input_is_known = meter.started and not meter.searched
            unconfirmed = max(0, unseen) * quote.token_cost + (0 if input_is_known else quote.input_cost)
        self._budget.charge(account, attempt.cost, unconfirmed)
        if call.session.for_judge:
            account.judge_spent += attempt.cost

    def _note_refusal(self, call: Call, demand: Demand, refusal: Refused) -> None:
        """Claude Code recovers from some errors by their wording. The run is graded only if it does."""
        session, message = call.session, self._secrets.redact(str(refusal))
        if proxy_error := faults.explain_proxy_error(refusal.status, refusal.body, refusal.headers):
            # Once other requests have got through, it is about this one alone.
            kind = Unscored if self._throttles[call.model].has_served_since(0) else Outage
            raise kind("provider_error", self._secrets.redact(proxy_error))
        if demand.searches and re.search(r"web.?search", message, re.IGNORECASE):
            raise Unscored(
                "provider_error",
                f"The provider does not allow web search ({message}). Turn it on there, or do not grant WebSearch.",
            )
        if faults.refuses_credential(refusal.status, refusal.body):
            raise Outage(
                "auth_failed",
                f"Authentication failed: the provider refused {self._provider.credential} ({message}). "
                "Check the credential and the account's standing and balance.",
            )
        size = len(orjson.dumps(call.conversation.body))
        if faults.outgrew_context(refusal.status, refusal.body, size):
            session.outgrew_context = True
        elif refusal.status == 413:
            # Claude Code would drop images or history to get past it, and the run would no longer be the same.
            raise Unscored(
                "provider_error",
                f"A proxy or gateway refused a request of {size:,} bytes as too large ({message}). Raise its limit.",
            )
        else:
            is_first = session.for_judge or (call.is_agents_turn and not session.clock.turns)
            is_unknown = faults.is_unknown_model(refusal.status, refusal.body)
            advice = f"; {self._provider.model_advice}" if is_unknown and self._provider.model_advice else ""
            session.rejections[call.caller] = Rejection(
                f"{call.model}: {message.rstrip('.')}{advice}",
                unknown_model=is_unknown,
                chosen_by=session.model_chosen_by if is_first else None,
            )


def _payload(call: Call, body: Json) -> bytes:
    return orjson.dumps({key: value for key, value in body.items() if key != "model" or call.model_in_body})


def _within(body: Json, demand: Demand, hold: Hold) -> Json:
    """The request with no more output and searches than the hold covers."""
    sent = dict(body)
    if demand.searches:
        sent["tools"] = with_search_limit(body["tools"], demand.searches)
    if hold.max_tokens < demand.max_tokens:
        sent["max_tokens"] = hold.max_tokens
        if demand.thinking_tokens >= hold.max_tokens:
            if hold.max_tokens <= _LEAST_THINKING_BUDGET:
                raise _too_little_left()
            sent["thinking"] = body["thinking"] | {"budget_tokens": hold.max_tokens - 1}
    return sent


def _too_little_left() -> Unscored:
    return Unscored("cost_ceiling", "Too little of the cap is left for a reply. Raise max-cost-usd to finish.")


def _duration(seconds: float) -> str:
    if seconds < 1000:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
