"""Holds docs/tools.md to the image, and to the tools that Claude Code offers."""

import json
import re

from evalgate.scripted import Reply, ToolUse
from tests.docs.pages import PAGES
from tests.support import case, steps


def rows(heading):
    section = PAGES["docs/tools.md"].partition(f"# {heading}\n")[2]
    return re.findall(r"^\| (.*) \| (.*) \|$", re.search(r"---\|\n(.*?)\n\n", section, re.DOTALL)[1], re.MULTILINE)


def tools_in(heading):
    return {name for names, _ in rows(heading) for name in names.split(", ") if " " not in name}


def test_a_run_has_the_listed_tools_and_programs_and_lacks_the_others(evalgate, api, docker_engine):
    offered, never = tools_in("Claude Code's tools"), tools_in("Tools that a case can never have")
    *present, absent = (re.findall(r"`(\w+)`", names) for _, names in rows("Programs in the image"))
    programs = [name for names in present for name in names]
    # A new shell, since Claude Code's own defines functions such as rg.
    look = f"bash -c 'for p in {' '.join(programs + absent)}; do type -P $p >/dev/null && echo $p; done; true'"
    api.script = steps(Reply(ToolUse("Bash", {"command": look})))
    evalgate.write(case("one"))
    with (evalgate.plugin / "evals/one/case.yaml").open("a") as file:
        file.write("user: {plan: approve}\n")

    result = evalgate.run("--sandbox", "docker", "--allow-tools", *offered, *never)

    assert result.code == 0, result
    assert api.requests[-1].tool_results[0].split() == programs
    [trace] = result.folder.glob("traces/**/*.jsonl")
    start = next(event for event in map(json.loads, trace.read_text().splitlines()) if event.get("subtype") == "init")
    # That line has the Agent tool under its old name.
    assert set(start["tools"]) == offered - {"Agent"} | {"Task"}
    assert f"Claude Code {start['claude_code_version']} " in PAGES["docs/tools.md"]
