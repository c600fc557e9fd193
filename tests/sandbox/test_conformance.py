"""What every sandbox must do, and what a container must withstand. test_engines.py repeats it on other engines."""

from pathlib import Path

import pytest

from evalgate.agent.command import shell_environment
from evalgate.graders.evidence import UnreadableFile
from evalgate.sandbox.claude import claude_version, find_claude
from evalgate.sandbox.workspace import collect, list_files
from evalgate.secrets import Secrets
from tests.sandbox.support import inside, shell
from tests.support import write_files


def test_commands_run_with_their_input_and_nothing_of_ours(sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("OPERATORS_OWN", "private")
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/file").write_text("original")

    async def scenario(box):
        echoed = bytearray()
        await shell(box, "cat", stdin=b"\xff" * 1_000_000, on_stdout=echoed.extend)
        assert echoed == b"\xff" * 1_000_000
        assert (await shell(box, "echo unread", stdin=b"x" * 20_000_000)).output == "unread\n"
        finished = await shell(box, 'echo "$GIVEN/$OPERATORS_OWN" >&2; exit 3', env={"GIVEN": "given"})
        assert (finished.code, finished.output) == (3, "given/\n")
        assert (await box.run(["no-such-program"])).code == 127
        finished = await shell(box, f"cd {box.layout.plugins[0]}; cat file; echo changed > file")
        assert finished.output.startswith("original") or finished.output.endswith("original")
        stopped = await shell(box, "setsid sleep 99 & echo up; sleep 99", on_stdout=lambda _: box.interrupt())
        assert stopped.code == 137
        assert (await shell(box, "sleep 99 & echo left")).output == "left\n"

    inside(sandbox, scenario, [tmp_path / "plugin"])
    assert (tmp_path / "plugin/file").read_text() == "original"


def test_claude_code_and_whole_plugins_arrive(sandbox, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second é"
    write_files(first, {"lib/main.js": "main", "bin/run": "#!/bin/sh\necho ran", "long/" + "n" * 200: "long"})
    write_files(second, {"private": "second"})
    (first / "bin/run").chmod(0o700)
    (second / "private").chmod(0o600)
    (first / "empty").mkdir()
    (first / "bin/link").symlink_to("../lib/main.js")
    (first / "folder").symlink_to("lib")
    (first / "dangling").symlink_to("../../../nowhere")

    async def scenario(box):
        assert [path.name for path in box.layout.plugins] == ["first", "second é"]
        script = "bin/run; readlink bin/link folder dangling; find . -empty -type d; cat bin/link long/*"
        arrived = await shell(box, script, cwd=box.layout.plugins[0])
        assert arrived.output.split() == ["ran", "../lib/main.js", "lib", "../../../nowhere", "./empty", "mainlong"]
        assert (await shell(box, "cat private", cwd=box.layout.plugins[1])).output == "second"
        return (await box.run([str(box.layout.claude), "--version"], env=shell_environment(box.layout))).output

    assert inside(sandbox, scenario, [first, second]).startswith(claude_version(find_claude(None)))


def test_collected_files_cannot_lead_outside(sandbox):
    async def scenario(box):
        await shell(box, "echo old > old; echo outside > ../outside")
        before = await list_files(box)
        await shell(
            box,
            """mkdir d; echo new > 'd/é [1]'; ln old hard; ln -s d link; ln -s "$PWD/old" d/absolute; mkfifo pipe
            ln -s ../outside up; ln -s /etc/passwd away; ln -s loop loop; git init -q; chmod 0 old d
            head -c 11000000 /dev/zero > large""",
        )
        return await collect(box, before, Secrets())

    workspace = inside(sandbox, scenario)
    assert set(workspace.created) == {"d/é [1]", "d/absolute", "hard", "link", "pipe", "up", "away", "loop", "large"}
    assert [workspace.read(path) for path in ("./old", "hard", "link/absolute")] == [b"old\n"] * 3
    assert workspace.read("link/é [1]") == b"new\n"
    for path in ("up", "away", "../outside", "/etc/passwd", "loop", "pipe", "d", "large", "missing", "link/../../x"):
        with pytest.raises(UnreadableFile):
            workspace.read(path)


def test_a_container_has_no_privileges_and_limits_on_all_it_can_fill(docker_engine, tmp_path):
    write_files(tmp_path, {"plugin/node_modules/large": "x" * 5_000_000})

    async def scenario(box):
        mounts = (await shell(box, "cut -d' ' -f2,4 /proc/self/mounts")).output
        assert "/plugins/plugin/node_modules ro," in mounts and "/opt/evalgate ro," in mounts
        assert "@" not in (await shell(box, "env | grep -i _proxy")).output
        status = (await shell(box, "cat /proc/self/status")).output
        assert "CapBnd:\t0000000000000000" in status
        assert "NoNewPrivs:\t1" in status
        assert (
            await shell(box, 'id -u; perl -e "print join q(.), unpack q(C4), scalar gethostbyname q(localhost)"')
        ).output == "1000\n127.0.0.1"
        assert (await shell(box, "readlink /proc/self/ns/net")).output.strip() != str(
            Path("/proc/self/ns/net").readlink()
        )
        writable = await shell(box, "find / -xdev -writable ! -type l ! -fstype tmpfs ! -path /proc 2>/dev/null")
        assert writable.output == ""
        assert "No space left" in (await shell(box, "fallocate -l 9G large")).output
        assert (await shell(box, "kill -9 1; kill -INT 1; kill 1; ls /proc/1/fd")).code != 0
        threads = "import threading, time\nthreading.stack_size(65536)\nfor _ in range(2000): "
        threads += "threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
        assert (await box.usage()).limits_hit == []
        assert "can't start new thread" in (await box.run(["python3", "-c", threads])).output
        assert (await box.usage()).limits_hit == ["processes"]
        limit = await shell(
            box, "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null"
        )
        assert int(limit.output) <= 4 << 30

    inside("docker", scenario, [tmp_path / "plugin"])


def test_a_container_has_the_tools_that_hooks_call(docker_engine):
    script = """set -e
        npm init --yes --scope demo >/dev/null; npm pkg set name=tool bin=tool.js
        printf '#!/usr/bin/env node\\nconsole.log("node")' >tool.js
        npm install --global --offline . >/dev/null; tool; npx --offline tool
        printf 'all:\\n\\t@python -c "print(1)"' | make --file -
        pip install --quiet --no-index --force-reinstall /usr/share/python-wheels/pip-*.whl
        test -d ~/.local/lib; uv venv --quiet --offline; .venv/bin/python -c 'print(2)'"""

    async def scenario(box):
        return await shell(box, script, env=shell_environment(box.layout))

    finished = inside("docker", scenario)
    assert (finished.code, finished.output.split()) == (0, ["node", "node", "1", "2"])


def test_a_kill_for_memory_shows_though_no_command_tells_of_it(docker_engine, monkeypatch):
    monkeypatch.setattr("evalgate.sandbox.container._MOST_MEMORY", 100 << 20)

    async def scenario(box):
        await shell(box, "python3 -c 'b\"a\" * (200 << 20)' 2>/dev/null; true")
        assert (await box.usage()).limits_hit == ["memory"]

    inside("docker", scenario)


def test_servers_are_told_from_commands_that_only_wait(sandbox):
    async def scenario(box):
        await shell(box, "sleep 99 &", alone=False)
        assert await box.count_servers() == 0
        serve = "import os, socket, time; s = socket.create_server(('127.0.0.1', 0)); os.fork() or open('up', 'w'); "
        await shell(box, f'python3 -c "{serve} time.sleep(99)" & until [ -e up ]; do sleep 0.05; done', alone=False)
        assert await box.count_servers() == 1

    inside(sandbox, scenario)
