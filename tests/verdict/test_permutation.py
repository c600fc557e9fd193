from itertools import combinations, product
from math import prod
from random import Random
from statistics import fmean

import pytest

from evalgate.results.document import CaseHistory
from evalgate.verdict import permutation
from evalgate.verdict.permutation import chance_of_drop, is_clear
from tests.verdict.documents import case, concluded


def test_the_chance_is_the_share_of_all_shuffles():
    cases = [([1, 0.5, 1, 0], [0, 0.5]), ([1, 1], [0.5, 0, 1]), ([1], [1])]
    sums = product(*([sum(drawn) for drawn in combinations(first + second, len(second))] for first, second in cases))
    assert chance_of_drop(cases) == pytest.approx(fmean(sum(each) <= 3 for each in sums))


def test_the_approximation_for_large_suites_agrees_with_the_count(monkeypatch):
    random = Random(1)
    cases = [(random.choices([0, 0.5, 1], k=9), random.choices([0, 0.5, 1], [4, 3, 2], k=3)) for _ in range(30)]
    exact = chance_of_drop(cases)
    monkeypatch.setattr(permutation, "_LARGEST_EXACT_SUM", 0)
    assert chance_of_drop(cases) == pytest.approx(exact, abs=0.002)


@pytest.mark.parametrize("scale", [1, 0.75, 0.01])
@pytest.mark.parametrize(
    ("losses", "clear"),
    [(([0, 0, 0], [1, 1, 1]), True), (([0, 0], [1, 1]), False), (([0, 0.1, 0.4], [0.5, 0.9, 1]), False)],
)
def test_the_scale_of_the_scores_does_not_matter(losses, clear, scale):
    arms = ([1 - scale * loss for loss in arm] for arm in losses)
    assert concluded(case(*arms)).cases[0].aggregates.delta_clear is clear


def test_the_baselines_history_makes_clear_what_three_runs_cannot():
    history = CaseHistory(scores_without=[0] * 27 + [1] * 3)
    results = (concluded(case([1, 1, 1], [0, 0, 1], history=each)).cases[0].aggregates for each in (None, history))
    assert [(each.delta_clear, round(each.delta, 2)) for each in results] == [(False, 0.67), (True, 0.67)]


def test_without_a_true_delta_three_runs_a_side_are_clear_one_time_in_twenty_at_most():
    outcomes = [each for each in product(range(4), repeat=6) if is_clear([(each[:3], each[3:])], 1)]
    for weights in product(range(5), repeat=4):
        if total := sum(weights):
            assert 2 * sum(prod(weights[level] / total for level in each) for each in outcomes) <= 0.05
