"""Puts the judges' known answers to a judge model."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from evalgate.audit.document import Agreement
from evalgate.audit.known_answers import KnownAnswer, agreement, grade
from evalgate.engine.evaluator import Evaluator
from evalgate.errors import Unscored
from evalgate.graders.base import Grade
from evalgate.tasks import run_until, together

_AT_ONCE = 4


async def check_judges(
    evaluator: Evaluator, model: str, answers: Sequence[KnownAnswer], root: Path
) -> tuple[Agreement, Unscored | None]:
    """The agreement, and why an answer got no verdict if one did not. Votes are recorded, so a repeat is free."""
    grades: dict[int, Grade] = {}
    costs: list[float] = []
    failures: list[Unscored] = []
    room = asyncio.Semaphore(_AT_ONCE)

    async def check(index: int, answer: KnownAnswer) -> None:
        async with room:
            judge = evaluator.judge(may_record=True)
            try:
                grades[index] = await grade(answer.case, answer.grader, answer.evidence, judge)
            except Unscored as error:
                failures.append(error)
            finally:
                costs.append(judge.live_cost)
                evaluator.budget.close(judge.account, typical=False)

    checking = await run_until(together(check(*each) for each in enumerate(answers)), evaluator.stopped)
    if not checking.cancelled():
        checking.result()
    found = agreement([(answers[index], grades[index]) for index in sorted(grades)], root)
    found.model, found.unchecked, found.cost_usd = model, len(answers) - len(grades), sum(costs)
    return found, next(iter(failures), None)
