"""--judge-ties: has the judge compare the two versions' runs where their scores are equal."""

import asyncio
from pathlib import Path

from evalgate.engine.evaluator import Evaluator
from evalgate.errors import Unscored
from evalgate.formats.trace import Trace
from evalgate.graders.fitting import JUDGE_BYTES
from evalgate.graders.preference import prefer
from evalgate.graders.steps import steps
from evalgate.reports.cases import PARTIAL_REASONS
from evalgate.results.document import CaseResult, Preference, ResultDocument, Run
from evalgate.results.scores import model_results
from evalgate.secrets import Secrets
from evalgate.suite.model import Problem
from evalgate.tasks import together
from evalgate.text import shorten
from evalgate.verdict import pairs


async def judge_ties(evaluator: Evaluator, document: ResultDocument, folder: Path, secrets: Secrets) -> list[Problem]:
    """Sets the cases' `preferences`, from their planned runs. No gate rests on them, so a failure is a warning."""
    cases = [case for result in model_results(document) for case in result.cases]
    # A reason may quote what a run fetched, and others may be able to read the recordings.
    judge = evaluator.judge(may_record=not any(case.reaches_outside for case in cases))
    places = asyncio.Semaphore(evaluator.concurrency)

    async def compare(case: CaseResult, number: int, ours: Run, theirs: Run) -> Preference:
        criteria = [grader.grader_markdown for grader in case.graders if grader.grader_markdown]
        async with places:
            # A later batch gets shorter previews, which must not make its files look poorer.
            cut = (file.preview for file in (*ours.files, *theirs.files) if file.preview and file.preview[-1] == "…")
            longest = min(map(len, cut), default=JUDGE_BYTES)
            results = _result(case, ours, folder, longest), _result(case, theirs, folder, longest)
            choice = await prefer(case.prompt_markdown, criteria, *results, judge)
        return Preference(run=number, outcome=choice.outcome, reason=secrets.redact_excerpts(choice.reason))

    ties = [
        (case, number, ours, theirs)
        for case in cases
        for number, (ours, theirs) in enumerate(pairs.pairs_of(case)[: len(case.arms.with_)], 1)
        if ours.score == theirs.score and not pairs.is_shared(ours, theirs)
    ]
    try:
        preferences = await together(compare(*tie) for tie in ties)
    except Unscored as error:
        # The error's own text may quote the judge, and so a run that is withheld.
        cause = PARTIAL_REASONS[error.reason]
        return [Problem("warning", f"The judge did not compare the runs with equal scores ({cause}).")]
    finally:
        evaluator.budget.close(judge.account, typical=False)
    for (case, *_), preference in zip(ties, preferences, strict=True):
        case.preferences = [*(case.preferences or ()), preference]
    return []


def _result(case: CaseResult, run: Run, folder: Path, longest_file: int) -> str:
    """What the run produced. Its steps show the plugin's own text, so they come only if the criteria are about them."""
    trace = Trace((folder / run.trace_path).read_text(encoding="utf-8"))
    parts = [f"The final reply:\n{trace.last_message}"]
    parts += [
        f"The new file {file.path}, of {file.size:,} bytes:\n{shorten(file.preview or '', longest_file)}"
        for file in run.files
    ]
    judged = [grader for grader in case.graders if grader.grader_markdown]
    if any(grader.config.get("focus") != "last_message" for grader in judged):
        parts.append("The steps:\n" + "\n".join(steps(trace.events)))
    return "\n\n".join(parts)
