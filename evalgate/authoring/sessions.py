"""Reads a session that Claude Code saved: its conversation, the user's prompts, and the files that it shows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from evalgate.errors import UnusableFile, UserError
from evalgate.formats.trace import Event, blocks_of, parse_event
from evalgate.suite.files import read_text

_LARGEST_SESSION = 500 << 20
# What Claude Code and editors add to a message, or write in the user's name.
_ADDED = re.compile(r"<(system-reminder|ide_\w+)>.*?</\1>\s*", re.DOTALL)
_NOT_TYPED = re.compile(r"<(local-command-|bash-|task-notification|user-prompt-submit-hook)|\[Request interrupted")
_COMMAND, _ARGUMENTS = (re.compile(rf"<command-{tag}>(.*?)</command-{tag}>", re.DOTALL) for tag in ("name", "args"))


@dataclass(frozen=True)
class Session:
    """The messages of the main conversation as it ended, without branches that were rewound."""

    messages: Sequence[Event]
    # Where it started.
    folder: str

    def prompts(self) -> dict[int, str]:
        """What the user typed for Claude, by its place among the messages."""
        return {place: text for place, message in enumerate(self.messages) if (text := typed_text(message))}

    def before(self, place: int) -> Sequence[Event]:
        """What the model had in front of it: after a compaction, only the summary and what followed."""
        summaries = (index for index in reversed(range(place)) if self.messages[index].get("isCompactSummary"))
        return self.messages[next(summaries, 0) : place]

    def files_at(self, place: int) -> dict[str, str]:
        """The files in its folder as they were at that prompt, as far as its tool calls show them whole."""
        known: dict[str, str | None] = {}
        for _, path, _, after in (touch for touch in self._touches() if touch[0] < place):
            known[path] = after
        settled = set()
        for _, path, before, _ in (touch for touch in self._touches() if touch[0] >= place):
            if path not in settled:
                settled.add(path)
                known[path] = before
        return {path: text for path, text in known.items() if text is not None}

    def _touches(self) -> Iterator[tuple[int, str, str | None, str | None]]:
        """Each whole Read, Edit and Write: its place, the file, and that one's text before and after."""
        folder = PurePosixPath(self.folder.replace("\\", "/"))
        for place, message in enumerate(self.messages):
            if isinstance(result := message.get("toolUseResult"), dict) and (touch := _touch(result)):
                path = PurePosixPath(str(touch[0]).replace("\\", "/"))
                if self.folder and folder in path.parents and not {"..", ".git"} & set(path.parts):
                    yield place, str(path.relative_to(folder)), _if_text(touch[1]), _if_text(touch[2])


def read_session(file: Path) -> Session | None:
    """None for a file of another kind. Raises UserError for a session that has no conversation."""
    try:
        text = read_text(file, _LARGEST_SESSION)
    except UnusableFile:
        return None
    # The last line of a session that is still open may be unfinished.
    entries = [entry for line in text.split("\n") if '"uuid"' in line and (entry := parse_event(line))]
    entries = [entry for entry in entries if isinstance(entry.get("uuid"), str) and "type" in entry]
    if not any(map(_is_message, entries)):
        return None
    if not any("parentUuid" in entry for entry in entries):
        raise UserError(f"{file} is the trace of a run, which lacks its prompts. Give a file from ~/.claude/projects/.")
    messages = _last_branch([entry for entry in entries if not entry.get("isSidechain")])
    # A command such as /model is answered by Claude Code itself.
    local = {each.get("parentUuid") for each in entries if "<local-command-std" in _start_of(each)}
    messages = [each for each in messages if not (each["uuid"] in local and typed_text(each).startswith("/"))]
    return Session(messages, next((str(each["cwd"]) for each in messages if each.get("cwd")), ""))


def typed_text(message: Event) -> str:
    """Empty unless the user wrote this message. A slash command is as it was typed."""
    is_result = any(block.get("type") == "tool_result" for block in blocks_of(message))
    if message["type"] != "user" or is_result or message.get("isMeta") or message.get("isCompactSummary"):
        return ""
    text = without_additions(_text(message)).strip()
    if text.startswith("<command-") and (name := _COMMAND.search(text)):
        return " ".join([f"/{name[1].removeprefix('/')}", *_ARGUMENTS.findall(text)]).strip()
    return "" if _NOT_TYPED.match(text) else text


def without_additions(text: str) -> str:
    return _ADDED.sub("", text)


def _text(message: Event) -> str:
    content = message["message"].get("content")
    texts = (str(block.get("text")) for block in blocks_of(message) if block.get("type") == "text")
    return content if isinstance(content, str) else "\n".join(texts)


def _start_of(entry: Event) -> str:
    return (_text(entry) if _is_message(entry) else str(entry.get("content")))[:100]


def _is_message(entry: Event) -> bool:
    return entry["type"] in ("user", "assistant") and isinstance(entry.get("message"), dict)


def _last_branch(entries: list[Event]) -> list[Event]:
    by_id, branch = {entry["uuid"]: entry for entry in entries}, dict[str, Event]()
    messages = list(filter(_is_message, by_id.values()))
    entry = messages[-1] if messages else None
    while entry and entry["uuid"] not in branch:
        branch[entry["uuid"]] = entry
        entry = by_id.get(str(entry.get("parentUuid") or entry.get("logicalParentUuid")))
    # Calls that were made together fork the chain: each result hangs on its own call.
    replies = {str(entry["message"].get("id")) for entry in messages if entry["uuid"] in branch} - {"None"}
    kept = {one["uuid"] for one in messages if one["uuid"] in branch or str(one["message"].get("id")) in replies}
    calls = {str(block.get("id")) for one in messages if one["uuid"] in kept for block in blocks_of(one)} - {"None"}
    return [
        one
        for one in messages
        if one["uuid"] in kept or any(str(block.get("tool_use_id")) in calls for block in blocks_of(one))
    ]


def _touch(result: dict[str, Any]) -> tuple[object, object, object] | None:
    if isinstance(read := result.get("file"), dict):
        is_whole = read.get("startLine") == 1 and read.get("numLines") == read.get("totalLines")
        return (read.get("filePath"), read.get("content"), read.get("content")) if is_whole else None
    before, old, new = (result.get(key) for key in ("originalFile", "oldString", "newString"))
    if isinstance(before, str) and isinstance(old, str) and isinstance(new, str):
        return result.get("filePath"), before, before.replace(old, new, -1 if result.get("replaceAll") else 1)
    return (result["filePath"], before, result.get("content")) if "filePath" in result else None


def _if_text(value: object) -> str | None:
    return value if isinstance(value, str) else None
