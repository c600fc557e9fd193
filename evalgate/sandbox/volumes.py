"""Brings Claude Code to the engine, in a volume that all runs mount read-only, as they do a plugin's large folders.

Each volume has a holder: a container that fills it and then idles. While it runs, nobody can remove the volume. Like
every sandbox it ends with its channel, and a plugin's volume goes with it, even after `kill -9`. Runs name the holder
and not the volume, since the engine would answer the name of a missing volume with an empty one.
"""

import mmap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from secrets import token_hex
from typing import cast

from evalgate.sandbox.box import Box, SandboxFailed
from evalgate.sandbox.engine import ENGINE_ERRORS, Engine
from evalgate.tasks import in_thread
from evalgate.text import one_line

CLAUDE = PurePosixPath("/opt/evalgate/claude")
CLAUDE_LABEL = "evalgate.claude"
_HOSTS = b"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.0.1 sandbox\n"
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


async def write_hosts(holder: Box) -> None:
    """Docker starts a container twice as fast with its networking off, but then leaves /etc/hosts empty.

    A volume cannot be a single file, so runs share one that the engine has filled with the image's /etc.
    """
    # Podman mounts a file of its own there, which serves as well.
    script = "cat >/etc/hosts || grep -q localhost /etc/hosts"
    finished = await holder.run(["sh", "-c", script], cwd=PurePosixPath("/"), stdin=_HOSTS)
    if finished.code:
        raise SandboxFailed(f"The engine could not store /etc/hosts: {one_line(finished.output)}.")
