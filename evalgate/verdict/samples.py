"""The history's memory of each case: the distinct runs that it has had on the default branch."""

from collections.abc import Iterable, Sequence

from pydantic import Field

from evalgate.digests import digest
from evalgate.results.document import CaseHistory, CaseResult, Part, ResultDocument, Run, Score
from evalgate.results.scores import SHORTEST_HISTORY, case_runs, past_scores, runs_with_plugin, runs_without_plugin
from evalgate.verdict import flakes
from evalgate.verdict.comparability import case_conditions, conditions, same_models

# The gates go by so many of the latest runs.
WINDOW = 30
# A result is held to the runs before its own, and those may fill a window themselves.
_KEPT = 2 * WINDOW
# The records of cases that were removed or renamed are the first to go.
MOST_RECORDS = 2000


class Batch(Part):
    """The runs of one arm that were new in one result."""

    started_at: str
    claude_version: str = ""
    # By `Run.sample`.
    scores: dict[str, Score]


class CaseRecord(Part):
    """The latest runs of one case under one set of conditions, oldest first."""

    dir: str
    # A digest of the case's dir and of what changes its scores, apart from the plugin and the case's own files.
    key: str
    fingerprint: str | None = None
    served_models: list[str] = Field(default_factory=list)
    # When a result last had the case.
    seen_at: str = ""
    # Runs with the plugin from before this no longer describe the case.
    since: str = ""
    with_plugin: list[Batch] = Field(default_factory=list)
    without: list[Batch] = Field(default_factory=list)

    def continues(self, other: "CaseRecord") -> bool:
        return self.fingerprint == other.fingerprint and same_models(self.served_models, other.served_models)


def attach_history(document: ResultDocument, records: Iterable[CaseRecord]) -> None:
    """Copies into each case what the gates need. Call it again once a case has more runs."""
    known = {record.key: record for record in records}
    for case in document.cases if known else ():
        ours = _record(case, document)
        record = known.get(ours.key)
        case.history = _case_history(case, record, document) if record and record.continues(ours) else None


def records_of(document: ResultDocument) -> list[CaseRecord]:
    """What a complete result of one model adds. A case that has clearly moved retires its older runs."""
    records = []
    for case in document.cases:
        record, past = _record(case, document), past_scores(case)
        record.with_plugin = [batch := _batch(runs_with_plugin(case), document)]
        record.without = [_batch(runs_without_plugin(case), document)]
        scores = list(batch.scores.values())
        # Fewer runs could be bad luck, and would leave the gates with no history.
        if past and len(scores) >= SHORTEST_HISTORY and flakes.has_fallen(past, scores, document.suite):
            record.since = document.started_at
        records.append(record)
    return records


def joined(records: Iterable[CaseRecord]) -> list[CaseRecord]:
    """One record for each key, with each run once, and bounded in size. An edit or another model starts one afresh."""
    latest: dict[str, CaseRecord] = {}
    for record in sorted(records, key=lambda record: record.seen_at):
        older = latest.pop(record.key, None)
        parts = [older, record] if older and record.continues(older) else [record]
        since = max(part.since for part in parts)
        current = (batch for part in parts for batch in part.with_plugin if batch.started_at >= since)
        without = (batch for part in parts for batch in part.without)
        latest[record.key] = record.model_copy(
            update={"since": since, "with_plugin": _distinct(current), "without": _distinct(without)}
        )
    return list(latest.values())[-MOST_RECORDS:]


def _record(case: CaseResult, document: ResultDocument) -> CaseRecord:
    own = case_conditions(case)
    served = own.pop("served model")
    # Values alone, so that rewording a message does not lose the history.
    key = digest(list(conditions(document).values()), case.dir, list(own.values()))[:16]
    return CaseRecord(
        dir=case.dir, key=key, fingerprint=case.fingerprint, served_models=served, seen_at=document.started_at
    )


def _batch(runs: Iterable[Run], document: ResultDocument) -> Batch:
    scores = {run.sample: run.score for run in runs if run.sample and run.score is not None}
    return Batch(started_at=document.started_at, claude_version=document.claude_version, scores=scores)


def _distinct(batches: Iterable[Batch]) -> list[Batch]:
    seen: set[str] = set()
    kept = []
    for batch in sorted(batches, key=lambda batch: batch.started_at):
        if new := {sample: score for sample, score in batch.scores.items() if sample not in seen}:
            kept.append(batch if new == batch.scores else batch.model_copy(update={"scores": new}))
            seen.update(new)
    runs = len(seen)
    while kept and runs - len(kept[0].scores) >= _KEPT:
        runs -= len(kept.pop(0).scores)
    return kept


def _case_history(case: CaseResult, record: CaseRecord, document: ResultDocument) -> CaseHistory:
    own = {run.sample for run in case_runs(case)}
    # A batch that holds one of this result's runs is left out whole, so that running it again gives the same verdict.
    past = _latest([batch for batch in record.with_plugin if own.isdisjoint(batch.scores)])
    baseline = _latest([batch for batch in record.without if batch.claude_version == document.claude_version])
    return CaseHistory(
        scores=list(past.values()),
        samples=list(past),
        scores_without=[score for sample, score in baseline.items() if sample not in own],
    )


def _latest(batches: Sequence[Batch]) -> dict[str, float]:
    return dict([item for batch in batches for item in batch.scores.items()][-WINDOW:])
