"""The runner's Docker engine, through its command line, which knows the runner's contexts and logins."""

import shutil
import subprocess
import sys
from collections.abc import Mapping

from evalgate.errors import Unscored, UserError
from evalgate.text import one_line

_DOCKER_RUN_FAILED = 125
_KILLED = 137


def docker(environ: Mapping[str, str], *arguments: str, seconds: float = 120) -> subprocess.CompletedProcess[str]:
    command = ["docker", *arguments]
    try:
        return subprocess.run(
            command, env=environ, capture_output=True, text=True, errors="replace", check=False, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"No answer came within {max(seconds, 0):.0f} s.\n")


def is_installed(environ: Mapping[str, str]) -> bool:
    return bool(shutil.which("docker", path=environ.get("PATH")))


def require_engine(environ: Mapping[str, str]) -> None:
    advice = "a Linux runner with Docker, such as `runs-on: ubuntu-latest`."
    if sys.platform != "linux" or not is_installed(environ):
        raise UserError(f"The action runs each case in a container, and this runner cannot. Use {advice}")
    if (answer := docker(environ, "version", "--format", "{{.Server.Version}}")).returncode:
        raise Unscored(
            "sandbox_error", f"Docker does not answer ({one_line(answer.stderr)}). Start it, or use {advice}"
        )


def address(environ: Mapping[str, str]) -> str:
    return docker(environ, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}").stdout.strip()


def security_options(environ: Mapping[str, str]) -> str:
    return docker(environ, "info", "--format", "{{.SecurityOptions}}").stdout


def explain(status: int) -> str:
    if status == _DOCKER_RUN_FAILED:
        return (
            "Docker could not start the action's container. The engine must see the workspace and RUNNER_TEMP at the "
            "paths that this step sees, so run the action in a job without `container:`."
        )
    ended = f"The action's container ended with status {status} and no result."
    if status == _KILLED:
        return f"{ended} If memory ran out, use a larger runner or lower `concurrency`."
    return f"{ended} The run's log says why."
