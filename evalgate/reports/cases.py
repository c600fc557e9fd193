"""What every report says of one case and of why its runs fell short, in plain text that each format escapes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from evalgate.errors import PartialReason
from evalgate.reports import figures
from evalgate.results.document import Arm, CaseResult, GraderResult, Run
from evalgate.results.scores import (
    case_runs,
    is_scripted,
    is_slash_command,
    mean,
    reaches,
    runs_with_plugin,
    runs_without_plugin,
)
from evalgate.text import FAULT_WORDS, count

PARTIAL_REASONS: dict[PartialReason, str] = {
    "interrupted": "interrupted",
    "auth_failed": "authentication failed",
    "cost_ceiling": "cost cap reached",
    "provider_error": "provider error",
    "sandbox_error": "sandbox error",
    "not_recorded": "no recording",
    "missing_shard": "missing shard",
    "deadline": "deadline reached",
    "machine_overloaded": "machine overloaded",
    "judge_refused": "the judge refused",
    "query_timed_out": "a routing query timed out",
    "internal_error": "a bug in evalgate",
}
CHANGES = {
    "unchanged": "unchanged",
    "within_noise": "within noise",
    "improved": "improved",
    "regressed": "regressed",
    "new": "new",
    "not_comparable": "not comparable",
}
_URGENCY = {"failed": 0, "incomplete": 1, "passed": 2, "skipped": 3}


@dataclass(frozen=True)
class FailedGrader:
    """A grader that failed in some of a case's runs with the plugin, and its reasons."""

    name: str
    failed: int
    graded: int
    scored: bool
    weight: float
    # The commonest first.
    reasons: list[str]
    file: str | None
    line: int | None

    @property
    def tally(self) -> str:
        return f"failed {self.failed} of {count(self.graded, 'run')}" + ("" if self.scored else " (not scored)")


def worst_first(cases: list[CaseResult]) -> list[CaseResult]:
    """Among incomplete cases, those with a failure so far come first, and those that never ran last."""

    def rank(case: CaseResult) -> tuple[int, bool, bool, float, float]:
        means = case.aggregates
        troubled = passed_with_warnings(case) or bool(what_failed(case))
        return _URGENCY[case.verdict.status], not troubled, never_ran(case), means.score or 0, means.delta or 0

    return sorted(cases, key=rank)


def never_ran(case: CaseResult) -> bool:
    return all(run.status == "unscored" for run in case.arms.with_)


def what_failed(case: CaseResult) -> str:
    """The failed gates with the earlier score, or else how an incomplete case stands. Empty if nothing failed."""
    if failures := case.verdict.failures:
        gates = {failure.gate for failure in failures}
        earlier = [_earlier_score(case)] if gates & {"threshold", "min_delta"} and "regression" not in gates else []
        return " ".join(filter(None, [*(failure.summary for failure in failures), *earlier]))
    scores = [run.score or 0 for run in arm_runs(case, "with") if run.status == "graded"]
    if case.verdict.status != "incomplete" or not scores or reaches(mean(scores), case.threshold):
        return ""
    # A count and not a mean, which would pass for the case's score.
    short = sum(not reaches(score, case.threshold) for score in scores)
    so_far = f"{short} of {count(len(scores), 'finished run')} scored below {case.threshold:g}, the threshold."
    return f"{so_far} {_earlier_score(case)}".strip()


def _earlier_score(case: CaseResult) -> str:
    if case.base and case.base.scores:
        return f"The base scored {figures.score(mean(case.base.scores))}."
    if case.history and (scores := case.history.scores):
        return f"It scored {figures.score(mean(scores))} over its last {count(len(scores), 'run')} in the history."
    return ""


def needs_attention(case: CaseResult) -> bool:
    return case.verdict.status in ("failed", "incomplete")


def passed_with_warnings(case: CaseResult) -> bool:
    """It passed, but as a flake, under loosened gates, on a run that was cut short, or with a failed hook or server."""
    troubled = any(ending(run) or run.plugin_faults for run in arm_runs(case, "with"))
    forgiven = bool(case.verdict.flaky and case.verdict.flaky.forgiven)
    return case.verdict.status == "passed" and (troubled or forgiven or _is_loosened(case))


def is_as_in_base(case: CaseResult) -> bool:
    change = case.verdict.change
    return bool(change and change.status == "unchanged" and not (case.base and case.base.is_new))


def _is_loosened(case: CaseResult) -> bool:
    return bool(case.base and any(each.needed is not False for each in case.base.loosened))


