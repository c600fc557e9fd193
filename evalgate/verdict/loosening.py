"""Finds what is checked less strictly than in the base, and whether the result passes only because of it.

Gates are compared even where scores are not, since a change that loosens a gate often edits its case too.
"""

import math
from collections.abc import Iterator, Mapping

from evalgate.results.document import (
    Arms,
    CaseResult,
    GraderDefinition,
    Loosening,
    ResultDocument,
    Run,
    SuiteInfo,
)
from evalgate.results.exit_code import hook_failures
from evalgate.results.scores import TOLERANCE, reaches, scores_of
from evalgate.text import listed
from evalgate.verdict import budget
from evalgate.verdict.gates import unmet_gates

_REPORT_ONLY, _FAIL_ON_REGRESSION = "report-only", "fail-on-regression"
_CASE_GATES = ("threshold", "min_delta", "must_not_trigger", "allow_hook_failures")

# By gate: True if the base's rules fail it, and None if further runs might still have met it.
_FailedGates = Mapping[str, bool | None]


def suite_loosenings(suite: SuiteInfo, earlier: SuiteInfo) -> list[Loosening]:
    """`mark_needed` says later whether the first two were needed, since one shard cannot know."""
    found = []
    if suite.report_only and not earlier.report_only:
        found.append(Loosening(what=_REPORT_ONLY, old="off", new="on"))
    if earlier.fail_on_regression and not suite.fail_on_regression:
        found.append(Loosening(what=_FAIL_ON_REGRESSION, old="on", new="off"))
    if suite.free_only and not earlier.free_only:
        found.append(Loosening(what="free-only", old="off", new="on"))
    if dropped := [
        model for model in earlier.models or () if model not in (suite.models or [suite.model_override or ""])
    ]:
        found.append(Loosening(what=f"{listed(dropped)} removed from the models"))
    return found + narrowed_filters(suite, earlier)


def narrowed_filters(suite: SuiteInfo, earlier: SuiteInfo) -> list[Loosening]:
    filters = {"case": (earlier.case_filters, suite.case_filters), "tag": (earlier.tag_filters, suite.tag_filters)}
    return [
        Loosening(what=f"{name} filter", old=listed(old) or "none", new=listed(new))
        for name, (old, new) in filters.items()
        if new and not (old and set(old) <= set(new))
    ]


def mark_needed(document: ResultDocument) -> None:
    """Says whether the suite's own loosenings were needed, for a document that has its verdict."""
    if not (base := document.base):
        return
    changes = [base, *(case.verdict.change for case in document.cases)]
    needed = {
        _REPORT_ONLY: document.verdict.status == "failed",
        _FAIL_ON_REGRESSION: any(change and change.status == "regressed" for change in changes),
    }
    base.loosened = [each.model_copy(update={"needed": needed.get(each.what)}) for each in base.loosened]


def case_loosenings(case: CaseResult, earlier: CaseResult, suite: SuiteInfo) -> list[Loosening]:
    """For a case that has all of its runs."""
    strict = case.model_copy(update={name: getattr(earlier, name) for name in _CASE_GATES})
    weights = _scored_weights(case, earlier)
    if weights != _scored_weights(case, case):
        strict.arms = _rescored(case.arms, weights)
        strict.confirmation_runs = case.confirmation_runs and _rescored(case.confirmation_runs, weights)
    failed: dict[str, bool | None] = {failure.gate: True for failure in hook_failures(strict)}
    failed |= {
        gate.failure.gate: None if gate.undecided else True for gate in unmet_gates(strict, suite, None) if gate.failure
    }
    inflated = sum(scores_of(case.arms.with_)) > sum(scores_of(strict.arms.with_)) + TOLERANCE
    gates = [*_gates(case, earlier, failed), *budget.loosenings(case, earlier)]
    return [*gates, *_graders(case, earlier, failed, inflated=inflated)]


def edited_graders(case: CaseResult, earlier: CaseResult) -> list[str]:
    """Those that now ask something else, where nothing tells whether that is more or less."""
    if earlier.fingerprint in (None, case.fingerprint):
        return []
    return [
        new.name for old, new in _grader_pairs(case, earlier) if new and _what_it_checks(old) != _what_it_checks(new)
    ]


def _gates(case: CaseResult, earlier: CaseResult, failed: _FailedGates) -> Iterator[Loosening]:
    if case.threshold < earlier.threshold:
        yield _changed("threshold", earlier.threshold, case.threshold, failed.get("threshold", False))
    is_known = _has_known_baseline(case, earlier)
    has_no_delta = case.arms.without is None and not is_known
    if earlier.min_delta is not None and not is_known:
        # Without a baseline, nobody knows whether the old minimum is met.
        needed = None if has_no_delta and earlier.arms.without else failed.get("min_delta", False)
        if case.min_delta is None or case.min_delta < earlier.min_delta:
            yield _changed("min_delta", earlier.min_delta, case.min_delta, needed)
        if case.must_not_trigger and not earlier.must_not_trigger and earlier.min_delta > 0:
            yield _changed("must_not_trigger", "false", "true", needed)
    if has_no_delta and earlier.arms.without:
        yield _changed("ablation", "with-without", "none", False if earlier.min_delta is None else None)
    if case.allow_hook_failures and not earlier.allow_hook_failures:
        yield _changed("allow_hook_failures", "false", "true", failed.get("hook_not_started", False))
    if len(case.arms.with_) < len(earlier.arms.with_):
        yield _changed("runs", len(earlier.arms.with_), len(case.arms.with_), False)


