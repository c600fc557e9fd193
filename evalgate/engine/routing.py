"""Runs routing queries: each until it is right or its miss is confirmed."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from evalgate.drivers.until_chosen import UntilChosen
from evalgate.engine.evaluator import Evaluator
from evalgate.plan.jobs import Job, RunRequest
from evalgate.plan.variants import Variant
from evalgate.results.document import QueryResult, Routing, Run, SkillRouting
from evalgate.suite.model import Problem, Query, RoutedSkill, Suite, components_by_name
from evalgate.tasks import run_until
from evalgate.text import FAULT_WORDS, count, listed
from evalgate.verdict.routing import further_runs

# A run that times out before any choice says nothing, so another takes its place. After so many, the query is given up.
_MOST_TIMEOUTS = 3
_CUT = "…"


class RoutingRuns:
    """The runs of some queries, each on its variant. `results` holds as much as is known at each moment."""

    def __init__(
        self,
        variants: Mapping[Query, Variant],
        root: Path,
        *,
        runs: int | None = None,
        confirms: Callable[[Query], bool] = lambda _: True,
    ) -> None:
        """`runs` takes the place of each query's own. Only a query that `confirms` accepts has a miss confirmed."""
        self.results = {query: _describe_query(query, root, runs or query.case.runs) for query in variants}
        # Each query's first run, and those that confirm a miss, pass over what is recorded.
        self.fresh = False
        self._variants = variants
        self._confirms = confirms
        self._queries = {query.case: query for query in variants}
        self._timeouts: Counter[Query] = Counter()
        self._refused: set[Query] = set()
        self._listings: dict[Path, Mapping[str, Mapping[str, str]]] = {}

    @property
    def runs(self) -> list[Run]:
        return [run for result in self.results.values() for run in result.runs]

    def requests(self) -> list[RunRequest]:
        """The runs that are needed next."""
        requests = []
        # A query for no skill is answered in full, so it takes longest and starts first.
        for query, result in sorted(self.results.items(), key=lambda item: bool(item[0].accepted)):
            first = len(result.runs) + self._timeouts[query]
            for repeat in range(first, first + self._needed(query, result)):
                fresh = self.fresh and not 0 < repeat < result.runs_planned
                requests.append(RunRequest(query.case, self._variants[query], repeat, UntilChosen(), fresh))
        return requests

    def _needed(self, query: Query, result: QueryResult) -> int:
        if query in self._refused or any(run.status != "graded" for run in result.runs):
            return 0
        if len(result.runs) < result.runs_planned:
            return result.runs_planned - len(result.runs)
        return further_runs([run.passed for run in result.runs]) if self._confirms(query) else 0

    def note_planned(self, requests: Sequence[RunRequest], jobs: Sequence[Job]) -> None:
        """Like `add`, it takes its own from among these. A request without a job was refused."""
        planned = {self._queries[job.case]: job.plan for job in filter(self.has, jobs)}
        self._refused |= {self._queries[request.case] for request in filter(self.has, requests)} - planned.keys()
        for query, plan in planned.items():
            result = self.results[query]
            result.fingerprint, result.reaches_outside = plan.fingerprint, plan.grants.reach_outside

    def add(self, jobs: Sequence[Job]) -> None:
        for job in filter(self.has, jobs):
            assert job.run
            query = self._queries[job.case]
            result = self.results[query]
            if job.observed:
                self._listings.setdefault(job.case.file, job.observed)
            if not _timed_out(job.run):
                result.runs.append(job.run)
            elif self._timeouts[query] + 1 < _MOST_TIMEOUTS * result.runs_planned:
                self._timeouts[query] += 1
            else:
                result.runs.append(_given_up(job.run, job.case.timeout_seconds))

    def has(self, wanted: Job | RunRequest) -> bool:
        return wanted.case in self._queries and wanted.variant is self._variants[self._queries[wanted.case]]

    def describe(self, suite: Suite) -> Routing:
        """As the result document holds it, before it is concluded. A query that could not be planned is left out."""
        skills = [_describe_skill(skill, suite.root) for skill in suite.routed_skills]
        queries = [result for query, result in self.results.items() if query not in self._refused]
        return Routing(queries=queries, skills=skills, queries_found=suite.queries_found)

    def listing_problems(self, skills: Sequence[RoutedSkill]) -> list[Problem]:
        """Compares the descriptions on disk with what the model was told."""
        loaded = {query.case.file: variant.plugins for query, variant in self._variants.items()}
        problems: list[Problem] = []
        for file, listing in self._listings.items():
            names = components_by_name(loaded[file])
            expected = [skill for skill in skills if skill.name in names and skill.component.tool in listing]
            problems += _listing_problems({skill: listing[skill.component.tool].get(skill.name) for skill in expected})
        return list(dict.fromkeys(problems))


