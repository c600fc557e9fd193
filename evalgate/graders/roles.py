"""Which of a case's graders count towards the score, in which arm."""

from dataclasses import dataclass

from evalgate.results.document import Arm
from evalgate.suite.baseline import is_with_only
from evalgate.suite.grader_specs import Grader, calls_a_judge
from evalgate.suite.model import Case


@dataclass(frozen=True)
class Role:
    """The part that one grader has in a run's score."""

    grader: Grader
    # Shown in the with-arm and not scored, since it cannot pass without the plugin.
    with_only: bool
    skipped: bool


def roles(case: Case, arm: Arm, free_only: bool) -> list[Role]:
    """The graders that a run of this arm reports, in the case's order."""
    running = [grader for grader in case.graders if not (free_only and calls_a_judge(grader))]
    # Where nothing else would be left to score, graders that need the plugin are scored after all.
    excluding = case.rules.two_arms and not all(is_with_only(grader, case.mocks) for grader in running)
    everyone = (
        Role(grader, excluding and is_with_only(grader, case.mocks), free_only and calls_a_judge(grader))
        for grader in case.graders
    )
    return [role for role in everyone if arm == "with" or not role.with_only]
