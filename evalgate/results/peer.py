"""Gives a document of `claude plugin eval` the statuses and verdicts that it lacks."""

import re

from evalgate.errors import PartialReason
from evalgate.results import exit_code
from evalgate.results.document import CaseResult, CaseVerdict, ResultDocument, Run
from evalgate.results.scores import all_runs, both_arms, failed_to_start, graded_scores, mean, reaches

_JUDGE_FAILED = re.compile("grader threw: judge call failed")
# Its own errors, such as that of a scaffold, start otherwise.
_CLAUDE_CODE_FAILED = re.compile(r"exit \S+:|API Error")
_TURN_LIMIT = re.compile(r"max\w*[ _](number of )?turns", re.IGNORECASE)
# What Claude Code says when something other than the plugin stopped it. The first that fits counts.
_CAUSES: dict[PartialReason, str] = {
    "auth_failed": (
        r"credit balance|not logged in|/login|invalid api key|failed to authenticate|oauth"
        r"|organization has been disabled|API Error: 40[13]"
    ),
    "judge_refused": r"judge call failed.*safeguards flagged",
    "sandbox_error": r"sandbox (is )?required|^exit (13[79]|143|null):",
    "provider_error": (
        r"API Error|hit your .*limit|(usage|rate) limit|out of extra usage|overloaded|request timed out"
        r"|unable to connect|issue with the selected model"
    ),
}


def add_verdicts(document: ResultDocument) -> None:
    for case in document.cases:
        case.threshold = document.suite.threshold
        for run in both_arms(case.arms):
            _classify(run, document.partial_reason)
        if document.partial:
            _add_unstarted_runs(case, document)
        # In its documents this field ignores --runs.
        case.runs_per_case = len(case.arms.with_)
        _drop_broken_aggregates(case)
        _add_case_verdict(case)
    exit_code.mark_partial(document)
    _correct_suite_aggregates(document)
    document.verdict = exit_code.suite_verdict(document)


def _classify(run: Run, stop: PartialReason | None) -> None:
    """`claude plugin eval` scores a broken run as 0, and only the error's text tells what happened."""
    error = run.error or ""
    run.live_judge_cost_usd = run.judge_cost_usd
    run.live_agent_cost_usd = run.cost_usd - run.judge_cost_usd
    if reason := _unscored_reason(run, stop):
        run.status, run.unscored_reason, run.score, run.passed = "unscored", reason, None, False
    elif error.startswith("timed out"):
        run.limit_hit = "timeout"
    elif _TURN_LIMIT.search(error):
        run.limit_hit = "max_turns"
    elif error and not (run.graders and run.turns):
        run.status, run.score, run.passed = "failed_to_start", 0, False


def _unscored_reason(run: Run, stop: PartialReason | None) -> PartialReason | None:
    error = run.error or ""
    if error == "interrupted":
        return "interrupted"
    if run.skipped_paid_graders:
        return "cost_ceiling"
    if error and not run.graders and stop == "auth_failed":
        return "auth_failed"
    # Other graders that throw, as on a file that the run never made, have failed it fairly.
    if judge_error := next((each.explanation for each in run.graders if _JUDGE_FAILED.match(each.explanation)), None):
        run.error = judge_error
        return _cause(judge_error) or "provider_error"
    if error.startswith("timed out"):
        return None if run.turns else "provider_error"
    if not _CLAUDE_CODE_FAILED.match(error) or _TURN_LIMIT.search(error):
        return None
    # It leaves a run ungraded when the provider ended it, whatever Claude Code calls the error.
    return _cause(error) or (None if run.graders or not run.turns else "provider_error")


def _cause(message: str) -> PartialReason | None:
    return next((reason for reason, words in _CAUSES.items() if re.search(words, message, re.IGNORECASE)), None)


def _add_unstarted_runs(case: CaseResult, document: ResultDocument) -> None:
    arms = case.arms
    # The without arm runs second, so arms of one length were finished.
    if arms.with_ and len(arms.with_) == len(arms.without or ()):
        return
    planned = len(arms.with_) if arms.without else max(len(arms.with_), case.runs_per_case)
    if arms.without is None and document.suite.ablation == "with-without" and case is document.cases[-1]:
        arms.without = []
    for runs in (arms.with_, arms.without):
        if runs is not None:
            runs += [Run(status="unscored", unscored_reason=document.partial_reason) for _ in range(len(runs), planned)]


def _drop_broken_aggregates(case: CaseResult) -> None:
    aggregates = case.aggregates
    if not graded_scores(case.arms.with_):
        aggregates.score = aggregates.pass_rate = None
    if not graded_scores(case.arms.without):
        aggregates.score_without = aggregates.pass_rate_without = None
    if not graded_scores(both_arms(case.arms)):
        aggregates.delta = None


def _add_case_verdict(case: CaseResult) -> None:
    failures = exit_code.start_failures(case)
    scores = graded_scores(case.arms.with_)
    if scores and not reaches(mean(scores), case.threshold):
        failures.append(exit_code.threshold_failure(mean(scores), case.threshold))
    case.verdict = CaseVerdict(status=exit_code.case_status(case, failures), failures=failures)


def _correct_suite_aggregates(document: ResultDocument) -> None:
    aggregates, runs = document.aggregates, all_runs(document)
    deltas = [case.aggregates.delta for case in document.cases if case.aggregates.delta is not None]
    aggregates.cases_passed = sum(case.verdict.status == "passed" for case in document.cases)
    aggregates.live_cost_usd = document.cost_usd
    aggregates.runs_unscored = sum(run.status == "unscored" for run in runs)
    aggregates.runs_by_source = {"live": len(runs) - aggregates.runs_unscored}
    aggregates.mean_delta = mean(deltas) if deltas and not document.partial else None
    if document.partial or any(failed_to_start(case.arms.with_) for case in document.cases):
        aggregates.overall_score = aggregates.overall_pass_rate = None
