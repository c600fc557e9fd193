"""Gets a whole reply from the provider, riding out its faults within the cap.

No part of a reply is passed on before all of it has come. So a fault in mid-stream costs one request and not the run.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import AsyncExitStack

import orjson

from evalgate.errors import RetryRun, Unscored
from evalgate.gateway import faults
from evalgate.gateway.attempt import Attempt, Call, Refused
from evalgate.gateway.budget import Budget, Hold, Quote
from evalgate.gateway.conversation import Json
from evalgate.gateway.faults import Outage, Transient
from evalgate.gateway.prices import Prices
from evalgate.gateway.providers.base import Provider
from evalgate.gateway.quotes import Quoter
from evalgate.gateway.session import Rejection
from evalgate.gateway.tape import Turn
from evalgate.gateway.throttle import Throttle
from evalgate.gateway.upstream import Upstream
from evalgate.gateway.warmup import Warmup
from evalgate.secrets import Secrets
from evalgate.tasks import now

_FAST_TOKENS_PER_SECOND = 150
_LEAST_THINKING_BUDGET = 1024
_NOTICEABLE_WAIT_SECONDS = 0.5
_LEAST_PATIENCE_SECONDS, _JUDGES_PATIENCE_SECONDS = 10, 120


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
        self._throttle = Throttle()
        self._warmup = Warmup()
        # Thinking can be billed without being streamed, so a cut stream is assumed to have run at the top speed.
        self._top_tokens_per_second = 0.0

    async def live(self, call: Call, key: str) -> Turn:
        """Raises Refused for an error that the client should get, and Unscored or RetryRun to end its run."""
        session, began = call.session, now()
        body, incidentals = session.tape.as_recorded(call.conversation)
        attempts: list[Attempt] = []
        try:
            await self._with_retries(call, body, attempts)
        except asyncio.CancelledError:
            # A hook has a timeout of its own, and would go on without its answer.
            if now() - began - (attempts[-1].clock.seconds() if attempts else 0) > _NOTICEABLE_WAIT_SECONDS:
                session.fail(RetryRun("Claude Code stopped waiting for a request that was held up"))
            raise
        except Refused as refusal:
            self._note_refusal(call, refusal)
            raise Refused(refusal.status, self._secrets.redact(refusal.body), refusal.headers) from None
        attempt, meter = attempts[-1], attempts[-1].meter
        turn = Turn(
            reply=b"".join(attempt.chunks),
            content_type=attempt.headers.get("content-type", ""),
            seconds=attempt.clock.seconds(),
            usage=meter.usage,
            cost=self._prices.cost(meter.usage, call.model, meter.model),
            model=meter.model,
            stop_reason=meter.stop_reason,
            incidentals=incidentals,
        )
        session.tape.record(key, turn, meter.written)
        return turn

    async def _with_retries(self, call: Call, body: Json, attempts: list[Attempt]) -> None:
        """Returns once the last of `attempts` holds a whole reply."""
        session, began, failures = call.session, now(), 0
        # Thinking may be hidden, so a reply without progress is given as long as the whole run may take.
        limit = session.clock.limit
        patience = max(_LEAST_PATIENCE_SECONDS, limit) if limit < math.inf else _JUDGES_PATIENCE_SECONDS
        while True:
            try:
                if await self._attempt(call, body, patience, attempts):
                    session.failing_seconds.pop(call.caller, None)
                    return
                session.account.needs_room = True
            except Transient as fault:
                message, failures = self._secrets.redact(str(fault)), failures + 1
                self._on_retry(message)
                # Only time at the provider and in backing off counts: not our own queues, and not a suspension.
                failing = session.failing_seconds.get(call.caller)
                failing = 0 if failing is None else failing + min(attempts[-1].seconds, patience)
                left = self._outage_seconds - failing
                if left <= 0 or left < (fault.retry_after or 0):
                    raise self._giving_up(message, began) from fault
                session.failing_seconds[call.caller] = failing
                session.failing_seconds[call.caller] += await self._throttle.back_off(fault, failures, left)
                patience *= 2 if attempts[-1].deadline.expired() else 1

    def _giving_up(self, message: str, since: float) -> Unscored:
        kind = Outage if self._throttle.last_success < since else Unscored
        return kind(
            "provider_error",
            f"The provider could not be reached within {self._outage_seconds:g} s ({message}). "
            "Run again later, or raise outage-seconds.",
        )

    async def _attempt(self, call: Call, body: Json, patience: float, attempts: list[Attempt]) -> bool:
        """Returns False for a reply that was cut short to hold the cap."""
        session = call.session
        quote = self._quoter.quote(call.demand) if call.demand else Quote(0, 0, 0)
        async with AsyncExitStack() as held:
            await self._budget.turn_of(session.account, quote)
            prefixes = call.conversation.cached_prefixes if call.demand else ()
            on_start = await held.enter_async_context(self._warmup.lead_or_follow(prefixes))
            hold = await held.enter_async_context(self._budget.hold(session.account, quote))
            await held.enter_async_context(self._throttle.slot())
            held.enter_context(session.streaming())
            payload, abandoned = _payload(call, body, hold), False
            attempts[:] = [attempt := Attempt(on_start, patience)]
            held.enter_context(session.clock.turn_in_progress(call.agent, attempt.clock.seconds))
            try:
                async with attempt.deadline, self._upstream.post(call.target, call.headers, payload) as response:
                    self._throttle.observe(response.headers)
                    await attempt.receive(response, self._provider.decoder(response.headers.get("content-type", "")))
            except TimeoutError as error:
                abandoned = True
                raise Transient(f"the reply made no progress for {patience:g} s") from error
            except asyncio.CancelledError:
                abandoned = True
                raise
            finally:
                self._settle(call, attempt, quote, hold, abandoned=abandoned)
            self._quoter.learn(len(payload), attempt.meter.usage)
            self._throttle.succeeded()
            return not (hold.max_tokens < quote.max_tokens and attempt.meter.stop_reason == "max_tokens")

    def _settle(self, call: Call, attempt: Attempt, quote: Quote, hold: Hold, *, abandoned: bool) -> None:
        meter, account = attempt.meter, call.session.account
        cost = self._prices.cost(meter.usage, call.model, meter.model) if meter.started else 0
        doubtful = 0.0
        if meter.exact:
            self._top_tokens_per_second = max(
                self._top_tokens_per_second, 1.5 * meter.usage.output / max(attempt.seconds, 0.001)
            )
        elif meter.started or abandoned:
            most = min(hold.max_tokens, attempt.seconds * max(_FAST_TOKENS_PER_SECOND, self._top_tokens_per_second))
            # Until some reply has shown the model's speed, it may have been any.
            unseen = (hold.max_tokens if abandoned and not self._top_tokens_per_second else most) - meter.usage.output
            doubtful = max(0, unseen) * quote.token_cost + (0 if meter.started else quote.input_cost)
        self._budget.charge(account, cost, doubtful)
        if call.session.for_judge:
            account.judge_spent += cost

    def _note_refusal(self, call: Call, refusal: Refused) -> None:
        """Claude Code recovers from some errors by their wording. The run is graded only if it does."""
        if not call.demand:
            return
        session, message = call.session, self._secrets.redact(str(refusal))
        if faults.refuses_credential(refusal.status, refusal.body):
            raise Outage(
                "auth_failed",
                f"Authentication failed: the provider refused {self._provider.credential} ({message}). "
                "Check the credential and the account's balance.",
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
            session.rejections[call.caller] = Rejection(
                f"{call.model}: {message}",
                unknown_model=faults.is_unknown_model(refusal.status, refusal.body),
                chosen_by=session.model_chosen_by if is_first else None,
            )


def _payload(call: Call, body: Json, hold: Hold) -> bytes:
    """The request as it goes upstream, with no more output than the hold covers."""
    sent = {key: value for key, value in body.items() if key != "model" or call.model_in_body}
    if call.demand and hold.max_tokens < call.demand.max_tokens:
        sent["max_tokens"] = hold.max_tokens
        if call.demand.thinking_tokens >= hold.max_tokens:
            if hold.max_tokens <= _LEAST_THINKING_BUDGET:
                raise Unscored(
                    "cost_ceiling", "Too little of the cap is left for a reply. Raise max-cost-usd to finish."
                )
            sent["thinking"] = body["thinking"] | {"budget_tokens": hold.max_tokens - 1}
    return orjson.dumps(sent)
