"""The driver of cases whose score can be known before the agent has finished."""

from dataclasses import dataclass
from typing import Self

from evalgate.drivers.base import Driver
from evalgate.formats.regex_pool import RegexFailure
from evalgate.formats.trace import Trace
from evalgate.graders.registry import Grader
from evalgate.suite.model import Case


@dataclass(frozen=True)
class UntilSettled(Driver):
    """Ends the run once no further turn could change any grader's verdict."""

    stops_early = True
    only_saves_turns = True

    graders: tuple[Grader, ...]

    def __repr__(self) -> str:
        """A stopped run is recorded with this, so it leaves out where the graders are and what they weigh."""
        return f"UntilSettled({sorted(repr((grader.type, grader.config())) for grader in self.graders)})"

    @classmethod
    def for_case(cls, case: Case) -> Self | None:
        # A later call to a mock can abort the run, which scores 0. A closing hook that cannot start fails the case.
        # A script costs nothing, so it is played to its end.
        if case.steps or case.mocks or any(plugin.has_closing_hooks for plugin in case.plugins):
            return None
        if case.rules.budget:
            # A budget is for the whole run.
            return None
        return cls(case.graders) if case.graders and all(grader.can_settle for grader in case.graders) else None

    async def is_decided(self, trace: Trace) -> bool:
        try:
            for grader in self.graders:
                if not await grader.is_settled(trace):
                    return False
        except RegexFailure:
            # Grading will meet it too, and report it.
            return False
        return True
