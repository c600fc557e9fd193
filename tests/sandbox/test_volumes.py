"""Claude Code and plugins reach the engine once, arrive whole, and leave nothing behind."""

import asyncio
import os
import secrets
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import docker
import pytest

from evalgate.sandbox import volumes
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.box import SandboxFailed
from evalgate.sandbox.container import LABEL
from evalgate.sandbox.engine import connect
from evalgate.sandbox.image import Image
from tests.sandbox.support import new_sandbox, wait_until
from tests.support import write_files

LARGE_PLUGIN = {"plugin/lib/data/file": "content", "plugin/lib/data/large": "x" * 5_000_000}
# Uploads a plugin, and stalls halfway through Claude Code's upload in another sandbox.
STALLS = """
import asyncio, os, sys, time
from pathlib import Path
from evalgate.sandbox.channel import Stream
from tests.sandbox.support import new_sandbox

async def main():
    async with new_sandbox() as first, first.open("one", [Path(sys.argv[2])]):
        sent, write = [], Stream.write
        def stall(stream, data):
            sent.append(write(stream, data))
            if len(sent) == 100:
                print(first._scratch.name, second._scratch.name, flush=True)
                time.sleep(300)
        Stream.write = stall
        async with new_sandbox(claude=Path(sys.argv[1])) as second:
            await second.prepare(shell=False)

asyncio.run(main())
"""


@pytest.fixture
def claude(docker_engine, tmp_path, monkeypatch):
    """A stand-in that no engine has yet. It answers only if it is whole."""
    path = tmp_path / "claude"
    path.write_text(f"#!/bin/sh\n#{secrets.token_hex(10_000_000)}\necho whole\n")
    made, name = set(), volumes.claude_volume
    monkeypatch.setattr(volumes, "claude_volume", lambda *given: made.add(found := name(*given)) or found)
    yield path
    for volume in made:
        docker_engine.api.remove_volume(volume)


def containers(engine, owner):
    return engine.api.containers(all=True, filters={"label": f"{LABEL}={owner}"})


def plugin_volumes(engine, owner):
    mounts = [mount for container in containers(engine, owner) for mount in container["Mounts"]]
    assert {mount["Type"] for mount in mounts} == {"volume"}
    return {mount["Name"] for mount in mounts if mount["Destination"].startswith("/plugins")}


def existing(engine, names):
    return names & {volume["Name"] for volume in engine.api.volumes()["Volumes"] or []}


async def output(sandbox, script, plugins=()):
    async with sandbox.open("run", plugins) as box:
        return (await box.run(["sh", "-c", script], cwd=box.layout.root)).output


async def use(claude):
    async with new_sandbox(claude=claude) as sandbox:
        return await output(sandbox, "cd /opt/evalgate; ./claude; ls; stat -c %i-%y claude")


def test_several_may_upload_claude_code_at_once_and_later_ones_do_not(claude):
    async def main():
        for printed in await asyncio.gather(use(claude), use(claude)):
            assert printed.startswith("whole\nclaude\n")
        assert await use(claude) == await use(claude)

    asyncio.run(main())


def test_kill_9_in_an_upload_leaves_no_plugin_and_no_half_of_claude_code(claude, docker_engine, tmp_path):
    write_files(tmp_path, LARGE_PLUGIN)
    argv = [sys.executable, "-c", STALLS, claude, tmp_path / "plugin"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        try:
            first, second = process.stdout.readline().decode().split()
            (volume,) = plugin_volumes(docker_engine, first)
        finally:
            process.kill()
    wait_until(lambda: not (containers(docker_engine, first) or containers(docker_engine, second)))
    wait_until(lambda: not existing(docker_engine, {volume}))
    assert asyncio.run(use(claude)).startswith("whole\nclaude\n")
    assert "upload" not in asyncio.run(use(claude))


def test_a_large_folder_is_uploaded_once_and_again_only_if_the_engine_loses_it(docker_engine, tmp_path):
    write_files(tmp_path, LARGE_PLUGIN)

    async def main():
        async with new_sandbox() as sandbox:
            owner = sandbox._scratch.name

            def read():
                return output(sandbox, "cat /plugins/plugin/lib/data/file", [tmp_path / "plugin"])

            assert await asyncio.gather(read(), read()) == ["content"] * 2
            (volume,) = plugin_volumes(docker_engine, owner)
            with pytest.raises(docker.errors.APIError, match="409"):
                docker_engine.api.remove_volume(volume)
            async with sandbox.open("doomed", [tmp_path / "plugin"]) as box:
                await asyncio.to_thread(sandbox.sweep, [owner])
                with pytest.raises(SandboxFailed):
                    await box.run(["true"], cwd=box.layout.root)
            assert await read() == "content"
            return owner, plugin_volumes(docker_engine, owner) | {volume}

    owner, used = asyncio.run(main())
    assert (len(used), containers(docker_engine, owner)) == (2, [])
    # The engine stops listing a container before it removes its volumes.
    wait_until(lambda: not existing(docker_engine, used))


@pytest.mark.parametrize("content", [b"\xcf\xfa\xed\xfe\x0c\0\0\1", b"#!/bin/sh\nexec /opt/homebrew/bin/claude"])
def test_a_chosen_claude_code_that_cannot_run_in_a_container_is_named(claude, content):
    claude.write_bytes(content)

    async def main():
        async with new_sandbox(claude=claude) as sandbox:
            await sandbox.prepare(shell=False)

    with pytest.raises(SandboxUnavailable, match=r"^--claude: .* cannot run in a container .* build for Linux on a"):
        asyncio.run(main())


def test_a_new_version_pushes_out_the_oldest_that_nobody_uses():
    kept = [{"Name": f"evalgate-claude-{day}", "CreatedAt": f"2026-01-0{day}"} for day in (3, 1, 4, 2)]
    api = Mock(**{"volumes.return_value": {"Volumes": kept}})
    api.remove_volume.side_effect = [docker.errors.APIError("in use"), None]
    assert volumes.claude_volume(SimpleNamespace(api=api), "1") == "evalgate-claude-1"
    assert not api.remove_volume.called
    assert volumes.claude_volume(SimpleNamespace(api=api), "5") == "evalgate-claude-5"
    assert [call.args for call in api.remove_volume.call_args_list] == [("evalgate-claude-2",), ("evalgate-claude-1",)]


def test_a_failed_build_or_download_is_never_a_runs_score_and_is_tried_again(docker_engine, monkeypatch):
    Image(connect(os.environ), None, None, os.environ, print).build_if_missing()
    monkeypatch.setattr(Image, "build_if_missing", Mock(side_effect=[SandboxUnavailable("No network."), None, None]))

    async def main():
        async with new_sandbox() as sandbox:
            with pytest.raises(SandboxFailed, match="No network"):
                await output(sandbox, "true")
            return await output(sandbox, "echo ran")

    assert asyncio.run(main()) == "ran\n"
