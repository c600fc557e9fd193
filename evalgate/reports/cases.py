"""What every report says of one case, in plain text that each format escapes."""

from collections import Counter
from collections.abc import Iterator

from evalgate.errors import PartialReason
from evalgate.reports import figures
from evalgate.results.document import Arm, CaseResult, Run
from evalgate.results.scores import case_runs, is_slash_command
from evalgate.results.wording import FAULT_WORDS
from evalgate.text import count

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


def worst_first(cases: list[CaseResult]) -> list[CaseResult]:
    def rank(case: CaseResult) -> tuple[int, bool, float, float]:
        means = case.aggregates
        return _URGENCY[case.verdict.status], not is_shaky(case), means.score or 0, means.delta or 0

    return sorted(cases, key=rank)


def needs_attention(case: CaseResult) -> bool:
    return case.verdict.status in ("failed", "incomplete")


def is_shaky(case: CaseResult) -> bool:
    """It passed, but under loosened gates, on a run that was cut short, or with a hook or a server that failed."""
    troubled = any(ending(run) or run.plugin_faults for run in arm_runs(case, "with"))
    return case.verdict.status == "passed" and (troubled or _is_loosened(case))


def _is_loosened(case: CaseResult) -> bool:
    return bool(case.base and any(each.needed is not False for each in case.base.loosened))


def arm_runs(case: CaseResult, arm: Arm) -> list[Run]:
    """An arm's planned runs, then its confirmation runs."""
    groups = [case.arms, *([case.confirmation_runs] if case.confirmation_runs else [])]
    return [run for arms in groups for run in (arms.with_ if arm == "with" else arms.without or [])]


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
    """A few words for each thing that the score alone would hide."""
    if case.verdict.status == "skipped":
        return ["skipped"]
    graded = [run for run in case.arms.with_ if run.status == "graded"]
    loosened = ["gates loosened"] if _is_loosened(case) else []
    return [
        *loosened,
        *_missing(case),
        *_faults(case),
        *_steadiness(case, graded),
        *_firing(case, graded),
        *_mishaps(case),
    ]


def _missing(case: CaseResult) -> Iterator[str]:
    runs = case_runs(case)
    unscored = [run for run in runs if run.status == "unscored"]
    if unscored:
        unrecorded = all(run.unscored_reason == "not_recorded" for run in unscored)
        yield f"{len(unscored)}/{len(runs)} runs {'not evaluated' if unrecorded else 'unscored'}"
    if unstarted := sum(run.status == "failed_to_start" for run in runs):
        yield f"{unstarted}/{len(runs)} runs failed to start"


def _faults(case: CaseResult) -> Iterator[str]:
    runs = arm_runs(case, "with")
    for kind, (noun, happened) in FAULT_WORDS.items():
        if times := sum(any(fault.kind == kind for fault in run.plugin_faults) for run in runs):
            yield f"{noun} {happened} {times}/{len(runs)}"


def _steadiness(case: CaseResult, graded: list[Run]) -> Iterator[str]:
    passed = sum(run.passed for run in graded)
    if case.aggregates.score is not None and 0 < passed < len(graded):
        yield f"unstable: {passed}/{len(graded)} passed"


def _firing(case: CaseResult, graded: list[Run]) -> Iterator[str]:
    fired = sum(bool(run.skills_fired) for run in graded)
    expected = 0 if case.must_not_trigger else len(graded)
    if case.aggregates.firing_rate is not None and fired != expected and not is_slash_command(case):
        yield f"fired {fired}/{len(graded)}" + (" but must not" if case.must_not_trigger else "")


def _mishaps(case: CaseResult) -> Iterator[str]:
    # The baseline's timeouts and aborts are named too, since they raise Δ.
    for suffix, runs in (("", case.arms.with_), (" without the plugin", case.arms.without or [])):
        endings = Counter(ending(run) for run in runs if run.status == "graded")
        yield from (f"{words} {times}/{len(runs)}{suffix}" for words, times in endings.items() if words)
    if failed := sum(run.failed_tool_calls for run in case.arms.with_):
        yield count(failed, "failed tool call")
    if hosts := {host for run in case_runs(case) for host in run.refused_hosts}:
        yield count(len(hosts), "refused host")


def ending(run: Run) -> str:
    """How a graded run was cut short, if it was."""
    if run.aborted:
        return "aborted"
    return {"timeout": "timed out", "max_turns": "hit the turn limit", None: ""}[run.limit_hit]
