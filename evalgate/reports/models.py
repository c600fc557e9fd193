"""Shows a result of several models as one suite, and as a table of cases by models."""

import math
from collections import Counter
from typing import Any, NamedTuple

from pydantic import Field

from evalgate.reports import figures
from evalgate.results.document import CaseResult, ResultDocument, SuiteAggregates
from evalgate.results.exit_code import failures_by_model
from evalgate.results.scores import both_arms, live_cost, model_results


class AllModels(ResultDocument):
    """A result as reports see it: with each case once for each model, and with no mean across models."""

    results: list[ResultDocument] = Field(default_factory=list)


class Cell(NamedTuple):
    """One model's figures for a case, or for the suite."""

    status: str
    # Such as "0.67, Δ +0.33".
    scores: str
    cost: str
    # Absent for the suite.
    case: CaseResult | None = None


def as_one_suite(document: ResultDocument) -> ResultDocument:
    """A document of one model stays as it is."""
    if not document.other_models:
        return document
    results = model_results(document)
    cases = [case.model_copy(update={"name": case.name + _label(case)}) for each in results for case in each.cases]
    changed: dict[str, Any] = {
        "cases": cases,
        "results": results,
        "other_models": [other.model_copy(update={"cases": []}) for other in document.other_models],
        "verdict": document.verdict.model_copy(update={"failures": failures_by_model(document)}),
        "aggregates": SuiteAggregates(
            live_cost_usd=math.fsum(each.aggregates.live_cost_usd for each in results),
            served_models=sorted({model for each in results for model in each.aggregates.served_models}),
        ),
    }
    return AllModels.model_construct(None, **(vars(document) | changed))


def with_distinct_names(document: ResultDocument) -> ResultDocument:
    """Cases that share a name, as in a marketplace, get their folders after it. Call it after `as_one_suite`."""
    uses = Counter(case.name for case in document.cases)
    cases = [
        case.model_copy(update={"name": f"{case.name} ({case.dir})"}) if uses[case.name] > 1 else case
        for case in document.cases
    ]
    results = {"results": list(map(with_distinct_names, by_model(document)))} if by_model(document) else {}
    return document.model_copy(update={"cases": cases, **results})


def by_model(document: ResultDocument) -> list[ResultDocument]:
    """Empty for a result of one model."""
    return document.results if isinstance(document, AllModels) else []


def own_name(document: ResultDocument, case: CaseResult) -> str:
    name = case.name.removesuffix(f" ({case.dir})")
    return name.removesuffix(_label(case)) if by_model(document) else name


def names(document: ResultDocument) -> list[str]:
    return [result.suite.model_override or "" for result in by_model(document)]


def rows(document: ResultDocument) -> list[tuple[str, list[Cell | None]]]:
    """Each case's name and its cells, those that did not pass first."""
    columns = [{case.dir: case for case in result.cases} for result in by_model(document)]
    named = {folder: case.name for column in columns for folder, case in column.items()}
    found = [(name, [_cell(column.get(folder)) for column in columns]) for folder, name in named.items()]
    return sorted(found, key=lambda row: all(cell and cell.status in ("passed", "skipped") for cell in row[1]))


def suite_row(document: ResultDocument) -> list[Cell | None]:
    cells: list[Cell | None] = []
    for result in by_model(document):
        means = SuiteAggregates() if result.partial else result.aggregates
        scores = _scores(means.overall_score, means.mean_delta)
        cells.append(Cell("", scores, _cost(*result.cases)))
    return cells


def _cell(case: CaseResult | None) -> Cell | None:
    if case is None:
        return None
    return Cell(case.verdict.status, _scores(case.aggregates.score, case.aggregates.delta), _cost(case), case)


def _cost(*cases: CaseResult) -> str:
    """What the planned runs cost when live, so that neither recordings nor further runs tilt the comparison."""
    runs = (run for case in cases for run in both_arms(case.arms))
    return figures.money(math.fsum(map(live_cost, runs)))


def _scores(score: float | None, delta: float | None) -> str:
    return figures.score(score) + ("" if delta is None else f", Δ {figures.signed(delta)}")


def _label(case: CaseResult) -> str:
    return f" ({case.model})"
