"""What a case's runs get from the operator, and the refusal of cases that could measure nothing with that."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from evalgate import values
from evalgate.config import MODEL_VARIABLES, GrantSettings
from evalgate.errors import UserError
from evalgate.formats.dialogue import ENTER_PLAN_TOOL, PLAN_TOOL, QUESTION_TOOL
from evalgate.graders import registry as specs
from evalgate.secrets import Secrets
from evalgate.suite.model import Case, Plugin, Problem, UserOption, mocked_tools, tool_prefix
from evalgate.suite.problems import did_you_mean
from evalgate.suite.project import project_among

FILE_READERS = ("Read", "Glob", "Grep")
FILE_WRITERS = ("Write", "Edit", "NotebookEdit")
_ALWAYS = ("Agent", "Read", "Skill", "TaskStop", "ToolSearch")
_TASK_TOOLS = ("TaskCreate", "TaskGet", "TaskList", "TaskUpdate")
READ_ONLY = (*_ALWAYS, *FILE_READERS, *_TASK_TOOLS, "TodoWrite", "Task")
_OFFLINE = ("Bash", *FILE_WRITERS)
GATED = (*_OFFLINE, "WebFetch", "WebSearch")
_NEED_A_USER = (QUESTION_TOOL, ENTER_PLAN_TOOL, PLAN_TOOL)
_RARELY_GRANTED = (
    *("Monitor", "Workflow", "SendMessage", "ListAgents", "ReportFindings", "ScheduleWakeup"),
    *("CronCreate", "CronDelete", "CronList", "EnterWorktree", "ExitWorktree"),
)
_SHORTEST_SENSITIVE = 8
_OLD_NAMES = {"Task": "Agent", "TodoWrite": "TaskCreate", "MultiEdit": "Edit", "SlashCommand": "Skill"}


@dataclass(frozen=True)
class Grants:
    """The tools, hosts and scripts that one case's runs get."""

    # The built-in tools that Claude is offered.
    tools: tuple[str, ...]
    # Permission rules, such as `Bash(npm test *)`.
    allowed: tuple[str, ...]
    denied: tuple[str, ...]
    # What the case lists and only the operator can give.
    withheld: tuple[str, ...]
    hosts: tuple[str, ...]
    scripts: bool
    real_servers: bool

    @property
    def reach_outside(self) -> bool:
        return bool(self.hosts) or self.real_servers or "WebSearch" in self.tools


def tool_of(rule: str) -> str:
    return rule.partition("(")[0].strip()


def grants_for(case: Case, settings: GrantSettings, *, contained: bool) -> Grants:
    self_service = (*READ_ONLY, *(_OFFLINE if contained else ()))
    denied = (*case.disallowed_tools, *settings.disallow_tools)
    wanted = [rule for rule in case.allowed_tools if tool_of(rule) in self_service]
    allowed = tuple(dict.fromkeys(rule for rule in (*wanted, *settings.allow_tools) if tool_of(rule) not in denied))
    tools = _offered({*map(tool_of, allowed), *(_NEED_A_USER if case.user else ())}) - set(denied)
    domains = (re.fullmatch(r"WebFetch\(\s*domain:\s*(\S+?)\s*\)", rule) for rule in allowed)
    return Grants(
        tools=tuple(sorted(tools)),
        allowed=allowed,
        denied=denied,
        withheld=tuple(
            rule for rule in case.allowed_tools if tool_of(rule) in {*GATED, *_RARELY_GRANTED} - tools - set(denied)
        ),
        hosts=(*settings.allow_hosts, *(domain[1].lower() for domain in domains if domain)),
        scripts=contained if settings.scaffold is None else settings.scaffold,
        real_servers=(settings.allow_real_servers or settings.mocks == "off")
        and any(plugin.mcp_servers for plugin in case.plugins),
    )


def _offered(named: set[str]) -> set[str]:
    tools = {*_ALWAYS, *(name for name in named if not name.startswith("mcp__"))} - {"TodoWrite", "Task"}
    # With a shell, Claude Code searches through that unless these are asked for.
    if "Bash" not in named or not named.isdisjoint(FILE_READERS):
        tools.update(FILE_READERS)
    if not named.isdisjoint(FILE_WRITERS):
        tools.update(FILE_WRITERS)
    if not named.isdisjoint((*_TASK_TOOLS, "TodoWrite")):
        tools.update(_TASK_TOOLS)
    return tools


def operator_grants(settings: GrantSettings) -> list[str]:
    switches: Iterable[tuple[str, bool]] = [
        ("real-servers", settings.allow_real_servers),
        ("mocks-off", settings.mocks == "off"),
    ]
    return [
        *sorted(settings.allow_tools),
        *(f"host:{host}" for host in sorted(settings.allow_hosts)),
        *(f"deny:{tool}" for tool in sorted(settings.disallow_tools)),
        *(name for name, on in switches if on),
    ]


def options_for(plugin: Plugin, settings: GrantSettings) -> dict[str, Any]:
    """`PLUGIN.KEY` names one plugin's option, and `KEY` that of every plugin which has it."""
    given = dict(settings.user_config)
    texts = {key: given.get(f"{plugin.name}.{key}", given.get(key)) for key in plugin.user_config}
    return {key: _typed(key, text, plugin.user_config[key]) for key, text in texts.items() if text is not None}


