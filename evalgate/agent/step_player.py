"""Plays a case's scripted steps in place of the model."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from evalgate.errors import UserError
from evalgate.formats.messages import Json
from evalgate.gateway.attempt import Call
from evalgate.sandbox.box import Layout
from evalgate.suite.scripts import Step

# What a subagent says, and the main agent once it has no steps left.
_LAST_WORDS = [{"type": "text", "text": "Done."}]
_FOLDER = re.compile(r"\$\{(CLAUDE_PLUGIN_ROOT|CLAUDE_PROJECT_DIR)\}")
_NO_MODEL = (
    "A hook or a tool asked the model, and a scripted case has none. "
    "Test `prompt` and `agent` hooks, WebFetch and WebSearch in a case without `agent.steps`."
)


class StepPlayer:
    """Gives the content of each reply of one attempt."""

    def __init__(self, steps: Sequence[Step], layout: Layout) -> None:
        self._folders = {"CLAUDE_PROJECT_DIR": str(layout.workspace)}
        if layout.plugins:
            self._folders["CLAUDE_PLUGIN_ROOT"] = str(layout.plugins[0])
        self._steps = steps
        self._replies = self._in_replies()
        self._played = 0

    @property
    def unplayed(self) -> str | None:
        """Says so if the run ended before the script did."""
        total = len(self._steps)
        return f"ended after {self._played} of its {total} steps" if self._played < total else None

    def reply(self, call: Call) -> list[Json]:
        """Raises UserError for a request that only a model could answer."""
        if not call.is_agents_turn or _is_agent_hook(call):
            raise UserError(_NO_MODEL)
        return next(self._replies, _LAST_WORDS) if call.is_main_agents_turn else _LAST_WORDS

    def _in_replies(self) -> Iterator[list[Json]]:
        blocks: list[Json] = []
        for number, step in enumerate(self._steps, start=1):
            if step.tool:
                given = self._expanded(step.input)
                blocks.append({"type": "tool_use", "id": f"toolu_step_{number:03}", "name": step.tool, "input": given})
            else:
                blocks.append({"type": "text", "text": step.say})
            if step.tool or number == len(self._steps) or not self._steps[number].tool:
                self._played = number
                yield blocks
                blocks = []

    def _expanded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._expanded, value))
        return _FOLDER.sub(lambda name: self._folders.get(name[1], name[0]), value) if isinstance(value, str) else value


def _is_agent_hook(call: Call) -> bool:
    """It has tools like an agent, and gives its verdict through one more."""
    return any(tool.get("name") == "StructuredOutput" for tool in call.conversation.body["tools"])
