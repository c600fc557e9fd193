"""How any step reports to GitHub: its exit code, outputs, job summary, annotations and comment."""

import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evalgate import __version__
from evalgate.action.inputs import Inputs
from evalgate.bugs import BugLog, exit_code
from evalgate.errors import Unscored, UserError
from evalgate.github.client import GitHubFailed
from evalgate.github.context import Context
from evalgate.reports.workflow_commands import command
from evalgate.terminal import protect_from_terminal
from evalgate.text import inert


def exit_code_of(step: Callable[[], int], environ: Mapping[str, str]) -> int:
    """Runs a step, and turns what stops it into an annotation and an exit code."""
    protect_from_terminal()
    try:
        return step()
    except Exception as error:
        log = BugLog(environ)
        annotate("error", str(failure := log.explain(error)))
        # A file on the runner is gone with the job, so a bug's traceback goes to the job's log too.
        print(inert(log.text), end="", flush=True)
        return exit_code(failure)
    except KeyboardInterrupt:
        return 130


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, object]) -> None:
    # No value can guess the delimiter, so none can end early and set another output.
    end = secrets.token_hex(16)
    _append(environ["GITHUB_OUTPUT"], "".join(f"{name}<<{end}\n{_text(outputs[name])}\n{end}\n" for name in outputs))


def add_summary(environ: Mapping[str, str], markdown: str) -> None:
    if path := environ.get("GITHUB_STEP_SUMMARY"):
        _append(path, markdown)


def annotate(level: str, message: str) -> None:
    print(command(level, message, title="evalgate"), flush=True)


def post_or_warn(post: Callable[[str], str], inputs: Inputs, context: Context) -> None:
    """Posts the comment, if there is to be one. A failure is a warning, and never changes the exit code.

    `post` takes the token, and says what it did. A shard posts nothing, since the merge step comments for all.
    """
    if inputs["shard"] or not (inputs.comment and (inputs.pull_request or context.pull_request)):
        return
    if not inputs["github-token"]:
        annotate(
            "warning", "The comment was not posted: `github-token` is empty. Leave it out, or set `comment: false`."
        )
        return
    try:
        print(post(inputs["github-token"]))
    except GitHubFailed as failure:
        if failure.forbidden and context.secrets_withheld:
            annotate("notice", "Runs for forks and Dependabot may not comment. The report is in the job summary.")
        else:
            annotate("warning", f"The comment was not posted; the report is in the job summary. {failure}")


def failed_result(failure: UserError | Unscored) -> dict[str, Any]:
    """The result document of a step that failed before any case ran. It carries the cause to the comment."""
    document = {
        "schemaVersion": 1,
        "evalgateVersion": __version__,
        "startedAt": time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()),
        "cases": [],
    }
    if isinstance(failure, Unscored):
        document |= {"partial": True, "partialReason": failure.reason, "partialMessage": str(failure)}
        status, gates = "incomplete", []
    else:
        status, gates = "failed", [{"gate": "failed_to_start", "message": str(failure)}]
    return document | {"verdict": {"status": status, "exitCode": exit_code(failure), "failures": gates}}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{round(value, 4) or 0:g}"
    return "" if value is None else str(value)


def _append(path: str, text: str) -> None:
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(text)
