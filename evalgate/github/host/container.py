"""Runs entrypoint.py in the action's container."""

import hashlib
import os
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic

from evalgate.github.host import engine
from evalgate.github.host.passthrough import Handover, handing_over, passthrough
from evalgate.github.plan import Plan

_SOCKET = "/var/run/docker.sock"
_REFRESH_SECONDS = 30


def run_container(image: str, step: str, plan: Plan, environ: Mapping[str, str], seconds: float) -> int:
    """Returns the container's exit status. Raises TimeoutExpired if it still runs after that many seconds."""
    remove_container(plan, environ)
    # Results and the plugin have the same paths inside and outside.
    shared = [Path(environ["GITHUB_WORKSPACE"]), Path(environ["RUNNER_TEMP"])]
    address = engine.address(environ)
    with handing_over(plan.scratch, shared) as files:
        variables = passthrough(environ, files)
        if not address.startswith("unix://"):
            variables |= _remote_engine(address, environ, files)
        options = [
            *("--rm", "--init", "--network=host", "--security-opt=no-new-privileges", f"--name={_name(plan)}"),
            f"--workdir={environ['GITHUB_WORKSPACE']}",
            *(f"--env={setting}" for setting in (f"TMPDIR={plan.scratch}", "HOME=/tmp")),
            # A name without a value takes it from docker's own environment, so no secret is in argv.
            *(f"--env={name}" for name in variables),
            *(_mount(path, path) for path in shared),
            *_engine_options(address, plan.folder.stat(), environ),
        ]
        command = ["docker", "run", *options, image, step]
        with subprocess.Popen(command, env={**environ, **variables}, start_new_session=True) as client:
            # A cancelled job's signals go on to the container, so that it writes what it has.
            for cancellation in (signal.SIGINT, signal.SIGTERM):
                signal.signal(cancellation, lambda number, _: client.send_signal(number))
            try:
                status = _wait(client, files, seconds)
            except subprocess.TimeoutExpired:
                client.kill()
                remove_container(plan, environ)
                raise
    return status if status >= 0 else 128 - status


def remove_container(plan: Plan, environ: Mapping[str, str]) -> None:
    """A container outlives a step that the runner had to kill."""
    if engine.is_installed(environ):
        engine.docker(environ, "rm", "--force", _name(plan))


def _wait(client: "subprocess.Popen[bytes]", files: Handover, seconds: float) -> int:
    end = monotonic() + seconds
    while end - monotonic() > _REFRESH_SECONDS:
        with suppress(subprocess.TimeoutExpired):
            return client.wait(_REFRESH_SECONDS)
        files.refresh()
    return client.wait(end - monotonic())


def _name(plan: Plan) -> str:
    return "evalgate-action-" + hashlib.sha256(f"{socket.gethostname()}{plan.folder}".encode()).hexdigest()[:16]


def _remote_engine(address: str, environ: Mapping[str, str], files: Handover) -> dict[str, str]:
    """The variables that lead the container to an engine on TCP."""
    variables = {"DOCKER_HOST": address, "DOCKER_TLS_VERIFY": environ.get("DOCKER_TLS_VERIFY", "")}
    if certificates := environ.get("DOCKER_CERT_PATH"):
        variables["DOCKER_CERT_PATH"] = str(files.to_read(Path(certificates)))
    return variables


def _engine_options(address: str, owner: os.stat_result, environ: Mapping[str, str]) -> list[str]:
    """Lets the container use the engine, as the user who owns the runner's files."""
    security = engine.security_options(environ)
    # A rootless engine's root is that user.
    rootless = "name=rootless" in security
    options = [] if rootless else [f"--user={owner.st_uid}:{owner.st_gid}"]
    if "name=userns" in security:
        options.append("--userns=host")
    if address.startswith("unix://"):
        path = Path(address.removeprefix("unix://"))
        options += [*([] if rootless else [f"--group-add={path.stat().st_gid}"]), _mount(path, _SOCKET)]
    return options


def _mount(source: Path | str, target: Path | str) -> str:
    # The option is a line of CSV, and a path may hold commas.
    fields = ('"' + field.replace('"', '""') + '"' for field in (f"source={source}", f"target={target}"))
    return f"--mount=type=bind,{','.join(fields)}"