def arm_runs(case: CaseResult, arm: Arm) -> list[Run]:
    """An arm's planned runs, then its confirmation runs."""
    return runs_with_plugin(case) if arm == "with" else runs_without_plugin(case)


def confirmed_score(case: CaseResult) -> str:
    """Such as "0.67, confirmed 8 of 9"."""
    return ", ".join(filter(None, (figures.score(case.aggregates.score), case.verdict.confirmation)))


def delta_remark(case: CaseResult) -> str:
    """Whether Δ is clear, or why a case has none among cases that do."""
    return "no baseline" if case.arms.without is None else figures.clarity(case.aggregates.delta_clear)


def change_from_base(case: CaseResult) -> tuple[str, str]:
    """A figure and a remark, such as ("-0.33", "within noise"), or else one word alone, such as ("new", "")."""
    change = case.verdict.change
    if change is None:
        return "", ""
    if change.change is None or change.status in ("unchanged", "new", "not_comparable"):
        return CHANGES[change.status], ""
    return figures.signed(change.change), CHANGES[change.status]


def flags(case: CaseResult) -> list[str]:
    """A few words for each thing that the score alone would hide.

    A count is of all runs with the plugin, those that confirm too, unless it says otherwise.
    """
    if case.verdict.status == "skipped":
        return ["skipped"]
    graded = [run for run in case.arms.with_ if run.status == "graded"]
    loosened = ["gates loosened"] if _is_loosened(case) else []
    return [
        *loosened,
        *_missing(case),
        *_faults(case),
        *_instability(case, graded),
        *_firing(case, graded),
        *_run_problems(case),
    ]


def _missing(case: CaseResult) -> Iterator[str]:
    runs = case_runs(case)
    both = " (both arms)" if case.arms.without else ""
    unscored = [run for run in runs if run.status == "unscored"]
    if unscored:
        unrecorded = all(run.unscored_reason == "not_recorded" for run in unscored)
        yield f"{len(unscored)}/{len(runs)} runs {'not evaluated' if unrecorded else 'unscored'}{both}"
    if unstarted := sum(run.status == "failed_to_start" for run in runs):
        yield f"{unstarted}/{len(runs)} runs failed to start{both}"


def _faults(case: CaseResult) -> Iterator[str]:
    runs = arm_runs(case, "with")
    for kind, (noun, happened) in FAULT_WORDS.items():
        if times := sum(any(fault.kind == kind for fault in run.plugin_faults) for run in runs):
            yield f"{noun} {happened} {times}/{len(runs)}"


def _instability(case: CaseResult, graded: list[Run]) -> Iterator[str]:
    passed = sum(run.passed for run in graded)
    if flaky := case.verdict.flaky:
        yield f"flaky: {figures.percent(flaky.rate)} of {flaky.runs} runs"
    elif case.aggregates.score is not None and 0 < passed < len(graded):
        yield f"unstable: {passed}/{len(graded)}{_planned(case)} passed"


def _firing(case: CaseResult, graded: list[Run]) -> Iterator[str]:
    fired = sum(bool(run.skills_fired) for run in graded)
    expected = 0 if case.must_not_trigger else len(graded)
    # A slash command or a script leaves the model no choice of skill.
    has_choice = not (is_slash_command(case) or is_scripted(case))
    if case.aggregates.firing_rate is not None and fired != expected and has_choice:
        yield f"fired {fired}/{len(graded)}{_planned(case)}" + (" but must not" if case.must_not_trigger else "")


def _planned(case: CaseResult) -> str:
    """Follows a count that, like the score, leaves out confirmation runs."""
    return " planned runs" if case.confirmation_runs and case.confirmation_runs.with_ else ""


def _run_problems(case: CaseResult) -> Iterator[str]:
    # The baseline's timeouts and aborts are named too, since they raise Δ.
    ours = arm_runs(case, "with")
    for suffix, runs in (("", ours), (f" without the {case.under_test}", arm_runs(case, "without"))):
        endings = Counter(ending(run) for run in runs if run.status == "graded")
        yield from (f"{words} {times}/{len(runs)}{suffix}" for words, times in endings.items() if words)
    # A script that passed meant its calls to end as they did.
    unexpected = [run for run in ours if not (run.source == "scripted" and run.passed)]
    if failed := [run.failed_tool_calls for run in unexpected if run.failed_tool_calls]:
        yield f"{count(sum(failed), 'failed tool call')} in {len(failed)}/{len(ours)} runs"
    if hosts := {host for run in case_runs(case) for host in run.refused_hosts}:
        yield count(len(hosts), "refused host")


