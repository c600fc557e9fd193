"""Which runs --cache extend takes afresh."""

import pytest

from benchmarks.nights import simulate
from evalgate.results.document import Arms, CaseHistory
from evalgate.verdict.nights import Night
from tests.verdict.documents import case, document, run, unscored


def recorded(*scores, days="213"):
    return [run(score, source="reused", started_at=day) for score, day in zip(scores, days, strict=False)]


@pytest.mark.parametrize("scores", [(1, 1, 1), (0, 1, 1), (1, 0, 1)])
def test_the_oldest_run_is_replaced_whatever_it_scored(scores):
    assert Night(document(case(recorded(*scores)))).first_runs() == [("evals/a", "with", 1)]


def test_a_third_of_the_baselines_is_renewed_and_no_arm_that_was_just_live_or_is_unscored():
    cases = [case(recorded(1), recorded(0, days=day), name=day) for day in "534"]
    cases += [case([1, *recorded(1)], name="live"), case([unscored()], name="broken")]
    assert Night(document(*cases)).first_runs() == [
        *((f"evals/{day}", "with", 0) for day in "534"),
        ("evals/3", "without", 0),
    ]


@pytest.mark.parametrize(
    ("history", "fresh", "more"), [([], 1, 0), ([], 0.9, 0), ([], 0.5, 6), ([1, 0, 1] * 5, 0, 0), ([0] * 20, 1, 6)]
)
def test_only_a_surprise_gets_more_runs(history, fresh, more):
    one = case(recorded(1, 1, 1), history=CaseHistory(scores=history))
    night = Night(document(one))
    one.arms.with_[1] = run(fresh)
    assert [repeat for _, _, repeat in night.next_runs()] == list(range(3, 3 + more))


@pytest.mark.parametrize(("further", "replaced"), [(1, []), (0, [("with", 0), ("with", 2), ("without", 0)])])
def test_older_runs_go_only_once_a_drift_is_confirmed(further, replaced):
    one = case(recorded(1, 1, 1), recorded(0))
    night = Night(document(one))
    one.arms.with_[1] = run(0)
    one.confirmation_runs = Arms(with_=[run(further) for _ in night.next_runs()])
    assert [(arm, repeat) for _, arm, repeat in night.next_runs()] == replaced
    assert night.next_runs() == []


def test_simulated_nights_catch_a_fall_and_are_cheap_without_one():
    found = simulate(earlier_nights=7, trials=200, seed=1)
    assert found.all_fall >= 0.85 and found.one_falls >= 0.8
    assert found.red_without_cause <= 0.05 and found.runs < 1.6


@pytest.mark.parametrize(("day", "arms"), [("2", ["with"]), ("0", ["with", "without"])])
def test_a_lone_baseline_is_renewed_once_it_is_older_than_all_runs_with_the_plugin(day, arms):
    night = Night(document(case(recorded(1, 1, 1), recorded(0, days=day))))
    assert [arm for _, arm, _ in night.first_runs()] == arms
