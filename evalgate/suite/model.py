"""A loaded suite. Paths are absolute and resolved, and have been checked to lie inside the target."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from evalgate.digests import digest
from evalgate.formats.skill_choices import slash_command_of
from evalgate.graders.evidence import HOOK_TARGETS
from evalgate.graders.registry import Grader
from evalgate.suite.scripts import Step, User, as_list
from evalgate.text import inert


@dataclass(frozen=True)
class Problem:
    """Something wrong with a suite. Only an error keeps its case from running and makes the exit code 1."""

    severity: Literal["error", "warning", "note"]
    message: str
    file: Path | None = None
    line: int | None = None
    fix: str | None = None
    # The case's name. None for what cases share: a plugin, a mock or the rules.
    case: str | None = None

    def fields(self, root: Path) -> dict[str, Any]:
        """As the result document holds it, with the file relative to the suite's root."""
        fields = asdict(self) | {"file": self.file and os.path.relpath(self.file, root)}
        return {key: inert(value) if isinstance(value, str) else value for key, value in fields.items()}


@dataclass(frozen=True)
class UserOption:
    """One of a manifest's `userConfig` options."""

    type: str = "string"
    required: bool = False
    sensitive: bool = False
    default: Any = None
    multiple: bool = False


ComponentKind = Literal["skill", "command", "agent"]


@dataclass(frozen=True)
class Component:
    """A skill, command or agent of a plugin."""

    kind: ComponentKind
    # Without the plugin's prefix: the one that Claude Code lists, then any other that it answers to.
    names: tuple[str, ...]
    file: Path
    # The model can choose it for itself.
    automatic: bool = True
    slash_command: bool = False
    # What Claude Code has to list for it: its description, and then any `when_to_use`.
    description: str = ""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def tool(self) -> str:
        """The tool that the model calls it through."""
        return "Agent" if self.kind == "agent" else "Skill"


@dataclass(frozen=True, eq=False)
class Plugin:
    """A plugin under test, as Claude Code would load it."""

    name: str
    path: Path
    version: str | None = None
    eval_dirs: tuple[Path, ...] = ()
    components: tuple[Component, ...] = ()
    mcp_servers: tuple[str, ...] = ()
    user_config: dict[str, UserOption] = field(default_factory=dict)
    # Hooks, language servers or monitors, wherever they are declared: code that runs with no tool grant.
    runs_code: bool = False
    # It has a Stop or SessionEnd hook, which only a run that goes to its end sets off.
    has_closing_hooks: bool = False
    # The plugins that it needs beside it, by name.
    dependencies: tuple[str, ...] = ()
    # How far its links may lead: the enclosing marketplace or repository, and at least the suite's root.
    boundary: Path | None = None
    # Results, recordings and rules that this run's settings put within its boundary. A sandbox gets none of them.
    withheld: tuple[Path, ...] = ()
    # Texts that take the place of its files in a sandbox, by their paths in the plugin. None removes a file.
    overlay: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def skills(self) -> tuple[str, ...]:
        """The names of its skills, commands and agents, without the plugin's prefix."""
        return tuple(dict.fromkeys(name for component in self.components for name in component.names))

    def listed_name(self, component: Component) -> str:
        return f"{self.name}:{component.name}"

    def spellings_of(self, component: Component) -> list[str]:
        """What a call may name it."""
        return [f"{prefix}{name}" for name in component.names for prefix in (f"{self.name}:", "", f"/{self.name}:")]


def components_by_name(plugins: Iterable[Plugin]) -> dict[str, Component]:
    """Their skills, commands and agents, by the names that Claude Code lists."""
    return {plugin.listed_name(part): part for plugin in plugins for part in plugin.components}


def listed_names(plugins: Sequence[Plugin]) -> dict[str, str]:
    """The name that Claude Code lists for each spelling of the plugins' parts. Of two alike, the first plugin's."""
    parts = [(plugin, component) for plugin in reversed(plugins) for component in plugin.components]
    names = {spelling: plugin.listed_name(part) for plugin, part in parts for spelling in plugin.spellings_of(part)}
    return {spelling: name for spelling, name in names.items() if not spelling.startswith("/")}


def as_in_tool_names(name: str) -> str:
    """Claude Code spells the server `team calendar` as `team_calendar` in the names of its tools."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def tool_prefix(plugin: str, server: str) -> str:
    """How the tools of a plugin's server start."""
    return as_in_tool_names(f"mcp__plugin_{plugin}_{server}__")


@dataclass(frozen=True)
class MockTool:
    """The mock of one tool: a fixed answer, or instructions for the model that plays it."""

    name: str
    file: Path
    body: str
    type: Literal["fixed", "agent"] = "fixed"
    # Dotted input path to a type name, a /regex/, a literal or a list of literals.
    expect: dict[str, Any] = field(default_factory=dict)
    error: bool = False
    abort_when: str | None = None
    description: str = ""
    input_schema: dict[str, Any] = field(default_factory=lambda: {"type": "object", "additionalProperties": True})


