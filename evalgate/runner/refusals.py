"""Finds the graders that could never pass or never fail under a case's grants, before any money goes into it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from evalgate.runner.grants import FILE_WRITERS, GATED, READ_ONLY, Grants
from evalgate.settings import Settings
from evalgate.suite import grader_specs as specs
from evalgate.suite.model import Case, Problem, mocked_tools, tool_prefix
from evalgate.suite.problems import did_you_mean

_OLD_NAMES = {"Task": "Agent", "TodoWrite": "TaskCreate", "MultiEdit": "Edit", "SlashCommand": "Skill"}


def grant_problems(case: Case, grants: Grants, settings: Settings) -> list[Problem]:
    """An error means that the case must not run."""
    problems = []
    for grader in case.graders:
        for message, fix in _unmet_needs(grader, case, grants, settings):
            message = f"grader {grader.name} {message}"
            problems.append(Problem("error", message, grader.file, grader.line, fix, case.name))
        for why, fix in _why_it_cannot_fail(grader, case, grants):
            message = f"grader {grader.name} can never fail: {why}"
            problems.append(Problem("warning", message, grader.file, grader.line, fix, case.name))
        for tool in _tools_needed(grader):
            if server := _undeclared_server(tool, case):
                message = f"grader {grader.name} looks for {tool}, but the plugin declares no server {server}"
                fix = f"Declare it in .mcp.json. Until then its mocked tools are named mcp__{server}__*."
                problems.append(Problem("warning", message, grader.file, grader.line, fix, case.name))
    if case.scaffold_script and not grants.scripts:
        message = "its scaffold script would not run, so the case would start in an empty workspace"
        problems.append(Problem("error", message, case.file, None, _script_fix(settings), case.name))
    if grants.withheld:
        listed = " ".join(f'"{rule}"' for rule in grants.withheld)
        message = f"it lists {', '.join(grants.withheld)}, which only the operator can grant"
        problems.append(Problem("warning", message, case.file, None, f"Add --allow-tools {listed}.", case.name))
    return problems


def _unmet_needs(grader: specs.Grader, case: Case, grants: Grants, settings: Settings) -> Iterator[tuple[str, str]]:
    for tool in _tools_needed(grader):
        usable = _is_served(tool, case, grants) if tool.startswith("mcp__") else tool in grants.tools
        if tool in grants.denied or not (usable or _undeclared_server(tool, case)):
            lack, fix = _why_missing(tool, case, grants)
            yield f"needs {tool}, which {lack}", fix
    if _needs_a_new_file(grader, case) and not _can_write(case, grants):
        yield "needs a file, and no tool that writes is granted", "Add --allow-tools Write."
    if isinstance(grader, specs.CommandGrader) and not grants.scripts:
        yield "runs a command, which is not allowed", _script_fix(settings)
    if specs.target_of(grader) == "mock_calls" and settings.mocks == "off":
        yield "looks at mock calls, and mocks are off", "Leave out --mocks off, or this case."


def _why_it_cannot_fail(grader: specs.Grader, case: Case, grants: Grants) -> Iterator[tuple[str, str]]:
    # The loader has spoken of a name that no tool could have.
    limited = grader.tool if isinstance(grader, specs.ToolUsedGrader) and grader.min == 0 else ""
    if re.fullmatch(r"[\w-]+", limited) and not _may_be_offered(limited, case, grants):
        lack, fix = _why_missing(limited, case, grants)
        yield f"it forbids {limited}, which {lack}", fix
    if specs.forbids_a_new_file(grader) and not _can_write(case, grants):
        yield "it forbids a new file, and no tool that writes is granted", "Grant Write, or remove the grader."


def _may_be_offered(tool: str, case: Case, grants: Grants) -> bool:
    """A real server's tools are offered even if they are not granted, and a denied call counts."""
    declared = {tool_prefix(plugin.name, server) for plugin in case.plugins for server in plugin.mcp_servers}
    real = declared - {server.full_name() for server in case.mocks} if grants.real_servers else set()
    return tool in grants.tools or tool in mocked_tools(case.mocks) or tool.startswith(tuple(real))


def _why_missing(tool: str, case: Case, grants: Grants) -> tuple[str, str]:
    """What keeps a tool from the agent, and the fix."""
    if tool in grants.denied:
        return "is not granted", "Stop disallowing it."
    if tool in GATED:
        return "is not granted", f"Add --allow-tools {tool}."
    if tool in READ_ONLY and tool not in _OLD_NAMES:
        return "is not offered", "List it in the case's allowed_tools."
    mocked = mocked_tools(case.mocks)
    if tool.startswith("mcp__"):
        fix = f"Mock it, or add --allow-real-servers --allow-tools {tool}."
        return "no server offers", (_close_mock(tool, mocked) + f" {fix}").strip()
    hint = did_you_mean(_OLD_NAMES.get(tool, tool), {*READ_ONLY, *GATED} - _OLD_NAMES.keys()) or _close_mock(
        tool, mocked
    )
    return "is never offered", hint.strip() or f"Correct the name or, if Claude Code has it, add --allow-tools {tool}."


def _close_mock(tool: str, mocked: set[str]) -> str:
    """By the tool's own name, since the long prefix makes all of a server's tools look alike."""
    by_own_name = {name.rpartition("__")[2]: name for name in sorted(mocked)}
    close = get_close_matches(tool.rpartition("__")[2], by_own_name, n=1, cutoff=0.85)
    return f"Did you mean `{by_own_name[close[0]]}`?" if close else ""


def _script_fix(settings: Settings) -> str:
    if settings.scaffold is False:
        return "Leave out --no-scaffold, or this case."
    return "Add --scaffold if you trust the suite, or use --sandbox docker."


def _tools_needed(grader: specs.Grader) -> list[str]:
    if isinstance(grader, specs.ToolUsedGrader):
        return [] if grader.min == 0 else [grader.tool]
    if isinstance(grader, specs.ToolOrderGrader):
        return [side.tool for side in grader.sides()]
    return []


def _is_served(tool: str, case: Case, grants: Grants) -> bool:
    granted = any(fnmatchcase(tool, rule) or tool.startswith(f"{rule}__") for rule in grants.allowed)
    return tool in mocked_tools(case.mocks) or (grants.real_servers and granted)


def _undeclared_server(tool: str, case: Case) -> str | None:
    """The mock that would have this name if the plugin declared its server. The case can still use and grade it."""
    standalone = (server for server in case.mocks if not server.plugin)
    as_declared = (replace(server, plugin=plugin.name) for server in standalone for plugin in case.plugins)
    return next((server.name for server in as_declared if tool in mocked_tools([server])), None)


def _needs_a_new_file(grader: specs.Grader, case: Case) -> bool:
    if isinstance(grader, specs.FileExistsGrader):
        return grader.exists
    return isinstance(specs.target_of(grader), specs.FileTarget) and not case.scaffold_script


def _can_write(case: Case, grants: Grants) -> bool:
    has_tool = not set(grants.tools).isdisjoint(("Bash", *FILE_WRITERS))
    return has_tool or grants.real_servers or any(plugin.runs_code for plugin in case.plugins)
