"""Whether two results measured the same thing."""

from collections.abc import Collection, Mapping
from typing import Any

from evalgate.results.document import CaseBase, CaseResult, ResultDocument
from evalgate.results.exit_code import is_shard
from evalgate.results.scores import arm_summary, both_arms, graded_scores, measured_nothing, model_results, uses_of
from evalgate.text import one_line


def conditions(document: ResultDocument) -> dict[str, Any]:
    """What changes scores apart from the plugin and the cases, under the names that messages use."""
    suite = document.suite
    return {
        "suite": suite.path,
        "model": suite.model_override,
        "judge model": suite.judge_model,
        "scripted model": suite.scripted,
        "sandbox": suite.sandbox,
        "grants": sorted(suite.grants),
        "ablation": suite.ablation,
        "--free-only": suite.free_only,
    }


def first_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """Such as "model (opus, not sonnet)", where opus is theirs."""
    name = next((name for name in ours if ours[name] != theirs[name]), None)
    return name and f"{name} ({_shown(theirs[name])}, not {_shown(ours[name])})"


def same_models(first: Collection[str], second: Collection[str]) -> bool:
    """A subagent may add a model to one side, so only a swap is a change of model."""
    return set(first) <= set(second) or set(second) <= set(first)


def is_narrowed(document: ResultDocument) -> bool:
    """It ran only some of its suite's cases."""
    suite = document.suite
    return bool(suite.case_filters or suite.tag_filters) or is_shard(document)


def base_mismatch(document: ResultDocument, base: ResultDocument) -> str | None:
    if base.partial:
        return "The base is partial."
    if difference := first_difference(conditions(document), conditions(base)):
        return f"The base differs in {difference}."
    return "The base has no scores." if measured_nothing(base) else None


def case_bases(document: ResultDocument, base: ResultDocument | None) -> dict[str, CaseBase]:
    """By case dir. Runs of another version take the place of what an earlier result says."""
    bases = result_bases(document, base)
    return bases | {case.dir: against_base(case) for case in document.cases if case.against_runs is not None}


def against_base(case: CaseResult) -> CaseBase:
    """The base that the other version's runs make. What was found of the case's gates stays."""
    planned, earlier = (case.against_runs or [])[: len(case.arms.with_)], case.base
    scores = graded_scores(planned)
    lacking = f"The base lacks a working {case.under_test} for this case."
    reason = "The case has no score in the base." if planned else lacking
    return (earlier or CaseBase()).model_copy(
        update={
            "scores": scores,
            "samples": [run.sample for run in planned] if scores else [],
            "reason": None if scores else reason,
            "summary": arm_summary(planned),
            "uses": uses_of(planned),
            "is_new": (earlier and (earlier.is_new or not (earlier.scores or earlier.reason))) or None,
        }
    )


def result_for_model(base: ResultDocument | None, document: ResultDocument) -> ResultDocument | None:
    """Of a base with several models, the result of this document's model. Else the base, which then says why not."""
    results = model_results(base) if base else []
    return next((each for each in results if each.suite.model_override == document.suite.model_override), base)


def result_bases(document: ResultDocument, base: ResultDocument | None) -> dict[str, CaseBase]:
    """What an earlier result says of each case. Without one at hand, what the document holds of one stands."""
    if base is None:
        return {case.dir: case.base for case in document.cases if case.base}
    mismatch = base_mismatch(document, base)
    earlier = {case.dir: case for case in base.cases}
    absent = "The base ran only part of the suite, without this case." if is_narrowed(base) else None
    bases = {}
    for case in document.cases:
        if mismatch or case.dir not in earlier:
            bases[case.dir] = CaseBase(reason=mismatch or absent)
        else:
            bases[case.dir] = _case_base(case, earlier[case.dir])
    return bases


def _case_base(case: CaseResult, earlier: CaseResult) -> CaseBase:
    if case.fingerprint != earlier.fingerprint:
        return CaseBase(reason="The case was edited.")
    ours, theirs = case_conditions(case), case_conditions(earlier)
    if same_models(ours["served model"], theirs["served model"]):
        del ours["served model"]
    if difference := first_difference(ours, theirs):
        return CaseBase(reason=f"The base differs in {difference}.")
    if not (scores := graded_scores(earlier.arms.with_)):
        return CaseBase(reason="The case has no score in the base.")
    samples = [run.sample for run in earlier.arms.with_ if run.score is not None]
    runs = earlier.arms.with_
    return CaseBase(scores=scores, samples=samples, summary=arm_summary(runs), uses=uses_of(runs))


def case_conditions(case: CaseResult) -> dict[str, Any]:
    return {
        "model": case.model,
        "served model": sorted({model for run in both_arms(case.arms) for model in run.served_models}),
        "grants": sorted(case.grants),
        "ablation": "none" if case.arms.without is None else "with-without",
    }


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        value = " ".join(value) or "none"
    return "unset" if value is None else one_line(str(value), 80)
