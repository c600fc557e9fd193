"""Answers of agent mocks that an author can adopt: writes them to the results, and replays the adopted ones.

Adopted answers are in `.replay/<server>/<tool>-<_digest>.json`. People commit these files, so the format is fixed:
`input`, `output`, `verdict` and `recordedAt`. evalgate adds `mockDigest` and `historyDigest`. A file without them comes
from `claude plugin eval`, and is matched by input alone.
"""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from evalgate.graders.evidence import decode_text
from evalgate.suite.model import Case, MockServer
from evalgate.text import timestamp

_HOW_TO_ADOPT = """\
These are the answers that the model gave for agent mocks. To have one answer the same call in later runs, with no
model call, read it, copy it into the folder shown below it, and commit it. The files are relative to this folder, and
the destinations to the suite's root.
"""


@dataclass(frozen=True)
class Answer:
    """What a mock answers to one call."""

    # For an abort, the reason.
    output: str
    verdict: Literal["ok", "tool_error", "abort"] = "ok"


@dataclass(frozen=True)
class Exchange:
    """One call of a mocked tool, with its answer."""

    tool: str
    input: dict[str, Any]
    answer: Answer


class Recording(BaseModel):
    """The content of one `.replay` file."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    input: dict[str, Any]
    output: str
    verdict: Literal["ok", "tool_error"] = "ok"
    recorded_at: str = ""
    mock_digest: str | None = None
    history_digest: str | None = None


def _canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()


def mock_digest(instructions: str, abort_when: str | None) -> str:
    # A checkout may change line endings.
    return _digest([text.replace("\r\n", "\n") for text in (instructions, abort_when or "")])


def _history_digest(history: Sequence[Exchange]) -> str:
    return _digest([[call.tool, call.input, call.answer.output, call.answer.verdict] for call in history])


def recording_of(exchange: Exchange, mock: str, history: Sequence[Exchange]) -> Recording:
    return Recording(
        input=exchange.input,
        output=exchange.answer.output,
        verdict="ok" if exchange.answer.verdict == "ok" else "tool_error",
        recorded_at=timestamp(),
        mock_digest=mock,
        history_digest=_history_digest(history),
    )


def replay_folder(server_folder: Path) -> Path:
    return server_folder.parent / ".replay" / server_folder.name


class AdoptedAnswers:
    """The adopted answers of one server, read on first use."""

    def __init__(self, server: MockServer) -> None:
        self._server = server
        self.warnings: list[str] = []

    def find(self, tool: str, arguments: dict[str, Any], mock: str, history: Sequence[Exchange]) -> Answer | None:
        call, now = (tool, _canonical(arguments)), (mock, _history_digest(history))
        recordings = self._by_call.get(call, [])
        exact = [found for found in recordings if (found.mock_digest, found.history_digest) == now]
        # Those of `claude plugin eval` hold no history, so repeats of a call get them in the order of recording.
        by_input = sorted((found for found in recordings if not found.mock_digest), key=lambda found: found.recorded_at)
        repeats = sum((earlier.tool, _canonical(earlier.input)) == call for earlier in history)
        if usable := exact or by_input[repeats:]:
            return Answer(usable[0].output, usable[0].verdict)
        if recordings and all(found.mock_digest not in (None, mock) for found in recordings):
            self.warnings.append(f"{self._server.name}/{tool}: the mock changed since its answer was adopted")
        return None

    @cached_property
    def _by_call(self) -> dict[tuple[str, bytes], list[Recording]]:
        by_call: dict[tuple[str, bytes], list[Recording]] = {}
        for folder in reversed(self._server.folders):
            for file in sorted(replay_folder(folder).glob("*-*.json")):
                if recording := self._read(file, folder.parent):
                    call = (file.stem.rpartition("-")[0], _canonical(recording.input))
                    by_call.setdefault(call, []).append(recording)
        return by_call

    def _read(self, file: Path, mocks_folder: Path) -> Recording | None:
        try:
            if file.is_file() and file.resolve().is_relative_to(mocks_folder):
                return Recording.model_validate(orjson.loads(decode_text(file.read_bytes())))
            problem = "is not a file inside the mocks folder"
        except (OSError, orjson.JSONDecodeError, ValidationError):
            problem = "is not a recording with an input and an output"
        self.warnings.append(f".replay/{self._server.name}/{file.name} {problem}, so it was not used")
        return None


def write_recordings(folder: Path, pairs: Iterable[tuple[Case, list[dict[str, Any]]]]) -> None:
    """Writes mock-recordings/ into the results folder, if there is anything to adopt.

    Each pair is a case and the `MockSession.recordings` of one of its clean runs. Of several answers to one call,
    the first is kept.
    """
    contents: dict[str, bytes] = {}
    destinations: dict[str, set[str]] = {}
    for case, entries in pairs:
        for entry in entries:
            if destination := _destination(case, entry["server"], entry["tool"]):
                recording = Recording.model_validate(entry)
                key = _digest([recording.input, recording.mock_digest, recording.history_digest])
                name = f"{entry['server']}/{entry['tool']}-{key}.json"
                contents.setdefault(name, orjson.dumps(recording.model_dump(), option=orjson.OPT_INDENT_2) + b"\n")
                destinations.setdefault(name, set()).add(destination)
    if not contents:
        return
    lines = [_HOW_TO_ADOPT]
    for name, content in sorted(contents.items()):
        file = folder / "mock-recordings" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        lines.append(f"{name}  sha256={hashlib.sha256(content).hexdigest()}")
        lines += [f"    -> {destination}/" for destination in sorted(destinations[name])]
    (folder / "mock-recordings" / "ADOPT.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _destination(case: Case, server_name: str, tool_name: str) -> str | None:
    """The .replay folder beside the mock that answered. None unless the case has that mock."""
    for server in case.mocks:
        for tool in server.tools:
            if (server.name, tool.name) == (server_name, tool_name):
                layer = next(folder for folder in server.folders if server.folder_of(tool).is_relative_to(folder))
                start = posixpath.dirname(case.dir) if case.table else case.dir
                return posixpath.normpath(f"{start}/{os.path.relpath(replay_folder(layer), case.path)}")
    return None
