"""Prints to the author and asks questions. What a model or a plugin wrote stays text."""

import os
import shlex
import sys
from pathlib import Path

from evalgate.config import OPTIONS, Settings, dashed, variable
from evalgate.reports.links import from_current_folder
from evalgate.text import inert

# What a later run needs in order to find the suite and to reuse the trial's recordings.
_REPEATED = (
    *("eval_dir", "model", "judge_model", "sandbox", "image", "dockerfile"),
    *("claude", "cache_dir", "trust_plugin", "allow_tools"),
)


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def warn(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def ask(question: str) -> str:
    """The end of input is an interrupt, so that it can never count as a yes."""
    print(inert(question), end=" ", flush=True)
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()


def confirm(question: str) -> bool:
    while (answer := ask(f"{question} [Y/n]").lower()) not in ("", "y", "yes", "n", "no"):
        say("Answer y or n.")
    return not answer.startswith("n")


def display_path(path: Path) -> str:
    return str(from_current_folder(path))


def run_command(settings: Settings) -> str:
    words = ["evalgate", "run", *([] if settings.target == "." else [settings.target])]
    for name in _REPEATED:
        value = getattr(settings, name)
        if value != getattr(Settings, name) and not os.environ.get(variable(name)):
            given = value if OPTIONS[name].many else [] if value is True else [str(value)]
            words += [f"--{dashed(name)}", *given]
    return shlex.join(words)
