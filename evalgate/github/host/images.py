"""Builds the action's image and the sandbox's."""

import hashlib
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from evalgate.errors import Unscored
from evalgate.github.host.engine import docker
from evalgate.github.host.passthrough import PROXY_VARIABLES
from evalgate.github.plan import Deadline
from evalgate.proxies import company_certificates
from evalgate.text import inert

_ACTION_ROOT = Path(__file__).parents[3]
_ATTEMPTS = 3


def build(environ: Mapping[str, str], deadline: Deadline) -> str:
    """Returns the id of the action's image. Jobs that share an engine may have other versions of the action."""
    recipe = hashlib.sha256((_ACTION_ROOT / "Dockerfile").read_bytes()).hexdigest()[:16]
    print("::group::Build the images", flush=True)
    try:
        _build_stage("sandbox", f"evalgate-sandbox:{recipe}", environ, deadline)
        return _build_stage("action", f"evalgate-action:{recipe}", environ, deadline)
    finally:
        print("::endgroup::", flush=True)


def pull_if_missing(image: str, environ: Mapping[str, str], deadline: Deadline) -> None:
    """The runner's registry logins do not reach the container. After a failure, the run names the missing image."""
    if docker(environ, "image", "inspect", "--", image).returncode:
        pulled = docker(environ, "pull", "--quiet", "--", image, seconds=deadline.seconds_left)
        print(inert(pulled.stderr), end="", flush=True)


def _build_stage(stage: str, tag: str, environ: Mapping[str, str], deadline: Deadline) -> str:
    if certificates := company_certificates(environ):
        environ = {**environ, "EXTRA_CA_CERTS": certificates}
    # A build argument without a value takes it from the environment, so a proxy's password stays out of argv.
    network = [f"--build-arg={name}" for name in (*PROXY_VARIABLES, "EXTRA_CA_CERTS") if name in environ]
    # A builder that another step chose may keep its images to itself.
    environ = {name: value for name, value in environ.items() if name != "BUILDX_BUILDER"}
    with tempfile.TemporaryDirectory() as folder:
        image_id = Path(folder, "id")
        options = ["--network=host", "--force-rm", f"--target={stage}", f"--tag={tag}", f"--iidfile={image_id}"]
        command = ["docker", "build", *options, *network, str(_ACTION_ROOT)]
        for _ in range(_ATTEMPTS):
            done = subprocess.run(command, env=environ, check=False, timeout=deadline.seconds_left)
            if done.returncode == 0:
                return image_id.read_text().strip()
    raise Unscored(
        "sandbox_error",
        "The image did not build; the run's log says why. The runner must reach Docker Hub, Debian's packages and "
        "PyPI, directly or through HTTPS_PROXY and HTTP_PROXY. Name a company's CA in NODE_EXTRA_CA_CERTS.",
    )
