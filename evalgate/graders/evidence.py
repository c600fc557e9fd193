"""What a grader is given: a finished run, the parts of it that a `target` can name, and the services it may call."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from evalgate.formats.file_changes import FileChange
from evalgate.formats.javascript import stringify
from evalgate.formats.trace import Trace
from evalgate.graders.base import KeyProblem, MissingEvidence, Spec, never_passes
from evalgate.text import quoted

if TYPE_CHECKING:
    from evalgate.graders.command import CommandGrader

_LABELS = {
    "last_message": "the final reply",
    "trace": "the trace",
    "files": "the list of created files",
    "mock_calls": "the mock calls",
}


class UnreadableFile(Exception):
    """A workspace path is missing, is a folder, is too large or leads outside. The message says which."""


class Files(Protocol):
    """The workspace of a finished run."""

    @property
    def created(self) -> Sequence[str]:
        """Paths of the files that the run created, relative to the workspace, in no order."""

    def at_start(self) -> list[str]:
        """Paths of the files that the run started with."""

    def changes(self) -> Iterator[FileChange]:
        """Each file that the run created, edited or deleted."""

    def read(self, path: str) -> bytes:
        """Any file of the finished workspace, up to 10 MB. Raises UnreadableFile."""


@dataclass(frozen=True)
class Evidence:
    """What a finished run left behind."""

    trace: Trace
    files: Files
    # One entry per call, with the keys of the `mock_calls` target. None when no mock was active.
    mock_calls: Sequence[dict[str, Any]] | None = None


class Ask(Protocol):
    """A way to put a question to the judge model."""

    async def __call__(
        self, system: str, content: list[dict[str, Any]], *, sample: str, accept: Callable[[str], bool]
    ) -> str:
        """The judge model's reply to one user message of Messages API content blocks.

        Equal questions with an equal `sample` label get the recorded reply, so votes need labels of their own.
        A reply that `accept` refuses is asked for again and never returned. Raises Unscored when no reply can be had.
        """


@dataclass(frozen=True)
class CommandResult:
    """How the command of a `command` grader ended."""

    # None when it timed out.
    exit_code: int | None
    output: str


class GradingContext(NamedTuple):
    """Everything that a grader may use to grade one run."""

    evidence: Evidence
    case_folder: Path
    ask: Ask
    run_command: "RunCommand"


RunCommand = Callable[["CommandGrader"], Awaitable[CommandResult]]


class FileTarget(Spec):
    """One file of the finished workspace, as a grader's `target` or `focus`."""

    source: Literal["file"]
    path: str


Target = Literal["last_message", "trace", "files", "mock_calls"] | FileTarget


def target_problems(key: str, target: Target) -> Iterator[KeyProblem]:
    if isinstance(target, str):
        return
    path = PurePosixPath(target.path)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        yield never_passes(key, f"{quoted(target.path)} is not a file in the workspace", "Give a relative path.")
    elif "*" in target.path:
        yield KeyProblem("warning", key, f"{quoted(target.path)} is taken literally, not as a glob.", "Name one file.")


def target_label(target: Target) -> str:
    return f"the file {target.path}" if isinstance(target, FileTarget) else _LABELS[target]


def target_text(target: Target, evidence: Evidence) -> str:
    if isinstance(target, FileTarget):
        return decode_text(target_bytes(target, evidence))
    if target == "last_message":
        return evidence.trace.last_message
    if target == "trace":
        return evidence.trace.text.removesuffix("\n")
    if target == "files":
        return "\n".join(created_files(evidence))
    if evidence.mock_calls is None:
        raise MissingEvidence("no mock was active in this run, so there are no mock calls to grade")
    return "\n".join(map(stringify, evidence.mock_calls))


def target_bytes(target: FileTarget, evidence: Evidence) -> bytes:
    try:
        return evidence.files.read(target.path)
    except UnreadableFile as error:
        raise MissingEvidence(str(error)) from error


def decode_text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def created_files(evidence: Evidence) -> list[str]:
    """The paths that the run created, sorted as JavaScript sorts them: by UTF-16 code unit."""
    names = (name.encode(errors="replace").decode() for name in evidence.files.created)
    return sorted(names, key=lambda name: name.encode("utf-16-be"))
