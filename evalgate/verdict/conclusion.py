"""Derives everything in a result document that follows from its runs.

Scores come from the planned runs alone, since topping up only the misses would inflate them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evalgate.results import exit_code
from evalgate.results.document import (
    ArmSummary,
    CaseAggregates,
    CaseResult,
    CaseVerdict,
    ResultDocument,
    Run,
    SuiteAggregates,
    Tokens,
)
from evalgate.results.scores import (
    all_runs,
    both_arms,
    difference,
    failed_to_start,
    graded_scores,
    has_no_unscored_run,
    mean,
    scores_of,
)
from evalgate.verdict import changes, gates, loosening, noise
from evalgate.verdict.diagnosis import diagnose


def conclude(document: ResultDocument, base: ResultDocument | None) -> None:
    """Fills aggregates, verdicts and the exit code in place. A second call changes nothing."""
    exit_code.mark_partial(document)
    if base is not None:
        changes.attach_base(document, base)
    changes.find_removed_cases(document)
    for case in document.cases:
        case.aggregates = case_aggregates(case)
        case.verdict = _case_verdict(case, document)
    document.aggregates = suite_aggregates(document)
    document.verdict = exit_code.suite_verdict(document, changes.compare_suite(document))
    loosening.mark_needed(document)


def _case_verdict(case: CaseResult, document: ResultDocument) -> CaseVerdict:
    suite, partial = document.suite, document.partial
    failures = exit_code.start_failures(case) + exit_code.hook_failures(case)
    # The suite stopped before the runs that would have decided this case.
    undecided = partial and any(gates.further_runs(case, suite, case.base))
    if not undecided and exit_code.case_status(case, failures) != "incomplete":
        unmet = gates.unmet_gates(case, suite, None if partial else case.base)
        failures += [gate.failure for gate in unmet if gate.failure]
    return CaseVerdict(
        status="incomplete" if undecided else exit_code.case_status(case, failures),
        failures=failures,
        confirmation="confirmation cut short" if undecided else gates.describe_confirmation(case),
        findings=diagnose(case),
        change=changes.case_change(case, partial=partial),
    )


def case_aggregates(case: CaseResult) -> CaseAggregates:
    arms, result = case.arms, CaseAggregates()
    result.score, result.pass_rate = _means(arms.with_)
    result.score_without, result.pass_rate_without = _means(arms.without or [])
    result.with_summary, result.without_summary = _summary(arms.with_), _summary(arms.without or [])
    if with_plugin := graded_scores(arms.with_):
        result.score_interval = noise.score_interval([with_plugin])
    if without := graded_scores(arms.without):
        result.score_without_interval = noise.score_interval([without])
    if with_plugin and without:
        result.delta = difference(mean(with_plugin), mean(without))
        result.delta_interval = noise.delta_interval([with_plugin], [without])
        result.delta_clear = noise.excludes_zero(result.delta_interval)
    if case.has_skills and result.with_summary:
        result.firing_rate = fmean(bool(run.skills_fired) for run in arms.with_)
    return result


def suite_aggregates(document: ResultDocument) -> SuiteAggregates:
    """For a document whose cases have their aggregates and verdicts."""
    cases, runs = document.cases, all_runs(document)
    result = SuiteAggregates(
        cases_total=len(cases),
        cases_passed=sum(case.verdict.status == "passed" for case in cases),
        live_cost_usd=math.fsum(run.live_agent_cost_usd + run.live_judge_cost_usd for run in runs),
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
        result.delta_clear = noise.excludes_zero(result.delta_interval)


def _means(runs: Sequence[Run]) -> tuple[float | None, float | None]:
    """An arm's score and pass rate."""
    if not (scores := graded_scores(runs)):
        return None, None
    return mean(scores), fmean(run.passed for run in runs if run.score is not None)


def _summary(runs: Sequence[Run]) -> ArmSummary | None:
    if not runs or any(run.status != "graded" for run in runs):
        return None
    tokens = {kind: round(fmean(getattr(run.tokens, kind) for run in runs)) for kind in Tokens.model_fields}
    return ArmSummary(
        tokens=Tokens(**tokens),
        cost_usd=fmean(run.live_agent_cost_usd for run in runs),
        turns=fmean(run.turns for run in runs),
        seconds=fmean(run.duration_seconds for run in runs),
    )
