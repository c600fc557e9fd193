"""What a run used, in figures that are the same whether it was live or reused, and whatever the provider had cached."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from evalgate.formats.messages import Json, Usage
from evalgate.gateway.prices import Prices
from evalgate.recordings.runs import RunFacts
from evalgate.recordings.turns import TurnCache
from evalgate.results.document import Run, Use


def requests_alone(turns: TurnCache) -> list[Json]:
    """Each request's model, and its usage had the run been alone with an empty cache that never expires."""
    return [{"model": model, "usage": asdict(usage)} for model, usage in _usage_alone(turns)]


def _usage_alone(turns: TurnCache) -> Iterator[tuple[str | None, Usage]]:
    # The tokens of each earlier prompt, by its digest.
    sent: dict[str, int] = {}
    for key, turn in turns.played.items():
        usage, (*starts, whole) = turn.usage, turns.prompt_shares[key]
        read = min(usage.prompt, max((sent.get(start, 0) for start in starts), default=0))
        sent[whole] = usage.prompt
        new = usage.prompt - read
        yield turn.model, Usage(0, usage.output, read, cache_write_5m=new, web_searches=usage.web_searches)


def use_of(
    run: Run, facts: RunFacts, model: str | None, budget: Sequence[tuple[str, float]], prices: Prices
) -> Use | None:
    """Prices are slow to load, so cost is worked out only where it has a limit."""
    if not budget:
        return None
    limits_cost = any(key in ("budget_usd", "max_cost_increase") for key, _ in budget)
    cost = cost_alone(facts.requests_alone, model, prices) if limits_cost else None
    return Use(cost_usd=cost, tokens=run.tokens.total, turns=run.turns)


def cost_alone(requests: Sequence[Json], requested: str | None, prices: Prices) -> float:
    """At today's prices. `requested` is the agent's model as the case names it, which is how --price knows it."""
    served = [request["model"] or requested or "" for request in requests]
    return sum(
        prices.cost(Usage(**request["usage"]), (model == served[0] and requested) or model, model)
        for request, model in zip(requests, served, strict=True)
    )
