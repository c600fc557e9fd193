"""Gathers why a case's runs fell short, so that a reason which repeats is given once."""

from collections import Counter
from dataclasses import dataclass

from evalgate.reports.cases import PARTIAL_REASONS, arm_runs
from evalgate.results.document import CaseResult, GraderResult, Run
from evalgate.results.scores import case_runs
from evalgate.text import count


@dataclass(frozen=True)
class GraderMiss:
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


def grader_misses(case: CaseResult) -> list[GraderMiss]:
    """The graders that failed with the plugin, the one that lost the most score first."""
    results: dict[str, list[GraderResult]] = {}
    for run in arm_runs(case, "with"):
        for result in run.graders if run.status == "graded" else []:
            if not result.skipped:
                results.setdefault(result.name, []).append(result)
    misses = [_miss(case, verdicts) for verdicts in results.values() if not all(each.passed for each in verdicts)]
    return sorted(misses, key=lambda miss: (not miss.scored, -miss.weight * miss.failed))


def _miss(case: CaseResult, results: list[GraderResult]) -> GraderMiss:
    first = results[0]
    failures = [result for result in results if not result.passed]
    reasons = Counter(reason for result in failures for reason in _reasons(result))
    declared = next((grader for grader in case.graders if grader.name == first.name and grader.file), None)
    return GraderMiss(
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
    """Such as "2 runs: timed out after 300s", the commonest first."""
    runs = case_runs(case)
    found = Counter(filter(None, map(run_trouble, runs)))
    lines = [f"{count(times, 'run')}: {trouble}" for trouble, times in found.most_common()]
    if hosts := sorted({host for run in runs for host in run.refused_hosts}):
        lines.append(f"Refused hosts: {', '.join(hosts)}.")
    return lines


def chief_reason(case: CaseResult) -> str:
    """A with-arm run's error, or else the heaviest failing grader."""
    if trouble := next(filter(None, map(run_trouble, case.arms.with_)), ""):
        return trouble
    return next((": ".join([miss.name, *miss.reasons[:1]]) for miss in grader_misses(case)), "")


def explanation(case: CaseResult) -> list[str]:
    """Everything that is known of why a case did not pass, a line each."""
    lines = [failure.summary for failure in case.verdict.failures] + troubles(case)
    for miss in grader_misses(case):
        lines += [f"{miss.name} {miss.tally}", *(f"  {reason}" for reason in miss.reasons[:3])]
    return lines + [finding.message for finding in case.verdict.findings]