def _has_known_baseline(case: CaseResult, earlier: CaseResult) -> bool:
    """A case that only checks that the plugin was used needs no baseline, and its threshold holds its minimum Δ."""
    checks_use = (
        grader.type in ("tool_used", "tool_order") or "mock_calls" in map(grader.config.get, ("target", "focus"))
        for grader in case.graders
    )
    without = set(scores_of(earlier.arms.without))
    if case.arms.without or not (case.graders and all(checks_use)) or len(without) != 1:
        return False
    return earlier.min_delta is None or reaches(case.threshold, min(1, without.pop() + earlier.min_delta))


def _graders(case: CaseResult, earlier: CaseResult, failed: _FailedGates, *, inflated: bool) -> Iterator[Loosening]:
    """`inflated` means that the runs score lower by the base's graders and weights."""
    outcomes = [failed[gate] for gate in ("threshold", "min_delta") if gate in failed]
    needed = (any(outcomes) or None) if outcomes and inflated else False
    pairs = _grader_pairs(case, earlier)
    ratios = [new.weight / old.weight for old, new in pairs if new and old.weight]
    reweighted = not all(math.isclose(ratio, ratios[0]) for ratio in ratios)
    for old, new in pairs:
        name = f"grader {listed([old.name])}"
        if new is None:
            yield Loosening(what=f"{name} removed")
            continue
        if new.name in _unscored(case) and old.name not in _unscored(earlier):
            yield Loosening(what=f"{name} no longer scored", needed=needed)
        # More weight for one grader is less for the others.
        if (new.weight < old.weight and (reweighted or inflated)) or (new.weight > old.weight and inflated):
            yield _changed(f"{name} weight", old.weight, new.weight, needed)
        if old.type == new.type == "tool_used":
            (old_min, old_max), (new_min, new_max) = _call_range(old), _call_range(new)
            if new_min < old_min:
                yield _changed(f"{name} min", old_min, new_min, None)
            if old_max is not None and (new_max is None or new_max > old_max):
                yield _changed(f"{name} max", old_max, new_max, None)
    # A grader that always passes dilutes those that fail.
    kept = {new.name for _, new in pairs if new}
    if needed is not False and (added := [grader.name for grader in case.graders if grader.name not in kept]):
        yield Loosening(what=f"grader {listed(added)} added, which lifts the score", needed=needed)


def _grader_pairs(case: CaseResult, earlier: CaseResult) -> list[tuple[GraderDefinition, GraderDefinition | None]]:
    """Each of the base's graders, with the one of its name or else the one that it was renamed to."""
    by_name = {grader.name: grader for grader in case.graders}
    old_names = {grader.name for grader in earlier.graders}
    fresh = [grader for grader in case.graders if grader.name not in old_names]
    return [
        (
            old,
            by_name.get(old.name) or next((new for new in fresh if _what_it_checks(new) == _what_it_checks(old)), None),
        )
        for old in earlier.graders
    ]


def _what_it_checks(grader: GraderDefinition) -> tuple[str, dict[str, object]]:
    """What a grader asks, without the options that are compared one by one."""
    return grader.type, {key: value for key, value in grader.config.items() if key not in ("arm", "min", "max")}


def _call_range(grader: GraderDefinition) -> tuple[float, float | None]:
    """The fewest and the most calls that a tool_used grader accepts."""
    least, most = (
        value if isinstance(value, int | float) else None for value in map(grader.config.get, ("min", "max"))
    )
    return (0 if most == 0 else 1) if least is None else least, most


def _unscored(case: CaseResult) -> set[str]:
    """The graders that are only shown."""
    return {result.name for run in case.arms.with_ for result in run.graders if result.with_only}


def _scored_weights(case: CaseResult, earlier: CaseResult) -> dict[str, float]:
    """The weights of the graders that `earlier` scored, under the names that they have in `case`."""
    unscored = _unscored(earlier)
    return {(new or old).name: old.weight for old, new in _grader_pairs(case, earlier) if old.name not in unscored}


def _rescored(arms: Arms, weights: Mapping[str, float]) -> Arms:
    def rescore(run: Run, *, if_not_run: bool) -> Run:
        """A grader that did not run gets the verdict that is best for the plugin."""
        verdicts = {result.name: result.passed for result in run.graders}
        skipped = {result.name for result in run.graders if result.skipped}
        counted = {name: weight for name, weight in weights.items() if name not in skipped}
        if not (verdicts and (total := sum(counted.values()))) or run.status != "graded":
            return run
        score = sum(weight for name, weight in counted.items() if verdicts.get(name, if_not_run)) / total
        return run.model_copy(update={"score": score})

    return arms.model_copy(
        update={
            "with_": [rescore(run, if_not_run=True) for run in arms.with_],
            "without": arms.without and [rescore(run, if_not_run=False) for run in arms.without],
        }
    )


def _changed(what: str, old: float | str, new: float | str | None, needed: bool | None) -> Loosening:
    before, after = (
        "off" if value is None else value if isinstance(value, str) else f"{value:g}" for value in (old, new)
    )
    return Loosening(what=what, old=before, new=after, needed=needed)
