"""The change from the base, for each case and for the suite."""

from collections import Counter
from collections.abc import Mapping

from evalgate.results.document import (
    Answer,
    BaseComparison,
    CaseBase,
    CaseChange,
    CaseResult,
    GateFailure,
    ResultDocument,
    SuiteInfo,
)
from evalgate.results.exit_code import is_shard, load_errors
from evalgate.results.scores import difference, graded_scores, is_scripted, is_unchanged, mean, mean_summary, scores_of
from evalgate.text import count
from evalgate.verdict import flakes, gates, loosening, noise, pairs
from evalgate.verdict.comparability import against_base, base_mismatch, result_bases

_PARTIAL = "This result is partial."


def attach_base(document: ResultDocument, base: ResultDocument) -> None:
    """Copies into the document all that comparing needs."""
    bases = result_bases(document, base)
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


def attach_against(document: ResultDocument) -> None:
    """Makes the other version's runs the base of the cases that have them."""
    against = document.suite.against
    cases = [case for case in document.cases if case.against_runs is not None]
    if not (against and cases):
        return
    for case in cases:
        case.base = against_base(case)
    document.base = document.base or BaseComparison(status="not_comparable", commit=against.commit)
    if not against.only_missing:
        document.base.commit, document.base.started_at = against.commit, None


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


def case_change(case: CaseResult, suite: SuiteInfo, *, partial: bool) -> CaseChange | None:
    base, (scores, _) = case.base, gates.arm_scores(case)
    past = gates.history_as_base(case, base)
    regressed = not partial and gates.has_regressed(case, suite, base)
    if regressed and past:
        return CaseChange(status="regressed", base_score=mean(past), change=difference(mean(scores.all), mean(past)))
    if base is None:
        return None
    if not (base.scores or base.reason):
        return CaseChange(status="new")
    reason = _PARTIAL if partial else base.reason or (None if scores.planned else "The case has no score.")
    if reason:
        return CaseChange(status="not_comparable", reason=reason)
    paired = pairs.pairs_of(case)
    before = scores_of(theirs for _, theirs in paired) or base.scores
    after = scores_of(ours for ours, _ in paired) or scores.planned
    change = CaseChange(status="within_noise", base_score=mean(before), change=difference(mean(after), mean(before)))
    if paired:
        change.pairs, change.shared = len(paired), sum(pairs.is_shared(*pair) for pair in paired)
    if regressed:
        change.status = "regressed"
    elif change.change == 0:
        change.status = "unchanged"
    elif mean(after) > mean(before) and _has_improved(case, suite, base):
        change.status = "improved"
    return change


def compare_suite(document: ResultDocument) -> list[GateFailure]:
    """Fills `document.base` from the cases' changes, and returns the suite's regression if that is a failed gate."""
    comparison, suite = document.base, document.suite
    changes = [(case, case.verdict.change) for case in document.cases if case.verdict.change]
    compared = [(case, change.change) for case, change in changes if change.change is not None]
    if comparison is None:
        return _fall_from_history(document)
    comparison.new_cases = [
        case.name for case, change in changes if change.status == "new" or (case.base and case.base.is_new)
    ]
    if not compared:
        reasons = Counter(change.reason for _, change in changes if change.reason)
        fallback = comparison.reason or "No case is in both results."
        comparison.status, comparison.change, comparison.answer = "not_comparable", None, None
        comparison.reason = reasons.most_common(1)[0][0] if reasons else fallback
        return _fall_from_history(document)
    cases = [case for case, _ in compared]
    comparison.reason, comparison.change = None, difference(mean(change for _, change in compared), 0)
    answer, change = _suite_answer(cases, suite)
    if answer in ("better", "worse"):
        comparison.status = "improved" if answer == "better" else "regressed"
        comparison.change = comparison.change if change is None else change
    else:
        comparison.status = "within_noise" if any(change for _, change in compared) else "unchanged"
    comparison.answer = _with_single_cases(answer, cases, suite)
    is_unsure = any(change.status == "not_comparable" for _, change in changes) or (
        suite.against and suite.against.borrowed
    )
    if comparison.answer == "same" and is_unsure:
        comparison.answer = "undecided"
    _add_summaries(comparison, cases)
    if comparison.status != "regressed" or not suite.fail_on_regression:
        return []
    message = f"The mean score of {count(len(compared), 'case')} fell by {-comparison.change:.2f} from the base."
    return [GateFailure(gate="regression", message=message)]


