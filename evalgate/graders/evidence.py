"""What a grader is given: a finished run, the parts of it that a `target` can name, and the services it may call."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Protocol

from pydantic import Field

from evalgate.formats import dialogue, hook_output
from evalgate.formats.file_changes import FileChange
from evalgate.formats.javascript import stringify
from evalgate.formats.trace import Trace
from evalgate.graders.base import KeyProblem, MissingEvidence, Spec, never_passes
from evalgate.text import count, quoted

if TYPE_CHECKING:
    from evalgate.graders.command import CommandGrader

_LABELS = {
    "last_message": "the final reply",
    "trace": "the trace",
    "files": "the list of created files",
    "mock_calls": "the mock calls",
    "conversation": "the conversation",
    "replies": "the agent's replies",
    "tool_results": "the tools' results",
    "hooks": "what the hooks said",
    "hook_context": "what the hooks added to the context",
}
_FROM_THE_TRACE: dict[str, Callable[[Trace], str]] = {
    "last_message": lambda trace: trace.last_message,
    "trace": lambda trace: trace.text.removesuffix("\n"),
    "conversation": dialogue.conversation,
    "replies": lambda trace: "\n\n".join(dialogue.replies(trace)),
    "tool_results": lambda trace: "\n".join(
        result.text for call in trace.tool_calls if (result := trace.tool_results.get(call.id))
    ),
    "hooks": hook_output.hooks_said,
    "hook_context": hook_output.context_added,
}
HOOK_TARGETS = ("hooks", "hook_context")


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


class ReplyTarget(Spec):
    """The agent's reply in one turn of a conversation, as a grader's `target` or `focus`."""

    source: Literal["reply"]
    turn: int = Field(ge=1, description="1 is the reply to the prompt, and 2 that to the first follow-up.")


Target = (
    Literal[
        "last_message",
        "trace",
        "files",
        "mock_calls",
        "conversation",
        "replies",
        "tool_results",
        "hooks",
        "hook_context",
    ]
    | Annotated[FileTarget | ReplyTarget, Field(discriminator="source")]
)


def target_problems(key: str, target: Target) -> Iterator[KeyProblem]:
    if not isinstance(target, FileTarget):
        return
    path = PurePosixPath(target.path)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        yield never_passes(key, f"{quoted(target.path)} is not a file in the workspace", "Give a relative path.")
    elif "*" in target.path:
        yield KeyProblem("warning", key, f"{quoted(target.path)} is taken literally, not as a glob.", "Name one file.")


def target_label(target: Target) -> str:
    if isinstance(target, ReplyTarget):
        return f"the reply in turn {target.turn}"
    return f"the file {target.path}" if isinstance(target, FileTarget) else _LABELS[target]


def target_text(target: Target, evidence: Evidence) -> str:
    if isinstance(target, FileTarget):
        return decode_text(target_bytes(target, evidence))
    if isinstance(target, ReplyTarget):
        if target.turn > len(replies := dialogue.replies(evidence.trace)):
            raise MissingEvidence(f"the conversation ended after {count(len(replies), 'turn')}")
        return replies[target.turn - 1]
    if target in _FROM_THE_TRACE:
        return _FROM_THE_TRACE[target](evidence.trace)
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
