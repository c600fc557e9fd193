"""A container per run: no root, no capabilities, no network, a read-only image, and limits on all that it can fill."""

import asyncio
import os
import shutil
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import docker
import psutil

from evalgate.sandbox.base import GUEST, Sandbox, SandboxUnavailable
from evalgate.sandbox.box import Layout, SandboxFailed
from evalgate.sandbox.capacity import Capacity
from evalgate.sandbox.channel import Pipe
from evalgate.sandbox.engine import ENGINE_ERRORS
from evalgate.sandbox.image import Image
from evalgate.tasks import in_thread
from evalgate.text import one_line

LABEL = "evalgate.owner"
_USER = 1000
_ROOT = PurePosixPath("/sandbox")
_CLAUDE = PurePosixPath("/opt/evalgate/claude")
_MOST_MEMORY = 4 << 30
_MOST_PROCESSES = 1024
_NEEDS = "python3 -c 'import ctypes' && bash -c true && git --version && tar --version"


class ContainerSandbox(Sandbox):
    name = "docker"
    contained = True

    def __init__(
        self, scratch: Path, claude: Path, engine: docker.APIClient, image: Image, *, in_container: bool
    ) -> None:
        super().__init__(scratch, claude)
        self.identity = f"docker {image.identity}"
        self._engine = engine
        self._image = image
        self._in_container = in_container
        self._memory = min(_MOST_MEMORY, psutil.virtual_memory().total // 3)
        self._guest = GUEST.read_text()
        self._ready: asyncio.Future[None] | None = None
        self._starting: set[asyncio.Future[socket.socket]] = set()

    async def prepare(self, *, shell: bool) -> None:
        await self._made_ready()

    def capacity(self) -> Capacity:
        info = self._engine.info()
        return Capacity(info["NCPU"], lambda: min(info["MemTotal"], psutil.virtual_memory().available))

    async def close(self, *, hurry: bool) -> None:
        if self._ready is not None:
            with suppress(TimeoutError, *ENGINE_ERRORS):
                await asyncio.wait_for(self._drain(), 1 if hurry else 30)

    def sweep(self, owners: Sequence[str]) -> None:
        """Removes the containers of evalgate processes that were killed."""
        with suppress(*ENGINE_ERRORS):
            for owner in owners:
                for container in self._containers_of(owner):
                    self._engine.remove_container(container["Id"], force=True, v=True)

    @asynccontextmanager
    async def _launch(self, name: str, plugins: Sequence[Path]) -> AsyncIterator[tuple[Layout, Pipe]]:
        await self._made_ready()
        inside = tuple(PurePosixPath("/plugins", plugin.name) for plugin in plugins)
        starting = in_thread(partial(self._start_guest, dict(zip(map(str, inside), plugins, strict=True))))
        self._starting.add(starting)
        starting.add_done_callback(self._starting.discard)
        try:
            reader, writer = await asyncio.open_connection(sock=await asyncio.shield(starting))
        except ENGINE_ERRORS as error:
            raise SandboxFailed(f"Docker could not start a container: {one_line(str(error), 400)}") from error
        try:
            yield Layout(_ROOT, _CLAUDE, inside), Pipe(partial(_read_stdout, reader), writer.write)
        finally:
            writer.transport.abort()

    def _start_guest(self, mounts: dict[str, Path]) -> socket.socket:
        container = self._create(["python3", "-I", "-S", "-c", self._guest], mounts)
        attached = self._engine.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1})
        with closing(attached._response):
            connection = socket.socket(fileno=os.dup(attached.fileno()))
        self._engine.start(container)
        return connection

    def _made_ready(self) -> asyncio.Future[None]:
        self._ready = self._ready or in_thread(self._get_ready)
        return asyncio.shield(self._ready)

    def _get_ready(self) -> None:
        if self._in_container or not self._claude.stat().st_mode & 0o001:
            # The engine can mount only what the host has, and the container's user must be allowed to run it.
            self._claude = Path(shutil.copyfile(self._claude, self._scratch / "claude"))
            self._claude.chmod(0o755)
        (self._scratch / "hosts").write_text("127.0.0.1 localhost sandbox\n::1 localhost\n")
        (self._scratch / "hosts").chmod(0o644)
        try:
            self._image.build_if_missing()
            self._probe()
        except ENGINE_ERRORS as error:
            raise SandboxUnavailable(
                f"Docker cannot run a sandbox here: {one_line(str(error), 400)}. The engine must see this "
                "machine's temporary folder (TMPDIR) at the same path. Otherwise use --sandbox process."
            ) from error

    def _probe(self) -> None:
        command = ["sh", "-c", f"{_NEEDS} && {_CLAUDE} --version"]
        container = self._create(command, {}, keep=True)
        try:
            self._engine.start(container)
            if self._engine.wait(container)["StatusCode"]:
                printed = self._engine.logs(container, stdout=False).decode(errors="replace")
                raise SandboxUnavailable(
                    f"The image {self._image.tag} cannot run a case: {one_line(printed, 400)}. "
                    "It needs glibc, bash, git, tar and python3."
                )
        finally:
            self._engine.remove_container(container, force=True, v=True)

    def _create(self, command: list[str], mounts: dict[str, Path], *, keep: bool = False) -> str:
        mounts = mounts | {str(_CLAUDE): self._claude, "/etc/hosts": self._scratch / "hosts"}
        writable = f"exec,nosuid,nodev,uid={_USER},gid={_USER},size={self._memory // 2}"
        host = self._engine.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            # Memory is all that a run can write to, so its one limit holds for files too.
            tmpfs={str(_ROOT): writable, "/tmp": writable},
            mem_limit=self._memory,
            memswap_limit=self._memory,
            oom_score_adj=1000,
            pids_limit=_MOST_PROCESSES,
            mounts=[docker.types.Mount(to, str(path), type="bind", read_only=True) for to, path in mounts.items()],
            auto_remove=not keep,
            log_config=docker.types.LogConfig(type="json-file" if keep else "none"),
        )
        container: str = self._engine.create_container(
            self._image.tag,
            entrypoint=command,
            command=[],
            user=f"{_USER}:{_USER}",
            hostname="sandbox",
            working_dir="/",
            stdin_open=not keep,
            environment={"LANG": "C.UTF-8"},
            labels={LABEL: self._scratch.name},
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,
            # Skips the engine's network set-up, which is over a third of the cost of a container.
            network_disabled=True,
            host_config=host,
        )["Id"]
        return container

    async def _drain(self) -> None:
        await asyncio.gather(*self._starting, return_exceptions=True)
        await in_thread(self._await_removal)

    def _await_removal(self) -> None:
        """Containers remove themselves. One that never started has to be removed."""
        while left := self._containers_of(self._scratch.name):
            for container in left:
                with suppress(docker.errors.APIError):
                    self._engine.remove_container(container["Id"], force=True, v=True)
            time.sleep(0.02)

    def _containers_of(self, owner: str) -> list[dict[str, Any]]:
        return list(self._engine.containers(all=True, filters={"label": f"{LABEL}={owner}"}))


async def _read_stdout(attached: asyncio.StreamReader) -> bytes:
    """The engine puts a header before each piece of output. Its last four bytes are the length."""
    try:
        return await attached.readexactly(int.from_bytes((await attached.readexactly(8))[4:]))
    except asyncio.IncompleteReadError:
        return b""