def include_routing(document: ResultDocument) -> None:
    """Routing that clearly changed counts in the answer as one case would."""
    change, against = document.routing and document.routing.change, document.suite.against
    if not change or change.status == "not_comparable":
        return
    comparison = document.base = document.base or BaseComparison(
        status=change.status, commit=against and against.commit
    )
    if not document.cases:
        comparison.status, comparison.reason = change.status, None
        comparison.answer = "undecided" if against and against.borrowed else "same"
    # Other shards may have gained what this one lost.
    status = "within_noise" if is_shard(document) else change.status
    if status == "regressed":
        comparison.answer = "worse"
    elif status == "improved" and comparison.answer != "worse":
        comparison.answer = "better"
    elif comparison.answer == "same" and (change.lost or change.gained):
        comparison.answer = "undecided"


def _fall_from_history(document: ResultDocument) -> list[GateFailure]:
    """Where no base compares, the history is all that the regression gate has."""
    if document.partial or not (document.suite.fail_on_regression and flakes.have_fallen_together(document.cases)):
        return []
    return [GateFailure(gate="regression", message="The suite's mean score fell from that of its history.")]


def _has_improved(case: CaseResult, suite: SuiteInfo, base: CaseBase) -> bool:
    if is_scripted(case):
        return True
    if gates.is_paired(case, suite):
        return pairs.case_shift(pairs.differences(case), suite) > 0
    planned = graded_scores(case.arms.with_)
    if past := gates.history_as_base(case, base):
        return flakes.has_risen(past, planned, suite)
    return noise.has_dropped(planned, base.scores)


def _moved_from(case: CaseResult, names: Mapping[str, str]) -> str | None:
    """A case that was moved to another folder is known by its name."""
    namesakes = [folder for folder, name in names.items() if name == case.name]
    return namesakes[0] if len(namesakes) == 1 else None


def _suite_answer(cases: list[CaseResult], suite: SuiteInfo) -> tuple[Answer, float | None]:
    """The answer for the mean, and the change that it rests on if that is not the mean of the cases' changes."""
    # Runs reused from the base were not drawn again, so they add no noise for a real drop to hide in.
    reached = [case for case in cases if not (is_unchanged(case, case.base) or is_scripted(case))]
    if not reached:
        return "same", None
    if suite.against and not suite.against.only_missing and all(gates.is_paired(case, suite) for case in reached):
        return pairs.answer([found for case in reached if (found := pairs.differences(case))], suite.margin), None
    pasts = [gates.history_as_base(case, case.base) for case in reached]
    befores = [past or (case.base.scores if case.base else []) for case, past in zip(reached, pasts, strict=True)]
    scores = [gates.arm_scores(case)[0] for case in reached]
    planned, every = [each.planned for each in scores], [each.all for each in scores]

    def change(afters: list[list[float]]) -> float:
        return (sum(map(mean, afters)) - sum(map(mean, befores))) / len(cases)

    if not any(pasts):
        if abs(z := noise.drop_z(zip(befores, planned, strict=True))) >= noise.Z:
            return "worse" if z > 0 else "better", None
    elif flakes.have_dropped(zip(befores, every, strict=True)):
        return "worse", change(every)
    # Confirmation runs follow only misses, so they would flatter a rise.
    elif flakes.have_dropped(zip(planned, befores, strict=True)):
        return "better", change(planned)
    interval = noise.delta_interval(planned, befores)
    return "same" if -suite.margin < interval.low and interval.high < suite.margin else "undecided", None


def _with_single_cases(of_mean: Answer, cases: list[CaseResult], suite: SuiteInfo) -> Answer:
    """One case that regressed makes a change worse, whatever the others gain."""
    statuses = [(case, case.verdict.change.status) for case in cases if case.verdict.change]
    if any(status == "regressed" for _, status in statuses):
        return "worse"
    if of_mean in ("better", "worse"):
        return of_mean
    # Only the test of pairs allows for the number of cases, and a script leaves nothing to chance.
    if any(status == "improved" and (gates.is_paired(case, suite) or is_scripted(case)) for case, status in statuses):
        return "better"
    moved = any(pairs.may_have_moved(found, suite.margin) for found in map(pairs.differences, cases) if found)
    return "undecided" if moved else of_mean


def _add_summaries(comparison: BaseComparison, cases: list[CaseResult]) -> None:
    both = [(case.base and case.base.summary, case.aggregates.with_summary) for case in cases]
    known = [(before, after) for before, after in both if before and after]
    comparison.summary_before = mean_summary([before for before, _ in known])
    comparison.summary_after = mean_summary([after for _, after in known])
