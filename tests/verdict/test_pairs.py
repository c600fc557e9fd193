from collections import Counter
from itertools import count

import pytest

from evalgate.reports.registry import render
from evalgate.results.document import Against, Arms, Preference, Routing, RoutingChange, Shard, Tokens
from evalgate.verdict import pairs
from evalgate.verdict.changes import include_routing
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.gates import plan_comparison
from evalgate.verdict.merge import merge
from tests.verdict.documents import case, concluded, document, gates, run, unscored

MAIN = {"against": Against(name="main", commit="abc"), "max_runs": 15}
samples = map(str, count())


def fresh(score, number, **fields):
    return [run(score, sample=next(samples), **fields) for _ in range(number)]


def compared(*scores, **settings):
    """Each case always has one score now and one in the base. Where the second is None, both share their runs."""
    cases = [case(fresh(now, 3), name=str(index), threshold=0) for index, (now, _) in enumerate(scores)]
    for item, (_, before) in zip(cases, scores, strict=True):
        item.against_runs = list(item.arms.with_) if before is None else fresh(before, 3)
    result = document(*cases, cases_found=len(cases), **MAIN | settings)
    while wanted := plan_comparison(result):
        for item, (now, before) in zip(cases, scores, strict=True):
            if more := max(0, wanted.get(item.dir, 0) - len(item.against_runs)):
                item.confirmation_runs = item.confirmation_runs or Arms()
                item.confirmation_runs.with_ += fresh(now, more)
                item.against_runs += fresh(before, more)
    conclude(result, None)
    return result, [len(item.against_runs) for item in cases]


@pytest.mark.parametrize(
    ("scores", "settings", "answer", "runs"),
    [
        ([(1, None)] * 2, {}, "same", [3, 3]),
        ([(1, 0.95), (1, None)], {}, "better", [8, 3]),
        ([(0.5, 1)] * 3, {}, "worse", [3] * 3),
        ([(1, 1)], {}, "same", [15]),
        ([(1, 1)] * 5, {}, "same", [3] * 5),
        # No number of runs within the limit could show this, so none is bought.
        ([(1, 1)], {"margin": 0.05}, "undecided", [3]),
        ([(1, 1)], {"max_runs": None}, "undecided", [3]),
        ([(0, 1)], {"max_runs": None}, "worse", [3]),
        # The mean is within the margin, but one case is not.
        ([(1, 0), *[(1, 1)] * 19], {}, "better", [15, *[3] * 19]),
        # Five pairs could show nothing, so the planned runs are compared as with an earlier result.
        ([(0, 1), *[(1, 1)] * 19], {"max_runs": 5, "max_runs_given": True}, "worse", [3] * 20),
    ],
)
def test_runs_are_bought_only_while_they_could_decide(scores, settings, answer, runs):
    result, bought = compared(*scores, **settings)
    assert (result.base.answer, bought) == (answer, runs)


def test_the_error_rate_holds_when_one_looks_after_every_pair():
    alive, wrong = Counter({(0, 0): 1.0}), 0.0
    for _ in range(80):
        courses, alive = alive, Counter()
        for (wins, losses), chance in courses.items():
            alive[wins + 1, losses] += chance / 2
            alive[wins, losses + 1] += chance / 2
        decided = [
            course for course in alive if pairs.answer([[1] * course[0] + [-1] * course[1]], 0.01) != "undecided"
        ]
        wrong += sum(map(alive.pop, decided))
    assert 0.01 < wrong <= 0.04


def test_a_case_that_the_base_lacks_is_compared_and_still_listed_as_new():
    added = case(fresh(0, 3), name="added", threshold=0, against_runs=fresh(1, 3))
    against = Against(name="abc", only_missing=True)
    result = concluded(case([1]), added, base=concluded(case([1])), against=against, fail_on_regression=True)
    conclude(result, None)
    assert (result.base.new_cases, gates(added), result.base.answer) == (["added"], ["regression"], "worse")


def test_many_steady_cases_do_not_make_one_that_may_have_fallen_the_same():
    cases = [case(fresh(index and 1, 3), name=str(index), against_runs=fresh(1, 3)) for index in range(20)]
    assert concluded(*cases, **MAIN).base.answer == "undecided"


def test_a_new_case_that_is_red_in_any_event_is_compared_on_its_planned_runs():
    added = case(fresh(0, 3), against_runs=fresh(1, 3))
    concluded(added, against=Against(name="abc", only_missing=True), max_runs=15, fail_on_regression=True)
    assert gates(added) == ["threshold", "regression"]


def test_a_broken_run_of_the_base_is_no_score():
    result = concluded(case([1], against_runs=[unscored()]), **MAIN)
    assert (result.verdict.exit_code, result.base.answer) == (2, None)


def test_shards_merge_into_one_answer():
    cases = [case(fresh(1, 3), name=str(index), against_runs=fresh(0.5, 3)) for index in range(3)]
    shards = [concluded(item, shard=Shard(index=index, total=3), **MAIN) for index, item in enumerate(cases, 1)]
    assert [each.base.answer for each in (*shards, merge(shards, None))] == ["undecided"] * 3 + ["better"]


@pytest.mark.parametrize("format", ["table", "comment", "summary", "html", "junit"])
def test_reports_give_the_answer_what_it_costs_and_the_judges_reasons(format):
    ours = fresh(1, 3, live_agent_cost_usd=0.3, turns=2, tokens=Tokens(input=110))
    theirs = fresh(1, 3, live_agent_cost_usd=0.2, turns=4, tokens=Tokens(input=100))
    judged = [Preference(run=2, outcome="loss", reason="B is <img src=x> clearer.")]
    report = render(concluded(case(ours, against_runs=theirs, preferences=judged), **MAIN), format)
    for words in ("Undecided against", "cost +50%, tokens +10%, turns -50%", "0 ties, 1 loss", "Loss in run 2: B is"):
        assert words in report
    assert format == "table" or "<img" not in report


@pytest.mark.parametrize(("status", "answer"), [("regressed", "worse"), ("improved", "better"), ("unchanged", "same")])
def test_routing_counts_in_the_answer(status, answer):
    result, _ = compared((1, None))
    result.routing = Routing(change=RoutingChange(status=status))
    include_routing(result)
    assert result.base.answer == answer
