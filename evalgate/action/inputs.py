"""Reads and checks the action's inputs, both on the runner and in the container."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalgate import values
from evalgate.config import OPTIONS, Settings, dashed
from evalgate.errors import UserError

INPUTS_VARIABLE = "EVALGATE_INPUTS"
START_VARIABLE = "EVALGATE_ACTION_STARTED"
# GitHub ends a job after six hours. This leaves time for its other steps, and to save and upload.
_DEADLINE_MINUTES = 330
# These hold for an empty input too, so that an unset workflow variable cannot lift the cap.
DEFAULTS = {"threshold": "0.8", "max-cost-usd": "20", "deadline-minutes": str(_DEADLINE_MINUTES), "traces": "offline"}
PULL_REQUEST_NUMBER = values.whole(1, 10**9)

CREDENTIALS = {
    "anthropic-api-key": "ANTHROPIC_API_KEY",
    "anthropic-auth-token": "ANTHROPIC_AUTH_TOKEN",
    "anthropic-base-url": "ANTHROPIC_BASE_URL",
    "claude-code-oauth-token": "CLAUDE_CODE_OAUTH_TOKEN",
    "github-token": "GITHUB_TOKEN",
}


class Inputs:
    """The action's inputs, which action.yml passes as one JSON object. An empty input is one that was not given."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        given = json.loads(environ[INPUTS_VARIABLE])
        self._values = {name.lower(): str(value).strip() for name, value in given.items() if value is not None}
        # Read at once, so that a mistake in one is named before anything is spent.
        self.mistakes: list[UserError] = []
        self.comment: bool = self._parsed("comment", values.boolean, True)
        self.pass_unevaluated: bool = self._parsed("pass-unevaluated", values.boolean, False)
        self.pull_request: int | None = self._parsed("pull-request", PULL_REQUEST_NUMBER)
        self.merging: bool = self._parsed("merge", values.boolean, False) or bool(self["merge-files"])
        # A manual run's cache belongs to the default branch, which a pull request's code must not write to.
        self.save_cache: bool = self._parsed("save-cache", values.boolean, True) and not self.pull_request
        self.retention_days: int | None = self._parsed("retention-days", values.whole(1, 400))
        self.shard: tuple[int, int] | None = self._setting("shard")
        self.free_only: bool = self._setting("free_only")
        self.dry_run: bool = self._setting("dry_run")
        self.deadline_minutes: float = self._parsed("deadline-minutes", values.minutes, _DEADLINE_MINUTES)
        self.cache: str = self._setting("cache")
        self.cache_days: float = self._setting("cache_days")
        self.cache_bytes: int = self._setting("cache_mb") * 1_000_000
        self.traces: str = self._parsed("traces", OPTIONS["traces"].parse, DEFAULTS["traces"])
        self.fail_on_regression: bool = self._setting("fail_on_regression")
        if self.merging and self["shard"]:
            self.mistakes.append(
                UserError("The inputs `merge` and `shard` do not go together. Merge in a job of its own.")
            )

    def __getitem__(self, name: str) -> str:
        return self._values.get(name, "")

    def _setting(self, name: str) -> Any:
        return self._parsed(dashed(name), OPTIONS[name].parse, getattr(Settings, name))

    def _parsed(self, name: str, parser: values.Parser, default: Any = None) -> Any:
        """A mistake is kept for later, so that there is still a comment to name it in."""
        try:
            return values.parse(parser, self[name], input_label(name)) if self[name] else default
        except UserError as mistake:
            self.mistakes.append(mistake)
            return default


@dataclass(frozen=True)
class Deadline:
    """The input `deadline-minutes`, counted from the action's first step."""

    started: float
    minutes: float

    @classmethod
    def of(cls, inputs: Inputs, environ: Mapping[str, str]) -> "Deadline":
        return cls(float(environ[START_VARIABLE]), inputs.deadline_minutes)

    @property
    def seconds_used(self) -> float:
        return time.time() - self.started

    @property
    def seconds_left(self) -> float:
        return self.minutes * 60 - self.seconds_used


def input_label(name: str) -> str:
    """What a message calls an input."""
    return f"The input `{name}`"


def run_environment(inputs: Inputs, environ: Mapping[str, str]) -> dict[str, str]:
    """The job's variables with the credentials among the inputs. An input wins over the variable of its name."""
    given = {variable: inputs[name] for name, variable in CREDENTIALS.items() if inputs[name]}
    return {name: value for name, value in environ.items() if value and name != INPUTS_VARIABLE} | given


def require_mounted(path: Path, name: str, environ: Mapping[str, str]) -> None:
    """A file anywhere else would be read from the container's own disk, or be lost with it."""
    workspace, temp = Path(environ["GITHUB_WORKSPACE"]), Path(environ["RUNNER_TEMP"])
    if not any((workspace / path).resolve().is_relative_to(root.resolve()) for root in (workspace, temp)):
        raise UserError(
            f"{input_label(name)}: the action cannot see {path}. Give a path in the workspace or RUNNER_TEMP."
        )
