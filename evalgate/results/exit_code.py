"""The exit-code contract: what makes a result partial, and how failed gates become a status and a code."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from evalgate.errors import PartialReason
from evalgate.results.document import CaseResult, Gate, GateFailure, PluginFault, ProblemInfo, ResultDocument, Verdict
from evalgate.results.scores import all_runs, case_runs, has_no_unscored_run, scores_of
from evalgate.text import count, listed, one_line

PARTIAL_CODE = 2
_SIGNAL_CODES = {"SIGINT": 130, "SIGTERM": 143}
_OF_ALL_MODELS = ("load_error", "no_cases", "coverage")
_SCORE_GATES = ("threshold", "min_delta", "regression", "budget", "precision", "recall", "coverage")
_CAUSES: dict[PartialReason, str] = {
    "interrupted": "The suite was interrupted. Run it again to finish it.",
    "auth_failed": "The provider refused the credential. Check the key and its balance.",
    "cost_ceiling": "The cap was reached. Raise --max-cost-usd, or run fewer cases.",
    "provider_error": "The provider kept failing, or its answers were of no use. See the errors of the unscored runs.",
    "sandbox_error": "A sandbox failed. See the errors of the unscored runs.",
    "not_recorded": "Some runs have no recording. Run with a credential and --cache use.",
    "missing_shard": "A shard is missing. Run it again, and merge all shards.",
    "deadline": "The deadline came first. Run again to go on from the recordings, or raise --deadline-minutes.",
    "machine_overloaded": "The machine was too busy, short of memory or asleep. Run again, or use a larger one.",
    "judge_refused": "The judge model refused to answer. Reword the criteria or the mock, or change --judge-model.",
    "query_timed_out": "A routing query kept timing out. Raise timeout_seconds in routing.yaml.",
    "internal_error": "evalgate hit a bug of its own. Please report it, with evalgate.log from the results folder.",
}


def suite_verdict(document: ResultDocument, more_failures: Sequence[GateFailure] = ()) -> Verdict:
    """For a document whose cases have their verdicts and whose `partial` is set."""
    failures = [*_load_failures(document), *more_failures, *_other_models_failures(document)]
    gates = {failure.gate for failure in failures}
    gates |= {failure.gate for case in document.cases for failure in case.verdict.failures}
    if document.partial:
        code = _SIGNAL_CODES.get(document.signal or "", PARTIAL_CODE)
        return Verdict(status="incomplete", exit_code=code, failures=failures)
    binding = gates.difference(_SCORE_GATES) if document.suite.report_only else gates
    return Verdict(status="failed" if gates else "passed", exit_code=1 if binding else 0, failures=failures)


def mark_partial(document: ResultDocument) -> None:
    """A signal comes first, then the reason that stopped the suite, then the commonest among unscored runs."""
    reasons: Counter[PartialReason] = Counter(
        run.unscored_reason or "sandbox_error" for run in all_runs(document) if run.status == "unscored"
    )
    reason = "interrupted" if document.signal else document.partial_reason
    if reason is None and reasons:
        reason = reasons.most_common(1)[0][0]
    if reason is None and (document.partial or not all(case.arms.with_ for case in document.cases)):
        reason = "interrupted"
    if reason and (not document.partial_message or document.partial_reason not in (None, reason)):
        document.partial_message = _CAUSES[reason]
    document.partial, document.partial_reason = reason is not None, reason


def case_status(
    case: CaseResult, failures: Sequence[GateFailure]
) -> Literal["passed", "failed", "incomplete", "skipped"]:
    if not case.arms.with_ or not has_no_unscored_run(case_runs(case)):
        return "incomplete"
    if failures:
        return "failed"
    return "passed" if scores_of(case.arms.with_) else "skipped"


def start_failures(case: CaseResult) -> list[GateFailure]:
    runs = [run for run in case_runs(case) if run.status == "failed_to_start"]
    if not runs:
        return []
    cause = one_line(runs[0].error or "no cause was given", 400)
    return [GateFailure(gate="failed_to_start", message=f"{count(len(runs), 'run')} failed to start: {cause}")]


def hook_failures(case: CaseResult) -> list[GateFailure]:
    if not (faults := fatal_faults(case)):
        return []
    lines = [f"The hook {listed(list(dict.fromkeys(fault.name for fault in faults)))} could not start."]
    for fault in {fault.name: fault for fault in faults}.values():
        lines += [one_line(fault.stderr, 1000), one_line(fault.fix or "", 1000)]
    return [GateFailure(gate="hook_not_started", message="\n".join(dict.fromkeys(filter(None, lines))))]


def fatal_faults(case: CaseResult) -> list[PluginFault]:
    """A hook that cannot start leaves its runs unguarded, so their scores do not speak for the plugin."""
    faults = (fault for run in case_runs(case) for fault in run.plugin_faults)
    return [] if case.allow_hook_failures else [fault for fault in faults if fault.kind == "hook_not_started"]


def threshold_failure(score: float, threshold: float, over: str = "") -> GateFailure:
    return GateFailure(gate="threshold", message=f"Score {below(score, threshold)}, the threshold{over}.")


def below(value: float, bar: float, sign: str = "") -> str:
    """Such as "0.50 is below 0.8", with enough digits to show that 0.667 is below 0.67."""
    digits = next((digits for digits in range(2, 9) if round(value, digits) < bar), 9)
    return f"{value:{sign}.{digits}f} is below {bar:{sign}g}"


def is_shard(document: ResultDocument) -> bool:
    return document.suite.shard is not None and document.suite.shard.total > 1


def load_errors(document: ResultDocument) -> list[ProblemInfo]:
    return [problem for problem in document.problems if problem.severity == "error"]


def failures_by_model(document: ResultDocument) -> list[GateFailure]:
    """The suite's failures for a report of several models: each names its model, and none sums up failed cases."""
    of_others = list(_other_models_failures(document))
    sums = [failure for other in document.other_models or () for failure in _failures_of_cases(other)]
    return [
        each if each in of_others or each.gate in _OF_ALL_MODELS else _on_model(document, each.gate, each.message)
        for each in document.verdict.failures
        if each not in sums
    ]


