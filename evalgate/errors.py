"""The two failures that any package may raise."""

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
    "internal_error",
]


class UserError(Exception):
    """Bad input or a set-up that cannot start. The message names the cause and the fix; the exit code is 1."""


class Unscored(Exception):
    """Something other than the plugin broke a run, so it must not become a score."""

    def __init__(self, reason: PartialReason, message: str) -> None:
        super().__init__(message)
        self.reason: PartialReason = reason