def sensitive_values(plugins: Iterable[Plugin], settings: GrantSettings) -> list[str]:
    found = [
        (key, str(item))
        for plugin in plugins
        for key, value in options_for(plugin, settings).items()
        if plugin.user_config[key].sensitive
        for item in (value if isinstance(value, list) else [value])
        if item != ""
    ]
    for key, value in found:
        if len(value) < _SHORTEST_SENSITIVE:
            raise UserError(
                f"--user-config: {key} is sensitive, and hiding so short a value would change ordinary words in "
                f"replies. Give one of {_SHORTEST_SENSITIVE} characters or more."
            )
    return [value for _, value in found]


def user_config_problems(plugins: Sequence[Plugin], settings: GrantSettings) -> list[Problem]:
    known = [name for plugin in plugins for key in plugin.user_config for name in (key, f"{plugin.name}.{key}")]
    for key, _ in settings.user_config:
        if plugins and key not in known:
            close = get_close_matches(key, known, n=1)
            advice = f"Did you mean {close[0]}?" if close else "Declare it under userConfig in plugin.json."
            raise UserError(f"--user-config: no plugin under test has an option {key!r}. {advice}")
    return [
        Problem("warning", f"{plugin.name} requires the option {key}", fix=f"Add --user-config {key}=VALUE.")
        for plugin in plugins
        for key, option in plugin.user_config.items()
        if option.required and option.default is None and key not in options_for(plugin, settings)
    ]


def _typed(key: str, text: str, option: UserOption) -> Any:
    try:
        if option.type == "boolean":
            return values.boolean(text.strip())
        if option.type == "number":
            number = values.number(-1e300, 1e300)(text)
            return int(number) if number.is_integer() else number
    except ValueError as error:
        raise UserError(f"--user-config: {key} is a {option.type}, and its value is not one.") from error
    return [item.strip() for item in text.split(",")] if option.multiple else text


def passed_through(environ: Mapping[str, str], credentials: Secrets) -> dict[str, str]:
    """The operator's variables that runs get."""
    chosen = {name: environ[name] for name in environ if name.startswith("EVAL_") or MODEL_VARIABLES.fullmatch(name)}
    for name, value in chosen.items():
        if credentials.redact(value) != value:
            raise UserError(f"{name} holds one of your credentials, and plugin code would get it. Unset it.")
    return chosen


def grant_problems(case: Case, grants: Grants, settings: GrantSettings) -> list[Problem]:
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
    problems += _step_problems(case, grants)
    if case.scaffold_script and not grants.scripts:
        message = "its scaffold script would not run, so the case would start in an empty workspace"
        problems.append(Problem("error", message, case.file, None, _script_fix(settings), case.name))
    if grants.withheld:
        listed = " ".join(f'"{rule}"' for rule in grants.withheld)
        message = f"it lists {', '.join(grants.withheld)}, which a case cannot grant to itself"
        problems.append(Problem("warning", message, case.file, None, f"Add --allow-tools {listed}.", case.name))
    return problems


def _step_problems(case: Case, grants: Grants) -> Iterator[Problem]:
    for tool in dict.fromkeys(step.tool for step in case.steps if step.tool):
        # Claude Code would refuse the call before any hook saw it.
        if not _may_be_offered(_OLD_NAMES[tool] if tool == "Task" else tool, case, grants):
            lack, fix = _why_missing(tool, case, grants)
            if tool in _OFFLINE and tool not in (*grants.denied, *map(tool_of, grants.withheld)):
                fix = f"List it in the case's allowed_tools. Without a container, also add --allow-tools {tool}."
            yield Problem("error", f"a step calls {tool}, which {lack}", case.file, None, fix, case.name)


def _unmet_needs(
    grader: specs.Grader, case: Case, grants: Grants, settings: GrantSettings
) -> Iterator[tuple[str, str]]:
    for tool in _tools_needed(grader):
        usable = _is_served(tool, case, grants) if tool.startswith("mcp__") else tool in grants.tools
        if tool in grants.denied or not (usable or _undeclared_server(tool, case)):
            lack, fix = _why_missing(tool, case, grants)
            yield f"needs {tool}, which {lack}", fix
    if _needs_a_new_file(grader, case) and not _can_write(case, grants):
        yield "needs a file, and no tool that writes is granted", "Add --allow-tools Write."
    if isinstance(grader, specs.CommandGrader) and not grants.scripts:
        yield "runs a command, which is not allowed", _script_fix(settings)
    if grader.graded_target == "mock_calls" and settings.mocks == "off":
        yield "looks at mock calls, and mocks are off", "Leave out --mocks off, or this case."


def _why_it_cannot_fail(grader: specs.Grader, case: Case, grants: Grants) -> Iterator[tuple[str, str]]:
    # The loader has spoken of a name that no tool could have.
    limited = grader.tool if isinstance(grader, specs.ToolUsedGrader) and grader.min == 0 else ""
    if re.fullmatch(r"[\w-]+", limited) and not _may_be_offered(limited, case, grants):
        lack, fix = _why_missing(limited, case, grants)
        yield f"it forbids {limited}, which {lack}", fix
    if grader.forbids_a_new_file and not _can_write(case, grants):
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
    if tool in _NEED_A_USER:
        return "is never offered without a user", "Add `user:` to case.yaml."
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


def _script_fix(settings: GrantSettings) -> str:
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
    if isinstance(grader, specs.FileChangedGrader):
        return grader.change != "none"
    if isinstance(grader, specs.FileExistsGrader):
        return grader.exists
    return isinstance(grader.graded_target, specs.FileTarget) and not (
        case.scaffold_script or project_among(case.plugins)
    )


def _can_write(case: Case, grants: Grants) -> bool:
    has_tool = not set(grants.tools).isdisjoint(("Bash", *FILE_WRITERS))
    return has_tool or grants.real_servers or any(plugin.runs_code for plugin in case.plugins)
