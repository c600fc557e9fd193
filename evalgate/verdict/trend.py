"""The trend history: a file of complete results, in series that are comparable."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field

from evalgate.errors import UserError
from evalgate.results.document import Part, ResultDocument, TrendPoint
from evalgate.results.exit_code import is_shard, load_errors
from evalgate.results.scores import all_runs
from evalgate.results.storage import read_versioned, validated, write_atomically
from evalgate.verdict.comparability import conditions, same_models

TREND_LENGTH = 120
_FIX = "It was left as it is. Restore it, or give --history a new path to start again."


class HistoryEntry(Part):
    """One result in the history, with what decides which others it can be compared with."""

    # A digest of the conditions, filters and cases.
    series: str
    served_models: list[str] = Field(default_factory=list)
    point: TrendPoint


class History(Part):
    """The content of a history file."""

    history_version: Literal[1] = 1
    entries: list[HistoryEntry] = Field(default_factory=list)


def read_history(path: Path) -> History:
    """A file that is absent or empty is a new history. Any other that is not a valid history raises UserError."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return History()
    return validated(History, read_versioned(path, "trend history", "historyVersion", "entries", _FIX), path, _FIX)


def extend_history(document: ResultDocument, path: Path) -> None:
    """Appends a concluded result if it qualifies, and sets its `trend` either way."""
    entry = _entry(document)
    history = _append(entry, path) if entry else read_history(path)
    series, models = _series(document), document.aggregates.served_models
    comparable = [old for old in history.entries if old.series == series and same_models(old.served_models, models)]
    if entry:
        comparable = [old for old in comparable if old.point.started_at <= entry.point.started_at]
    document.trend = sorted((old.point for old in comparable), key=lambda point: point.started_at)[-TREND_LENGTH:]


def _append(entry: HistoryEntry, path: Path) -> History:
    try:
        with _locked(path.resolve().parent):
            history = read_history(path)
            if entry not in history.entries:
                history.entries.append(entry)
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


def _entry(document: ResultDocument) -> HistoryEntry | None:
    aggregates = document.aggregates
    broken = load_errors(document) or any(run.status != "graded" for run in all_runs(document))
    if document.partial or broken or is_shard(document) or aggregates.overall_score is None:
        return None
    point = TrendPoint(
        started_at=document.started_at,
        commit=document.commit,
        score=aggregates.overall_score,
        delta=aggregates.mean_delta,
        live_cost_usd=aggregates.live_cost_usd,
        claude_version=document.claude_version or None,
    )
    return HistoryEntry(series=_series(document), served_models=aggregates.served_models, point=point)


def _series(document: ResultDocument) -> str:
    suite = document.suite
    selection = [sorted(suite.case_filters), sorted(suite.tag_filters), is_shard(document)]
    cases = {
        case.dir: [case.fingerprint, case.model, sorted(case.grants), case.arms.without is None]
        for case in document.cases
    }
    # Values alone, so that rewording a message does not start a new series.
    key = [list(conditions(document).values()), selection, cases]
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
