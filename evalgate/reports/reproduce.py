"""The command that runs one case again with the settings of a result."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from evalgate.config import GateSettings, ModelSettings
from evalgate.reports.models import own_name
from evalgate.results.document import CaseResult, ResultDocument, SuiteInfo

_LONGEST_NAME = 200
_LONGEST_COMMAND = 2000
_GRANT_FLAGS = {"real-servers": ["--allow-real-servers"], "mocks-off": ["--mocks", "off"]}
# What would open an HTML comment or a workflow command.
_UNSAFE = re.compile(r"<(?=!)|#(?=#\[)")


def reproduce_command(document: ResultDocument, case: CaseResult) -> str | None:
    """None if the settings cannot be written as one plain line."""
    suite = document.suite
    if suite.scripted:
        return "evalgate demo"
    words = ["evalgate", "run", *_target(suite), *_flag("--case", _glob(own_name(document, case)))]
    for name, value in _settings(suite, case).items():
        words += _flag(name, value) if value is not None else []
    command = shlex.join([*words, *(["--free-only"] if suite.free_only else []), *_grants(suite)])
    plain = command.isprintable() and not _UNSAFE.search(command)
    return command if plain and len(command) <= _LONGEST_COMMAND else None


def _target(suite: SuiteInfo) -> list[str]:
    path = posixpath.normpath(suite.path)
    # Without a folder in front, the path could read as a flag or as an installed plugin's name.
    return [] if path == "." else [path if path.startswith("/") else f"./{path}"]


def _glob(name: str) -> str:
    visible = "".join(character if character.isprintable() else "?" for character in name[:_LONGEST_NAME])
    return _UNSAFE.sub("?", visible) + ("*" if len(name) > _LONGEST_NAME else "")


def _flag(name: str, value: str | float) -> list[str]:
    written = str(value)
    return [f"{name}={written}"] if written.startswith("-") else [name, written]


def _settings(suite: SuiteInfo, case: CaseResult) -> dict[str, str | float | None]:
    """Each flag's value, or None where leaving it out comes to the same."""
    against = suite.against if case.against_runs else None
    return {
        "--eval-dir": None if suite.eval_dir == "evals" else suite.eval_dir,
        "--model": case.model if suite.models else suite.model_override,
        "--against": (against.commit or against.name) if against else None,
        "--judge-model": None if suite.judge_model == ModelSettings.judge_model else suite.judge_model,
        "--threshold": None if suite.threshold == GateSettings.threshold else suite.threshold,
        "--min-delta": suite.min_delta,
        "--runs": suite.runs,
        "--max-runs": suite.max_runs if suite.max_runs_given else None,
        "--max-cost-usd": suite.max_cost_usd and f"{suite.max_cost_usd:g}",
        "--ablation": "none" if suite.ablation == "none" else None,
    }


def _grants(suite: SuiteInfo) -> Iterator[str]:
    for grant in suite.grants:
        if grant.startswith("host:"):
            yield from _flag("--allow-hosts", grant.removeprefix("host:"))
        elif grant.startswith("deny:"):
            yield from _flag("--disallow-tools", grant.removeprefix("deny:"))
        else:
            yield from _GRANT_FLAGS.get(grant) or _flag("--allow-tools", grant)
