"""Builds the images and runs the action's container, through Docker's command line, which knows the runner's logins."""

import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from evalgate.action.host.passthrough import PROXY_VARIABLES, SharedFiles, container_variables, sharing_files
from evalgate.action.inputs import Deadline
from evalgate.action.invocation import Invocation
from evalgate.errors import Unscored, UserError
from evalgate.proxies import company_certificates
from evalgate.text import inert, one_line

_DOCKER_RUN_FAILED = 125
_KILLED = 137
ACTION_ROOT = Path(__file__).parents[3]
_ATTEMPTS = 3
_SOCKET = "/var/run/docker.sock"
_REFRESH_SECONDS = 30


def require_engine(environ: Mapping[str, str]) -> None:
    advice = "a Linux runner with Docker, such as `runs-on: ubuntu-latest`."
    if sys.platform != "linux" or not is_installed(environ):
        raise UserError(f"The action runs each case in a container, and this runner cannot. Use {advice}")
    if (answer := docker(environ, "version", "--format", "{{.Server.Version}}")).returncode:
        raise Unscored(
            "sandbox_error", f"Docker does not answer ({one_line(answer.stderr)}). Start it, or use {advice}"
        )


def build(tags: Mapping[str, str], environ: Mapping[str, str], deadline: Deadline) -> None:
    """Builds each of these stages of the Dockerfile under its tag."""
    print("::group::Build the images", flush=True)
    try:
        for stage, tag in tags.items():
            _build_stage(stage, tag, environ, deadline)
    finally:
        print("::endgroup::", flush=True)


def pull_if_missing(image: str, environ: Mapping[str, str], deadline: Deadline) -> None:
    """The runner's registry logins do not reach the container. After a failure, the run names the missing image."""
    if docker(environ, "image", "inspect", "--", image).returncode:
        pulled = docker(environ, "pull", "--quiet", "--", image, seconds=deadline.seconds_left)
        print(inert(pulled.stderr), end="", flush=True)


def run_container(what: Sequence[str], invocation: Invocation, environ: Mapping[str, str], seconds: float) -> int:
    """`what` ends the command line, with the image and its arguments.

    Returns the container's exit status. Raises TimeoutExpired if it still runs after that many seconds.
    """
    remove_container(invocation, environ)
    # Results and the plugin have the same paths inside and outside.
    shared = [Path(environ["GITHUB_WORKSPACE"]), Path(environ["RUNNER_TEMP"])]
    address = _engine_address(environ)
    with sharing_files(invocation.scratch, shared) as files:
        variables = container_variables(environ, files)
        if not address.startswith("unix://"):
            variables |= _remote_engine(address, environ, files)
        options = [
            *(
                "--rm",
                "--init",
                "--network=host",
                "--security-opt=no-new-privileges",
                f"--name={_container_name(invocation)}",
            ),
            f"--workdir={environ['GITHUB_WORKSPACE']}",
            *(f"--env={setting}" for setting in (f"TMPDIR={invocation.scratch}", "HOME=/tmp")),
            # A name without a value takes it from docker's own environment, so no secret is in argv.
            *(f"--env={name}" for name in variables),
            *(mount(path, path) for path in shared),
            *_engine_options(address, invocation.folder.stat(), environ),
        ]
        command = ["docker", "run", *options, *what]
        with subprocess.Popen(command, env={**environ, **variables}, start_new_session=True) as client:
            # A cancelled job's signals go on to the container, so that it writes what it has.
            for cancellation in (signal.SIGINT, signal.SIGTERM):
                signal.signal(cancellation, lambda number, _: client.send_signal(number))
            try:
                status = _wait(client, files, seconds)
            except subprocess.TimeoutExpired:
                client.kill()
                remove_container(invocation, environ)
                raise
    return status if status >= 0 else 128 - status


def remove_container(invocation: Invocation, environ: Mapping[str, str]) -> None:
    """A container outlives a step that the runner had to kill."""
    if is_installed(environ):
        docker(environ, "rm", "--force", _container_name(invocation))


