"""Where a report sends its reader: to a suite's file, to the workflow, or to the command that runs a case again."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from evalgate.config import Settings
from evalgate.results.document import CaseResult, ResultDocument, SuiteInfo

_LONGEST_PATH = 400
_LONGEST_NAME = 200
_LONGEST_COMMAND = 2000
_GRANT_FLAGS = {"real-servers": ["--allow-real-servers"], "mocks-off": ["--mocks", "off"]}
# What would open an HTML comment or a workflow command.
_AWKWARD = re.compile(r"<(?=!)|#(?=#\[)")


@dataclass(frozen=True)
class Links:
    artifact_url: str | None = None
    run_url: str | None = None
    # The repository's top at the evaluated commit, such as https://github.com/OWNER/REPO/blob/SHA.
    blob_url: str | None = None

    def to_file(self, path: str | None, line: int | None = None) -> str | None:
        """The page of a file, given as `locations.repository_path` gives it."""
        if not (self.blob_url and path):
            return None
        # Markdown files have line anchors only in their plain view.
        anchor = f"?plain=1#L{line}" if line and line > 1 else ""
        return f"{self.blob_url.rstrip('/')}/{quote(path, errors='replace')}{anchor}"


def repository_path(suite: SuiteInfo, file: str | None) -> str | None:
    """A suite's file from the top of its repository. None if there is no file, or it lies outside."""
    if not file:
        return None
    path = posixpath.normpath(posixpath.join(suite.path, file))
    outside = path.startswith("/") or path.split("/")[0] == ".."
    return None if outside or len(path) > _LONGEST_PATH else path


def place(file: str, line: int | None) -> str:
    return f"{file}:{line}" if line else file


def reproduce_command(document: ResultDocument, case: CaseResult) -> str | None:
    """None if the settings cannot be written as one plain line."""
    suite = document.suite
    if suite.scripted:
        return "evalgate demo"
    words = ["evalgate", "run", *_target(suite), *_flag("--case", _glob(case.name))]
    for name, value in _settings(suite).items():
        words += _flag(name, value) if value is not None else []
    command = shlex.join([*words, *(["--free-only"] if suite.free_only else []), *_grants(suite)])
    plain = command.isprintable() and not _AWKWARD.search(command)
    return command if plain and len(command) <= _LONGEST_COMMAND else None


def _target(suite: SuiteInfo) -> list[str]:
    path = posixpath.normpath(suite.path)
    # Without a folder in front, the path could read as a flag or as an installed plugin's name.
    return [] if path == "." else [path if path.startswith("/") else f"./{path}"]


def _glob(name: str) -> str:
    visible = "".join(character if character.isprintable() else "?" for character in name[:_LONGEST_NAME])
    return _AWKWARD.sub("?", visible) + ("*" if len(name) > _LONGEST_NAME else "")


def _flag(name: str, value: str | float) -> list[str]:
    written = str(value)
    return [f"{name}={written}"] if written.startswith("-") else [name, written]


def _settings(suite: SuiteInfo) -> dict[str, str | float | None]:
    """Each flag's value, or None where leaving it out comes to the same."""
    return {
        "--eval-dir": None if suite.eval_dir == "evals" else suite.eval_dir,
        "--model": suite.model_override,
        "--judge-model": None if suite.judge_model == Settings.judge_model else suite.judge_model,
        "--threshold": None if suite.threshold == Settings.threshold else suite.threshold,
        "--min-delta": suite.min_delta,
        "--runs": suite.runs,
        "--max-runs": suite.max_runs if suite.max_runs_given else None,
        "--ablation": "none" if suite.ablation == "none" else None,
    }


def _grants(suite: SuiteInfo) -> Iterator[str]:
    for grant in suite.grants:
        if grant.startswith("host:"):
            yield from _flag("--allow-hosts", grant.removeprefix("host:"))
        else:
            yield from _GRANT_FLAGS.get(grant) or _flag("--allow-tools", grant)
