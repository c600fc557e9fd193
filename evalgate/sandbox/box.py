"""One running sandbox, as evalgate sees it. Whatever comes out of it is untrusted."""

import asyncio
import json
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from evalgate.errors import Unscored
from evalgate.ports import Port
from evalgate.sandbox.archive import Archive
from evalgate.sandbox.channel import Channel, Pipe, Stream
from evalgate.sandbox.guest import (
    BUSY,
    CHUNK,
    EXIT,
    KILL,
    OBSERVE,
    READY,
    RUN,
    SERVERS,
    STDERR,
    STDOUT,
    TERMINATE,
    USAGE,
)
from evalgate.tasks import cancel_and_wait
from evalgate.text import one_line

_KEPT_OUTPUT = 16_000
# The guest answers within milliseconds, even on a busy machine. Past this, its engine has hung.
_PATIENCE_SECONDS = 120


class SandboxFailed(Unscored):
    """A sandbox broke. Another one may not."""

    def __init__(self, message: str) -> None:
        super().__init__("sandbox_error", message)


@dataclass(frozen=True)
class Layout:
    """Paths as the sandbox's processes see them."""

    root: PurePosixPath
    claude: PurePosixPath
    plugins: tuple[PurePosixPath, ...]

    @property
    def home(self) -> PurePosixPath:
        return self.root / "home"

    @property
    def workspace(self) -> PurePosixPath:
        return self.home / "cwd"

    @property
    def config(self) -> PurePosixPath:
        return self.root / "config"

    @property
    def tmp(self) -> PurePosixPath:
        return self.root / "tmp"


@dataclass(frozen=True)
class Finished:
    """A command that has ended."""

    code: int
    # The end of its error output, and of its standard output too unless that was taken as it came.
    output: str


@dataclass(frozen=True)
class Usage:
    """What the sandbox's processes have had of the machine, and what they want of it."""

    cpu_seconds: float
    # Threads that are on a processor or waiting for one, at this moment.
    runnable: int
    # Processes of the whole machine that the kernel has killed for their memory since the sandbox started.
    oom_kills: int
    # Of a container's own limits, "memory" and "processes", those that have killed or refused a process.
    limits_hit: Sequence[str] = ()


