from itertools import repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.config import Settings
from evalgate.verdict.gates import max_runs_for, plan_confirmation
from tests.verdict.documents import case, concluded, confirm, document, gates, unscored, unstarted


@pytest.mark.parametrize(
    ("options", "threshold", "wanted"),
    [
        ({"threshold": 0.8}, 0.8, 6),
        ({}, 0.8, 6),
        ({"threshold": 0.8}, 1, 0),
        ({"max_runs": 15}, 1, 6),
        ({"runs": 3}, 0.8, 0),
        ({"runs": 3, "max_runs": 5}, 0.8, 2),
        ({"max_runs": 2}, 0.8, 0),
    ],
)
def test_confirmation_is_on_by_the_settings_and_the_cases_own_threshold(options, threshold, wanted):
    near_miss = case([1, 1, 1], [1, 1, 0], threshold=threshold, min_delta=0.4)
    result = document(near_miss, max_runs=max_runs_for(Settings(**options)), max_runs_given="max_runs" in options)
    assert plan_confirmation(result, None).get("evals/a", (0, 0)) == (wanted, wanted)


def test_only_the_borderline_case_gets_runs_and_its_score_is_not_flattered():
    sound = [case([1, 1, 1], [0, 0, 0], name=name) for name in "bcde"]
    result = document(case([1, 1, 0], [0, 0, 0]), *sound, max_runs=15)
    assert confirm(result, repeat(1)) == [{"evals/a": (6, 0)}]
    item = result.cases[0]
    assert (item.verdict.status, item.verdict.confirmation) == ("passed", "confirmed 8 of 9")
    assert (item.aggregates.score, item.aggregates.delta, result.verdict.exit_code) == (2 / 3, 2 / 3, 0)
    assert result.aggregates.runs_by_source == {"live": 36}


@pytest.mark.parametrize(
    ("planned", "further", "status", "words"),
    [
        ([0, 0, 0], [], "failed", None),
        ([1, 0, 0], [0, 0, 1, 1, 1, 1], "failed", "confirmed 5 of 9"),
        ([1, 0, 0], [0] + [1] * 11, "passed", "confirmed 12 of 15"),
        ([1, 0, 0], [0] + [1] * 10 + [0], "failed", "confirmed 11 of 15"),
        ([0], [1] * 6, "passed", "confirmed 6 of 7"),
        ([0.75] * 3, [0.9] * 6, "passed", "confirmed 0.85 over 9 runs"),
        ([0.5] * 3, [0.5] * 6, "failed", "confirmed 0.50 over 9 runs"),
        ([1] * 39 + [0] * 11, [], "failed", None),
    ],
)
def test_the_threshold_is_decided_on_all_runs(planned, further, status, words):
    result = document(case(planned), max_runs=15)
    confirm(result, further)
    assert (result.cases[0].verdict.status, result.cases[0].verdict.confirmation) == (status, words)


def test_no_run_is_bought_for_a_threshold_out_of_reach():
    assert plan_confirmation(document(case([1, 1, 0], threshold=1), max_runs=15, max_runs_given=True), None) == {}


def test_the_delta_gate_is_confirmed_in_both_arms():
    result = document(case([1, 1, 1], [1, 1, 0], min_delta=0.5), max_runs=15)
    assert confirm(result, repeat(1), repeat(0)) == [{"evals/a": (6, 6)}]
    assert (result.verdict.exit_code, result.cases[0].verdict.confirmation) == (0, "confirmed 9 of 9, Δ +0.78")


def test_a_gate_that_the_planned_runs_met_is_not_reopened_by_runs_for_another():
    result = document(case([1, 1, 1], [1, 1, 0], min_delta=0.4), max_runs=15)
    confirm(result, [0, 0, 1, 1, 1, 1], repeat(0))
    assert (result.verdict.exit_code, result.cases[0].verdict.confirmation) == (0, "confirmed 7 of 9, Δ +0.56")


@pytest.mark.parametrize(("further", "failed"), [(1, []), (0.8, ["min_delta"])])
def test_one_stray_run_is_no_harm_but_a_steady_loss_is(further, failed):
    result = document(case([1, 1, 0], [1, 1, 1], threshold=0, min_delta=0.3, must_not_trigger=True), max_runs=15)
    confirm(result, repeat(further), repeat(1))
    assert gates(result.cases[0]) == failed


def test_a_case_that_has_lost_one_gate_gets_no_runs_for_another():
    assert plan_confirmation(document(case([0, 0, 0], [0, 0, 0], min_delta=0.1), max_runs=15), None) == {}


@pytest.mark.parametrize("broken", [unscored(), unstarted()])
def test_a_case_with_a_broken_run_gets_none(broken):
    assert plan_confirmation(document(case([1, 1, 0], [0, 0, broken]), max_runs=15), None) == {}


def test_confirmation_cut_by_the_cap_is_partial():
    result = document(case([1, 1, 0]), max_runs=15)
    assert len(confirm(result, [1] * 5 + [unscored("cost_ceiling")])) == 1
    verdict = result.cases[0].verdict
    assert (verdict.status, verdict.failures, verdict.confirmation) == ("incomplete", [], "confirmation cut short")
    assert (result.partial_reason, result.verdict.exit_code) == ("cost_ceiling", 2)


def test_a_near_miss_is_undecided_if_the_suite_stopped_before_confirmation():
    result = concluded(case([1, 1, 0]), case([0, 0, 0], name="b"), max_runs=15, partial_reason="cost_ceiling")
    assert [item.verdict.status for item in result.cases] == ["incomplete", "failed"]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.randoms(use_true_random=True), st.integers(1, 50), st.integers(1, 200), st.floats(0, 1), st.floats(-1, 1))
def test_confirmation_ends_in_few_rounds_within_the_limit(random, planned, limit, threshold, min_delta):
    scores = iter(lambda: random.choice([0, 0.5, 1, 1]), None)

    def draw():
        return [next(scores) for _ in range(planned)]

    base = concluded(case(draw(), draw()))
    item = case(draw(), draw(), threshold=threshold, min_delta=min_delta)
    result = document(item, max_runs=limit, fail_on_regression=True)
    plans = confirm(result, scores, scores, base)
    assert len(plans) <= 6
    for arm in (0, 1):
        assert planned + sum(plan["evals/a"][arm] for plan in plans) <= max(planned, limit)
    assert item.verdict.status in ("passed", "failed")
