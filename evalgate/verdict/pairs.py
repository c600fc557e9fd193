"""Compares two versions of a plugin run by run, with tests that stay valid wherever the runs stop.

The two runs of a pair share their turns up to the first difference, so only the difference of their scores counts.
Each test is a bet that is fair if its hypothesis is true. By Ville's inequality, such a bet ever multiplies its stake
by k with a chance of 1/k at most, however often one looks.
"""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

from evalgate.results.document import Answer, CaseResult, Run, SuiteInfo
from evalgate.results.scores import difference, runs_with_plugin, was_scored

Differences = Sequence[float]

# The stakes that decide: 2% for each of better and worse, and 5% for the same.
_DIFFERENT, _SAME = 50, 20
# Each case is one more chance of a false alarm, so one alone needs this much for every case of the suite.
# A missed fall costs more than a missed rise, so it gets most of the room for error.
_FALL_PER_CASE, _RISE_PER_CASE = 12, 40
# In standard errors: a case that has moved this far is no part of an answer of "same".
_MOVED_Z = 1.5
# What pairs must show to blame the change for a fall that the history has shown.
_CORROBORATING = 3
# The bets on a difference: the shares of unequal pairs that it wins.
_WIN_RATES = (0.65, 0.8, 0.95)
# The bets on sameness: each one's weight, and how much of its stake the worst pair costs.
_RISKS = ((2 / 3, 1.0), (1 / 3, 0.5))
# Each round costs wall time.
_SMALLEST_ROUND = 3


def pairs_of(case: CaseResult) -> list[tuple[Run, Run]]:
    """Each run with the base's run of the same number. Empty if any of them measured nothing."""
    pairs = list(zip(runs_with_plugin(case), case.against_runs or (), strict=False))
    return pairs if all(was_scored(run) for pair in pairs for run in pair) else []


def is_shared(ours: Run, theirs: Run) -> bool:
    """Whether both sides have one and the same run."""
    return ours.sample is not None and (ours.sample, ours.score) == (theirs.sample, theirs.score)


def differences(case: CaseResult) -> list[float]:
    """This version's score minus the base's, pair by pair. Empty for a case that the change did not reach."""
    pairs = pairs_of(case)
    if all(is_shared(*pair) for pair in pairs[: len(case.arms.with_)]):
        return []
    return [difference(ours.score or 0, theirs.score or 0) for ours, theirs in pairs]


def case_shift(case: Differences, suite: SuiteInfo) -> int:
    """-1 if one case of the suite got worse beyond chance, 1 if it got better, and else 0."""
    per_case = _RISE_PER_CASE if sum(case) > 0 else _FALL_PER_CASE
    return _shift(case, max(_DIFFERENT, per_case * (suite.cases_found or 1)))


def may_have_moved(case: Differences, margin: float) -> bool:
    """Whether one case looks to have changed by more than the margin, which the mean of many cases would hide."""
    return abs(fmean(case)) > margin and abs(sum(case)) >= _MOVED_Z * math.hypot(*case)


def corroborates_a_fall(case: Differences) -> bool:
    return _shift(case, _CORROBORATING) < 0


def answer(cases: Sequence[Differences], margin: float) -> Answer:
    """For the cases that the change reached. Each gives as many pairs as all have, so that they weigh the same."""
    if not cases:
        return "same"
    pooled = [each for repeat in zip(*cases, strict=False) for each in repeat]
    if shift := _shift(pooled, _DIFFERENT):
        return "better" if shift > 0 else "worse"
    return "same" if all(_is_above(pooled, sign, margin) for sign in (1, -1)) else "undecided"


def pairs_to_decide(cases: Sequence[Differences], margin: float, limit: int) -> int:
    """How many pairs each case should have after the next round, or 0 if no round within the limit would decide.

    A round is worth its money if it would decide by going on as the pairs so far did, or by showing no difference.
    """
    if answer(cases, margin) != "undecided":
        return 0
    have = min(map(len, cases))
    for target in range(min(have + _SMALLEST_ROUND, max(limit, have + 1)), limit + 1):
        alike = [list(islice(cycle(case), target)) for case in cases]
        level = [[*case, *[0.0] * (target - len(case))] for case in cases]
        if any(answer(course, margin) != "undecided" for course in (alike, level)):
            return min(target, 3 * max(have, _SMALLEST_ROUND))
    return 0


def _shift(pooled: Differences, stake: float) -> int:
    """A sign test, so the scale of the scores does not matter. The mean must point the same way."""
    sign = 1 if sum(pooled) > 0 else -1
    wins, losses = sum(sign * each > 0 for each in pooled), sum(sign * each < 0 for each in pooled)
    bets = (wins * math.log(2 * rate) + losses * math.log(2 - 2 * rate) for rate in _WIN_RATES)
    return sign if fmean(map(_capped_exp, bets)) >= stake else 0


def _is_above(pooled: Differences, sign: int, margin: float) -> bool:
    """Whether the true mean of the differences, times the sign, is above minus the margin."""
    stake = 0.0
    for weight, risk in _RISKS:
        factors = [1 - risk + risk * (1 + sign * each) / (1 - margin) for each in pooled]
        stake += weight * _capped_exp(sum(map(math.log, factors))) if min(factors) > 0 else 0
    return stake >= _SAME


def _capped_exp(exponent: float) -> float:
    """Thousands of pairs would overflow a float."""
    return math.exp(min(exponent, 100))
