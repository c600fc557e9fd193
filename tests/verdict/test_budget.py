"""Limits on cost, tokens and turns."""

import pytest

from evalgate.results.document import Use
from tests.verdict.documents import case, concluded, gates, run

BUDGET = {"max_tokens_increase": 0.25}


def using(*tokens, cost=None, budget=BUDGET):
    return case([run(1, use=Use(cost_usd=cost, tokens=each, turns=2)) for each in tokens], budget=budget)


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"budget_tokens": 2000, "budget_turns": 2, "budget_usd": 0.1}, None),
        ({"budget_tokens": 1999}, "Mean tokens per run: 2,000, over the budget of 1,999."),
        ({"budget_turns": 1.5}, "Mean turns per run: 2, over the budget of 1.5."),
        ({"budget_usd": 0.05}, "Mean cost per run: $0.1, over the budget of $0.05."),
    ],
)
def test_the_mean_of_the_runs_is_held_to_the_budget(budget, message):
    result = concluded(using(1000, 2000, 3000, cost=0.1, budget=budget))
    assert [failure.message for failure in result.cases[0].verdict.failures] == ([message] if message else [])
    assert result.verdict.exit_code == (1 if message else 0)


def test_report_only_covers_a_budget():
    assert concluded(using(2, budget={"budget_tokens": 1}), report_only=True).verdict.exit_code == 0


@pytest.mark.parametrize(
    ("before", "after", "failed", "is_noted"),
    [
        ([100, 100, 100], [125, 125, 125], [], False),
        ([90, 100, 110], [120, 130, 140], ["budget"], False),
        ([100], [130], ["budget"], False),
        ([50, 100, 150], [60, 100, 300], [], True),
        ([*range(90, 99), 200], [95, *range(150, 159)], ["budget"], False),
    ],
)
def test_a_rise_over_the_base_fails_unless_it_is_noise(before, after, failed, is_noted):
    [result] = concluded(using(*after), base=concluded(using(*before))).cases
    assert (gates(result), "budget" in [finding.kind for finding in result.verdict.findings]) == (failed, is_noted)


def test_the_runs_of_another_version_are_a_base_too():
    ours = using(200, 210, 220)
    ours.against_runs = using(100, 110, 120).arms.with_
    assert gates(concluded(ours, against={"name": "main"}).cases[0]) == ["budget"]


def test_a_base_without_figures_is_named_and_fails_nothing():
    [result] = concluded(using(5, cost=1, budget={"max_cost_increase": 0}), base=concluded(using(5))).cases
    assert (gates(result), result.verdict.findings[-1].message[-9:]) == ([], "for cost.")


def test_a_raised_budget_is_shown_as_a_loosening():
    base = concluded(using(5, budget={"budget_tokens": 10, "budget_turns": 3}))
    [result] = concluded(using(15, budget={"budget_tokens": 20, "budget_turns": 4}), base=base).cases
    assert [(each.what, each.old, each.new, each.needed) for each in result.base.loosened] == [
        ("budget_tokens", "10", "20", True),
        ("budget_turns", "3", "4", False),
    ]