@dataclass(frozen=True)
class MockServer:
    """One server's mocks, after the suite, group and case layers are merged."""

    # As the plugin declares it, or else its folder's.
    name: str
    tools: tuple[MockTool, ...]
    # The server's folder in each layer that has one, outermost first.
    folders: tuple[Path, ...]
    # The plugin that declares a server of this name. None makes it standalone, and so present in both arms.
    plugin: str | None = None
    warnings: tuple[str, ...] = ()

    # False for the mocks of commands, which Claude Code is not told of.
    is_mcp: ClassVar[bool] = True

    @property
    def registered_name(self) -> str:
        return f"plugin_{self.plugin}_{self.name}" if self.plugin else self.name

    def full_name(self, tool: str = "") -> str:
        """A tool's name in Claude Code. Without a tool, the prefix that all of this server's share."""
        return as_in_tool_names(f"mcp__{self.registered_name}__{tool}")

    def folder_of(self, tool: MockTool) -> Path:
        """The server's folder in the layer that the tool's mock comes from, or the innermost one for a linked file."""
        return tool.file.parent if tool.file.parent in self.folders else self.folders[-1]


def mocked_tools(servers: Iterable[MockServer]) -> set[str]:
    return {server.full_name(tool.name) for server in servers if server.is_mcp for tool in server.tools}


@dataclass(frozen=True)
class Rules:
    """A case's gates, from the settings and evalgate.yaml."""

    threshold: float = 1.0
    min_delta: float | None = None
    two_arms: bool = True
    allow_hook_failures: bool = False
    # Each key of `BudgetGates` that is set, with its limit.
    budget: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True, eq=False)
class Case:
    """A prompt, its limits and its graders, with --runs, --model and --mocks applied."""

    name: str
    # Relative to the suite's root, with forward slashes. It identifies the case.
    dir: str
    path: Path
    file: Path
    eval_dir: Path
    source: Literal["prose", "mixed", "case_yaml"]
    prompt: str
    graders: tuple[Grader, ...]
    rules: Rules = Rules()
    plugins: tuple[Plugin, ...] = ()
    mocks: tuple[MockServer, ...] = ()
    description: str | None = None
    tags: tuple[str, ...] = ()
    runs: int = 3
    model: str | None = None
    max_turns: int = 10
    timeout_seconds: int = 300
    allowed_tools: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    append_system_prompt: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    scaffold_script: Path | None = None
    history_file: Path | None = None
    add_dirs: tuple[Path, ...] = ()
    # Its runs start from the tracked files of the project under test.
    from_repository: bool = False
    # It asserts that the plugin stays out of the way, so its Δ is rightly zero.
    must_not_trigger: bool = False
    # The file with the table that it is a row of. The last part of `dir` is then the row's name, and no folder.
    table: Path | None = None
    user: User | None = None
    # They are played in place of the model.
    steps: tuple[Step, ...] = ()

    @property
    def script_digest(self) -> str | None:
        scripts = [script.model_dump(exclude_defaults=True) for script in (self.user, *self.steps) if script]
        return digest(scripts)[:16] if scripts else None

    @property
    def slash_commands(self) -> set[str]:
        """Those that its prompt and its user's scripted replies invoke."""
        messages = [self.prompt, *as_list(self.user.replies if self.user else [])]
        return set(filter(None, map(slash_command_of, messages)))

    @property
    def has_judge(self) -> bool:
        return any(grader.calls_a_judge for grader in self.graders)

    @property
    def has_agent_mock(self) -> bool:
        return any(tool.type == "agent" for server in self.mocks for tool in server.tools)

    @property
    def has_persona(self) -> bool:
        return bool(self.user and self.user.persona)

    @property
    def shows_hooks(self) -> bool:
        """Its traces show how each hook ended. Those of `claude plugin eval` show only the first hooks."""
        return bool(self.user or self.steps) or any(grader.graded_target in HOOK_TARGETS for grader in self.graders)


def joint_name(cases: Sequence[Case]) -> str:
    """For one case, or for several rows of one table."""
    return cases[0].name if len(cases) == 1 else f"{cases[0].name.rpartition('/')[0]} ({len(cases):,} rows)"


@dataclass(frozen=True, eq=False)
class Query:
    """A routing query: a case that only asks who takes its prompt. Skills have the names that Claude Code lists."""

    case: Case
    # The first of the case's plugins. Any others are only installed beside them.
    under_test: tuple[Plugin, ...]
    # Any of these should take it. With none, no skill under test should.
    accepted: tuple[str, ...]
    # If there are any, only these must stay out.
    not_skills: tuple[str, ...] = ()
    line: int | None = None


@dataclass(frozen=True)
class RoutedSkill:
    """A skill, command or agent that routing queries test, and its gates."""

    name: str
    component: Component
    min_precision: float
    min_recall: float
    # Those that it should take, before sharding.
    queries_found: int = 0


@dataclass(frozen=True)
class Suite:
    """The cases that a target holds, their plugins, and every problem that was found while loading them."""

    root: Path
    # Where `<timestamp>/` folders of results go.
    results_dir: Path
    plugins: tuple[Plugin, ...]
    # Those that loaded and that the filters and the shard select, by path.
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...]
    # All that were found, before filters and sharding.
    cases_found: int
    # Named and not given by path, so already trusted.
    installed: bool = False
    # The shard's routing queries, how many there are in all shards, and the skills that they test.
    queries: tuple[Query, ...] = ()
    queries_found: int = 0
    routed_skills: tuple[RoutedSkill, ...] = ()
    # Which parts of the plugins some run must use, from evalgate.yaml.
    coverage_gate: Literal["changed", "all"] | None = None

    def with_queries_as_cases(self) -> "Suite":
        """For an evaluator and for checks, to which a query is a case like any other."""
        return replace(self, cases=(*self.cases, *(query.case for query in self.queries)))
