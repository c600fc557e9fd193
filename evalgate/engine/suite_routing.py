"""Routing's part of an evaluation: the suite's queries on each model, and on the other version if there is one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalgate.engine.against import OtherVersion
from evalgate.engine.evaluator import Evaluator
from evalgate.engine.model_runs import ModelRuns
from evalgate.engine.routing import RoutingRuns, fault_warnings, run_queries
from evalgate.plan.jobs import Job, RunRequest
from evalgate.plan.variants import Variant
from evalgate.suite.model import Problem, Query, components_by_name
from evalgate.verdict.routing import attach_base


class SuiteRouting:
    """Fills `routing` in each model's document. For a suite without queries, it does nothing."""

    def __init__(self, models: Sequence[ModelRuns]) -> None:
        self._ours = {
            model: RoutingRuns({query: _variant(model, query) for query in model.suite.queries}, model.suite.root)
            for model in models
            if model.suite.queries_found
        }
        self._theirs: dict[ModelRuns, RoutingRuns] = {}

    async def plan(self, evaluator: Evaluator) -> list[Job]:
        """The first round, so that it is checked and estimated along with the cases."""
        for runs in self._ours.values():
            runs.fresh = evaluator.extends_recordings
        requests = [request for runs in self._ours.values() for request in runs.requests()]
        jobs = await evaluator.plan(requests) if requests else []
        for runs in self._ours.values():
            runs.note_planned(requests, jobs)
        self.describe()
        return jobs

    def has(self, job: Job) -> bool:
        return any(runs.has(job) for runs in self._ours.values())

    async def run(
        self, evaluator: Evaluator, jobs: Sequence[Job], folder: Path, *, keep_workspaces: bool
    ) -> list[Problem]:
        """Runs its own among the planned jobs, and then all further rounds. Returns warnings about the plugin."""
        groups, own = list(self._ours.values()), list(filter(self.has, jobs))
        if own:
            await run_queries(evaluator, groups, folder, planned=own, keep_workspaces=keep_workspaces)
        found = (runs.listing_problems(model.suite.routed_skills) for model, runs in self._ours.items())
        return [*dict.fromkeys(problem for problems in found for problem in problems), *fault_warnings(groups)]

    def lacks_a_base(self) -> bool:
        """Whether some query that has run cannot be compared with the earlier result."""
        return any(map(self._without_base, self._ours))

    def against_requests(self, other: OtherVersion) -> list[RunRequest]:
        """Chooses the queries for the other version, which has been loaded, and returns their first round."""
        for model in self._ours:
            wanted = self._without_base(model) if other.description.only_missing else model.suite.queries
            variants = {query: _other_variant(other, _variant(model, query), query) for query in wanted}
            present = {query: variant for query, variant in variants.items() if variant}
            self._theirs[model] = RoutingRuns(present, model.suite.root)
        return [request for runs in self._theirs.values() for request in runs.requests()]

    def forget_other(self) -> None:
        self._theirs.clear()

    async def run_other(self, evaluator: Evaluator, folder: Path, *, is_optional: bool) -> None:
        """After `run`, so that it finds the runs that both versions can share."""
        await run_queries(evaluator, list(self._theirs.values()), folder)
        for model, runs in self._theirs.items():
            for query, theirs in runs.results.items():
                # Nobody asked for an optional base by name, and a fork without a key cannot pay for it.
                if not (is_optional and any(run.unscored_reason == "not_recorded" for run in theirs.runs)):
                    self._ours[model].results[query].against_runs = theirs.runs or None

    def describe(self) -> None:
        """The documents then hold each query's result, which later runs add to."""
        for model, runs in self._ours.items():
            model.document.routing = runs.describe(model.suite)

    def _without_base(self, model: ModelRuns) -> list[Query]:
        if model.base:
            attach_base(model.document, model.base)
        results = self._ours[model].results
        return [query for query, result in results.items() if result.runs and result.passed_in_base is None]


def _variant(model: ModelRuns, query: Query) -> Variant:
    return model.named(Variant.as_it_is(query.case))


def _other_variant(other: OtherVersion, ours: Variant, query: Query) -> Variant | None:
    """The plugins that are only installed beside those under test stay as they are."""
    if not (theirs := other.variant(replace(ours, plugins=query.under_test))):
        return None
    plugins = (*theirs.plugins, *ours.plugins[len(query.under_test) :])
    offered = components_by_name(plugins).keys()
    # A new skill's own queries would all count as gained, and hide those that it takes from its neighbours.
    return None if query.accepted and offered.isdisjoint(query.accepted) else replace(theirs, plugins=plugins)
