"""The one grader of a routing query. The loader makes it, so it is not among the types that authors write."""

from collections.abc import Mapping
from typing import Any

from evalgate.formats.skill_choices import skills_chosen
from evalgate.graders.base import Grade, GraderSpec
from evalgate.graders.evidence import GradingContext
from evalgate.text import listed


class ChoiceGrader(GraderSpec):
    """Passes if the agent chose one of the `accepted` skills, where there are any, and none of the `unwanted`."""

    name: str = "routing"
    type: str = "choice"
    accepted: tuple[str, ...]
    unwanted: frozenset[str]
    listed_names: Mapping[str, str]

    async def grade(self, context: GradingContext) -> Grade:
        chosen = skills_chosen(context.evidence.trace, self.listed_names)
        passed = self.unwanted.isdisjoint(chosen) and (not self.accepted or not set(self.accepted).isdisjoint(chosen))
        return Grade(passed, f"taken by {listed(chosen) or 'no skill'}")

    def config(self) -> dict[str, Any]:
        """Without the plugin's other skills, so that adding one does not count as editing the query."""
        return {"accepted": self.accepted}
