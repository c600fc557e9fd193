"""Writes and prints a concluded result. One that cannot be written never changes the exit code."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from evalgate.bugs import known_failure
from evalgate.reports.formats import render
from evalgate.results.document import ResultDocument
from evalgate.results.files import write_atomically
from evalgate.results.outcome import load_errors
from evalgate.results.storage import document_chunks, write_document
from evalgate.runner.progress import Progress
from evalgate.settings import STDOUT, Settings
from evalgate.verdict.trend import extend_history

DOCUMENT_NAME = "aggregate-result.json"
REPORT_NAME = "report.html"
_MOST_RUNS_IN_A_HURRY = 500

Target = TypeVar("Target")


def write_outputs(document: ResultDocument, folder: Path | None, settings: Settings, progress: Progress) -> None:
    """Without a folder, only the files that the settings name are written."""

    def attempt(write: Callable[[Target], None], target: Target | None) -> bool:
        try:
            if target:
                write(target)
        except Exception as error:
            if failure := known_failure(error):
                progress.warn(f"warning: {failure}")
            else:
                logging.getLogger(__name__).exception("An output could not be written.")
            return False
        return target is not None

    folder = folder if document.cases or settings.output_dir else None
    report = settings.report or (folder and folder / REPORT_NAME)
    if document.signal and sum(document.aggregates.runs_by_source.values()) > _MOST_RUNS_IN_A_HURRY:
        progress.warn("The HTML report was left out to stop quickly. `evalgate report` makes it from the result.")
        report = None
    attempt(partial(extend_history, document), settings.history)
    attempt(partial(write_document, document), folder and folder / DOCUMENT_NAME)
    attempt(partial(write_document, document), Path(settings.json) if settings.json not in (None, STDOUT) else None)
    attempt(partial(write_report, document, "junit"), settings.junit)
    has_report = attempt(partial(write_report, document, "html"), report)
    if settings.json == STDOUT:
        attempt(sys.stdout.buffer.writelines, document_chunks(document))
    elif settings.json is None and (document.cases or not load_errors(document)):
        attempt(_print_table, document)
    sys.stdout.flush()
    if has_report:
        progress.say(f"Report: {report}")
    if settings.publish_report:
        progress.warn("--publish-report needs a claude.ai account, which evalgate does not use. The report is local.")


def write_report(document: ResultDocument, format: str, path: Path) -> None:
    write_atomically(path, [render(document, format).encode(errors="replace")])


def _print_table(document: ResultDocument) -> None:
    print(render(document, "table"), end="")
