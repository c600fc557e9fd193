"""A trace as a judge reads it: one JSON object for each step, and the same text for runs that did the same."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from evalgate.formats.javascript import stringify
from evalgate.formats.trace import Event

Block = dict[str, Any]

_SUBAGENT_USAGE = re.compile(r"\s*<usage>[^<]*duration_ms[^<]*(<[^<]*){0,8}?</usage>")
_ID_KEYS = {"session_id": "session", "task_id": "task", "agent_id": "task"}
# Real ids and paths are long. A short one, as in a reference written by hand, could be part of any word.
_SHORTEST_ID = 8


def steps(events: Sequence[Event]) -> list[str]:
    conversation = _Conversation(events)
    lines = [stringify(step) for step in conversation.thread(None)]
    names = _stable_names(events) | {
        call_id: f"call-{number}" for call_id, number in conversation.numbers.items() if len(call_id) >= _SHORTEST_ID
    }
    text = "\n".join(lines)
    for unstable in sorted(names, key=len, reverse=True):
        text = text.replace(unstable, names[unstable])
    return text.split("\n") if lines else []


class _Conversation:
    """Tools and subagents finish in any order, so steps are listed in the order in which they were asked for."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.numbers: dict[str, int] = {}
        self._threads: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            self._threads[str(parent) if (parent := event.get("parent_tool_use_id")) else None].append(event)

    def thread(self, parent: str | None) -> Iterator[Block]:
        mark = {"subagent_of_call": self.numbers[parent]} if parent else {}
        for reply, responses in _turns(self._threads.pop(parent, [])):
            for block in reply:
                yield mark | self._step("assistant", block)
                if block.get("type") == "tool_use":
                    yield from self.thread(str(block.get("id")))
            for role, block in sorted(responses, key=self._order):
                yield mark | self._step(role, block)

    def _order(self, entry: tuple[str, Block]) -> tuple[int, int, str]:
        role, block = entry
        if block.get("type") == "tool_result":
            return 0, self.numbers.get(str(block.get("tool_use_id")), 0), ""
        return (1, 0, _text(block)) if role == "hook" else (2, 0, "")

    def _step(self, role: str, block: Block) -> Block:
        match block.get("type"):
            case "tool_use":
                number = self.numbers.setdefault(str(block.get("id")), len(self.numbers) + 1)
                return {"role": role, "call": number, "tool": block.get("name"), "input": block.get("input")}
            case "tool_result":
                output = _SUBAGENT_USAGE.sub("", "\n".join(map(_text, _blocks(block.get("content")))))
                call = self.numbers.get(str(block.get("tool_use_id")))
                return {"role": "tool", "call": call, "error" if block.get("is_error") else "output": output}
            case "thinking":
                return {"role": role, "thinking": block.get("thinking")}
        return {"role": role, "text": _text(block)}


def _turns(events: list[Event]) -> list[tuple[list[Block], list[tuple[str, Block]]]]:
    """Each reply of the model, with all that came back before the next one."""
    turns: list[tuple[list[Block], list[tuple[str, Block]]]] = [([], [])]
    reply_id = None
    for event in events:
        message = event["message"] if isinstance(event.get("message"), dict) else {}
        if event.get("type") != "assistant":
            turns[-1][1].extend(_responses(event, message))
            continue
        if message.get("id") is None or message["id"] != reply_id:
            turns.append(([], []))
        reply_id = message.get("id")
        turns[-1][0].extend(_blocks(message.get("content")))
    return turns


def _responses(event: Event, message: Block) -> list[tuple[str, Block]]:
    if event.get("type") == "user":
        return [("user", block) for block in _blocks(message.get("content"))]
    if event.get("subtype") == "hook_response" and event.get("output"):
        return [("hook", {"text": f"{event.get('hook_name')}: {event['output']}"})]
    if event.get("subtype") == "error_max_turns":
        return [("system", {"text": "The run was stopped at its turn limit."})]
    return []


def _blocks(content: Any) -> list[Block]:
    parts = content if isinstance(content, list) else [content] if content else []
    return [part if isinstance(part, dict) else {"text": part} for part in parts]


def _text(block: Block) -> str:
    return str(block["text"] if "text" in block else block.get("tool_name") or f"[{block.get('type')}]")


def _stable_names(events: Sequence[Event]) -> dict[str, str]:
    """A name for each id and temporary path that the text of a step may hold."""
    names: dict[Any, str] = {}
    for event in events:
        names |= {event[key]: f"<{name}>" for key, name in _ID_KEYS.items() if isinstance(event.get(key), str)}
        if event.get("subtype") == "init":
            names[str(event.get("cwd"))] = "<workspace>"
            names |= {str(plugin.get("path")): "<plugin>" for plugin in _blocks(event.get("plugins"))}
        elif isinstance(event.get("output_file"), str):
            names[event["output_file"]] = "<task output file>"
    return {found: name for found, name in names.items() if len(found) >= _SHORTEST_ID and not _is_fixed(found)}


def _is_fixed(path: str) -> bool:
    """A folder at the top of the file system, such as a container's workspace, is the same in every run."""
    return path.rfind("/") == 0
