"""Derives everything in a result document that follows from its runs.

Scores come from the planned runs alone, since topping up only the misses would inflate them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evalgate.results import exit_code
from evalgate.results.document import (
    CaseAggregates,
    CaseResult,
    CaseVerdict,
    ResultDocument,
    Run,
    SuiteAggregates,
)
from evalgate.results.scores import (
    arm_summary,
    both_arms,
    difference,
    failed_to_start,
    graded_scores,
    has_no_unscored_run,
    live_cost,
    mean,
    own_runs,
    scores_of,
)
from evalgate.verdict import budget, changes, coverage, flakes, gates, loosening, noise, permutation, routing
from evalgate.verdict.comparability import result_for_model
from evalgate.verdict.diagnosis import diagnose


def conclude(document: ResultDocument, base: ResultDocument | None) -> None:
    """Fills aggregates, verdicts and the exit code in place. A second call changes nothing."""
    exit_code.mark_partial(document)
    for other in document.other_models or ():
        # One evaluation ran all models, so they are partial together.
        other.partial_reason, other.partial_message = document.partial_reason, document.partial_message
        conclude(other, base)
    if base := result_for_model(base, document):
        changes.attach_base(document, base)
        routing.attach_base(document, base)
        coverage.attach_base(document, base)
    changes.attach_against(document)
    forgiving = not flakes.have_fallen_together(document.cases)
    changes.find_removed_cases(document)
    for case in document.cases:
        case.aggregates = case_aggregates(case)
        case.verdict = _case_verdict(case, document, forgiving=forgiving)
    document.aggregates = suite_aggregates(document)
    failures = [*changes.compare_suite(document), *routing.conclude_routing(document)]
    failures += coverage.conclude_coverage(document)
    changes.include_routing(document)
    document.verdict = exit_code.suite_verdict(document, failures)
    loosening.mark_needed(document)


def _case_verdict(case: CaseResult, document: ResultDocument, *, forgiving: bool) -> CaseVerdict:
    suite, partial = document.suite, document.partial
    failures = exit_code.start_failures(case) + exit_code.hook_failures(case) + budget.failures(case)
    # The suite stopped before the runs that would have decided this case.
    undecided = partial and any(gates.further_runs(case, suite, case.base, forgiving=forgiving))
    if not undecided and exit_code.case_status(case, failures) != "incomplete":
        unmet = (gate.failure for gate in gates.unmet_gates(case, suite, case.base, forgiving=forgiving))
        failures += [failure for failure in unmet if failure and not (partial and failure.gate == "regression")]
    status = "incomplete" if undecided else exit_code.case_status(case, failures)
    return CaseVerdict(
        status=status,
        failures=failures,
        confirmation="confirmation cut short" if undecided else gates.describe_confirmation(case),
        findings=diagnose(case) + budget.findings(case),
        change=changes.case_change(case, suite, partial=partial),
        flaky=flakes.flakiness(case) if status == "passed" else None,
    )


def case_aggregates(case: CaseResult) -> CaseAggregates:
    arms, result = case.arms, CaseAggregates()
    result.score, result.pass_rate = _means(arms.with_)
    result.score_without, result.pass_rate_without = _means(arms.without or [])
    result.with_summary, result.without_summary = arm_summary(arms.with_), arm_summary(arms.without or [])
    if with_plugin := graded_scores(arms.with_):
        result.score_interval = noise.score_interval([with_plugin])
    if without := graded_scores(arms.without):
        result.score_without_interval = noise.score_interval([without])
    if with_plugin and without:
        result.delta = difference(mean(with_plugin), mean(without))
        result.delta_interval = noise.delta_interval([with_plugin], [without])
        result.delta_clear = permutation.is_clear([_delta_samples(case)], result.delta)
    if case.has_skills and result.with_summary:
        result.firing_rate = fmean(bool(run.skills_fired) for run in arms.with_)
    return result


def suite_aggregates(document: ResultDocument) -> SuiteAggregates:
    """For a document whose cases have their aggregates and verdicts."""
    cases, runs = document.cases, own_runs(document)
    result = SuiteAggregates(
        cases_total=len(cases),
        cases_passed=sum(case.verdict.status == "passed" for case in cases),
        live_cost_usd=math.fsum(map(live_cost, runs)),
        runs_by_source=dict(Counter(run.source for run in runs if run.score is not None)),
        runs_unscored=sum(run.status == "unscored" for run in runs),
        served_models=sorted({model for run in runs for model in run.served_models}),
    )
    if document.partial_reason != "missing_shard" and all(has_no_unscored_run(both_arms(case.arms)) for case in cases):
        _add_means(result, cases)
    return result


def _add_means(result: SuiteAggregates, cases: Sequence[CaseResult]) -> None:
    scored = [case for case in cases if case.aggregates.score is not None]
    # A mean of the cases that happened to start would pass for the suite's.
    if scored and not any(failed_to_start(case.arms.with_) for case in cases):
        result.overall_score = mean(case.aggregates.score or 0 for case in scored)
        result.overall_pass_rate = mean(case.aggregates.pass_rate or 0 for case in scored)
        result.score_interval = noise.score_interval([scores_of(case.arms.with_) for case in scored])
    if paired := [case for case in cases if case.aggregates.delta is not None]:
        result.mean_delta = difference(mean(case.aggregates.delta or 0 for case in paired), 0)
        result.delta_interval = noise.delta_interval(
            [scores_of(case.arms.with_) for case in paired], [scores_of(case.arms.without) for case in paired]
        )
        result.delta_clear = permutation.is_clear([_delta_samples(case) for case in paired], result.mean_delta)


def _delta_samples(case: CaseResult) -> tuple[list[float], list[float]]:
    """The planned runs with the plugin, and every known run of the baseline, which no edit of the plugin changes."""
    with_plugin, without = gates.arm_scores(case)
    return with_plugin.planned, without.all + (case.history.scores_without if case.history else [])


def _means(runs: Sequence[Run]) -> tuple[float | None, float | None]:
    """An arm's score and pass rate."""
    if not (scores := graded_scores(runs)):
        return None, None
    return mean(scores), fmean(run.passed for run in runs if run.score is not None)
