"""Holds a case's cost, tokens and turns to its budget, and to those of the base."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from evalgate.results.document import CaseResult, Finding, GateFailure, Loosening, Use
from evalgate.results.scores import mean, reaches, uses_of
from evalgate.verdict.permutation import chance_of_drop

_BY_CHANCE = 0.05


class _Measure(NamedTuple):
    noun: str
    budget_key: str
    increase_key: str
    of: Callable[[Use], float]
    shown: Callable[[float], str]


def _dollars(value: float) -> str:
    return f"${value:.4g}"


def _number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


_MEASURES = (
    _Measure("cost", "budget_usd", "max_cost_increase", lambda use: use.cost_usd or 0, _dollars),
    _Measure("tokens", "budget_tokens", "max_tokens_increase", lambda use: use.tokens, _number),
    _Measure("turns", "budget_turns", "max_turns_increase", lambda use: use.turns, _number),
)


class _Excess(NamedTuple):
    key: str
    message: str
    is_clear: bool = True


def failures(case: CaseResult) -> list[GateFailure]:
    return [GateFailure(gate="budget", message=excess.message) for excess in _excesses(case) if excess.is_clear]


def findings(case: CaseResult) -> list[Finding]:
    """Says when a limit was not held against the runs, so that a pass is not taken for more than it is."""
    noise = " The runs vary too much to tell that from chance; more `runs` would."
    found = [excess.message + noise for excess in _excesses(case) if not excess.is_clear]
    if case.base and uses_of(case.arms.with_):
        limited = (measure for measure in _MEASURES if measure.increase_key in (case.budget or ()))
        if unknown := [measure.noun for measure in limited if not _in_base(case, measure)]:
            found.append(f"The base has no figure to compare with, for {' or '.join(unknown)}.")
    return [Finding(kind="budget", message=message) for message in found]


def loosenings(case: CaseResult, earlier: CaseResult) -> Iterator[Loosening]:
    strict = case.model_copy(update={"budget": earlier.budget})
    failed = {excess.key for excess in _excesses(strict) if excess.is_clear}
    for key, old in (earlier.budget or {}).items():
        new = (case.budget or {}).get(key)
        if new is None or new > old:
            # Without a limit, what the runs used may not have been measured.
            needed = key in failed or (None if new is None else False)
            yield Loosening(what=key, old=f"{old:.10g}", new="off" if new is None else f"{new:.10g}", needed=needed)


def _excesses(case: CaseResult) -> Iterator[_Excess]:
    if not (case.budget and (uses := uses_of(case.arms.with_))):
        return
    for measure in _MEASURES:
        after, before = list(map(measure.of, uses)), _in_base(case, measure)
        lead, now = f"Mean {measure.noun} per run", measure.shown(mean(after))
        if (most := case.budget.get(measure.budget_key)) is not None and not reaches(most, mean(after)):
            yield _Excess(measure.budget_key, f"{lead}: {now}, over the budget of {measure.shown(most)}.")
        allowed = case.budget.get(measure.increase_key)
        if allowed is not None and before and not reaches(mean(before) * (1 + allowed), mean(after)):
            message = f"{lead} rose from {measure.shown(mean(before))} in the base to {now}, by over {allowed:.0%}."
            yield _Excess(measure.increase_key, message, _has_risen(before, after))


def _in_base(case: CaseResult, measure: _Measure) -> list[float]:
    uses = (case.base and case.base.uses) or []
    return [] if measure.noun == "cost" and any(use.cost_usd is None for use in uses) else list(map(measure.of, uses))


def _has_risen(before: Sequence[float], after: Sequence[float]) -> bool:
    """A few runs have too few shuffles for the test, so it is enough that each used more than any of the base's."""
    return min(after) > max(before) or chance_of_drop([(after, before)]) <= _BY_CHANCE
