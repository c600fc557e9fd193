"""Reads and writes the JSON files that outlive a run, result documents above all."""

import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evalgate.errors import UserError
from evalgate.results import peer
from evalgate.results.document import CaseResult, GraderResult, ResultDocument
from evalgate.results.scores import all_runs
from evalgate.text import one_line

MAX_BYTES = 512 * 2**20

Model = TypeVar("Model", bound=BaseModel)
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
        peer.add_verdicts(document)
    return document


def read_base(path: Path) -> ResultDocument:
    """A document without what only reports need, since a base is held for as long as the suite runs."""
    base = read_document(path)
    for run in all_runs(base):
        run.transcript, run.files, run.changes = [], [], None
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


def read_versioned(path: Path, kind: str, version_key: str, list_key: str, fix: str) -> dict[str, Any]:
    """The JSON object in a file of this kind, which is known by its version and by one list."""
    data = _read_json(path, kind, fix)
    version = data.get(version_key) if isinstance(data, dict) else None
    if isinstance(version, int) and version > 1:
        raise UserError(
            f"{path} is a {kind} with {version_key} {version}, and this evalgate reads version 1. Upgrade evalgate."
        )
    if version != 1 or not isinstance(data.get(list_key), list):
        raise UserError(f"{path} is not a {kind}: it needs `{version_key}` and a list of `{list_key}`. {fix}")
    return dict(data)


def validated(model: type[Model], data: Any, path: Path, fix: str, at: tuple[str | int, ...] = ()) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line(".".join(str(part) for part in (*at, *first["loc"])))
        raise UserError(f"{path} is damaged at `{where}`: {first['msg']}. {fix}") from error


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """A reader, or a crash, finds the old file or the whole new one."""
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe, such as /dev/stdout, must not be replaced.
            with path.open("wb") as stream:
                stream.writelines(chunks)
        else:
            _replace(Path(os.path.realpath(path)), chunks)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give a path that can be written.") from error


def _read_json(path: Path, kind: str, fix: str) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MB, the limit for a {kind}. {fix}")
        return json.loads(path.read_bytes(), parse_float=_finite, parse_constant=_finite)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. {fix}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a {kind}: it is not whole, valid JSON ({error}). {fix}") from error


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _replace(target: Path, chunks: Iterable[bytes]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".evalgate-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _encode(value: Any, indent: int | None = None) -> bytes:
    # A model's reply or a file name may hold half of a surrogate pair, which UTF-8 cannot carry.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="replace")
