"""What is known of a run without the plugin before it is made."""

from collections.abc import Sequence

from evalgate.suite import grader_specs as specs
from evalgate.suite.invocations import plugin_parts_named
from evalgate.suite.model import MockServer, Plugin, tool_prefix


def is_with_only(grader: specs.Grader, mocks: Sequence[MockServer]) -> bool:
    """Whether the suite format leaves it out of the scores of a case with two arms."""
    if grader.arm:
        return grader.arm == "with-only"
    return (isinstance(grader, specs.ToolUsedGrader) and grader.tool == "Skill") or _reads_plugin_mocks(grader, mocks)


def _reads_plugin_mocks(grader: specs.Grader, mocks: Sequence[MockServer]) -> bool:
    """Whether it grades `mock_calls`, and a run without the plugin has no mock."""
    return specs.target_of(grader) == "mock_calls" and bool(mocks) and all(server.plugin for server in mocks)


def known_score(
    graders: Sequence[specs.Grader], plugins: tuple[Plugin, ...], mocks: Sequence[MockServer]
) -> float | None:
    """The score without the plugin, if the graders alone decide it."""
    passed = 0.0
    for grader in graders:
        verdict = known_verdict(grader, plugins, mocks)
        if verdict is None:
            return None
        passed += grader.weight * verdict
    return passed / sum(grader.weight for grader in graders) if graders else None


def known_verdict(grader: specs.Grader, plugins: tuple[Plugin, ...], mocks: Sequence[MockServer]) -> bool | None:
    """Whether it passes without the plugin. None if that depends on what the agent does."""
    if isinstance(grader, specs.ToolUsedGrader):
        any_skill = grader.tool == "Skill" and grader.arm != "both"
        if any_skill or _is_the_plugins(grader.tool, grader.input_match, plugins):
            return grader.min == 0
    if isinstance(grader, specs.ToolOrderGrader) and any(
        _is_the_plugins(side.tool, side.input_match, plugins) for side in grader.sides()
    ):
        return False
    return False if _reads_plugin_mocks(grader, mocks) else None


def _is_the_plugins(tool: str, input_match: str | None, plugins: tuple[Plugin, ...]) -> bool:
    prefixes = (tool_prefix(plugin.name, server) for plugin in plugins for server in plugin.mcp_servers)
    if tool.startswith("mcp__"):
        return tool.startswith(tuple(prefixes))
    return bool(plugin_parts_named(tool, input_match, plugins))
