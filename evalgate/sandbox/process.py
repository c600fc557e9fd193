"""Runs as plain processes in a throwaway home. No boundary against a plugin's own code."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

from evalgate.digests import digest
from evalgate.sandbox.base import GUEST, Sandbox, SandboxUnavailable, boxed
from evalgate.sandbox.box import Box, Layout
from evalgate.sandbox.capacity import Capacity, own_capacity
from evalgate.sandbox.channel import Pipe
from evalgate.sandbox.scratch import scratch_bases, scratch_folder
from evalgate.tasks import in_thread
from evalgate.text import one_line

_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_BUBBLEWRAP = "bwrap --unshare-pid --ro-bind / / --dev /dev --proc /proc"
_BESIDE_PROGRAMS = ("lib", "libexec", "versions", "pyvenv.cfg")
_LIBRARIES = ("lib/python*/*-packages", "lib/node_modules")
_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/lib", "/dev/", "/proc/")
_ABSOLUTE_PATH = re.compile(r"(?<![\w./}~)*<-])/\w[\w./@+-]*")


class ProcessSandbox(Sandbox):
    """Runs each case as child processes, in a temporary folder of its own."""

    name = "process"
    contained = False
    identity = f"process {sys.platform}"

    def __init__(self, claude: Path, environ: Mapping[str, str], private: Sequence[Path] = ()) -> None:
        """The shell cannot read `private` folders, except for the programs on PATH."""
        self._claude = claude
        self._private = private
        # A proxy's address stays out if it holds a login.
        self._environment = {"PATH": os.defpath} | {
            name: value
            for name, value in environ.items()
            if name in _INHERITED or (name.upper() in _PROXIES and "@" not in value)
        }

    async def prepare(self, *, shell: bool) -> None:
        if shell and sys.platform == "linux" and (fault := await in_thread(lambda: self._shell_fault)):
            raise SandboxUnavailable(
                f"Bash is granted, but Claude Code's own sandbox cannot run a shell here: {fault}. "
                "Install bubblewrap and socat and allow user namespaces, or use --sandbox docker."
            )

    def capacity(self) -> Capacity:
        return own_capacity()

    async def close(self, *, hurry: bool) -> None:
        """Each run has cleaned up after itself."""

    @cached_property
    def programs(self) -> str:
        folders = [Path(entry) for entry in self._environment["PATH"].split(os.pathsep) if entry.startswith("/")]
        folders += [path for folder in folders for pattern in _LIBRARIES for path in folder.parent.glob(pattern)]
        return digest(self._environment, [sorted(_sizes_and_times(folder)) for folder in dict.fromkeys(folders)])

    def confined(self, argv: list[str], layout: Layout, *, online: bool) -> list[str]:
        if self._shell_fault:
            return argv
        hidden = [word for path in (Path("/tmp"), *self._private) if path.is_dir() for word in ("--tmpfs", str(path))]
        shown = [word for path in self._toolchains() for word in ("--ro-bind", str(path), str(path))]
        own = ["--bind", str(layout.root), str(layout.root)]
        return [*_BUBBLEWRAP.split(), *([] if online else ["--unshare-net"]), *hidden, *shown, *own, *argv]

    def shell_settings(self, layout: Layout, hosts: Sequence[str]) -> dict[str, Any]:
        readable = [
            layout.home,
            layout.tmp,
            layout.root / "inputs",
            layout.claude,
            *layout.plugins,
            *self._toolchains(),
        ]
        filesystem = {
            "allowWrite": [str(layout.home), str(layout.tmp)],
            "denyRead": list(dict.fromkeys(map(str, self._private))),
            "allowRead": [str(path) for path in readable],
        }
        strict = {"failIfUnavailable": True, "autoAllowBashIfSandboxed": False, "allowUnsandboxedCommands": False}
        network = {"allowedDomains": list(hosts)}
        return {"sandbox": {"enabled": True, **strict, "network": network, "filesystem": filesystem}}

    def _toolchains(self) -> list[Path]:
        """The private folders on PATH, each with the neighbours that its programs need."""
        on_path = [Path(entry) for entry in self._environment["PATH"].split(os.pathsep) if entry.startswith("/")]
        folders = [path for entry in on_path for path in (entry, *(entry.parent / name for name in _BESIDE_PROGRAMS))]
        private = [path for path in folders if any(hidden in path.parents for hidden in self._private)]
        return [path for path in dict.fromkeys(private) if path.exists()]

    @cached_property
    def _shell_fault(self) -> str | None:
        for tool in ("bwrap", "socat"):
            if not shutil.which(tool, path=self._environment["PATH"]):
                return f"{tool} is not installed"
        argv = [*_BUBBLEWRAP.split(), "--unshare-net", "bash", "-c", "true"]
        probe = subprocess.run(argv, env=self._environment, capture_output=True, text=True, check=False)
        return f"bwrap failed ({one_line(probe.stderr)})" if probe.returncode else None

    @asynccontextmanager
    async def open(self, name: str, plugins: Sequence[Path] = (), writable: tuple[str, ...] = ()) -> AsyncIterator[Box]:
        # The path shows in requests, so a run must get the same one each time to be replayed.
        async with scratch_folder(f"run-{name[:12]}", short=True) as root:
            copies = [await in_thread(partial(_copy, plugin, root / "plugins")) for plugin in plugins]
            ours, theirs = socket.socketpair()
            reader, writer = await asyncio.open_connection(sock=ours)
            with closing(writer), theirs:
                guest = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", "-S", GUEST),
                    cwd=root,
                    env=self._environment,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                theirs.close()
                try:
                    layout = Layout(PurePosixPath(root), PurePosixPath(self._claude), tuple(map(PurePosixPath, copies)))
                    async with boxed(layout, Pipe(partial(reader.read, 1 << 20), writer.write)) as box:
                        yield box
                finally:
                    writer.transport.abort()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(guest.wait(), 1)


def names_a_path_outside(text: str) -> bool:
    """Whether it spells out a path of this machine, other than a run's own or one that `programs` covers."""
    covered = (*map(str, scratch_bases()), *_SYSTEM_FOLDERS)
    paths = {path for path in _ABSOLUTE_PATH.findall(text) if not path.startswith(covered)}
    # A file that is missing today may be there tomorrow.
    return any(os.path.lexists("/" + path.split("/")[1]) for path in paths)


def _sizes_and_times(folder: Path) -> Iterator[tuple[str, int, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in (entry for entry in entries if entry.name != "__pycache__"):
            with suppress(OSError):
                yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns


def _copy(plugin: Path, into: Path) -> Path:
    return Path(shutil.copytree(plugin, into / plugin.name, symlinks=True, copy_function=_copy_or_link))


def _copy_or_link(source: str, target: str) -> None:
    """Runs share installed packages, as under pnpm: they are most of a large plugin, and nothing edits them."""
    if "/node_modules/" in source:
        with suppress(OSError):
            return os.link(source, target)
    shutil.copy2(source, target)
    return None
