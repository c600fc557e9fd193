"""The names and folders of one invocation of the action, which the runner's steps and the container share."""

from __future__ import annotations

import hashlib
import itertools
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from evalgate.action.inputs import Inputs
from evalgate.values import split_words

FOLDER_VARIABLE = "EVALGATE_FOLDER"
CLAUDE_VARIABLE = "EVALGATE_ACTION_CLAUDE"
AGAINST_VARIABLE = "EVALGATE_ACTION_AGAINST"
BASE_COMMIT_VARIABLE = "EVALGATE_ACTION_BASE_COMMIT"
ARTIFACT_URL_VARIABLE = "EVALGATE_ARTIFACT_URL"

# The action notes its name for the suite in results.json, so that `evalgate comment` updates the same comment.
KEY_FIELD = "actionKey"

# Two invocations that differ in one of these measure different things, so each gets its own comment and artifact.
_NAMING_INPUTS = ("model", "models", "ablation", "tag", "case")
# Results of a part of the suite, or of a commit that is not the branch's, must not be found as the branch's own.
_SHARD, _PULL_REQUEST = ".shard-", ".pull-request-"
_PACKAGE = "recordings-of-"


@dataclass(frozen=True)
class Invocation:
    """One `uses:` step of a job that calls the action. Its folder has the name of its artifact."""

    folder: Path

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Invocation:
        return cls(Path(environ[FOLDER_VARIABLE]))

    @classmethod
    def create(cls, inputs: Inputs, suite: str, runner_temp: Path) -> Invocation:
        key, shard = _key(inputs, suite), inputs.shard
        part = f"{_PULL_REQUEST}{inputs.pull_request}" if inputs.pull_request else ""
        # In a matrix of models and shards, one model's upload would otherwise replace the other's unseen.
        part += f"{_SHARD}{shard[0]}-of-{shard[1]}{_name_suffix(inputs)}" if shard else ""
        # The same invocation twice in one job is numbered.
        suffixes = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
        folders = (runner_temp / "evalgate" / f"evalgate-{key}{suffix}{part}" for suffix in suffixes)
        invocation = cls(next(folder for folder in folders if not folder.exists()))
        for folder in (invocation.results, invocation.scratch, invocation.recordings):
            folder.mkdir(parents=True, exist_ok=True)
        return invocation

    @property
    def artifact(self) -> str:
        return self.folder.name

    @property
    def branch_artifact(self) -> str:
        """The name under which a branch keeps the whole suite's result."""
        return self.artifact.partition(_SHARD)[0].partition(_PULL_REQUEST)[0]

    @property
    def shard_pattern(self) -> str:
        return f"{self.artifact}{_SHARD}*"

    @property
    def package_artifact(self) -> str:
        """The name of the artifact with the recordings that this invocation added."""
        return _PACKAGE + self.artifact

    @property
    def whole_package_artifact(self) -> str:
        return _PACKAGE + self.branch_artifact

    @property
    def shard_package_pattern(self) -> str:
        return _PACKAGE + self.shard_pattern

    @property
    def key(self) -> str:
        return self.branch_artifact.removeprefix("evalgate-")

    @property
    def recordings(self) -> Path:
        # The path is part of a cache entry's identity, so every invocation has the same one, in turn.
        return self.folder.parent / "recordings"

    @property
    def additions(self) -> Path:
        """The recordings that a pull request or a shard added to its branch's."""
        return self.folder.parent / "additions"

    @property
    def images(self) -> Path:
        return self.folder.parent / "images"

    @property
    def image_archive(self) -> Path:
        return self.images / "images.tar"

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
        """The container's TMPDIR. Each invocation removes it as it ends."""
        return self.folder.parent / "tmp"

    @property
    def shards(self) -> Path:
        return self.scratch / "shards"

    @property
    def shard_packages(self) -> Path:
        return self.scratch / "shard-recordings"


def slug(text: str) -> str:
    """A name that is safe in an artifact's name, a cache key and a comment. Different texts get different names."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", text)[:40].strip("-")
    if readable == text:
        return text
    return f"{readable}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")


def suite_key(path: str, eval_dir: str | None) -> str:
    """The name of a suite in comments, artifacts and cache keys."""
    folder = posixpath.normpath(posixpath.join(path, eval_dir or ""))
    return "results" if folder == "." else slug(folder)


def _key(inputs: Inputs, suite: str) -> str:
    if inputs["name"]:
        return slug(inputs["name"])
    # The merge step must find its shards without repeating their inputs.
    if inputs["shard"] or inputs.merging:
        return suite
    return suite + _name_suffix(inputs)


def _name_suffix(inputs: Inputs) -> str:
    """What tells apart invocations on one suite, such as a matrix of models."""
    given = {name: inputs[name] for name in _NAMING_INPUTS} | {"models": "-".join(split_words(inputs["models"]))}
    words = list(filter(None, given.values()))
    if inputs.free_only:
        words.append("free")
    return f".{slug('-'.join(words))}" if words else ""
