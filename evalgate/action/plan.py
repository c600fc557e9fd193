"""One use of the action: its inputs, its name and its folders. The runner's steps and the container share it."""

from __future__ import annotations

import hashlib
import itertools
import json
import posixpath
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalgate import values
from evalgate.errors import UserError

INPUTS_VARIABLE = "EVALGATE_INPUTS"
FOLDER_VARIABLE = "EVALGATE_FOLDER"
CLAUDE_VARIABLE = "EVALGATE_ACTION_CLAUDE"
ARTIFACT_URL_VARIABLE = "EVALGATE_ARTIFACT_URL"
START_VARIABLE = "EVALGATE_ACTION_STARTED"

# GitHub ends a job after six hours. This leaves time for its other steps, and to save and upload.
_DEADLINE_MINUTES = 330
# These hold for an empty input too, so that an unset workflow variable cannot lift the cap.
DEFAULTS = {"threshold": "0.8", "max-cost-usd": "20", "deadline-minutes": str(_DEADLINE_MINUTES), "traces": "offline"}

# The action notes its name for the suite in results.json, so that `evalgate comment` updates the same comment.
KEY_FIELD = "actionKey"

PULL_REQUEST_NUMBER = values.whole(1, 10**9)

# Two uses that differ in one of these measure different things, so each gets its own comment and artifact.
_VARIANT_INPUTS = ("model", "ablation", "tag", "case")
# Results of a part of the suite, or of a commit that is not the branch's, must not be found as the branch's own.
_SHARD, _REVIEWED = ".shard-", ".pull-request-"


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
        self.shard: tuple[int, int] | None = self._parsed("shard", values.shard)
        self.free_only: bool = self._parsed("free-only", values.boolean, False)
        self.dry_run: bool = self._parsed("dry-run", values.boolean, False)
        self.deadline_minutes: float = self._parsed("deadline-minutes", values.minutes, _DEADLINE_MINUTES)
        if self.merging and self["shard"]:
            self.mistakes.append(
                UserError("The inputs `merge` and `shard` do not go together. Merge in a job of its own.")
            )

    def __getitem__(self, name: str) -> str:
        return self._values.get(name, "")

    def _parsed(self, name: str, parser: values.Parser, default: Any = None) -> Any:
        """A mistake is kept for later, so that there is still a comment to name it in."""
        try:
            return values.parse(parser, self[name], source(name)) if self[name] else default
        except UserError as mistake:
            self.mistakes.append(mistake)
            return default


@dataclass(frozen=True)
class Deadline:
    """The input `deadline-minutes`, counted from the action's first step."""

    started: float
    minutes: float

    @classmethod
    def of(cls, inputs: Inputs, environ: Mapping[str, str]) -> Deadline:
        return cls(float(environ[START_VARIABLE]), inputs.deadline_minutes)

    @property
    def seconds_used(self) -> float:
        return time.time() - self.started

    @property
    def seconds_left(self) -> float:
        return self.minutes * 60 - self.seconds_used


def source(name: str) -> str:
    return f"The input `{name}`"


def slug(text: str) -> str:
    """A name that is safe in an artifact's name, a cache key and a comment. Different texts get different names."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", text)[:40].strip("-")
    if readable == text:
        return text
    return f"{readable}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")


def suite_key(path: str, eval_dir: str | None) -> str:
    folder = posixpath.normpath(posixpath.join(path, eval_dir or ""))
    return "results" if folder == "." else slug(folder)


def _key(inputs: Inputs, suite: str) -> str:
    if inputs["name"]:
        return slug(inputs["name"])
    # The merge step must find its shards without repeating their inputs.
    if inputs["shard"] or inputs.merging:
        return suite
    return suite + _variant(inputs)


def _variant(inputs: Inputs) -> str:
    variant = [inputs[name] for name in _VARIANT_INPUTS if inputs[name]]
    if inputs.free_only:
        variant.append("free")
    return f".{slug('-'.join(variant))}" if variant else ""


@dataclass(frozen=True)
class Plan:
    """The folder of one use of the action, whose name is that of its artifact."""

    folder: Path

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Plan:
        return cls(Path(environ[FOLDER_VARIABLE]))

    @classmethod
    def create(cls, inputs: Inputs, suite: str, runner_temp: Path) -> Plan:
        key, shard = _key(inputs, suite), inputs.shard
        part = f"{_REVIEWED}{inputs.pull_request}" if inputs.pull_request else ""
        # In a matrix of models and shards, one model's upload would otherwise replace the other's unseen.
        part += f"{_SHARD}{shard[0]}-of-{shard[1]}{_variant(inputs)}" if shard else ""
        # The same use twice in one job is numbered.
        suffixes = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
        folders = (runner_temp / "evalgate" / f"evalgate-{key}{suffix}{part}" for suffix in suffixes)
        plan = cls(next(folder for folder in folders if not folder.exists()))
        for folder in (plan.results, plan.scratch, plan.recordings):
            folder.mkdir(parents=True, exist_ok=True)
        return plan

    @property
    def artifact(self) -> str:
        return self.folder.name

    @property
    def branch_artifact(self) -> str:
        """The name under which a branch keeps the whole suite's result."""
        return self.artifact.partition(_SHARD)[0].partition(_REVIEWED)[0]

    @property
    def shard_pattern(self) -> str:
        return f"{self.artifact}{_SHARD}*"

    @property
    def key(self) -> str:
        return self.branch_artifact.removeprefix("evalgate-")

    @property
    def recordings(self) -> Path:
        # The path is part of a cache entry's identity, so every use has the same one, in turn.
        return self.folder.parent / "recordings"

    @property
    def results(self) -> Path:
        return self.folder / "results"

    @property
    def document(self) -> Path:
        return self.results / "results.json"

    @property
    def history(self) -> Path:
        return self.results / "history.json"

    @property
    def scratch(self) -> Path:
        """The container's TMPDIR. Each use removes it as it ends."""
        return self.folder.parent / "tmp"

    @property
    def shards(self) -> Path:
        return self.scratch / "shards"