def fault_warnings(groups: Sequence[RoutingRuns]) -> list[Problem]:
    """A hook can steer the choice. Its output may be private, so it stays with the runs."""
    runs = (run for group in groups for run in group.runs)
    faults = Counter(
        fault for run in runs for fault in dict.fromkeys((one.kind, one.name) for one in run.plugin_faults)
    )
    problems = []
    for (kind, name), number in faults.items():
        noun, happened = FAULT_WORDS[kind]
        message = f"The {noun} {listed([name])} {happened} in {count(number, 'routing run')}."
        problems.append(Problem("warning", message, fix="See those runs' `pluginFaults` in the result document."))
    return problems


async def run_queries(
    evaluator: Evaluator,
    groups: Sequence[RoutingRuns],
    folder: Path,
    *,
    planned: Sequence[Job] = (),
    keep_workspaces: bool = False,
) -> None:
    """Runs all groups side by side, round after round, until no query needs more or the evaluator is stopped.

    The first round may have been `planned` already.
    """

    async def run(jobs: Sequence[Job]) -> None:
        await evaluator.run(jobs, folder, keep_workspaces=keep_workspaces)
        for group in groups:
            group.add(jobs)

    if planned:
        await run(planned)
    while not evaluator.stopped.done() and (requests := [one for group in groups for one in group.requests()]):
        planning = await run_until(evaluator.plan(requests), evaluator.stopped)
        if planning.cancelled():
            return
        for group in groups:
            group.note_planned(requests, planning.result())
        await run(planning.result())


def _timed_out(run: Run) -> bool:
    """Before any choice. If that was in its first turn, as it mostly is, the run counts as not started."""
    in_first_turn = run.status == "failed_to_start" and "first reply: timed out" in (run.error or "")
    return in_first_turn or (run.limit_hit == "timeout" and not run.skills_chosen)


def _given_up(run: Run, seconds: int) -> Run:
    error = f"It kept timing out after {seconds}s, before any choice."
    unscored = {"status": "unscored", "unscored_reason": "query_timed_out", "limit_hit": "timeout", "error": error}
    return run.model_copy(update=unscored | {"score": None, "passed": False, "graders": []})


def _describe_query(query: Query, root: Path, runs: int) -> QueryResult:
    case = query.case
    return QueryResult(
        prompt=case.prompt,
        skill=next(iter(query.accepted), None),
        also_accepted=list(query.accepted[1:]),
        not_skills=list(query.not_skills),
        dir=case.dir,
        file=os.path.relpath(case.file, root),
        line=query.line,
        allow_hook_failures=case.rules.allow_hook_failures,
        runs_planned=runs,
    )


def _describe_skill(skill: RoutedSkill, root: Path) -> SkillRouting:
    return SkillRouting(
        name=skill.name,
        kind=skill.component.kind,
        file=os.path.relpath(skill.component.file, root),
        queries_found=skill.queries_found,
        min_precision=skill.min_precision,
        min_recall=skill.min_recall,
    )


def _listing_problems(shown: Mapping[RoutedSkill, str | None]) -> Iterator[Problem]:
    """`shown` has each skill's text in the listing, or None if it is not there."""
    if absent := [skill for skill, text in shown.items() if text is None]:
        message = f"Claude Code's listing for the model leaves out {_names(absent)}."
        fix = "Check its frontmatter, and that nothing else has its name."
        yield Problem("warning", message, absent[0].component.file, fix=fix)
    if bare := [skill for skill, text in shown.items() if text == "" and skill.component.description]:
        message = f"Claude Code's listing is full, so the model gets only the name of {_names(bare)}, no description."
        fix = "Shorten the descriptions, or set `disable-model-invocation: true` on skills that only people start."
        yield Problem("warning", message, bare[0].component.file, fix=fix)
    for skill, text in shown.items():
        whole = " ".join(skill.component.description.split())
        if text and text.endswith(_CUT) and not whole.endswith(_CUT):
            part = f"{len(text) - len(_CUT):,} of its {len(whole):,} characters"
            message = f"The description of {_names([skill])} is cut short: the model gets {part}."
            fix = "Shorten it, and put first what tells when to use it."
            yield Problem("warning", message, skill.component.file, fix=fix)


def _names(skills: Sequence[RoutedSkill]) -> str:
    return listed([skill.name for skill in skills], 8)