class Box:
    """A running sandbox. It runs one command at a time. Its methods raise SandboxFailed once it has gone."""

    def __init__(self, layout: Layout, pipe: Pipe) -> None:
        self.layout = layout
        self.gateway, self.proxy = Port(), Port()
        self._ports = {"gateway": self.gateway, "proxy": self.proxy}
        self._channel = Channel(pipe, self._ports, self._on_frame)
        self._listening = asyncio.create_task(self._channel.listen())
        # For each kind of answer, those who wait for one, in the order in which they asked.
        self._awaited: defaultdict[bytes, deque[asyncio.Future[bytes]]] = defaultdict(deque)
        self._numbers = count(2, 2)
        self._output = b""
        self._on_stdout: Callable[[bytes], object] | None = None
        self._earlier_oom_kills = 0
        # The answer that the observer is sending. None until it has been loaded.
        self._observed: bytearray | None = None

    async def await_ready(self) -> None:
        ready = json.loads(await self._answer(READY, _PATIENCE_SECONDS))
        self._earlier_oom_kills = ready["oom_kills"]
        for name, number in ready["ports"].items():
            self._ports[name].url = f"http://127.0.0.1:{number}"

    async def close(self) -> None:
        await cancel_and_wait(self._listening)

    async def run(
        self,
        argv: Sequence[str],
        *,
        cwd: PurePosixPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | Archive | AsyncIterator[bytes] = b"",
        on_stdout: Callable[[bytes], object] | None = None,
        alone: bool = True,
    ) -> Finished:
        """Unless `alone` is off, whatever else is running in the sandbox is ended with the command."""
        command = {"argv": argv, "cwd": str(cwd or self.layout.workspace), "env": dict(env or {}), "alone": alone}
        number = next(self._numbers)
        self._output, self._on_stdout = b"", on_stdout
        self._channel.send(RUN, json.dumps(command).encode(), number)
        ending = asyncio.create_task(self._answer(EXIT))
        feeding = asyncio.create_task(_Input(self._channel, number).send(stdin))
        try:
            await asyncio.wait([feeding, ending], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()
            code = await ending
        finally:
            await cancel_and_wait(feeding, ending)
        return Finished(int(code), self._output.decode(errors="replace"))

    async def unpack(self, archive: bytes | Archive | AsyncIterator[bytes], into: PurePosixPath) -> None:
        argv = ["tar", "-x", "--no-same-owner", "-f", "-"]
        finished = await self.run(argv, cwd=into, stdin=archive, alone=False)
        if finished.code:
            raise SandboxFailed(f"Files could not be put into the sandbox: {one_line(finished.output)}")

    async def empty(self) -> None:
        """Ends all processes and deletes all files but the plugins. Only for a container, whose /tmp is its own."""
        root = self.layout.root
        finished = await self.run(["find", str(root), "/tmp", "-mindepth", "1", "-delete"], cwd=root)
        if finished.code:
            raise SandboxFailed(f"The sandbox could not be emptied: {one_line(finished.output)}")
        self._earlier_oom_kills += (await self.usage()).oom_kills

    async def usage(self) -> Usage:
        self._channel.send(USAGE)
        fields = json.loads(await self._answer(USAGE, _PATIENCE_SECONDS))
        return Usage(**fields | {"oom_kills": fields["oom_kills"] - self._earlier_oom_kills})

    async def count_servers(self) -> int:
        """The programs that listen on a port. Only Linux shows them."""
        self._channel.send(SERVERS)
        return int(await self._answer(SERVERS, _PATIENCE_SECONDS))

    async def is_busy(self) -> bool:
        """Whether any process lives besides the running command."""
        self._channel.send(BUSY)
        return bool(int(await self._answer(BUSY, _PATIENCE_SECONDS)))

    async def observe(self, method: str, **arguments: object) -> Any:
        """Calls a method of `observer.Observer` in the sandbox."""
        if self._observed is None:
            self._observed = bytearray()
            self._channel.send(OBSERVE, _observer_source())
        self._channel.send(OBSERVE, json.dumps([method, arguments]).encode())
        return json.loads(await self._answer(OBSERVE, _PATIENCE_SECONDS))

    def terminate(self) -> None:
        """Asks the running command to end, with SIGTERM."""
        self._channel.send(TERMINATE)

    def interrupt(self) -> None:
        """Kills the running command and everything else in the sandbox."""
        self._channel.send(KILL)

    async def _answer(self, kind: bytes, seconds: float | None = None) -> bytes:
        answer: asyncio.Future[bytes] = asyncio.Future()
        self._awaited[kind].append(answer)
        either: list[asyncio.Future[Any]] = [answer, self._listening]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            return answer.result()
        if not self._listening.done():
            raise SandboxFailed(f"The sandbox did not answer within {seconds} s.")
        with suppress(OSError):
            # This raises what an `on_stdout` raised.
            self._listening.result()
        raise SandboxFailed("The sandbox ended unexpectedly.")

    def _on_frame(self, kind: bytes, data: bytes) -> None:
        if kind == STDOUT and self._on_stdout:
            self._on_stdout(data)
        elif kind in (STDOUT, STDERR):
            self._output = (self._output + data)[-_KEPT_OUTPUT:]
        elif kind == OBSERVE and self._observed is not None:
            self._observed += data
            if not data:
                self._awaited[kind].popleft().set_result(bytes(self._observed))
                self._observed.clear()
        elif self._awaited[kind]:
            self._awaited[kind].popleft().set_result(data)


@cache
def _observer_source() -> bytes:
    return Path(__file__).with_name("observer.py").read_bytes()


class _Input(asyncio.Protocol):
    """Sends a command its input no faster than it reads, since an archive can be larger than memory."""

    def __init__(self, channel: Channel, number: int) -> None:
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._stream = Stream(channel, number, self)

    async def send(self, source: bytes | Archive | AsyncIterator[bytes]) -> None:
        with closing(self._stream):
            try:
                async for chunk in source if isinstance(source, AsyncIterator) else _chunks(source):
                    self._stream.write(chunk)
                    await self._has_room.wait()
            except asyncio.CancelledError:
                self._stream.abort()
                raise

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()


async def _chunks(data: bytes | Archive) -> AsyncIterator[bytes]:
    for start in range(0, len(data), CHUNK):
        yield data[start : start + CHUNK]
