"""Brings Claude Code and plugins to the engine, each in a volume that all runs mount read-only.

Each volume has a holder: a container that fills it and then idles. While it runs, nobody can remove the volume. Like
every sandbox it ends with its channel, and a plugin's volume goes with it, even after `kill -9`. Runs name the holder
and not the volume, since the engine would answer the name of a missing volume with an empty one.
"""

import mmap
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from secrets import token_hex
from typing import cast

from evalgate.sandbox.archive import Archive
from evalgate.sandbox.box import Box, SandboxFailed
from evalgate.sandbox.engine import ENGINE_ERRORS, Engine
from evalgate.tasks import in_thread
from evalgate.text import one_line

CLAUDE = PurePosixPath("/opt/evalgate/claude")
CLAUDE_LABEL = "evalgate.claude"
_KEPT_VERSIONS = 3
# Whoever finishes first clears away the other uploads: those cut short, and those that are no longer needed.
_PUBLISH = 'chmod 755 "$1" && sync "$1" && mv "$1" claude; rm -f upload-*; test -x claude'


def claude_volume(engine: Engine, key: str) -> str:
    """The name of the kept volume for this key. The oldest others are removed, unless someone is using them."""
    name = f"evalgate-claude-{key[:32]}"
    volumes = engine.api.volumes(filters={"label": CLAUDE_LABEL})["Volumes"] or []
    if name not in (volume["Name"] for volume in volumes):
        for volume in sorted(volumes, key=lambda volume: volume["CreatedAt"], reverse=True)[_KEPT_VERSIONS - 1 :]:
            with suppress(*ENGINE_ERRORS):
                engine.api.remove_volume(volume["Name"])
        engine.api.create_volume(name, labels={CLAUDE_LABEL: ""})
    return name


async def upload_claude(holder: Box, executable: Callable[[], Path]) -> None:
    """Does nothing if the volume has it. It gets its name only once it is whole, so several may upload at once."""
    run = partial(holder.run, cwd=CLAUDE.parent)
    if (await run(["sh", "-c", "test -x claude"])).code == 0:
        return
    name = f"upload-{token_hex(8)}"
    with (await in_thread(executable)).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        finished = await run(["sh", "-c", 'cat >"$1" || ! rm "$1"', "sh", name], stdin=cast(bytes, content))
    if finished.code or (finished := await run(["sh", "-c", _PUBLISH, "sh", name])).code:
        raise SandboxFailed(f"The engine could not store Claude Code: {one_line(finished.output)}.")


async def upload_plugin(holder: Box, plugin: Path, into: PurePosixPath) -> None:
    with closing(await in_thread(partial(_pack, plugin))) as archive:
        await holder.unpack(archive, into)


def _pack(folder: Path) -> Archive:
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the archive owns it
    with tarfile.TarFile(fileobj=file, mode="w", format=tarfile.GNU_FORMAT, copybufsize=1 << 20) as archive:
        archive.add(folder, ".", filter=_readable_by_all)
    return Archive(file)


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member
