"""Finds the runs that today's cases have already had: in the latest results, or else in the recordings."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.outputs import DOCUMENT_NAME
from evalgate.plan.samples import Samples
from evalgate.recordings.store import Store
from evalgate.results.document import GraderDefinition, ResultDocument, Run
from evalgate.results.scores import model_results, queries_of, runs_with_plugin, was_scored
from evalgate.results.storage import read_document
from evalgate.secrets import Secrets
from evalgate.suite.model import Case, Suite

# The latest results are often those of single cases, so earlier ones fill in the rest.
_MOST_RESULTS = 10


@dataclass
class CaseRuns:
    """The graded runs of a case or a routing query."""

    with_plugin: list[Run]
    without: list[Run] = field(default_factory=list)
    # As they were at the time.
    graders: list[GraderDefinition] = field(default_factory=list)


PastRuns = dict[Case, CaseRuns]


def latest_results(suite: Suite) -> list[Path]:
    """Newest first."""
    return sorted(suite.results_dir.glob(f"*/{DOCUMENT_NAME}"), key=lambda path: path.stat().st_mtime, reverse=True)


def in_results(suite: Suite, given: Path | None) -> PastRuns:
    """Each case's come from the newest result that has some, or from the given one."""
    cases, found = suite.with_queries_as_cases().cases, PastRuns()
    for document in [read_document(given)] if given else _readable(latest_results(suite)[:_MOST_RESULTS]):
        found = runs_in(document, suite) | found
        if len(found) == len(cases):
            break
    return found


async def in_recordings(suite: Suite, settings: Settings, environ: Mapping[str, str]) -> PastRuns:
    """What `evalgate run --cache only` would find. It has no way to the model."""
    folder = settings.cache_dir or platformdirs.user_cache_path("evalgate")
    samples = Samples(Store(folder, reads=True, writes=False, days=settings.cache_days, secrets=Secrets()), suite.root)
    if not any(map(samples.has_run, suite.with_queries_as_cases().cases)):
        return {}
    # The engine is slow to import.
    from evalgate.engine.evaluation import Evaluation

    with tempfile.TemporaryDirectory(prefix="evalgate-audit-") as traces, suppress(UserError):
        only = replace(settings, cache="only", output_dir=Path(traces), against=None, dry_run=False)
        return runs_in(await Evaluation(only, environ, lambda _: None).run(), suite)
    return {}


def runs_in(document: ResultDocument, suite: Suite) -> PastRuns:
    """The runs of a case that has gone, or whose prompt has changed, say nothing of today's suite."""
    cases = {(case.dir, case.prompt.strip()): case for case in suite.with_queries_as_cases().cases}
    found = PastRuns()

    def add(folder: str, prompt: str, runs: list[Run], without: list[Run], graders: list[GraderDefinition]) -> None:
        if (case := cases.get((folder, prompt.strip()))) and (graded := _graded(runs)):
            known = found.setdefault(case, CaseRuns([], [], graders))
            known.with_plugin += graded
            known.without += _graded(without)

    for result in model_results(document):
        for case in result.cases:
            today = cases.get((case.dir, case.prompt_markdown.strip()))
            if today and today.script_digest == case.script_digest:
                add(case.dir, case.prompt_markdown, runs_with_plugin(case), case.arms.without or [], case.graders)
        for query in queries_of(result):
            add(query.dir, query.prompt, query.runs, [], [])
    return found


def _graded(runs: list[Run]) -> list[Run]:
    return [run for run in runs if was_scored(run)]


def _readable(paths: list[Path]) -> Iterator[ResultDocument]:
    for path in paths:
        with suppress(UserError):
            yield read_document(path)
