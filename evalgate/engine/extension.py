"""Carries out --cache extend: asks for a night's fresh runs, retires what has drifted, and keeps the scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evalgate.digests import digest
from evalgate.engine.evaluator import Evaluator
from evalgate.engine.model_runs import ModelRuns
from evalgate.plan.jobs import RunRequest
from evalgate.recordings.store import Entry
from evalgate.results.scores import own_runs
from evalgate.text import timestamp
from evalgate.verdict.nights import FreshRun, Night
from evalgate.verdict.samples import CaseRecord, attach_history, joined, records_of


class Extension:
    """One model's night. Make it once its planned runs are done, which started at the time `began`."""

    def __init__(self, evaluator: Evaluator, model: ModelRuns, history: Sequence[CaseRecord], began: float) -> None:
        self._evaluator, self._model, self._began = evaluator, model, began
        suite = model.document.suite
        self._key = digest("nights", suite.path, [plugin.name for plugin in suite.plugins], suite.model_override)
        kept = (CaseRecord(**fields) for entry in evaluator.store.group(self._key) for fields in entry.value["cases"])
        # Samples add up from night to night, also for those who keep no history file.
        self.history = joined([*history, *kept])
        attach_history(model.document, self.history)
        self._has_begun = False
        # By each case's dir, its first run with the plugin, and then that without.
        self._planned: defaultdict[str, list[RunRequest]] = defaultdict(list)
        for request in (request for request in model.planned_requests() if request.repeat == 0):
            self._planned[request.case.dir].append(request)
        self._night = Night(model.document, set(self._retired_samples()))

    def requests(self) -> list[RunRequest]:
        """Call it before each round of confirmation, until it is empty."""
        if not self._has_begun:
            self._has_begun = True
            if first := self._night.first_runs():
                return self._as_requests(first)
        known, wanted = set(self._night.drifted), self._night.next_runs()
        for request in (request for folder in self._night.drifted - known for request in self._planned[folder]):
            self._evaluator.samples.retire(request.case, request.variant, self._began)
        return self._as_requests(wanted)

    def confirmation_requests(self) -> list[RunRequest]:
        """After a surprise, earlier nights' runs cannot confirm anything."""
        requests = self._model.confirmation_requests()
        return [request._replace(fresh=request.case.dir in self._night.surprised) for request in requests]

    def keep_scores(self) -> None:
        document = self._model.document
        if all(run.status != "unscored" for run in own_runs(document)):
            cases = [record.model_dump() for record in records_of(document)]
            self._evaluator.store.add(self._key, Entry({"cases": cases}))

    def _retired_samples(self) -> Iterator[str]:
        """Held to these, the next night would find the same drift again, and a recovery would be no surprise."""
        for record in (record for record in self.history if record.dir in self._planned):
            first = self._planned[record.dir][0]
            before = self._evaluator.samples.retired_before(first.case, first.variant)
            for batch in record.with_plugin:
                if before and batch.started_at < timestamp(before):
                    yield from batch.scores

    def _as_requests(self, wanted: Sequence[FreshRun]) -> list[RunRequest]:
        return [
            self._planned[case][arm == "without"]._replace(repeat=repeat, fresh=True) for case, arm, repeat in wanted
        ]
