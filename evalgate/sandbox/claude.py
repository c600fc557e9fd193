"""Finds the Claude Code executable and its version."""

import os
import re
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from evalgate.errors import UserError
from evalgate.text import one_line


def find_claude(chosen: Path | None) -> Path:
    if chosen is not None:
        found = shutil.which(chosen)
        if not found:
            raise UserError(f"--claude: {chosen} is not an executable. Give the path of a Claude Code binary.")
        return Path(found).resolve()
    bundled = bundled_claude()
    if bundled is None:
        raise UserError("The claude-agent-sdk package has no Claude Code for this platform. Name one with --claude.")
    return bundled


def bundled_claude() -> Path | None:
    # Importing the SDK takes a second, and only its bundled binary is needed.
    spec = find_spec("claude_agent_sdk")
    bundled = Path(spec.origin).parent / "_bundled" / "claude" if spec and spec.origin else None
    return bundled.resolve() if bundled and bundled.is_file() else None


def claude_version(claude: Path) -> str:
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": os.environ.get("PATH", os.defpath)}
        try:
            done = subprocess.run([claude, "--version"], env=environment, capture_output=True, text=True, check=False)
        except OSError as error:
            raise UserError(
                f"{claude} cannot run on this machine ({error.strerror}). Give --claude a build for this system."
            ) from error
    version = re.match(r"\d+\.\d+\.\d+\S*", done.stdout)
    if not version:
        raise UserError(
            f"{claude} does not answer --version as Claude Code does ({one_line(done.stdout + done.stderr)}). "
            "Give another with --claude."
        )
    return version[0]
