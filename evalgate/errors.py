"""The failures that any package may raise."""

from typing import Literal

PartialReason = Literal[
    "interrupted",
    "auth_failed",
    "cost_ceiling",
    "provider_error",
    "sandbox_error",
    "not_recorded",
    "missing_shard",
    "deadline",
    "machine_overloaded",
    "judge_refused",
    "query_timed_out",
    "internal_error",
]


class UserError(Exception):
    """Bad input or a set-up that cannot start. The message names the cause and the fix; the exit code is 1."""


class Unscored(Exception):
    """Something other than the plugin broke a run, so it must not become a score."""

    def __init__(self, reason: PartialReason, message: str) -> None:
        super().__init__(message)
        self.reason: PartialReason = reason


class RetryRun(Exception):
    """A run cannot go on, through no fault of its own, but another attempt at it may."""

    def __init__(self, message: str, reason: PartialReason = "provider_error", *, alone: bool = False) -> None:
        super().__init__(message)
        # Why the run is unscored if no attempt succeeds.
        self.reason: PartialReason = reason
        # The next attempt should have the machine to itself.
        self.alone = alone


class UnusableFile(Exception):
    """A file or path of a suite or a plugin that cannot be used at all. The loader turns it into a problem."""

    def __init__(self, message: str, fix: str, line: int | None = None) -> None:
        super().__init__(message)
        self.fix = fix
        self.line = line
