"""Derives everything in a result document that follows from its runs."""

from evalgate.results import outcome
from evalgate.results.document import CaseResult, CaseVerdict, ResultDocument
from evalgate.verdict import changes, confirmation, loosening
from evalgate.verdict.aggregates import case_aggregates, suite_aggregates
from evalgate.verdict.diagnosis import diagnose


def conclude(document: ResultDocument, base: ResultDocument | None) -> None:
    """Fills aggregates, verdicts and the exit code in place. A second call changes nothing."""
    outcome.mark_partial(document)
    if base is not None:
        changes.attach_base(document, base)
    changes.find_removed_cases(document)
    for case in document.cases:
        case.aggregates = case_aggregates(case)
        case.verdict = _case_verdict(case, document)
    document.aggregates = suite_aggregates(document)
    document.verdict = outcome.suite_verdict(document, changes.compare_suite(document))
    loosening.settle(document)


def _case_verdict(case: CaseResult, document: ResultDocument) -> CaseVerdict:
    suite, partial = document.suite, document.partial
    failures = outcome.start_failures(case) + outcome.hook_failures(case)
    # The suite stopped before the runs that would have decided this case.
    undecided = partial and any(confirmation.further_runs(case, suite, case.base))
    if not undecided and outcome.case_status(case, failures) != "incomplete":
        doubts = confirmation.case_doubts(case, suite, None if partial else case.base)
        failures += [doubt.failure for doubt in doubts if doubt.failure]
    return CaseVerdict(
        status="incomplete" if undecided else outcome.case_status(case, failures),
        failures=failures,
        confirmation="confirmation cut short" if undecided else confirmation.describe(case),
        findings=diagnose(case),
        change=changes.case_change(case, partial=partial),
    )
