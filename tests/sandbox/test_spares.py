"""A container serves a second run only if nothing but Claude Code ran in it, and keeps nothing of the first."""

import asyncio
from contextlib import suppress

from evalgate.sandbox.container import LABEL
from evalgate.scripted import Reply, ToolUse
from tests.sandbox.support import new_sandbox
from tests.support import case, hook, skill, steps, write_files

ONE_BY_ONE = ("--sandbox", "docker", "-j", "1")
# Emptying leaves /dev/shm alone, so this counts the uses of a container.
COUNT_USES = "echo >>/dev/shm/uses; wc -l </dev/shm/uses"


def test_a_spare_is_empty_and_is_not_used_for_other_plugins_or_after_a_fault(docker_engine, tmp_path):
    write_files(tmp_path, {"plugin/file": "content"})
    script = f"{COUNT_USES}; find /sandbox /tmp /plugins -type f; touch /sandbox/.left /tmp/left"

    async def main():
        async with new_sandbox() as sandbox:
            printed, own = [], {"label": f"{LABEL}={sandbox._scratch.name}"}

            async def use(*plugins, fails=False):
                with suppress(ValueError):
                    async with sandbox.open_for_claude_alone("run", plugins) as box:
                        printed.append((await box.run(["sh", "-c", script], cwd=box.layout.root)).output.split())
                        if fails:
                            raise ValueError

            for _ in range(2):
                await use(tmp_path / "plugin")
                await use()
            await use(fails=True)
            await use()
            await asyncio.to_thread(sandbox.sweep, [sandbox._scratch.name])
            await use()
        return printed, own

    printed, own = asyncio.run(main())
    file = "/plugins/plugin/file"
    assert printed == [["1", file], ["1"], ["2", file], ["2"], ["3"], ["1"], ["1"]]
    assert docker_engine.api.containers(all=True, filters=own) == []


def test_a_run_neither_sees_the_files_nor_depends_on_the_reads_of_the_one_before(evalgate, api, docker_engine):
    evalgate.write(*(case(name, allowed_tools=["Read", "Write", "Glob"]) for name in "ab"), {"notes.md": "Old."})
    write = ToolUse("Write", {"file_path": "left.txt", "content": "x"})
    first = steps(Reply(ToolUse("Read", {"file_path": "/plugins/demo/notes.md"}), write))
    second = steps(Reply(ToolUse("Glob", {"pattern": "*"})))
    api.script = lambda request: (first if request.prompt == "Do a." else second)(request)
    assert evalgate.run(*ONE_BY_ONE).code == 0
    assert api.requests[-1].tool_results == ["No files found"]

    evalgate.write({"notes.md": "New."}, skill("tidy", "Edited."))
    assert [run["source"] for run in evalgate.run(*ONE_BY_ONE).runs] == ["continued", "reused"]


def test_a_run_with_a_hook_gets_a_new_container(evalgate, api, docker_engine):
    evalgate.write(case(runs=2), hook(f"echo uses=$({COUNT_USES})"))
    assert evalgate.run(*ONE_BY_ONE).code == 0
    assert ["uses=1" in request.text for request in api.requests] == [True, True]
