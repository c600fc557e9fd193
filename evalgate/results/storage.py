"""Result documents on disk."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalgate.results import peer
from evalgate.results.document import CaseResult, GraderResult, ResultDocument
from evalgate.results.files import read_versioned, validated, write_atomically
from evalgate.results.scores import all_runs

_FIX = "Give a file that `evalgate run` wrote, such as results.json or aggregate-result.json."


def read_document(path: Path) -> ResultDocument:
    """Opens a document of evalgate or of `claude plugin eval`. Raises UserError for any other file."""
    data = read_versioned(path, "result document", "schemaVersion", "cases", _FIX)
    cases = data.pop("cases")
    document = validated(ResultDocument, data, path, _FIX)
    # Replaced one at a time, so that the raw and the validated form of all runs are never held together.
    for index, case in enumerate(cases):
        cases[index] = validated(CaseResult, case, path, _FIX, at=("cases", index))
    document.cases = cases
    if "verdict" not in data:
        peer.adopt(document)
    return document


def read_base(path: Path) -> ResultDocument:
    """A document without what only reports need, since a base is held for as long as the suite runs."""
    base = read_document(path)
    for run in all_runs(base):
        run.transcript, run.files = [], []
        # Comparing gates needs to know only which graders were not scored.
        run.graders = [
            GraderResult(name=result.name, passed=result.passed, with_only=True, scored=False)
            for result in run.graders
            if result.with_only
        ]
    return base


def write_document(document: ResultDocument, path: Path) -> None:
    """Writes atomically. Raises UserError if the path cannot be written."""
    write_atomically(path, document_chunks(document))


def document_chunks(document: ResultDocument) -> Iterator[bytes]:
    """The document as JSON, a case at a time. Each case takes one line, after the indented summary."""
    summary = _encode(document.model_dump(exclude={"cases"}), indent=2)
    yield summary.removesuffix(b"\n}") + b',\n  "cases": ['
    for index, case in enumerate(document.cases):
        yield (b",\n    " if index else b"\n    ") + _encode(case.model_dump())
    yield b"\n  ]\n}\n"


def _encode(value: Any, indent: int | None = None) -> bytes:
    # A model's reply or a file name may hold half of a surrogate pair, which UTF-8 cannot carry.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="replace")
