"""Reads Claude Code's stream-json output."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import orjson

Event = dict[str, Any]
Outcome = Literal["ok", "denied", "error"]

# A backslash pair and a whole surrogate pair are matched only to step over them.
_HALF_CHARACTER = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool by the agent or a subagent."""

    name: str
    input: Any
    id: str = ""


@dataclass(frozen=True)
class ToolResult:
    """How a call ended, and the text that the agent got back."""

    outcome: Outcome
    text: str


class Trace:
    """Everything that Claude Code printed in one run: a JSON event on each line."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def events(self) -> list[Event]:
        return [event for line in self.text.split("\n") if (event := parse_event(line))]

    def blocks(self) -> Iterator[tuple[Event, dict[str, Any]]]:
        """Each content block of the conversation, with the event that carried it."""
        return ((event, block) for event in self.events for block in blocks_of(event))

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        return [
            ToolCall(block.get("name", ""), block.get("input"), block.get("id", ""))
            for _, block in self.blocks()
            if block.get("type") == "tool_use"
        ]

    @cached_property
    def tool_results(self) -> dict[str, ToolResult]:
        """By the call's id. A call that was cut off has none."""
        denied = {call for event in self.events for call in _denied_calls(event)}
        return {
            str(call): ToolResult(
                "ok" if not block.get("is_error") else "denied" if call in denied else "error",
                text_of(block.get("content")),
            )
            for _, block in self.blocks()
            if (call := block.get("tool_use_id")) and block.get("type") == "tool_result"
        }

    @cached_property
    def last_message(self) -> str:
        texts = [
            block["text"]
            for event, block in self.blocks()
            if event.get("type") == "assistant" and not event.get("parent_tool_use_id") and block.get("text")
        ]
        return texts[-1] if texts else ""

    @cached_property
    def result(self) -> Event | None:
        return next((event for event in reversed(self.events) if event.get("type") == "result"), None)

    def line_at(self, index: int) -> str:
        return self.text[self.text.rfind("\n", 0, index) + 1 :].partition("\n")[0]


def blocks_of(event: Event) -> list[dict[str, Any]]:
    message = event.get("message")
    content = message.get("content") if isinstance(message, dict) else None
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def text_of(content: Any) -> str:
    """Of a tool's result, which is text or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in content if isinstance(part, dict))
    return str(content or "")


def _denied_calls(event: Event) -> Iterator[str]:
    """The result lists them too late for a stopped run, but older versions of Claude Code have no other list."""
    yield from (denial.get("tool_use_id") for denial in event.get("permission_denials") or ())
    for about in event.get("tool_result_meta") or ():
        if (about.get("permission_decision") or {}).get("decision") == "reject":
            yield about.get("id")


def is_init(line: str) -> bool:
    """Whether this is the line that lists every tool, skill and agent on offer."""
    event = parse_event(line) if '"init"' in line else None
    return event is not None and (event.get("type"), event.get("subtype")) == ("system", "init")


def parse_event(line: str | bytes | bytearray) -> Event | None:
    """None for anything but a JSON object, such as the half line of a run that was stopped."""
    try:
        event = orjson.loads(line)
    except orjson.JSONDecodeError:
        # JavaScript writes half an emoji where it cuts a string, and the event around it must not be lost.
        text = line if isinstance(line, str) else line.decode(errors="replace")
        repaired = _HALF_CHARACTER.sub(lambda escape: escape[1] or "\ufffd", text)
        return parse_event(repaired) if repaired != text else None
    return event if isinstance(event, dict) else None
