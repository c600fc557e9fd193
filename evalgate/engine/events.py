"""What the engine tells its caller while it works. It prints nothing itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalgate.results.document import ProblemInfo, Run


@dataclass(frozen=True)
class Notice:
    """A line for the operator, such as that an image is being built."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class ProblemsFound:
    """Errors, warnings and notes about the suite. Their files are relative to `root`."""

    problems: Sequence[ProblemInfo]
    root: Path


@dataclass(frozen=True)
class BatchStarted:
    """So many more runs are to come."""

    runs: int


@dataclass(frozen=True)
class Retrying:
    """A request or a run is tried again."""

    cause: str


@dataclass(frozen=True)
class RunFinished:
    """A run has its result. `label` is its variant's name and its number, such as "with-2"."""

    case: str
    label: str
    run: Run
    # --free-only left it no grader.
    skipped: bool
    reaches_outside: bool


@dataclass(frozen=True)
class Activity:
    """What a run is doing or waiting for, such as "waiting for the model"."""

    state: str
    turn: int | None = None
    # The tool that it is running, and with what. The agent wrote this.
    tool: str | None = None


@dataclass(frozen=True)
class RunInFlight:
    """A run that has been taken up and has no result yet."""

    case: str
    label: str
    seconds: float
    activity: Activity
    reaches_outside: bool


@dataclass(frozen=True)
class Working:
    """How things stand. It comes twice a second while runs are in flight."""

    runs: Sequence[RunInFlight]
    spent: float
    cap: float | None


Event = Notice | ProblemsFound | BatchStarted | Retrying | RunFinished | Working
Listener = Callable[[Event], None]
