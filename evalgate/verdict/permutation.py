"""A permutation test of two sets of scores. It uses only their order, so their scale does not matter."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist, fmean, pvariance

from evalgate.results.scores import TOLERANCE
from evalgate.verdict.noise import Scores

# Beyond these, counting every shuffle is slow and the normal approximation is good.
_LARGEST_EXACT_SUM, _MOST_EXACT_RUNS = 400, 120
# One side of a two-sided 5%.
_CLEAR = 0.025
# The ways to split six runs into two arms of three.
_FEWEST_SHUFFLES = 20


def chance_of_drop(cases: Sequence[tuple[Scores, Scores]]) -> float:
    """How often shuffling each case's runs between its two sides leaves the second side this low, or lower."""
    levels = sorted({round(score, 9) for case in cases for side in case for score in side})
    rank = {score: index for index, score in enumerate(levels)}
    pools, observed = [], 0
    for first, second in cases:
        ranks = [rank[round(score, 9)] for score in (*first, *second)]
        if (lowest := min(ranks)) < max(ranks):
            pools.append((tuple(sorted(each - lowest for each in ranks)), len(second)))
            observed += sum(ranks[len(first) :]) - lowest * len(second)
    largest = sum(sum(pool[-drawn:]) for pool, drawn in pools)
    if largest > _LARGEST_EXACT_SUM or any(len(pool) > _MOST_EXACT_RUNS for pool, _ in pools):
        centre = sum(drawn * fmean(pool) for pool, drawn in pools)
        variance = sum(pvariance(pool) * drawn * (len(pool) - drawn) / (len(pool) - 1) for pool, drawn in pools)
        return NormalDist(centre, math.sqrt(variance)).cdf(observed + 0.5)
    chances = [1.0]
    for pool, drawn in pools:
        chances = _convolved(chances, _sum_chances(pool, drawn), observed + 1)
    return math.fsum(chances)


def is_clear(cases: Sequence[tuple[Scores, Scores]], delta: float) -> bool:
    """Whether the first sides differ from the second beyond chance, in the direction of `delta`."""
    if not delta:
        return False
    # A case in which all runs score alike says nothing either way.
    varied = [(first, second) for first, second in cases if len({round(score, 9) for score in (*first, *second)}) > 1]
    ordered = [(first, second) if delta > 0 else (second, first) for first, second in varied]
    return chance_of_drop(ordered) <= _CLEAR + TOLERANCE or (len(ordered) == 1 and _stand_apart(*ordered[0]))


def _stand_apart(higher: Scores, lower: Scores) -> bool:
    """Three runs a side have too few shuffles to reach the level. A gap as wide as either side's range is as rare."""
    gap, widest = min(higher) - max(lower), max(max(higher) - min(higher), max(lower) - min(lower))
    enough = min(len(higher), len(lower)) > 1 and math.comb(len(higher) + len(lower), len(lower)) >= _FEWEST_SHUFFLES
    return enough and gap > TOLERANCE and gap >= widest - TOLERANCE


@lru_cache(maxsize=4096)
def _sum_chances(pool: tuple[int, ...], drawn: int) -> list[float]:
    """The chance of each sum of so many ranks, drawn from the pool without replacement."""
    # Each integer holds a count for every sum, in `width` bits each, so that one shift adds a rank to all sums.
    total = math.comb(len(pool), drawn)
    width = len(pool) + 1
    ways = [1] + [0] * drawn
    for rank in pool:
        for taken in range(drawn, 0, -1):
            ways[taken] += ways[taken - 1] << (rank * width)
    return [((ways[drawn] >> (each * width)) % (1 << width)) / total for each in range(sum(pool[-drawn:]) + 1)]


def _convolved(first: list[float], second: list[float], length: int) -> list[float]:
    """The chances of the lowest sums of two independent values."""
    result = [0.0] * min(length, len(first) + len(second) - 1)
    for offset, chance in enumerate(second[:length]):
        if chance:
            for index, other in enumerate(first[: length - offset], offset):
                result[index] += chance * other
    return result
