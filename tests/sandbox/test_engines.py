"""Engines other than a local Docker: how each is found, and that the conformance test passes on it."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import docker
import pytest
import trustme

from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.capacity import MEMORY_PER_RUN
from evalgate.sandbox.engine import connect
from evalgate.sandbox.image import Image
from tests.sandbox.support import free_port, inside, new_sandbox, server, shell
from tests.support import write_files

CONFORMANCE = Path(__file__).with_name("test_conformance.py")


def assert_conforms(prefix=(), **variables):
    # The image's tools are the same on every engine.
    argv = [*prefix, sys.executable, "-m", "pytest", "-q", CONFORMANCE, "-k", "docker or privileges"]
    environment = os.environ | {"EVALGATE_NO_SKIPS": "1"} | variables
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def forward(docker_engine):
    """Puts the engine on a loopback port."""
    address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not (shutil.which("socat") and address.startswith("unix://")):
        pytest.skip("needs socat and an engine on a Unix socket")
    target = f"UNIX-CONNECT:{address.removeprefix('unix://')}"
    return lambda port, kind="TCP", more="": server(
        ["socat", "-b65536", f"{kind}-LISTEN:{port},bind=127.0.0.1,fork,nodelay{more}", target], port
    )


@pytest.fixture
def tls_engine(forward, tmp_path):
    """The engine's address with TLS, and a folder with what its clients need."""
    authority, port = trustme.CA(), free_port()
    client = authority.issue_cert("client")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    pems = {"ca.pem": authority.cert_pem, "cert.pem": client.cert_chain_pems[0], "key.pem": client.private_key_pem}
    write_files(tmp_path / "client", {name: pem.bytes().decode() for name, pem in pems.items()})
    with forward(port, "OPENSSL", f",cert={tmp_path}/server.pem,cafile={tmp_path}/client/ca.pem"):
        yield f"tcp://127.0.0.1:{port}", tmp_path / "client"


def test_an_engine_on_tcp_that_sees_none_of_our_files_conforms(forward, bubblewrap, tmp_path):
    port = free_port()
    hidden = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", tmp_path]
    with forward(port):
        assert_conforms(hidden, DOCKER_HOST=f"tcp://127.0.0.1:{port}", TMPDIR=str(tmp_path))


@pytest.mark.parametrize("named_by", ["variables", "context"])
def test_an_engine_with_tls_is_reached_directly(tls_engine, named_by, monkeypatch, tmp_path):
    address, certificates = tls_engine
    variables = {"DOCKER_HOST": address, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": certificates}
    if named_by == "context":
        folder = hashlib.sha256(b"remote").hexdigest()
        meta = {"Name": "remote", "Metadata": {}, "Endpoints": {"docker": {"Host": address, "SkipTLSVerify": False}}}
        write_files(tmp_path, {"config.json": {"currentContext": "remote"}, f"contexts/meta/{folder}/meta.json": meta})
        shutil.copytree(certificates, tmp_path / "contexts/tls" / folder / "docker")
        variables = {"DOCKER_HOST": "", "DOCKER_CONFIG": tmp_path}
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    for_the_internet = {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}", "REQUESTS_CA_BUNDLE": tmp_path / "other.pem"}
    for name, value in (variables | for_the_internet).items():
        monkeypatch.setenv(name, str(value))
    assert inside("docker", lambda box: shell(box, "wc -c", stdin=b"x" * 5_000_000)).output == "5000000\n"


def test_an_engine_with_another_authoritys_certificate_is_refused(tls_engine):
    address, certificates = tls_engine
    trustme.CA().cert_pem.write_to_path(certificates / "ca.pem")
    with pytest.raises(SandboxUnavailable, match="certificate verify failed"):
        connect({"DOCKER_HOST": address, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certificates)})


def test_podman_conforms(docker_engine, request):
    if not shutil.which("podman"):
        pytest.skip("needs Podman")
    # Podman refuses a longer path than 50 characters for its run-time files.
    folder = Path(tempfile.mkdtemp(prefix="pod", dir="/tmp"))
    request.addfinalizer(lambda: shutil.rmtree(folder, ignore_errors=True))
    image = Image(connect(os.environ), None, None, os.environ, print)
    image.build_if_missing()
    # Podman's default limits are higher than some machines allow.
    limits = json.dumps(["nofile=4096:4096", "nproc=4096:4096"])
    (folder / "conf").write_text(f"[containers]\ndefault_ulimits = {limits}\n")
    podman = ["podman", *(f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir"))]
    podman += ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true", "--events-backend=file"]
    if not Path("/run/systemd/system").exists():
        podman.append("--cgroup-manager=cgroupfs")
    address = f"unix://{folder}/socket"
    environment = os.environ | {"CONTAINERS_CONF": f"{folder}/conf", "ftp_proxy": "http://user:login@proxy.invalid"}
    with server([*podman, "system", "service", "--time=0", address], folder / "socket", env=environment):
        engine = docker.APIClient(address)
        try:
            list(engine.load_image(docker_engine.api.get_image(image.tag)))
            assert_conforms(DOCKER_HOST=address)
            assert engine.containers(all=True) == []
            assert [volume["Name"][:16] for volume in engine.volumes()["Volumes"]] == ["evalgate-claude-"]
        finally:
            engine.prune_volumes()
            engine.remove_image(image.tag, force=True)


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"DOCKER_HOST": "unix://{tmp}/none"}, r"answers at unix://.*No such file or directory\)\. Start Docker"),
        ({"DOCKER_HOST": "nonsense://"}, "Invalid bind address protocol"),
        ({"DOCKER_HOST": "ssh://engine.invalid"}, "Forward its socket"),
        ({"DOCKER_HOST": "tcp://engine.invalid", "DOCKER_CERT_PATH": "{tmp}"}, "certificate and key"),
        ({"DOCKER_CONTEXT": "no-such-context"}, "docker context ls"),
    ],
)
def test_an_engine_that_cannot_be_used_is_explained(environ, message, tmp_path):
    with pytest.raises(SandboxUnavailable, match=message):
        connect({name: value.format(tmp=tmp_path) for name, value in environ.items()})


@pytest.mark.parametrize(("size", "limit"), [(2, 1), (6, 2), (64, 4)])
def test_limits_follow_the_size_of_an_engine_in_a_vm(docker_engine, monkeypatch, size, limit):
    info = docker_engine.info() | {"KernelVersion": "6.10-linuxkit", "MemTotal": size << 30, "NCPU": 5}
    monkeypatch.setattr(docker.APIClient, "info", lambda _: info)

    async def main():
        async with new_sandbox() as sandbox:
            capacity = sandbox.capacity()
            idle = capacity.free_memory()
            async with sandbox.open("run") as box:
                files = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
                assert int((await shell(box, f"cat {files} 2>/dev/null", cwd=box.layout.root)).output) == limit << 30
                assert capacity.free_memory() == idle - MEMORY_PER_RUN
            assert (capacity.processors, capacity.free_memory()) == (5, (size << 30) * 4 // 5)

    asyncio.run(main())
