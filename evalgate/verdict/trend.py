"""The history file: a point of the trend for each complete result, and the latest runs of each case."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field

from evalgate.digests import digest
from evalgate.errors import UserError
from evalgate.results.document import Part, QueryResult, ResultDocument, TrendPoint
from evalgate.results.exit_code import is_shard, load_errors
from evalgate.results.scores import case_runs, model_results, queries_of
from evalgate.results.storage import read_versioned, validated, write_atomically
from evalgate.verdict.comparability import conditions, same_models
from evalgate.verdict.samples import CaseRecord, joined, records_of

TREND_LENGTH = 120
MOST_ENTRIES = 1000
_MOST_CASES_TO_SEARCH = 300
_FIX = "It was left as it is. Restore it, or give --history a new path to start again."


class HistoryEntry(Part):
    """One result in the history, with what decides which others it can be compared with."""

    # A digest of the conditions, filters and cases.
    series: str
    # The same without the cases. The entries of the first releases have none.
    setup: str | None = None
    # The series of such an entry, if this result only added a case to it.
    follows: str | None = None
    served_models: list[str] = Field(default_factory=list)
    point: TrendPoint


class History(Part):
    """The content of a history file."""

    history_version: Literal[1] = 1
    entries: list[HistoryEntry] = Field(default_factory=list)
    cases: list[CaseRecord] = Field(default_factory=list)

    def absorb(self, other: "History") -> None:
        """Takes in what another history has and this one lacks, and drops the oldest of what is too much."""
        known = {entry.model_dump_json() for entry in self.entries}
        entries = self.entries + [entry for entry in other.entries if entry.model_dump_json() not in known]
        # Entries without `setup` no longer grow in number, so they all stay.
        bounded = sorted((entry for entry in entries if entry.setup), key=lambda entry: entry.point.started_at)
        self.entries = [entry for entry in entries if not entry.setup] + bounded[-MOST_ENTRIES:]
        self.cases = joined([*self.cases, *other.cases])


def read_history(path: Path) -> History:
    """A file that is absent or empty is a new history. Any other that is not a valid history raises UserError."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return History()
    return validated(History, read_versioned(path, "trend history", "historyVersion", "entries", _FIX), path, _FIX)


def extend_history(document: ResultDocument, path: Path, *, read_only: bool = False) -> None:
    """Adds a concluded result if it qualifies, and sets its `trend` either way."""
    results, earlier = model_results(document), read_history(path)
    complete = [result for result in results if _is_complete(result) and not load_errors(document)]
    added = History(
        entries=[_entry(result, earlier.entries) for result in complete],
        cases=[record for result in complete for record in records_of(result)],
    )
    history = _append(added, path) if complete and not read_only else earlier
    for result in results:
        result.trend = _trend(result, history.entries, is_last=bool(complete) and not read_only)


def _trend(document: ResultDocument, entries: list[HistoryEntry], *, is_last: bool) -> list[TrendPoint]:
    # An entry without `setup` belongs to the trend through another that has the same cases.
    setup = _setup(document)
    series = {_series(document), _followed(document, entries)}
    series |= {entry.series for entry in entries if entry.setup == setup}
    comparable = [
        entry
        for entry in sorted(entries, key=lambda entry: entry.point.started_at)
        if entry.series in series
        and same_models(entry.served_models, document.aggregates.served_models)
        and not (is_last and entry.point.started_at > document.started_at)
    ]
    return [
        entry.point.model_copy(update={"cases_changed": entry.series != before.series or None})
        for before, entry in zip([*comparable[:1], *comparable], comparable, strict=False)
    ][-TREND_LENGTH:]


def _append(added: History, path: Path) -> History:
    try:
        with _locked(path.resolve().parent):
            history = read_history(path)
            history.absorb(added)
            write_atomically(path, [history.model_dump_json(indent=2).encode(), b"\n"])
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give --history a path that can be written.") from error
    return history


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two suites of one job may share a history. Locking its folder leaves no file in a repository or an artifact."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_complete(document: ResultDocument) -> bool:
    broken = any(run.status != "graded" for case in document.cases for run in case_runs(case))
    return not (document.partial or broken or is_shard(document) or _score(document) is None)


def _score(document: ResultDocument) -> float | None:
    """Without cases, the share of the routing queries that passed."""
    statuses = [query.status for query in _queries_alone(document)]
    if statuses and "incomplete" not in statuses:
        return statuses.count("passed") / len(statuses)
    return document.aggregates.overall_score


def _queries_alone(document: ResultDocument) -> list[QueryResult]:
    return [] if document.cases else queries_of(document)


def _entry(document: ResultDocument, earlier: list[HistoryEntry]) -> HistoryEntry:
    aggregates = document.aggregates
    point = TrendPoint(
        started_at=document.started_at,
        commit=document.commit,
        score=_score(document) or 0,
        delta=aggregates.mean_delta,
        live_cost_usd=aggregates.live_cost_usd,
        claude_version=document.claude_version or None,
    )
    return HistoryEntry(
        series=_series(document),
        setup=_setup(document),
        follows=_followed(document, earlier),
        served_models=aggregates.served_models,
        point=point,
    )


def _followed(document: ResultDocument, entries: list[HistoryEntry]) -> str | None:
    """Old entries hold only a digest of their cases, which can be found again by leaving out each of today's."""
    old, setup = {entry.series for entry in entries if not entry.setup}, _setup(document)
    first = next((entry for entry in entries if entry.setup == setup), None)
    if first or not old or len(document.cases) > _MOST_CASES_TO_SEARCH:
        return first.follows if first else None
    fewer = ([other for other in document.cases if other is not case] for case in document.cases)
    found = (_series(document.model_copy(update={"cases": cases})) for cases in fewer)
    return next((series for series in found if series in old), None)


def _setup(document: ResultDocument) -> str:
    """A share of queries and a mean of cases are not one trend."""
    return _digest(document, "routing" if _queries_alone(document) else None)


def _series(document: ResultDocument) -> str:
    cases = {
        case.dir: [case.fingerprint, case.model, sorted(case.grants), case.arms.without is None]
        for case in document.cases
    }
    return _digest(document, cases or {query.dir: query.fingerprint for query in _queries_alone(document)})


def _digest(document: ResultDocument, cases: object) -> str:
    suite = document.suite
    selection = [sorted(suite.case_filters), sorted(suite.tag_filters), is_shard(document)]
    # Values alone, so that rewording a message does not start a new series.
    return digest(list(conditions(document).values()), selection, cases)[:16]
