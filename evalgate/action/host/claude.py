"""Installs the Claude Code that `claude-version` asks for."""

import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from evalgate.action.inputs import Deadline, input_label
from evalgate.errors import Unscored, UserError
from evalgate.text import one_line

_PACKAGE = "@anthropic-ai/claude-code"


def install_claude(version: str, scratch: Path, environ: Mapping[str, str], deadline: Deadline) -> Path:
    name = input_label("claude-version")
    # npm would also take a URL, a path or another package here.
    if not re.fullmatch(r"v?\d+(\.\d+){0,2}(-[a-z0-9]+(\.\d+)*)?|[a-z]+", version):
        raise UserError(f"{name}: cannot use {version!r}. Give a version such as 2.1.358, or latest.")
    if not shutil.which("npm", path=environ.get("PATH")):
        raise UserError(f"{name} needs npm on the runner. Add actions/setup-node before this step.")
    prefix = scratch / "claude"
    prefix.mkdir()
    options = ["--prefix=.", "--ignore-scripts", "--no-audit", "--no-fund", "--no-save", "--loglevel=error"]
    done = subprocess.run(
        ["npm", "install", *options, f"{_PACKAGE}@{version}"],
        cwd=prefix,
        env=environ,
        capture_output=True,
        text=True,
        check=False,
        timeout=deadline.seconds_left,
    )
    # ETARGET means that the registry answered, and has no such version.
    if done.returncode and "ETARGET" not in done.stderr:
        cause = one_line(done.stderr)
        raise Unscored("sandbox_error", f"npm could not install Claude Code {version} ({cause}). Run the job again.")
    architecture = "arm64" if platform.machine() == "aarch64" else "x64"
    executable = prefix / "node_modules" / f"{_PACKAGE}-linux-{architecture}" / "claude"
    if not executable.is_file():
        cause = one_line(done.stderr) if done.returncode else "that version has no native executable"
        raise UserError(f"{name}: cannot install Claude Code {version} ({cause}). Give a recent version, or latest.")
    return executable