def _other_models_failures(document: ResultDocument) -> Iterator[GateFailure]:
    """With these, a reader of the first model's fields can tell why the check is red."""
    for other in document.other_models or ():
        yield from _failures_of_cases(other)
        yield from (_on_model(other, failure.gate, failure.message) for failure in other.verdict.failures)


def _failures_of_cases(other: ResultDocument) -> list[GateFailure]:
    names: dict[Gate, list[str]] = {}
    for case in other.cases:
        for failure in case.verdict.failures:
            names.setdefault(failure.gate, []).append(case.name)
    return [_on_model(other, gate, f"{listed(failed)} failed the gate `{gate}`.") for gate, failed in names.items()]


def _on_model(other: ResultDocument, gate: Gate, message: str) -> GateFailure:
    return GateFailure(gate=gate, message=f"On {listed([other.suite.model_override or ''])}: {message}")


def _load_failures(document: ResultDocument) -> list[GateFailure]:
    failures = []
    if errors := load_errors(document):
        first = one_line(": ".join(filter(None, [errors[0].file, errors[0].message])), 400)
        lead = "The suite has an error" if len(errors) == 1 else f"The suite has {len(errors):,} errors. The first"
        failures.append(GateFailure(gate="load_error", message=f"{lead}: {first}"))
    suite = document.suite
    empty_shard = is_shard(document) and suite.cases_found != 0
    if not (document.cases or document.routing or empty_shard or document.partial):
        filtered = suite.case_filters or suite.tag_filters
        step = "Check --case and --tag." if filtered else "`evalgate validate` lists the cases that load."
        failures.append(GateFailure(gate="no_cases", message=f"No case ran. {step}"))
    all_skipped = document.cases and all(case.verdict.status == "skipped" for case in document.cases)
    if all_skipped and not (is_shard(document) or document.routing):
        message = "--free-only skipped every case, so nothing was measured. Add a grader that needs no judge."
        failures.append(GateFailure(gate="no_cases", message=message))
    return failures