def explain_exit_status(status: int) -> str:
    if status == _DOCKER_RUN_FAILED:
        return (
            "Docker could not start the action's container. The engine must see the workspace and RUNNER_TEMP at the "
            "paths that this step sees, so run the action in a job without `container:`."
        )
    ended = f"The action's container ended with status {status} and no result."
    if status == _KILLED:
        return f"{ended} If memory ran out, use a larger runner or lower `concurrency`."
    return f"{ended} The run's log says why."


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


def _engine_address(environ: Mapping[str, str]) -> str:
    return docker(environ, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}").stdout.strip()


def _security_options(environ: Mapping[str, str]) -> str:
    return docker(environ, "info", "--format", "{{.SecurityOptions}}").stdout


def _build_stage(stage: str, tag: str, environ: Mapping[str, str], deadline: Deadline) -> None:
    if certificates := company_certificates(environ):
        environ = {**environ, "EXTRA_CA_CERTS": certificates}
    # A build argument without a value takes it from the environment, so a proxy's password stays out of argv.
    network = [f"--build-arg={name}" for name in (*PROXY_VARIABLES, "EXTRA_CA_CERTS") if name in environ]
    # A builder that another step chose may keep its images to itself.
    environ = {name: value for name, value in environ.items() if name != "BUILDX_BUILDER"}
    options = ["--network=host", "--force-rm", f"--target={stage}", f"--tag={tag}"]
    command = ["docker", "build", *options, *network, str(ACTION_ROOT)]
    for _ in range(_ATTEMPTS):
        if subprocess.run(command, env=environ, check=False, timeout=deadline.seconds_left).returncode == 0:
            return
    raise Unscored(
        "sandbox_error",
        "The image did not build; the run's log says why. The runner must reach Docker Hub, Debian's packages and "
        "PyPI, directly or through HTTPS_PROXY and HTTP_PROXY. Name a company's CA in NODE_EXTRA_CA_CERTS.",
    )


def _wait(client: "subprocess.Popen[bytes]", files: SharedFiles, seconds: float) -> int:
    end = monotonic() + seconds
    while end - monotonic() > _REFRESH_SECONDS:
        with suppress(subprocess.TimeoutExpired):
            return client.wait(_REFRESH_SECONDS)
        files.refresh()
    return client.wait(end - monotonic())


def _container_name(invocation: Invocation) -> str:
    return "evalgate-action-" + hashlib.sha256(f"{socket.gethostname()}{invocation.folder}".encode()).hexdigest()[:16]


def _remote_engine(address: str, environ: Mapping[str, str], files: SharedFiles) -> dict[str, str]:
    """The variables that lead the container to an engine on TCP."""
    variables = {"DOCKER_HOST": address, "DOCKER_TLS_VERIFY": environ.get("DOCKER_TLS_VERIFY", "")}
    if certificates := environ.get("DOCKER_CERT_PATH"):
        variables["DOCKER_CERT_PATH"] = str(files.to_read(Path(certificates)))
    return variables


def _engine_options(address: str, owner: os.stat_result, environ: Mapping[str, str]) -> list[str]:
    """Lets the container use the engine, as the user who owns the runner's files."""
    security = _security_options(environ)
    # A rootless engine's root is that user.
    rootless = "name=rootless" in security
    options = [] if rootless else [f"--user={owner.st_uid}:{owner.st_gid}"]
    if "name=userns" in security:
        options.append("--userns=host")
    if address.startswith("unix://"):
        path = Path(address.removeprefix("unix://"))
        options += [*([] if rootless else [f"--group-add={path.stat().st_gid}"]), mount(path, _SOCKET)]
    return options


def mount(source: Path | str, target: Path | str) -> str:
    # The option is a line of CSV, and a path may hold commas.
    fields = ('"' + field.replace('"', '""') + '"' for field in (f"source={source}", f"target={target}"))
    return f"--mount=type=bind,{','.join(fields)}"
