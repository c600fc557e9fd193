"""Grades one run: which graders count, what each finds, and the score that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from evalgate.formats import regex_pool
from evalgate.graders.base import Grade, MissingEvidence
from evalgate.graders.evidence import Ask, Evidence, GradingContext, RunCommand
from evalgate.graders.registry import Grader
from evalgate.results.document import GraderResult
from evalgate.suite.known_baseline import is_with_only
from evalgate.suite.model import Case
from evalgate.tasks import together


@dataclass(frozen=True)
class Role:
    """A grader, and whether it counts towards a run's score."""

    grader: Grader
    # It cannot pass without the plugin, so runs with the plugin show it and no run scores it.
    with_only: bool
    # It calls a judge, and --free-only was given.
    skipped: bool


def roles(case: Case, *, has_plugins: bool, free_only: bool) -> list[Role]:
    """The graders that a run reports, in the case's order."""
    running = [grader for grader in case.graders if not (free_only and grader.calls_a_judge)]
    # Where nothing else would be left to score, graders that need the plugin are scored after all.
    excluding = case.rules.two_arms and not all(is_with_only(grader, case.mocks) for grader in running)
    everyone = (
        Role(grader, excluding and is_with_only(grader, case.mocks), free_only and grader.calls_a_judge)
        for grader in case.graders
    )
    return [role for role in everyone if has_plugins or not role.with_only]


async def grade_run(
    case: Case, evidence: Evidence, *, has_plugins: bool, ask: Ask, run_command: RunCommand, free_only: bool
) -> list[GraderResult]:
    """Raises Unscored when a judge or a sandbox fails, with no work left running."""
    context = GradingContext(evidence, case.path, ask, run_command)

    async def grade(role: Role) -> GraderResult:
        if role.skipped:
            return _result(role, Grade(False, "skipped by --free-only"))
        try:
            return _result(role, await role.grader.grade(context))
        except (MissingEvidence, regex_pool.RegexFailure) as error:
            return _result(role, Grade(False, str(error)))

    reported = roles(case, has_plugins=has_plugins, free_only=free_only)
    # Each command takes a sandbox of its own, so commands go last and one at a time.
    graded = iter(await together(grade(role) for role in reported if not role.grader.runs_a_command))
    return [await grade(role) if role.grader.runs_a_command else next(graded) for role in reported]


def _result(role: Role, grade: Grade) -> GraderResult:
    return GraderResult(
        name=role.grader.name,
        passed=grade.passed,
        weight=role.grader.weight,
        explanation=grade.explanation,
        with_only=role.with_only,
        scored=not (role.with_only or role.skipped),
        judge_votes=[vote.passed for vote in grade.votes] or None,
        evidence=grade.evidence,
        judge_reasons=[vote.reason for vote in grade.votes] or None,
        skipped=role.skipped or None,
    )


def run_score(results: Sequence[GraderResult]) -> float | None:
    """The weighted share of scored graders that passed, or None when no grader is scored."""
    # Weights are summed as the decimals that were typed, so that 0.7 and 0.1 make 0.8.
    weighted = [(Fraction(str(result.weight)), result.passed) for result in results if result.scored]
    if not weighted:
        return None
    return float(sum(weight for weight, passed in weighted if passed) / sum(weight for weight, _ in weighted))


def run_passed(results: Sequence[GraderResult]) -> bool:
    verdicts = [result.passed for result in results if result.scored]
    return bool(verdicts) and all(verdicts)
