"""The change from the base, for each case and for the suite."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from evalgate.results.document import BaseComparison, CaseBase, CaseChange, CaseResult, GateFailure, ResultDocument
from evalgate.results.exit_code import is_shard, load_errors
from evalgate.results.scores import difference, graded_scores, mean, scores_of
from evalgate.text import count
from evalgate.verdict import gates, loosening, noise
from evalgate.verdict.comparability import base_mismatch, case_bases

_PARTIAL = "This result is partial."


def attach_base(document: ResultDocument, base: ResultDocument) -> None:
    """Copies into the document all that comparing needs."""
    bases = case_bases(document, base)
    for case in document.cases:
        case.base = bases[case.dir]
    mismatch = base_mismatch(document, base)
    document.base = BaseComparison(
        commit=base.commit, started_at=base.started_at, status="not_comparable", reason=mismatch
    )
    if base.suite.path != document.suite.path:
        return
    document.base.loosened = loosening.suite_loosenings(document.suite, base.suite)
    earlier = {case.dir: case for case in base.cases}
    names = {case.dir: case.name for case in base.cases}
    left = {folder: name for folder, name in names.items() if folder not in bases}
    for case in document.cases:
        if folder := case.dir if case.dir in earlier else _moved_from(case, left):
            bases[case.dir].moved_from = folder if folder != case.dir else None
            bases[case.dir].loosened = loosening.case_loosenings(case, earlier[folder], document.suite)
            bases[case.dir].edited_graders = loosening.edited_graders(case, earlier[folder])
    # A case that a narrower filter leaves out may still be in the suite.
    if not loosening.narrowed_filters(document.suite, base.suite):
        document.base.other_cases = names


def find_removed_cases(document: ResultDocument) -> None:
    """A shard only keeps the names of the base's cases that it did not run, for the merged result to look for."""
    base = document.base
    if base is None or base.other_cases is None:
        return
    present = {(case.base and case.base.moved_from) or case.dir for case in document.cases}
    absent = {folder: name for folder, name in base.other_cases.items() if folder not in present}
    base.other_cases = absent if is_shard(document) else None
    # A case that is absent from a partial or broken result may still be in the suite.
    if not (is_shard(document) or load_errors(document) or document.partial):
        base.removed_cases = list(absent.values())


def case_change(case: CaseResult, *, partial: bool) -> CaseChange | None:
    base = case.base
    if base is None:
        return None
    if not (base.scores or base.reason):
        return CaseChange(status="new")
    scores, _ = gates.arm_scores(case)
    reason = base.reason or (_PARTIAL if partial else None if scores.planned else "The case has no score.")
    if reason:
        return CaseChange(status="not_comparable", reason=reason)
    base_score = mean(base.scores)
    change = CaseChange(
        status="within_noise", base_score=base_score, change=difference(mean(scores.planned), base_score)
    )
    if gates.has_regressed(scores, base.scores):
        change.status = "regressed"
    elif noise.has_dropped(scores.planned, base.scores):
        change.status = "improved"
    elif change.change == 0:
        change.status = "unchanged"
    return change


def compare_suite(document: ResultDocument) -> list[GateFailure]:
    """Fills `document.base` from the cases' changes, and returns the suite's regression if that is a failed gate."""
    comparison = document.base
    if comparison is None:
        return []
    changes = [(case, case.verdict.change) for case in document.cases if case.verdict.change]
    comparison.new_cases = [case.name for case, change in changes if change.status == "new"]
    compared = [(case, change.change) for case, change in changes if change.change is not None]
    if not compared:
        reasons = Counter(change.reason for _, change in changes if change.reason)
        fallback = comparison.reason or "No case is in both results."
        comparison.status, comparison.change = "not_comparable", None
        comparison.reason = reasons.most_common(1)[0][0] if reasons else fallback
        return []
    comparison.reason, comparison.change = None, difference(mean(change for _, change in compared), 0)
    comparison.status = _suite_status([case for case, _ in compared])
    if comparison.status != "regressed" or not document.suite.fail_on_regression:
        return []
    message = f"The mean score of {count(len(compared), 'case')} fell by {-comparison.change:.2f} from the base."
    return [GateFailure(gate="regression", message=message)]


def _moved_from(case: CaseResult, names: Mapping[str, str]) -> str | None:
    """A case that was moved to another folder is known by its name."""
    namesakes = [folder for folder, name in names.items() if name == case.name]
    return namesakes[0] if len(namesakes) == 1 else None


def _suite_status(cases: list[CaseResult]) -> Literal["unchanged", "within_noise", "improved", "regressed"]:
    # Runs reused from the base were not drawn again, so they add no noise for a real drop to hide in.
    resampled = [
        (case.base.scores, graded_scores(case.arms.with_))
        for case in cases
        if case.base and _has_new_samples(case, case.base)
    ]
    z = noise.drop_z(resampled)
    if abs(z) >= noise.Z:
        return "regressed" if z > 0 else "improved"
    return "within_noise" if any(difference(mean(before), mean(after)) for before, after in resampled) else "unchanged"


def _has_new_samples(case: CaseResult, base: CaseBase) -> bool:
    """False only if every run has the replies and the score of one of the base's."""
    samples = [run.sample for run in case.arms.with_]
    ours = Counter(zip(samples, scores_of(case.arms.with_), strict=False))
    return None in samples or ours != Counter(zip(base.samples, base.scores, strict=False))
