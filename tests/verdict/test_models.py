import pytest

from evalgate.reports.registry import FORMATS, render
from evalgate.results.document import Shard
from evalgate.results.scores import model_results
from evalgate.results.storage import read_document, write_document
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.merge import merge
from tests.verdict.documents import case, document, gates, unscored


def on_models(scores, base=None, name="a", **fields):
    first, *others = (
        document(case([score] * 3, [0] * 3, name, model=model), model_override=model, models=list(scores), **fields)
        for model, score in scores.items()
    )
    first.other_models = others
    conclude(first, base)
    return first


@pytest.mark.parametrize(("report_only", "code"), [(False, 1), (True, 0)])
def test_the_verdict_covers_every_model_and_the_other_fields_the_first(report_only, code):
    result = on_models({"opus": 1, "haiku": 0.5}, report_only=report_only)
    assert (result.verdict.exit_code, result.aggregates.overall_score, gates(result.cases[0])) == (code, 1, [])
    assert [failure.message for failure in result.verdict.failures] == ["On `haiku`: `a` failed the gate `threshold`."]


def test_an_unscored_run_of_any_model_makes_the_result_partial():
    assert on_models({"opus": 1, "haiku": unscored()}).verdict.exit_code == 2


def test_each_model_is_compared_with_its_own_base_in_any_order():
    result = on_models({"opus": 1, "haiku": 0, "new": 1}, base=on_models({"haiku": 1, "opus": 1}))
    statuses = [each.base.status for each in (result, *result.other_models)]
    assert statuses == ["unchanged", "regressed", "not_comparable"]
    assert "Worse than the base on `haiku`." in render(result, "table")


def test_shards_merge_model_by_model(tmp_path):
    shards = [
        on_models({"opus": 1, "haiku": score}, name=str(index), shard=Shard(index=index, total=2))
        for index, score in ((1, 1), (2, 0))
    ]
    write_document(merge(shards, None), tmp_path / "merged.json")
    merged = read_document(tmp_path / "merged.json")
    assert (merged.verdict.exit_code, merged.other_models[0].aggregates.overall_score) == (1, 0.5)


@pytest.mark.parametrize("format", FORMATS)
def test_every_report_names_a_failure_on_a_later_model_once(format):
    report = render(on_models({"opus": 1, "haiku": 0.5}), format)
    assert "a (haiku)" in report
    assert "Score 0.50 is below 0.8" in report
    assert "failed the gate" not in report
    assert format in ("junit", "annotations") or "0.50, Δ +0.50" in report


def test_dropping_a_model_loosens_the_gates():
    result = on_models({"opus": 1, "sonnet": 1}, base=on_models({"opus": 1, "haiku": 0}))
    assert "Passed under loosened gates (`haiku` removed from the models)" in render(result, "table")


def test_a_filter_is_counted_in_cases_and_the_headline_across_models():
    table = render(on_models({"opus": 1, "haiku": 1}, cases_found=4, case_filters=["a"]), "table")
    assert "Passed: 2 of 2 cases across 2 models\n" in table
    assert "1 of 4 cases ran" in table


@pytest.mark.parametrize("scores", [{"opus": 0}, {"opus": 0, "haiku": 0}])
def test_cases_of_one_name_are_shown_with_their_folders_and_run_again_by_that_name(scores):
    result = on_models(scores)
    for each in model_results(result):
        each.cases.append(each.cases[0].model_copy(update={"dir": "other/evals/a"}))
    conclude(result, None)
    table, comment = render(result, "table"), render(result, "comment")
    assert all(f" ({folder})" in report for folder in ("evals/a", "other/evals/a") for report in (table, comment))
    assert comment.count("evalgate run --case a --model ") == 2 * len(scores)
    assert "failed the gate" not in table
