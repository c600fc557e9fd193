from itertools import repeat

import pytest

from evalgate.results.document import ProblemInfo, Shard
from tests.verdict.documents import case, concluded, confirm, document, gates, run, unscored, unstarted


def test_a_drop_from_the_base_is_shown_despite_a_good_delta():
    result = concluded(case([0.8] * 3, [0.2] * 3), base=concluded(case([1] * 3, [0.2] * 3), commit="abc"))
    change = result.cases[0].verdict.change
    assert (change.base_score, change.change) == (1, pytest.approx(-0.2))
    assert (result.base.commit, result.base.status, result.base.change) == ("abc", "regressed", pytest.approx(-0.2))
    assert (result.cases[0].aggregates.delta, result.verdict.exit_code) == (pytest.approx(0.6), 0)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([1, 1, 1], [1, 1, 1], "unchanged"),
        ([1, 1, 1], [1, 1, 0], "within_noise"),
        ([1, 1, 1], [0, 0, 0], "regressed"),
        ([0, 0, 0], [1, 1, 1], "improved"),
    ],
)
def test_a_change_is_told_from_noise(before, after, status):
    result = concluded(case(after, threshold=0), base=concluded(case(before)), fail_on_regression=True)
    assert (result.cases[0].verdict.change.status, result.base.status) == (status, status)
    assert result.verdict.exit_code == (status == "regressed")


def test_new_and_removed_cases_are_listed_and_stay_out_of_the_change():
    base = concluded(case([1]), case([0], name="old"))
    result = concluded(case([1]), case([0], name="fresh"), base=base)
    assert (result.base.new_cases, result.base.removed_cases, result.base.change) == (["fresh"], ["old"], 0)


@pytest.mark.parametrize(
    "fields",
    [
        {"tag_filters": ["smoke"]},
        {"shard": Shard(index=1, total=2)},
        {"problems": [ProblemInfo(severity="error", message="b does not load")]},
    ],
)
def test_a_case_that_did_not_run_is_not_called_removed(fields):
    assert concluded(case([1]), base=concluded(case([1]), case([1], name="b")), **fields).base.removed_cases == []


def test_a_case_that_a_filtered_base_did_not_run_is_not_called_new():
    result = concluded(case([1]), case([1], name="b"), base=concluded(case([1]), case_filters=["a"]))
    assert [item.verdict.change.status for item in result.cases] == ["unchanged", "not_comparable"]


@pytest.mark.parametrize(
    ("base", "words"),
    [
        (concluded(case([1] * 3), model_override="opus"), "model (opus, not unset)"),
        (concluded(case([1] * 3), judge_model="opus"), "judge model"),
        (concluded(case([1] * 3), sandbox="process"), "sandbox"),
        (concluded(case([1] * 3), grants=["Bash"]), "grants (Bash, not none)"),
        (concluded(case([1] * 3), ablation="none"), "ablation"),
        (concluded(case([1] * 3), free_only=True), "--free-only"),
        (concluded(case([1] * 3), scripted=True), "scripted"),
        (concluded(case([1] * 3), partial_reason="cost_ceiling"), "partial"),
        (concluded(case([1] * 3, fingerprint="other")), "edited"),
        (concluded(case([1] * 3, grants=["Bash"])), "grants"),
        (concluded(case([1] * 3, [0] * 3)), "ablation"),
        (concluded(case([run(1, served_models=["opus"])] * 3)), "served model (opus, not sonnet)"),
        (concluded(case([1, 1, unstarted()])), "no score"),
    ],
)
def test_what_measured_something_else_is_not_comparable(base, words):
    result = concluded(case([run(0, served_models=["sonnet"])] * 3, threshold=0), base=base, fail_on_regression=True)
    change = result.cases[0].verdict.change
    assert (change.status, result.base.status, change.change) == ("not_comparable", "not_comparable", None)
    assert words in change.reason
    assert (result.base.reason, result.verdict.exit_code) == (change.reason, 0)


def test_a_subagents_model_does_not_switch_the_gate_off():
    base = concluded(case([run(1, served_models=["sonnet"])] * 3))
    result = concluded(case([run(0, served_models=["haiku", "sonnet"])] * 3), base=base)
    assert result.base.status == "regressed"


def test_a_partial_result_is_not_compared():
    result = concluded(case([0] * 3), case([unscored()], name="b"), base=concluded(case([1] * 3)))
    assert (result.base.status, result.base.reason) == ("not_comparable", "This result is partial.")


def noisy(tag, scores=(1, 0, 1)):
    return [
        case([run(score, sample=f"{tag}{index}.{n}") for n, score in enumerate(scores)], name=str(index), threshold=0)
        for index in range(20)
    ]


@pytest.mark.parametrize(("tag", "status"), [("same", "regressed"), ("resampled", "within_noise")])
def test_reused_runs_add_no_noise_for_a_drop_to_hide_in(tag, status):
    base = concluded(case([1] * 3), *noisy("same"))
    assert concluded(case([0.7] * 3), *noisy(tag), base=base).base.status == status


def test_reused_runs_are_no_change_unless_regraded():
    base = concluded(*noisy("same"))
    reused = document(*noisy("same"), fail_on_regression=True, max_runs=15)
    assert confirm(reused, [], base=base) == []
    assert reused.base.status == "unchanged"
    assert concluded(*noisy("same", (0, 0, 0)), base=base).base.status == "regressed"


@pytest.mark.parametrize(("further", "failed"), [(1, []), (0, ["regression"])])
def test_a_suspect_drop_is_confirmed_before_it_fails(further, failed):
    base = concluded(case([1] * 6))
    result = document(case([1, 1, 1, 1, 1, 0], threshold=0), fail_on_regression=True, max_runs=24)
    plans = confirm(result, repeat(further), base=base)
    assert (plans[0], gates(result.cases[0])) == ({"evals/a": (6, 0)}, failed)
    assert result.cases[0].verdict.change.change == pytest.approx(-1 / 6)


def test_no_runs_are_bought_for_a_drop_without_the_gate():
    assert confirm(document(case([1, 0, 0], threshold=0), max_runs=15), [], base=concluded(case([1] * 3))) == []
