"""Grades one run: which graders count, what each finds, and the score that follows."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from evalgate.formats import regex_pool
from evalgate.graders import checks
from evalgate.graders import registry as specs
from evalgate.graders.evidence import Ask, Evidence, Outcome, RunCommand, Ungradable
from evalgate.graders.judge import baseline_question, judge, llm_question
from evalgate.graders.registry import Grader, calls_a_judge
from evalgate.results.document import GraderResult
from evalgate.suite.baseline import is_with_only
from evalgate.suite.model import Case
from evalgate.tasks import together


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


@dataclass(frozen=True)
class Role:
    """The part that one grader has in a run's score."""

    grader: Grader
    # Shown in the with-arm and not scored, since it cannot pass without the plugin.
    with_only: bool
    skipped: bool


def roles(case: Case, *, has_plugins: bool, free_only: bool) -> list[Role]:
    """The graders that a run reports, in the case's order."""
    running = [grader for grader in case.graders if not (free_only and calls_a_judge(grader))]
    # Where nothing else would be left to score, graders that need the plugin are scored after all.
    excluding = case.rules.two_arms and not all(is_with_only(grader, case.mocks) for grader in running)
    everyone = (
        Role(grader, excluding and is_with_only(grader, case.mocks), free_only and calls_a_judge(grader))
        for grader in case.graders
    )
    return [role for role in everyone if has_plugins or not role.with_only]


async def grade_run(
    case: Case, evidence: Evidence, *, has_plugins: bool, ask: Ask, run_command: RunCommand, free_only: bool
) -> list[GraderResult]:
    """Raises Unscored when a judge or a sandbox fails, with no work left running."""

    async def grade(role: Role) -> GraderResult:
        if role.skipped:
            return _result(role, Outcome(False, "skipped by --free-only"))
        try:
            return _result(role, await _outcome(role.grader, case, evidence, ask, run_command))
        except (Ungradable, regex_pool.RegexFailure) as error:
            return _result(role, Outcome(False, str(error)))

    cast = roles(case, has_plugins=has_plugins, free_only=free_only)
    # Each command takes a sandbox of its own, so commands go last and one at a time.
    readers = iter(await together(grade(role) for role in cast if role.grader.type != "command"))
    return [await grade(role) if role.grader.type == "command" else next(readers) for role in cast]


async def _outcome(grader: specs.Grader, case: Case, evidence: Evidence, ask: Ask, run_command: RunCommand) -> Outcome:
    match grader:
        case specs.RegexGrader():
            return await checks.regex(grader, evidence)
        case specs.ToolUsedGrader():
            return await checks.tool_used(grader, evidence.trace)
        case specs.ToolOrderGrader():
            return await checks.tool_order(grader, evidence.trace)
        case specs.FileExistsGrader():
            return checks.file_exists(grader, evidence)
        case specs.LlmGrader():
            return await judge(await asyncio.to_thread(llm_question, grader, evidence), ask)
        case specs.BaselineGrader():
            return await judge(await asyncio.to_thread(baseline_question, grader, case.path, evidence), ask)
        case specs.CommandGrader():
            return await checks.command(grader, run_command)


def _result(role: Role, outcome: Outcome) -> GraderResult:
    return GraderResult(
        name=role.grader.name,
        passed=outcome.passed,
        weight=role.grader.weight,
        explanation=outcome.explanation,
        with_only=role.with_only,
        scored=not (role.with_only or role.skipped),
        judge_votes=[vote.passed for vote in outcome.votes] or None,
        evidence=outcome.evidence,
        judge_reasons=[vote.reason for vote in outcome.votes] or None,
        skipped=role.skipped or None,
    )
