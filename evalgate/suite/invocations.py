"""Works out which skills, commands or agents a grader's `input_match` can mean."""

import json
import re
from functools import lru_cache

from evalgate.suite.jsregex import quick_matcher
from evalgate.suite.model import Component, Plugin

_NAME_KEYS = {"Skill": "skill", "Agent": "subagent_type"}
# The rest of a call's input is the model's own text, which any pattern may match.
_OTHER_KEYS = re.compile(r"\b(args|prompt|description|model|run_in_background|isolation)\b")
_BUILT_IN = {
    "Skill": """batch claude-api code-review dataviz debug deep-research doctor fewer-permission-prompts init loop
        plugin-authoring run run-skill-generator security-review simplify update-config verify workflow-authoring""",
    "Agent": "claude Explore general-purpose Plan statusline-setup",
}


@lru_cache(maxsize=4096)
def plugin_parts_named(tool: str, input_match: str | None, plugins: tuple[Plugin, ...]) -> tuple[Component, ...] | None:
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
    # Bare words may be meant for the prompt that an agent is given.
    return named if named or tool == "Skill" or re.search("subagent_type|:", input_match) else None
