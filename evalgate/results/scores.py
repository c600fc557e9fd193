"""Arithmetic on runs and scores, and what a case's own fields say about them."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from evalgate.results.document import (
    Arms,
    ArmSummary,
    CaseBase,
    CaseResult,
    Coverage,
    CoveredPart,
    QueryResult,
    ResultDocument,
    Run,
    Tokens,
    Use,
)

# Far above the rounding error of a sum of weights, and far below any real difference between scores.
TOLERANCE = 1e-9
# Fewer runs could not tell a fall from a flake.
SHORTEST_HISTORY = 15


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


def was_scored(run: Run) -> bool:
    """The status alone does not tell, since --free-only leaves the runs that it skips without a score."""
    return run.status == "graded" and run.score is not None


def has_no_unscored_run(runs: Sequence[Run] | None) -> bool:
    """False for an arm without runs too."""
    return bool(runs) and all(run.status != "unscored" for run in runs or ())


def graded_scores(runs: Sequence[Run] | None) -> list[float]:
    """The scores of an arm that measured the agent: empty if any run is unscored or failed to start."""
    return scores_of(runs) if all(run.status == "graded" for run in runs or ()) else []


def live_cost(run: Run) -> float:
    """What its agent, judges and agent mocks cost when they were live."""
    return run.live_agent_cost_usd + run.live_judge_cost_usd


def arm_summary(runs: Sequence[Run]) -> ArmSummary | None:
    if not runs or any(run.status != "graded" for run in runs):
        return None
    uses = [(run.tokens, run.live_agent_cost_usd, run.turns, run.duration_seconds) for run in runs]
    return _mean_use(uses, [run.cost_alone_usd for run in runs])


def uses_of(runs: Sequence[Run]) -> list[Use] | None:
    """None unless every run was graded and held to a budget."""
    uses = [run.use for run in runs if run.use and run.status == "graded"]
    return uses if runs and len(uses) == len(runs) else None


def mean_summary(arms: Sequence[ArmSummary]) -> ArmSummary | None:
    uses = [(arm.tokens, arm.cost_usd, arm.turns, arm.seconds) for arm in arms]
    return _mean_use(uses, [arm.cost_alone_usd for arm in arms]) if arms else None


def _mean_use(uses: Sequence[tuple[Tokens, float, float, float]], costs_alone: Sequence[float | None]) -> ArmSummary:
    tokens, costs, turns, seconds = zip(*uses, strict=True)
    counts = {kind: round(statistics.fmean([getattr(each, kind) for each in tokens])) for kind in Tokens.model_fields}
    cost, turn, second = map(statistics.fmean, (costs, turns, seconds))
    alone = None if None in costs_alone else statistics.fmean(each or 0 for each in costs_alone)
    return ArmSummary(tokens=Tokens(**counts), cost_usd=cost, turns=turn, seconds=second, cost_alone_usd=alone)


def is_unchanged(case: CaseResult, base: CaseBase | None) -> bool:
    """Whether every planned run has the replies and the score of one of the base's."""
    samples = [run.sample for run in case.arms.with_]
    if base is None or None in samples:
        return False
    ours = Counter(zip(samples, scores_of(case.arms.with_), strict=False))
    return ours == Counter(zip(base.samples, base.scores, strict=False))


def past_scores(case: CaseResult) -> list[float]:
    """Empty unless the history is long enough to go by."""
    return case.history.scores if case.history and len(case.history.scores) >= SHORTEST_HISTORY else []


def failed_to_start(runs: Iterable[Run] | None) -> bool:
    return any(run.status == "failed_to_start" for run in runs or ())


def measured_nothing(document: ResultDocument) -> bool:
    """No case has a score with the plugin and no query was decided, so the result is of no use as a base."""
    decided = any(query.status != "incomplete" for query in queries_of(document))
    return not decided and not any(graded_scores(case.arms.with_) for case in document.cases)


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


def runs_with_plugin(case: CaseResult) -> list[Run]:
    """Planned runs, then confirmation runs."""
    return [*case.arms.with_, *(case.confirmation_runs.with_ if case.confirmation_runs else ())]


def runs_without_plugin(case: CaseResult) -> list[Run]:
    """Planned runs, then confirmation runs."""
    return [run for arms in (case.arms, case.confirmation_runs) if arms for run in arms.without or ()]


def runs_of_all_sides(case: CaseResult | QueryResult) -> list[Run]:
    """With those of the version that it was run against, which cost money but fail no gate."""
    return (case.runs if isinstance(case, QueryResult) else case_runs(case)) + (case.against_runs or [])


def queries_of(document: ResultDocument) -> list[QueryResult]:
    return document.routing.queries if document.routing else []


def cases_and_queries(document: ResultDocument) -> list[CaseResult | QueryResult]:
    return [*document.cases, *queries_of(document)]


def unused_changes(coverage: Coverage | None) -> list[CoveredPart]:
    """The parts that changed from the base, and that no case uses."""
    return [part for part in coverage.parts if part.change and not part.cases] if coverage and coverage.complete else []


def model_results(document: ResultDocument) -> list[ResultDocument]:
    """The result of each model of --models, or else the document alone."""
    return [document, *(document.other_models or ())]


def own_runs(document: ResultDocument) -> list[Run]:
    """Those of one model: of its cases, and then of its routing queries."""
    return [run for each in cases_and_queries(document) for run in runs_of_all_sides(each)]


def all_runs(document: ResultDocument) -> list[Run]:
    return [run for result in model_results(document) for run in own_runs(result)]


def is_scripted(case: CaseResult) -> bool:
    """Its steps stand in for the model, so its one run says all that more runs would."""
    return any(run.source == "scripted" for run in case.arms.with_)
