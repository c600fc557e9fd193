"""How far chance can move a mean of scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean

from evalgate.results.document import Interval
from evalgate.results.scores import TOLERANCE

Scores = Sequence[float]

# Two-sided 95%, or one-sided 2.5%.
Z = NormalDist().inv_cdf(0.975)
# One-sided 0.5%. It is stricter because each case of a suite is one more chance of a false alarm.
CASE_Z = NormalDist().inv_cdf(0.995)


def score_interval(cases: Sequence[Scores]) -> Interval:
    """The 95% interval of the mean of these cases' means."""
    centre, down, up = _margins(cases)
    return Interval(low=max(0.0, centre - down), high=min(1.0, centre + up))


def delta_interval(with_plugin: Sequence[Scores], without: Sequence[Scores]) -> Interval:
    """Newcombe's interval for a difference: each arm's margins, squared and added."""
    first, first_down, first_up = _margins(with_plugin)
    second, second_down, second_up = _margins(without)
    return Interval(
        low=max(-1.0, first - second - math.hypot(first_down, second_up)),
        high=min(1.0, first - second + math.hypot(first_up, second_down)),
    )


def drop_z(cases: Iterable[tuple[Scores, Scores]]) -> float:
    """The drop in the mean from each case's first scores to its second, in standard errors.

    The variance is that of shuffling each case's runs between its two sides, as in the Cochran-Mantel-Haenszel test.
    """
    drop = variance = 0.0
    for before, after in cases:
        pooled = [*before, *after]
        centre = fmean(pooled)
        spread = math.fsum((score - centre) ** 2 for score in pooled) / (len(pooled) - 1)
        drop += fmean(before) - fmean(after)
        variance += spread * (1 / len(before) + 1 / len(after))
    return drop / math.sqrt(variance) if abs(drop) > TOLERANCE else 0.0


def has_dropped(before: Scores, after: Scores) -> bool:
    """Whether one case fell beyond noise. Three runs a side never reach CASE_Z, so the interval counts too."""
    return drop_z([(before, after)]) >= CASE_Z or delta_interval([before], [after]).low > 0


def _margins(cases: Sequence[Scores]) -> tuple[float, float, float]:
    """The mean, and how far its interval reaches down and up.

    Only cases with the same number of runs are pooled, since only their runs weigh the same in the mean.
    """
    pools: dict[int, list[float]] = defaultdict(list)
    for scores in cases:
        pools[len(scores)] += scores
    centre = down = up = 0.0
    for runs_per_case, pool in pools.items():
        weight, score = len(pool) / runs_per_case / len(cases), fmean(pool)
        centre += weight * score
        down = math.hypot(down, weight * (score - _wilson_low(score, len(pool))))
        up = math.hypot(up, weight * (1 - score - _wilson_low(1 - score, len(pool))))
    return centre, down, up


def _wilson_low(score: float, runs: int) -> float:
    """The lower end of Wilson's interval with continuity correction.

    It takes the variance of pass-or-fail runs, the most that scores from 0 to 1 can have. The observed variance would
    be zero for three identical runs.
    """
    corrected = score - 0.5 / runs
    if corrected <= 0:
        return 0.0
    margin = Z * math.sqrt(corrected * (1 - corrected) / runs + (Z / runs / 2) ** 2)
    return (corrected + Z**2 / runs / 2 - margin) / (1 + Z**2 / runs)
