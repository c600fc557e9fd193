"""Writes a concluded result's files. One that cannot be written never changes the exit code."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from evalgate.bugs import known_failure
from evalgate.config import STDOUT, OutputSettings
from evalgate.reports.links import links_to_results
from evalgate.reports.registry import render
from evalgate.results.document import ResultDocument
from evalgate.results.storage import write_atomically, write_document
from evalgate.verdict.trend import extend_history

DOCUMENT_NAME = "aggregate-result.json"
REPORT_NAME = "report.html"
_MOST_RUNS_IN_A_HURRY = 500

Warn = Callable[[str], None]


def write_outputs(document: ResultDocument, folder: Path | None, settings: OutputSettings, warn: Warn) -> Path | None:
    """Returns the HTML report, if one was written. Without a folder, only the files that the settings name are."""

    def write_to(path: Path | None, write: Callable[[ResultDocument, Path], None]) -> bool:
        return path is not None and write_or_warn(partial(write, document, path), warn)

    folder = folder if document.cases or document.routing or settings.output_dir else None
    report = settings.report or (folder and folder / REPORT_NAME)
    if document.signal and sum(document.aggregates.runs_by_source.values()) > _MOST_RUNS_IN_A_HURRY:
        warn("The HTML report was left out to stop quickly. `evalgate report` makes it from the result.")
        report = None
    write_to(settings.history, partial(extend_history, read_only=settings.history_read_only))
    write_to(folder and folder / DOCUMENT_NAME, write_document)
    write_to(Path(settings.json) if settings.json not in (None, STDOUT) else None, write_document)
    write_to(settings.junit, partial(write_report, format="junit"))
    return report if write_to(report, partial(write_report, format="html", folder=folder)) else None


def write_report(document: ResultDocument, path: Path, format: str, folder: Path | None = None) -> None:
    """`folder` is the results folder, whose traces the report links to."""
    write_atomically(path, [render(document, format, links_to_results(path, folder)).encode(errors="replace")])


def write_or_warn(write: Callable[[], None], warn: Warn) -> bool:
    try:
        write()
    except Exception as error:
        if failure := known_failure(error):
            warn(f"warning: {failure}")
        else:
            logging.getLogger(__name__).exception("An output could not be written.")
        return False
    return True
