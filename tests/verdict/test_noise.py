from math import comb
from random import Random
from statistics import fmean

import pytest

from benchmarks import answers
from benchmarks.noise import COVERED, GATED, REGRESSIONS, coverage, simulate
from evalgate.verdict.noise import delta_interval, drop_z, score_interval
from tests.verdict.documents import case, concluded, confirm, document


def outcomes(passes, runs):
    return [1] * passes + [0] * (runs - passes)


def chance(passes, runs, rate):
    return comb(runs, passes) * rate**passes * (1 - rate) ** (runs - passes)


# Newcombe (1998), Statistics in Medicine 17: the worked examples for the score method with continuity correction.
@pytest.mark.parametrize(
    ("passes", "runs", "low", "high"), [(81, 263, 0.2535, 0.3682), (0, 20, 0, 0.2005), (1, 29, 0.0018, 0.1963)]
)
def test_score_intervals_match_published_values(passes, runs, low, high):
    interval = score_interval([outcomes(passes, runs)])
    assert (interval.low, interval.high) == pytest.approx((low, high), abs=1e-4)


def test_a_delta_interval_matches_its_published_value():
    interval = delta_interval([outcomes(56, 70)], [outcomes(48, 80)])
    assert (interval.low, interval.high) == pytest.approx((0.0428, 0.3422), abs=1e-4)


def test_the_drop_of_one_case_is_the_n_minus_one_chi_squared_statistic():
    assert drop_z([(outcomes(3, 3), outcomes(5, 15))]) ** 2 == pytest.approx(4.5 * 17 / 18)


@pytest.mark.parametrize("score", [0, 0.7, 1])
def test_three_identical_runs_leave_a_wide_interval(score):
    interval = concluded(case([score] * 3)).cases[0].aggregates.score_interval
    assert interval.low <= score <= interval.high
    assert interval.high - interval.low > 0.6


@pytest.mark.parametrize(
    ("arms", "clear"), [(([1, 1, 0], [1, 0, 0]), False), (([1] * 3, [0] * 3), True), (([0] * 3, [1] * 3), True)]
)
def test_a_delta_is_clear_or_within_noise(arms, clear):
    assert concluded(case(*arms)).cases[0].aggregates.delta_clear is clear


def test_many_cases_make_clear_what_one_cannot():
    assert concluded(*(case([1, 1, 0], [1, 0, 0], name=str(index)) for index in range(10))).aggregates.delta_clear


def test_a_case_with_one_run_keeps_the_suites_interval_wide_enough_for_it():
    interval = score_interval([[1], *[[1] * 50] * 49])
    assert interval.low < (49 + 0.1) / 50


def test_the_targets_hold_exactly_over_every_course_that_confirmation_can_take():
    courses = []
    for first in range(4):
        for second in range(7):
            for third in range(7):
                result = document(case(outcomes(first, 3)), max_runs=15)
                rounds = len(confirm(result, outcomes(second, 6) + outcomes(third, 6)))
                courses.append(((first, second, third), result.verdict.exit_code, 3 + 6 * rounds))

    def red_and_runs(rate):
        odds = [chance(a, 3, rate) * chance(b, 6, rate) * chance(c, 6, rate) for (a, b, c), _, _ in courses]
        return [sum(odd * course[column] for odd, course in zip(odds, courses, strict=True)) for column in (1, 2)]

    red, runs = red_and_runs(0.95)
    assert 1 - (1 - red) ** 10 <= 0.05
    assert runs / 3 <= 1.5
    assert red_and_runs(0.5)[0] >= 0.85


def test_confirmation_turns_a_sound_suite_green():
    cases = GATED["10 cases at 95%"]
    outcome = simulate(cases, 400, seed=1)
    assert simulate(cases, 100, seed=1, confirm=False).red > 0.65
    assert outcome.red <= 0.05
    assert outcome.runs <= 1.5
    assert outcome.most_rounds == 2


def test_a_suite_of_ninety_percent_cases_is_red_on_a_minority_of_pushes():
    assert 0.15 < simulate(GATED["10 cases at 90%"], 200, seed=1).red < 0.35


@pytest.mark.parametrize(
    ("row", "low", "high"), [("None, 10 cases at 90%", 0, 0.05), ("10 cases from 95% to 65%", 0.75, 1)]
)
def test_the_regression_gate_keeps_its_level_and_has_power(row, low, high):
    base, cases = REGRESSIONS[row]
    assert low <= simulate(cases, 120, seed=1, base=base).red <= high


@pytest.mark.parametrize("row", ["1 case, 3 runs", "8 unlike cases, 1 to 8 runs"])
def test_intervals_cover_the_truth_with_confirmation_on(row):
    assert min(min(coverage(cases, 150, seed=1)) for cases in COVERED[row]) >= 0.88


def test_a_history_keeps_a_flaky_suite_green_and_still_calls_a_fall_a_regression():
    random, flaky = Random(1), answers.STEADY["10 cases at 90%"]
    pushes = [answers.push(flaky, flaky, random) for _ in range(150)]
    assert fmean(each.verdict.exit_code for each in pushes) <= 0.05
    assert fmean(map(answers.runs_used, pushes)) <= 2
    falls = (answers.push([answers.graded(0.95)], [answers.graded(0.5)], random) for _ in range(500))
    assert fmean(map(answers.first_regressed, falls)) >= 0.78


def test_a_case_that_slides_slowly_ends_red():
    random, rates = Random(1), [0.95 - step / 100 for step in range(46)]
    assert fmean(fmean(answers.slide(rates, random)[-3:]) for _ in range(15)) >= 0.9
