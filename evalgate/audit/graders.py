"""Finds the graders that tell nothing about the plugin."""

import json

from evalgate.audit.document import WeakGrader, Weakness
from evalgate.audit.known_answers import as_evidence, grade, is_reply, name_grader
from evalgate.audit.past_runs import CaseRuns, PastRuns
from evalgate.graders.evidence import FileTarget
from evalgate.graders.registry import Grader
from evalgate.results.document import Run
from evalgate.suite.model import Case, Suite
from evalgate.tasks import together


async def weak_graders(suite: Suite, past: PastRuns) -> list[WeakGrader]:
    graders = [(case, grader) for case in suite.cases for grader in case.graders]
    found = await together(_weaknesses(case, grader, past.get(case)) for case, grader in graders)
    return [
        WeakGrader(**dict(name_grader(case, grader, suite.root)), reasons=reasons)
        for (case, grader), reasons in zip(graders, found, strict=True)
        if reasons
    ]


async def _weaknesses(case: Case, grader: Grader, runs: CaseRuns | None) -> list[Weakness]:
    # Where the plugin must stay out of the way, both arms are meant to pass.
    is_idle = runs and not case.must_not_trigger and _always_passes(grader, runs)
    found: list[Weakness] = ["always_passes"] if is_idle else []
    target = grader.graded_target
    is_answer = is_reply(target) or target == "replies" or isinstance(target, FileTarget)
    # In a scripted case, no model answers.
    if target and is_answer and not (grader.calls_a_judge or case.steps):
        if (await grade(case, grader, as_evidence(target, ""))).passed:
            found.append("passes_on_empty")
        elif (await grade(case, grader, as_evidence(target, case.prompt))).passed:
            found.append("matches_prompt")
    return found


def _always_passes(grader: Grader, runs: CaseRuns) -> bool:
    def passes_in_all(arm: list[Run]) -> bool:
        results = [result for run in arm for result in run.graders if result.name == grader.name]
        return bool(results) and all(result.passed for result in results)

    if not (passes_in_all(runs.without) and passes_in_all(runs.with_plugin)):
        return False
    # Runs say nothing of a grader that has been edited since.
    earlier = next((each.config for each in runs.graders if each.name == grader.name), {})
    return all(earlier.get(key, value) == value for key, value in json.loads(json.dumps(grader.config())).items())
