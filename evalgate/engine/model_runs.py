"""The runs of a suite on one model: which are wanted next, and where in the result each one goes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from evalgate.engine.against import OtherVersion
from evalgate.engine.describe import describe_case
from evalgate.plan.jobs import Job, RunRequest
from evalgate.plan.variants import Comparison, Variant
from evalgate.results.document import Arms, CaseResult, ResultDocument
from evalgate.results.scores import graded_scores, live_cost, runs_with_plugin, runs_without_plugin
from evalgate.suite.model import Case, Suite
from evalgate.verdict import pairs
from evalgate.verdict.comparability import result_bases, result_for_model
from evalgate.verdict.gates import plan_comparison, plan_confirmation

# Why a run that no gate waits for may be missing, without making the result partial.
_OUT_OF_REACH = ("cost_ceiling", "not_recorded")


class ModelRuns:
    """Turns what the gates and the comparison want into requests, and finished jobs into one model's result."""

    def __init__(self, suite: Suite, document: ResultDocument, base: ResultDocument | None, *, is_first: bool) -> None:
        self.suite, self.document = suite, document
        self.base = result_for_model(base, document)
        # Set once its plugins are loaded.
        self.other: OtherVersion | None = None
        self.results: dict[Case, CaseResult] = {}
        self._suffix = "" if is_first else "@" + re.sub(r"[^\w.-]", "_", document.suite.model_override or "")
        self._comparisons = {case: self._comparison(case) for case in suite.cases}
        # The cases whose other version cannot have more runs.
        self._given_up: set[Case] = set()

    def named(self, variant: Variant) -> Variant:
        """The variant with traces of this model's own. Its recordings are still those that --model would find."""
        if not self._suffix:
            return variant
        return replace(variant, name=variant.name + self._suffix, made_from=variant.made_from or variant.name)

    def planned_requests(self) -> list[RunRequest]:
        return [
            RunRequest(case, variant, repeat)
            for case, comparison in self._comparisons.items()
            for variant in comparison.variants
            for repeat in range(case.runs)
        ]

    def measurable(self, jobs: Iterable[Job]) -> list[Job]:
        """This model's jobs. A baseline is not worth paying for when the plugin does not load."""
        own = [job for job in jobs if job.case in self._comparisons]
        loading = {job.case for job in own if job.variant is self._comparisons[job.case].candidate}
        return [job for job in own if job.case in loading]

    def describe_cases(self, jobs: Iterable[Job]) -> None:
        plans = dict.fromkeys(job.plan for job in jobs if job.case in self._comparisons)
        self.results = {plan.case: describe_case(plan, self.suite.root) for plan in plans}
        self.document.cases = list(self.results.values())

    def confirmation_requests(self) -> list[RunRequest]:
        wanted, requests = plan_confirmation(self.document, self.base), []
        for case, result in self.results.items():
            done = len(runs_with_plugin(result)), len(runs_without_plugin(result))
            for variant, runs, more in zip(
                self._comparisons[case].variants, done, wanted.get(case.dir, ()), strict=False
            ):
                requests += [RunRequest(case, variant, runs + index) for index in range(more)]
        return requests

    def comparison_requests(self) -> list[RunRequest]:
        """Further runs of today's version. Those of the other version follow them."""
        wanted = plan_comparison(self.document)
        return [
            RunRequest(case, self._comparisons[case].candidate, repeat)
            for case, result in self.results.items()
            if case not in self._given_up
            for repeat in range(len(runs_with_plugin(result)), wanted.get(case.dir, 0))
        ]

    def expected_cost(self, requests: Iterable[RunRequest]) -> float:
        """Of these runs and of the other version's, going by each case's runs so far."""
        pairs_so_far = (pairs.pairs_of(self.results[each.case]) for each in requests if each.case in self.results)
        return sum(fmean(live_cost(ours) + live_cost(theirs) for ours, theirs in found) for found in pairs_so_far)

    def cases_without_base(self) -> list[Case]:
        """Those that have a score, which no earlier result can be compared with."""
        bases = result_bases(self.document, self.base) if self.base else {}
        scored = (case for case, result in self.results.items() if graded_scores(result.arms.with_))
        return [case for case in scored if not (case.dir in bases and bases[case.dir].scores)]

    def planned_against_requests(self, cases: Iterable[Case]) -> list[RunRequest]:
        own = (case for case in cases if case in self._comparisons)
        return [request for case in own for request in self._against_requests(case, range(case.runs))]

    def compare_with_other(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self.results[case].against_runs = []

    def against_requests(self) -> list[RunRequest]:
        """The other version's runs of the repeats that today's has had. Where none differs, the planned ones do."""
        requests = []
        for case, result in self.results.items():
            theirs = result.against_runs
            if theirs is not None and case not in self._given_up and (not theirs or pairs.differences(result)):
                ours = graded_scores(runs_with_plugin(result))
                requests += self._against_requests(case, range(len(theirs), len(ours)))
        return requests

    def add(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if (result := self.results.get(job.case)) is None:
                continue
            assert job.run
            comparison, arms = self._comparisons[job.case], result.arms
            if job.variant not in comparison.variants:
                result.against_runs = [*(result.against_runs or ()), job.run]
                continue
            if job.repeat >= job.case.runs:
                arms = result.confirmation_runs = result.confirmation_runs or Arms()
            if job.variant is comparison.candidate:
                runs = arms.with_
            else:
                runs = arms.without = arms.without or []
            # A night's fresh run takes the place of a planned one.
            place = job.repeat if job.repeat < job.case.runs else len(runs)
            runs[place : place + 1] = [job.run]

    def take_back(self, jobs: Sequence[Job], reasons: Sequence[str] = _OUT_OF_REACH) -> None:
        """Removes a round's runs from each case in which one of them is unscored for such a reason."""
        cases = {job.case for job in jobs if job.run and job.run.unscored_reason in reasons} & self.results.keys()
        taken = {id(job.run) for job in jobs}
        for result in map(self.results.__getitem__, cases):
            result.against_runs = [run for run in result.against_runs or () if id(run) not in taken] or None
            if extra := result.confirmation_runs:
                extra.with_ = [run for run in extra.with_ if id(run) not in taken]
                result.confirmation_runs = extra if extra.with_ or extra.without else None
        self._given_up |= cases

    def _against_requests(self, case: Case, repeats: range) -> list[RunRequest]:
        variant = self.other and self.other.variant(self._comparisons[case].candidate)
        return [RunRequest(case, variant, repeat) for repeat in repeats] if variant else []

    def _comparison(self, case: Case) -> Comparison:
        usual = Comparison.usual(case)
        return Comparison(self.named(usual.candidate), usual.baseline and self.named(usual.baseline))
