"""Which graders need the plugin, and so what a run without the plugin would score before it is made."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache

from evalgate.formats.javascript import quick_matcher
from evalgate.graders.evidence import HOOK_TARGETS
from evalgate.graders.registry import Grader, RegexGrader, ToolOrderGrader, ToolUsedGrader
from evalgate.suite.model import Component, MockServer, Plugin, tool_prefix

_NAME_KEYS = {"Skill": "skill", "Agent": "subagent_type"}
# The rest of a call's input is the model's own text, which any pattern may match.
_OTHER_KEYS = re.compile(r"\b(args|prompt|description|model|run_in_background|isolation)\b")
_BUILT_IN = {
    "Skill": """batch claude-api code-review dataviz debug deep-research doctor fewer-permission-prompts init loop
        plugin-authoring run run-skill-generator security-review simplify update-config verify workflow-authoring""",
    "Agent": "claude Explore general-purpose Plan statusline-setup",
}


def is_with_only(grader: Grader, mocks: Sequence[MockServer]) -> bool:
    """Whether the suite format leaves it out of the scores of a case with two arms."""
    if grader.arm:
        return grader.arm == "with-only"
    is_skill_check = isinstance(grader, ToolUsedGrader) and grader.tool == "Skill"
    return is_skill_check or grader.graded_target in HOOK_TARGETS or _reads_plugin_mocks(grader, mocks)


def _reads_plugin_mocks(grader: Grader, mocks: Sequence[MockServer]) -> bool:
    """Whether it grades `mock_calls`, and a run without the plugin has no mock."""
    return grader.graded_target == "mock_calls" and bool(mocks) and all(server.plugin for server in mocks)


def known_score(graders: Sequence[Grader], plugins: tuple[Plugin, ...], mocks: Sequence[MockServer]) -> float | None:
    """The score without the plugin, if the graders alone decide it."""
    passed = 0.0
    for grader in graders:
        verdict = known_verdict(grader, plugins, mocks)
        if verdict is None:
            return None
        passed += grader.weight * verdict
    return passed / sum(grader.weight for grader in graders) if graders else None


def known_verdict(grader: Grader, plugins: tuple[Plugin, ...], mocks: Sequence[MockServer]) -> bool | None:
    """Whether it passes without the plugin. None if that depends on what the agent does."""
    if isinstance(grader, ToolUsedGrader):
        any_skill = grader.tool == "Skill" and grader.arm != "both"
        if any_skill or _needs_the_plugin(grader.tool, grader.input_match, plugins):
            return grader.min == 0
    if isinstance(grader, ToolOrderGrader) and any(
        _needs_the_plugin(side.tool, side.input_match, plugins) for side in grader.sides()
    ):
        return False
    if isinstance(grader, RegexGrader) and grader.target in HOOK_TARGETS and grader.match == "contains":
        return False
    return False if _reads_plugin_mocks(grader, mocks) else None


def _needs_the_plugin(tool: str, input_match: str | None, plugins: tuple[Plugin, ...]) -> bool:
    prefixes = (tool_prefix(plugin.name, server) for plugin in plugins for server in plugin.mcp_servers)
    if tool.startswith("mcp__"):
        return tool.startswith(tuple(prefixes))
    return bool(components_named(tool, input_match, plugins))


@lru_cache(maxsize=4096)
def components_named(tool: str, input_match: str | None, plugins: tuple[Plugin, ...]) -> tuple[Component, ...] | None:
    """The components that a call of Skill or Agent must name to match. None if other calls could match too."""
    if tool not in _NAME_KEYS or not input_match or _OTHER_KEYS.search(input_match):
        return None
    if (matches := quick_matcher(input_match)) is None:
        return None

    def matches_a_call(*names: str) -> bool:
        pairs = (f'"{_NAME_KEYS[tool]}":{json.dumps(name, ensure_ascii=False)}' for name in names)
        return any(matches(f"{{{pair}{end}") for pair in pairs for end in ("}", ',"'))

    if matches_a_call(*_BUILT_IN[tool].split()):
        return None
    named = tuple(
        component
        for plugin in plugins
        for component in plugin.components
        if component.tool == tool and matches_a_call(*plugin.spellings_of(component))
    )
    # A pattern that names no agent may be meant for the prompt in the call.
    return named if named or tool == "Skill" or re.search("subagent_type|:", input_match) else None
