"""Arithmetic on runs and scores, and what a case's own fields say about them."""

import re
import statistics
from collections.abc import Iterable, Sequence

from evalgate.results.document import Arms, CaseResult, ResultDocument, Run

# Far above the rounding error of a sum of weights, and far below any real difference between scores.
TOLERANCE = 1e-9


def reaches(value: float, bar: float) -> bool:
    """Whether the value is at least the bar, allowing for rounding errors."""
    return value >= bar - TOLERANCE


def mean(values: Iterable[float]) -> float:
    """Correctly rounded, so that three runs of 0.7 give 0.7."""
    return float(statistics.mean(values))


def difference(first: float, second: float) -> float:
    return 0.0 if abs(first - second) < TOLERANCE else first - second


def scores_of(runs: Iterable[Run] | None) -> list[float]:
    return [run.score for run in runs or () if run.score is not None]


def has_no_unscored_run(runs: Sequence[Run] | None) -> bool:
    """False for an arm without runs too."""
    return bool(runs) and all(run.status != "unscored" for run in runs or ())


def graded_scores(runs: Sequence[Run] | None) -> list[float]:
    """The scores of an arm that measured the agent: empty if any run is unscored or failed to start."""
    return scores_of(runs) if all(run.status == "graded" for run in runs or ()) else []


def failed_to_start(runs: Iterable[Run] | None) -> bool:
    return any(run.status == "failed_to_start" for run in runs or ())


def measured_nothing(document: ResultDocument) -> bool:
    """No case has a score with the plugin, so the result is of no use as a base."""
    return not any(graded_scores(case.arms.with_) for case in document.cases)


def has_unchecked_min_delta(case: CaseResult) -> bool:
    ran_one_arm = case.arms.without is None and bool(graded_scores(case.arms.with_))
    return case.min_delta is not None and ran_one_arm


def is_slash_command(case: CaseResult) -> bool:
    """Its prompt invokes a command itself, so no description decides what fires."""
    return bool(re.match(r"/[\w:.-]+(\s|$)", case.prompt_markdown))


def both_arms(arms: Arms | None) -> list[Run]:
    return [*arms.with_, *(arms.without or ())] if arms else []


def case_runs(case: CaseResult) -> list[Run]:
    """Planned and confirmation runs."""
    return both_arms(case.arms) + both_arms(case.confirmation_runs)


def all_runs(document: ResultDocument) -> list[Run]:
    """Those of the cases, and then those of the routing queries."""
    queries = document.routing.queries if document.routing else []
    return [run for runs in (*map(case_runs, document.cases), *(query.runs for query in queries)) for run in runs]
