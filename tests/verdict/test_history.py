from itertools import chain, repeat

import pytest

from evalgate.reports.registry import FORMATS, render
from evalgate.results.document import CaseHistory
from evalgate.verdict.samples import WINDOW, attach_history, joined, records_of
from evalgate.verdict.trend import History
from tests.verdict.documents import case, concluded, confirm, document, gates, run


def past(passes, runs=30):
    return CaseHistory(scores=[1] * passes + [0] * (runs - passes))


def pushed(planned, further, history, **settings):
    result = document(case(planned, history=history), **{"max_runs": 15} | settings)
    rounds = confirm(result, chain(further, repeat(1)))
    return result, 3 + sum(plan["evals/a"][0] for plan in rounds)


UNLUCKY = [0, 1, 1], [0, 0, 1, 1, 1, 1, 0]


def test_a_known_flake_does_not_block_and_every_report_lists_it():
    assert pushed(*UNLUCKY, None)[0].verdict.exit_code == 1
    result, runs = pushed(*UNLUCKY, past(26))
    flaky = result.cases[0].verdict.flaky
    assert (result.verdict.exit_code, runs, flaky.forgiven, flaky.rate) == (0, 15, True, 37 / 45)
    for format in FORMATS:
        assert "is flaky: 82%" in render(result, format).replace("%25", "%")


@pytest.mark.parametrize("history", [past(22), past(13, 14)])
def test_a_history_that_misses_the_threshold_or_is_short_forgives_nothing(history):
    assert gates(pushed(*UNLUCKY, history)[0].cases[0]) == ["threshold"]


def test_a_threshold_of_one_forgives_nothing():
    result = concluded(case([1, 1, 0], threshold=1, history=past(30)), max_runs=15)
    assert result.verdict.exit_code == 1
    passing = document(case([1, 1, 1], threshold=1, history=past(25)), max_runs=15, max_runs_given=True)
    assert (confirm(passing, []), passing.verdict.exit_code) == ([], 0)


@pytest.mark.parametrize("gated", [False, True])
def test_a_fall_gets_a_closer_look_and_is_called_a_regression(gated):
    result, runs = pushed([1, 0, 1], [0, 1] * 14, past(28), fail_on_regression=gated)
    (item,) = result.cases
    assert (runs, item.verdict.change.status, item.verdict.flaky) == (30, "regressed", None)
    assert gates(item) == ["threshold", "regression"][: 1 + gated]
    assert "regressed from 0.93 over the history's 30 runs" in item.verdict.failures[0].message


def test_max_runs_holds_for_a_closer_look_too():
    result, runs = pushed([1, 0, 1], [0, 1] * 14, past(28), max_runs_given=True)
    assert (runs, result.verdict.exit_code) == (15, 1)


@pytest.mark.parametrize(("further", "code"), [([0, 1] * 6, 1), ([], 0)])
def test_a_case_that_has_sunk_must_show_that_it_is_mended(further, code):
    assert pushed([1, 1, 1], further, past(18))[0].verdict.exit_code == code


def test_misses_that_would_each_be_forgiven_are_not_when_they_come_together():
    cases = [case([1, 1, 1, 0] * 3, name=str(index), history=past(27)) for index in range(10)]
    assert concluded(cases[0]).verdict.exit_code == 0
    result = concluded(*cases, fail_on_regression=True)
    assert [gates(item) for item in (result, *cases)] == [["regression"], *[["threshold"]] * 10]


@pytest.mark.parametrize(("scores", "passes", "bar"), [([0], 26, 0.8), ([1, 0, 0], 25, 0.8), ([0, 0, 0], 16, 0.5)])
def test_too_few_runs_forgive_nothing(scores, passes, bar):
    assert concluded(case(scores, history=past(passes), threshold=bar), runs=len(scores)).verdict.exit_code == 1


def test_a_base_from_elsewhere_is_not_replaced_by_the_history():
    history = past(30).model_copy(update={"samples": ["main"]})
    for sample, status in (("main", "regressed"), ("elsewhere", "unchanged")):
        base = concluded(case([run(0, sample=sample)] * 3))
        result = concluded(case([0] * 3, threshold=0, history=history), base=base)
        assert result.cases[0].verdict.change.status == status


def night(day, samples, score=1, version="1", **fields):
    arms = ([run(score, sample=f"{arm}{sample}") for sample in samples] for arm in ("with", "without"))
    return concluded(case(*arms, **fields), started_at=f"{day:03}", claude_version=version)


def history_for(result, *earlier):
    attach_history(result, joined(record for each in earlier for record in records_of(each)))
    return result.cases[0].history


def test_a_run_counts_once_however_often_it_is_reused():
    history = history_for(night(9, "xyz"), night(1, "abc"), night(2, "abc"), night(3, "bcd"))
    assert (history.samples, len(history.scores_without)) == (["witha", "withb", "withc", "withd"], 4)


def test_a_result_is_not_held_to_itself():
    assert history_for(night(9, "def"), night(1, "abc"), night(2, "defgh")).samples == ["witha", "withb", "withc"]


def test_an_edited_case_starts_afresh():
    assert history_for(night(9, "x", fingerprint="new"), night(1, "abc")) is None
    assert history_for(night(9, "x", model="opus"), night(1, "abc")) is None
    edited = night(2, "d", fingerprint="new")
    assert history_for(night(9, "x", fingerprint="new"), night(1, "abc"), edited).samples == ["withd"]


def test_a_new_claude_code_keeps_the_runs_with_the_plugin_but_not_the_baselines():
    history = history_for(night(9, "x", version="2"), night(1, "abc"))
    assert (len(history.scores), history.scores_without) == (3, [])


def test_a_record_stays_small_and_the_gates_get_the_latest_runs():
    nights = [night(day, [day]) for day in range(200)]
    (record,) = joined(each for result in nights for each in records_of(result))
    assert len(record.with_plugin) == len(record.without) == 2 * WINDOW
    assert history_for(night(200, "x"), *nights).samples == [f"with{day}" for day in range(170, 200)]


def test_a_confirmed_fall_retires_the_older_runs_also_where_histories_are_joined():
    old, fallen = night(1, range(30)), night(2, range(30, 45), score=0, history=past(30))
    history = History(cases=joined(records_of(old) + records_of(fallen)))
    history.absorb(History(cases=records_of(old)))
    attach_history(result := night(3, "x"), history.cases)
    assert result.cases[0].history.scores == [0] * 15
