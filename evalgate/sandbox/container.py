"""A run's container: no root, no capabilities, no network, a read-only image, and limits on all that it can fill."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import docker

from evalgate.digests import digest
from evalgate.errors import UserError
from evalgate.sandbox import volumes
from evalgate.sandbox.archive import stream_folder
from evalgate.sandbox.base import GUEST, Sandbox, SandboxUnavailable, boxed
from evalgate.sandbox.box import Box, Layout, SandboxFailed
from evalgate.sandbox.capacity import Capacity, engine_capacity
from evalgate.sandbox.channel import Pipe
from evalgate.sandbox.claude import LinuxClaude
from evalgate.sandbox.engine import ENGINE_ERRORS, Engine, reason
from evalgate.sandbox.image import Image
from evalgate.sandbox.plugin_copy import PluginCopy, split_plugin
from evalgate.sandbox.spares import Spares
from evalgate.tasks import cancel_and_wait, in_thread, together
from evalgate.text import one_line

T = TypeVar("T")

LABEL = "evalgate.owner"
_USER = "1000:1000"
_ROOT = PurePosixPath("/sandbox")
_PLUGINS, _ETC = PurePosixPath("/plugins"), PurePosixPath("/etc")
_LEAST_MEMORY, _MOST_MEMORY = 1 << 30, 4 << 30
_MOST_PROCESSES = 1024
_NEEDS = "It needs glibc, bash, git, tar and python3."
# A container is started within moments of being created. One that has waited this long belongs to nobody.
_ABANDONED_SECONDS = 24 * 3600
# Podman would hand its own proxy to containers, login and all.
_NO_PROXIES = {case(f"{scheme}_proxy"): "" for scheme in ("http", "https", "ftp") for case in (str.lower, str.upper)}


class ContainerSandbox(Sandbox):
    """Gives each run a container to itself. It mounts nothing of this machine, so the engine may be anywhere."""

    name = "docker"
    contained = True

    def __init__(self, scratch: Path, claude: LinuxClaude, engine: Engine, image: Image) -> None:
        self.identity = f"docker {image.identity}"
        self._scratch = scratch
        self._claude = claude
        self._engine = engine
        self._image = image
        self._memory = min(_MOST_MEMORY, max(_LEAST_MEMORY, engine.memory // 3))
        self._guest = GUEST.read_text()
        self._copies: dict[tuple[Path, tuple[str, ...]], asyncio.Future[PluginCopy]] = {}
        # The containers that hold volumes, by what is in them.
        self._holders: dict[object, asyncio.Task[_Holder]] = {}
        self._holding = AsyncExitStack()
        self._building: asyncio.Future[None] | None = None
        self._calls: set[asyncio.Future[Any]] = set()
        self._open_runs = 0
        self._spares = Spares()

    async def prepare(self, *, shell: bool) -> None:
        try:
            await self._all_holders([])
            async with self.open("probe") as box:
                tools = await box.run(["bash", "-c", "git --version && tar --version"], cwd=_ROOT)
                claude = await box.run([str(volumes.CLAUDE), "--version"], cwd=_ROOT)
        except (SandboxFailed, OSError) as error:
            advice = f"Check the engine, and the image {self._image.tag}. {_NEEDS}"
            raise SandboxUnavailable(f"Docker cannot run a sandbox here: {error} {advice}") from error
        if claude.code and self._claude.chosen:
            raise SandboxUnavailable(
                f"--claude: {self._claude.chosen} cannot run in a container ({one_line(claude.output)}). It must be "
                f"Claude Code's native build for Linux on {self._image.architecture}, and not a script that starts "
                "it. Leave --claude out, or use --sandbox process."
            )
        if failed := next((finished for finished in (tools, claude) if finished.code), None):
            raise SandboxUnavailable(
                f"The image {self._image.tag} cannot run a case: {one_line(failed.output, 400)}. {_NEEDS}"
            )

    def capacity(self) -> Capacity:
        engine = self._engine
        return engine_capacity(
            engine.processors, engine.memory, engine.shares_kernel, lambda: self._open_runs - len(self._spares)
        )

    async def close(self, *, hurry: bool) -> None:
        if not self._holders:
            return
        await self._spares.close()
        await cancel_and_wait(*self._holders.values())
        self._holders.clear()
        await self._holding.aclose()
        with suppress(*ENGINE_ERRORS):
            async with asyncio.timeout(1 if hurry else 30):
                await asyncio.gather(*self._calls, return_exceptions=True)
                await in_thread(self._await_removal)

    def sweep(self, owners: Sequence[str]) -> None:
        """Removes the containers of evalgate processes that were killed, on this machine or long ago on another."""
        with suppress(*ENGINE_ERRORS):
            for container in self._engine.api.containers(all=True, filters={"label": LABEL}):
                abandoned = container["State"] != "running" and container["Created"] < time.time() - _ABANDONED_SECONDS
                if abandoned or container["Labels"][LABEL] in owners:
                    self._remove(container["Id"])

    @asynccontextmanager
    async def open(self, name: str, plugins: Sequence[Path] = (), writable: tuple[str, ...] = ()) -> AsyncIterator[Box]:
        copies = await together(self._copy(plugin, writable) for plugin in plugins)
        try:
            holders = await self._all_holders(copies)
        except UserError as error:
            # A run would be scored 0 for that, though an image or a download is no part of the plugin.
            raise SandboxFailed(str(error)) from error
        folders = {_ROOT, "/tmp", _PLUGINS, *(folder for copy in copies for folder in copy.writable_folders)}
        options = f"exec,nosuid,nodev,mode=1777,size={2 * self._memory}"
        host = {
            # Memory is all that a run can write to, so its limit holds for files too. It is met before their own,
            # because the kernel counts a kill for memory, and keeps no record of a write that it refused.
            "tmpfs": dict.fromkeys(map(str, folders), options),
            "mem_limit": self._memory,
            "memswap_limit": self._memory,
            "oom_score_adj": 1000,
            "volumes_from": [f"{holder}:ro" for holder in holders],
            # Podman makes its own /etc/hosts.
            "extra_hosts": {"sandbox": "127.0.0.1"},
        }
        self._open_runs += 1
        try:
            layout = Layout(_ROOT, volumes.CLAUDE, tuple(copy.path for copy in copies))
            async with self._container(self._image.tag, host, user=_USER) as (_, pipe), boxed(layout, pipe) as box:
                for copy in (copy for copy in copies if copy.own):
                    await box.unpack(copy.own, _PLUGINS)
                yield box
        finally:
            self._open_runs -= 1

    def open_for_claude_alone(self, name: str, plugins: Sequence[Path]) -> AbstractAsyncContextManager[Box]:
        return self._spares.lend(tuple(plugins), partial(self.open, name, plugins))

    async def _copy(self, plugin: Path, writable: tuple[str, ...]) -> PluginCopy:
        if (plugin, writable) not in self._copies:
            self._copies[plugin, writable] = in_thread(partial(split_plugin, plugin, _PLUGINS, writable))
        return await asyncio.shield(self._copies[plugin, writable])

    async def _all_holders(self, copies: Sequence[PluginCopy]) -> list[str]:
        holds: dict[object, Callable[[], Awaitable[_Holder]]] = {
            volumes.CLAUDE: self._hold_claude,
            _ETC: self._hold_etc,
        }
        holds |= {(copy.source, copy.shared): partial(self._hold_plugin, copy) for copy in copies if copy.shared}
        return await together(self._holder(held, hold) for held, hold in holds.items())

    async def _holder(self, held: object, hold: Callable[[], Awaitable["_Holder"]]) -> str:
        """Uploads on first use, and again if that failed or its holder has gone, as when the engine restarts."""
        task = self._holders.get(held)
        if task is None or (task.done() and (task.exception() or task.result().has_ended)):
            task = self._holders[held] = asyncio.create_task(self._once_built(hold))
        return (await asyncio.shield(task)).container

    async def _once_built(self, hold: Callable[[], Awaitable["_Holder"]]) -> "_Holder":
        if self._building is None or self._building.done():
            self._building = in_thread(self._image.build_if_missing)
        with _engine_failures():
            await asyncio.shield(self._building)
        return await hold()

    async def _hold_etc(self) -> "_Holder":
        return await self._hold(self._image.tag, volumes.write_hosts, {}, volumes=[str(_ETC)])

    async def _hold_claude(self) -> "_Holder":
        claude, image = self._claude, self._image

        def volume() -> str:
            # The holder's image can write to the volume, so one image must not fill it for another.
            return volumes.claude_volume(self._engine, digest(claude.digest(image.architecture), image.base_identity))

        mount = docker.types.Mount(str(volumes.CLAUDE.parent), await self._call(volume))
        executable = partial(claude.path, image.architecture, self._scratch)
        return await self._hold(image.base, lambda box: volumes.upload_claude(box, executable), {"mounts": [mount]})

    async def _hold_plugin(self, copy: PluginCopy) -> "_Holder":
        async def upload(box: Box) -> None:
            for name in copy.shared:
                await box.unpack(stream_folder(copy.source / name), copy.path / name)

        return await self._hold(self._image.base, upload, {}, volumes=[str(copy.path / name) for name in copy.shared])

    async def _hold(
        self, image: str, fill: Callable[[Box], Awaitable[None]], host: Mapping[str, Any], **config: Any
    ) -> "_Holder":
        async with AsyncExitStack() as stack:
            # It runs nothing of a plugin's. As root, it owns the volume, and the runs' user does not.
            starting = self._container(image, host, user="0:0", **config)
            container, pipe = await stack.enter_async_context(starting)
            holder = _Holder(container, pipe)
            layout = Layout(_ROOT, volumes.CLAUDE, ())
            await fill(await stack.enter_async_context(boxed(layout, Pipe(holder.read, pipe.write))))
            self._holding.push_async_exit(stack.pop_all())
        return holder

    @asynccontextmanager
    async def _container(self, image: str, host: Mapping[str, Any], **config: Any) -> AsyncIterator[tuple[str, Pipe]]:
        """Starts the guest. It ends when its pipe closes, and the engine then removes the container."""
        container = await self._call(partial(self._create, image, host, config))
        async with AsyncExitStack() as stack:
            with _engine_failures():
                pipe = await stack.enter_async_context(self._engine.attach(container))
            await self._call(partial(self._engine.api.start, container))
            yield container, pipe

    def _create(self, image: str, host: Mapping[str, Any], config: Mapping[str, Any]) -> str:
        host_config = self._engine.api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            pids_limit=_MOST_PROCESSES,
            auto_remove=True,
            log_config=docker.types.LogConfig(type="none"),
            **host,
        )
        container: str = self._engine.api.create_container(
            image,
            entrypoint=["python3", "-I", "-S", "-c", self._guest],
            command=[],
            hostname="sandbox",
            working_dir="/",
            stdin_open=True,
            network_disabled=True,
            environment={"LANG": "C.UTF-8", **_NO_PROXIES},
            labels={LABEL: self._scratch.name},
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,
            host_config=host_config,
            **config,
        )["Id"]
        return container

    async def _call(self, request: Callable[[], T]) -> T:
        """A request goes on when its caller is cancelled, so `close` waits for it before it looks for containers."""
        call = in_thread(request)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        with _engine_failures():
            return await asyncio.shield(call)

    def _await_removal(self) -> None:
        """Containers remove themselves. One that never started has to be removed."""
        while left := self._engine.api.containers(all=True, filters={"label": f"{LABEL}={self._scratch.name}"}):
            for container in left:
                self._remove(container["Id"])
            time.sleep(0.02)

    def _remove(self, container: str) -> None:
        with suppress(docker.errors.APIError):
            self._engine.api.remove_container(container, force=True, v=True)


class _Holder:
    """A container that keeps a volume in being. Its end shows in its output."""

    def __init__(self, container: str, pipe: Pipe) -> None:
        self.container = container
        self.has_ended = False
        self._pipe = pipe

    async def read(self) -> bytes:
        received = b""
        try:
            received = await self._pipe.read()
        finally:
            self.has_ended = not received
        return received


@contextmanager
def _engine_failures() -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise SandboxFailed(f"The engine could not start a container: {reason(error)}.") from error