def ending(run: Run) -> str:
    """How a graded run was cut short, if it was."""
    if run.aborted:
        return "aborted"
    return {"timeout": "timed out", "max_turns": "hit the turn limit", None: ""}[run.limit_hit]


def failed_graders(case: CaseResult) -> list[FailedGrader]:
    """The graders that failed with the plugin, the one that lost the most score first."""
    results: dict[str, list[GraderResult]] = {}
    for run in arm_runs(case, "with"):
        for result in run.graders if run.status == "graded" else []:
            if not result.skipped:
                results.setdefault(result.name, []).append(result)
    misses = [
        _failed_grader(case, verdicts) for verdicts in results.values() if not all(each.passed for each in verdicts)
    ]
    return sorted(misses, key=lambda miss: (not miss.scored, -miss.weight * miss.failed))


def _failed_grader(case: CaseResult, results: list[GraderResult]) -> FailedGrader:
    first = results[0]
    failures = [result for result in results if not result.passed]
    reasons = Counter(reason for result in failures for reason in _reasons(result))
    declared = next((grader for grader in case.graders if grader.name == first.name and grader.file), None)
    return FailedGrader(
        name=first.name,
        failed=len(failures),
        graded=len(results),
        scored=first.scored,
        weight=first.weight,
        reasons=[reason for reason, _ in reasons.most_common()],
        file=declared.file if declared else case.file,
        line=declared.line if declared else None,
    )


def _reasons(result: GraderResult) -> list[str]:
    """What the judge said when it voted against, or else the grader's own explanation."""
    votes = zip(result.judge_votes or [], result.judge_reasons or [], strict=False)
    against = [f"Judge: {reason}" for passed, reason in votes if reason and not passed]
    return against or ([result.explanation] if result.explanation else [])


def run_trouble(run: Run) -> str:
    """What went wrong with a run apart from its graders, if anything did."""
    if run.aborted:
        return f"aborted by the mock {run.aborted.server}/{run.aborted.tool}: {run.aborted.reason}"
    if run.status == "unscored":
        return run.error or (PARTIAL_REASONS[run.unscored_reason] if run.unscored_reason else "unscored")
    return run.error or ""


def troubles(case: CaseResult) -> list[str]:
    """Such as "2 runs with the plugin and 1 without: timed out after 300s", the commonest first."""
    ours, theirs = (Counter(filter(None, map(run_trouble, arm_runs(case, arm)))) for arm in ("with", "without"))
    lines = [f"{_runs_by_arm(case, ours[text], theirs[text])}: {text}" for text, _ in (ours + theirs).most_common()]
    if hosts := sorted({host for run in case_runs(case) for host in run.refused_hosts}):
        lines.append(f"Refused hosts: {', '.join(hosts)}.")
    return lines


def _runs_by_arm(case: CaseResult, ours: int, theirs: int) -> str:
    if not case.arms.without:
        return count(ours, "run")
    if not ours:
        return f"{count(theirs, 'run')} without the {case.under_test}"
    return f"{count(ours, 'run')} with the {case.under_test}" + (f" and {theirs} without" if theirs else "")


def main_reason(case: CaseResult) -> str:
    """A with-arm run's error, or else the heaviest failing grader."""
    if trouble := next(filter(None, map(run_trouble, case.arms.with_)), ""):
        return trouble
    return next((": ".join([miss.name, *miss.reasons[:1]]) for miss in failed_graders(case)), "")


def explanation(case: CaseResult) -> list[str]:
    """Everything that is known of why a case did not pass, a line each."""
    lines = [failure.summary for failure in case.verdict.failures] + troubles(case)
    for miss in failed_graders(case):
        lines += [f"{miss.name} {miss.tally}", *(f"  {reason}" for reason in miss.reasons[:3])]
    return lines + [finding.message for finding in case.verdict.findings]


def judge_votes(result: GraderResult) -> Counter[tuple[bool, str]]:
    """How often the judge gave each verdict with each reason."""
    votes, reasons = result.judge_votes or [], result.judge_reasons or []
    return Counter(zip(votes, [*reasons, *[""] * len(votes)], strict=False)) if reasons else Counter()


def remark(result: GraderResult) -> str:
    """The explanation, without the tally and the deciding reason that the votes beneath it show."""
    if not (judge_votes(result) and result.explanation.startswith("judge votes: ")):
        return result.explanation
    return result.explanation.partition(". ")[2].removeprefix((result.judge_reasons or [""])[-1]).strip()
