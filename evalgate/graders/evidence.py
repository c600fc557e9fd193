"""What graders are given, the services that they may call, and what they give back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from evalgate.formats.trace import Trace
from evalgate.graders.registry import CommandGrader

EVIDENCE_CHARACTERS = 2000


class Ungradable(Exception):
    """What a grader should look at is not there, so it fails whatever it asserts. The message says why."""


@dataclass(frozen=True)
class Vote:
    passed: bool
    reason: str


@dataclass(frozen=True)
class Outcome:
    passed: bool
    explanation: str
    evidence: str | None = None
    votes: tuple[Vote, ...] = ()


def both_ends(text: str, limit: int = EVIDENCE_CHARACTERS) -> str:
    """The start and the end of a long text, around a mark that says how much is left out."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[len(text) - half :]}"


class Unreadable(Exception):
    """A workspace path is missing, is a folder, is too large or leads outside. The message says which."""


class Files(Protocol):
    @property
    def created(self) -> Sequence[str]:
        """Paths of the files that the run created, relative to the workspace, in no order."""

    def read(self, path: str) -> bytes:
        """Any file of the finished workspace, up to 10 MB. Raises Unreadable."""


@dataclass(frozen=True)
class Evidence:
    trace: Trace
    files: Files
    # One entry per call, with the keys of the `mock_calls` target. None when no mock was active.
    mock_calls: Sequence[dict[str, Any]] | None = None


class Ask(Protocol):
    async def __call__(
        self, system: str, content: list[dict[str, Any]], *, sample: str, accept: Callable[[str], bool]
    ) -> str:
        """The judge model's reply to one user message of Messages API content blocks.

        Equal questions with an equal `sample` label get the recorded reply, so votes need labels of their own.
        A reply that `accept` refuses is asked for again and never returned. Raises Unscored when no reply can be had.
        """


@dataclass(frozen=True)
class CommandOutcome:
    # None when it timed out.
    exit_code: int | None
    output: str


RunCommand = Callable[[CommandGrader], Awaitable[CommandOutcome]]
