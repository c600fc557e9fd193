"""Diagnoses a case whose prompt went to another skill than it expects."""

from collections import Counter
from collections.abc import Iterator

from evalgate.results.document import CaseResult, Run
from evalgate.text import listed


def rival_findings(case: CaseResult) -> Iterator[tuple[str, str]]:
    """As `diagnose` takes them: a kind and a line."""
    runs = case.arms.with_
    rivals = [_rivals(case, run) for run in runs]
    if names := [name for name, _ in Counter(name for each in rivals for name in each).most_common()]:
        took = f"{listed(names)} took the prompt in {sum(map(bool, rivals))}/{len(runs)} runs"
        yield "other_skill", f"{took}. If that is wrong, make the descriptions tell the skills apart."


def _rivals(case: CaseResult, run: Run) -> list[str]:
    """What a run chose, if it lacked a skill that it should have had."""
    expecting = {
        grader.name: str(grader.config.get("input_match") or "").replace("\\", "")
        for grader in case.graders
        if grader.type == "tool_used"
        and grader.config.get("tool") in ("Skill", "Agent")
        and grader.config.get("min") != 0
    }
    if expecting:
        lacked = any(result.name in expecting and not result.passed for result in run.graders)
    else:
        lacked = case.has_skills and not (run.passed or run.skills_fired or case.must_not_trigger)
    # A case may expect several skills, and those that did come are no rivals of the one that did not.
    met = [expecting[result.name] for result in run.graders if result.name in expecting and result.passed]
    chosen = run.skills_chosen or [] if lacked else []
    return [name for name in chosen if not any(name.rpartition(":")[2] in pattern for pattern in met)]
