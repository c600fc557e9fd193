"""What a step hands to the runner: outputs, the job summary and annotations."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from evalgate.bugs import BugLog, exit_code
from evalgate.reports.workflow_commands import command
from evalgate.terminal import protect_from_terminal
from evalgate.text import inert


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, object]) -> None:
    # No value can guess the delimiter, so none can end early and set another output.
    end = secrets.token_hex(16)
    _append(environ["GITHUB_OUTPUT"], "".join(f"{name}<<{end}\n{_text(outputs[name])}\n{end}\n" for name in outputs))


def add_summary(environ: Mapping[str, str], markdown: str) -> None:
    if path := environ.get("GITHUB_STEP_SUMMARY"):
        _append(path, markdown)


def annotate(level: str, message: str) -> None:
    print(command(level, message, title="evalgate"), flush=True)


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


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{round(value, 4) or 0:g}"
    return "" if value is None else str(value)


def _append(path: str, text: str) -> None:
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(text)
