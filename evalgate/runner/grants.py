"""What a case's runs may do, from its own wishes, the operator's grants and the kind of sandbox."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from evalgate.settings import Settings
from evalgate.suite.model import Case

FILE_READERS = ("Read", "Glob", "Grep")
FILE_WRITERS = ("Write", "Edit", "NotebookEdit")
_ALWAYS = ("Agent", "Read", "Skill", "TaskStop", "ToolSearch")
_TASK_TOOLS = ("TaskCreate", "TaskGet", "TaskList", "TaskUpdate")
READ_ONLY = (*_ALWAYS, *FILE_READERS, *_TASK_TOOLS, "TodoWrite", "Task")
_OFFLINE = ("Bash", *FILE_WRITERS)
GATED = (*_OFFLINE, "WebFetch", "WebSearch")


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


def grants_for(case: Case, settings: Settings, *, contained: bool) -> Grants:
    self_service = (*READ_ONLY, *(_OFFLINE if contained else ()))
    denied = (*case.disallowed_tools, *settings.disallow_tools)
    wanted = [rule for rule in case.allowed_tools if tool_of(rule) in self_service]
    allowed = tuple(dict.fromkeys(rule for rule in (*wanted, *settings.allow_tools) if tool_of(rule) not in denied))
    tools = _offered({tool_of(rule) for rule in allowed}) - set(denied)
    domains = (re.fullmatch(r"WebFetch\(\s*domain:\s*(\S+?)\s*\)", rule) for rule in allowed)
    return Grants(
        tools=tuple(sorted(tools)),
        allowed=allowed,
        denied=denied,
        withheld=tuple(rule for rule in case.allowed_tools if tool_of(rule) in set(GATED) - tools - set(denied)),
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


def operator_grants(settings: Settings) -> list[str]:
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
