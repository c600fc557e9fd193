"""Reads which skills, commands and agents the model was offered in a request, and which it chose in a trace."""

import re
from collections.abc import Iterator, Mapping

from evalgate.formats.messages import Json
from evalgate.formats.trace import Trace

_NAME_KEYS = {"Skill": "skill", "Agent": "subagent_type"}
_DEFAULT_AGENT = "general-purpose"
# This built-in agent only searches, so calling it is a way of looking around.
_SEARCH_AGENT = "Explore"
# Claude Code's errors for a call that names nothing which the model may use. The model then chooses again.
_NOT_ON_OFFER = re.compile(
    r"(<tool_use_error>)?(Unknown skill|Agent type .* not found|InputValidationError|Error: No such tool"
    r"|Skill .* (cannot be used with|is not a prompt-based))"
)
_LISTING = re.compile(
    r"^(?:(The following skills are available)|Available agent types)[^\n]*\n(.*?)(?:</system-reminder>|\Z)",
    re.MULTILINE | re.DOTALL,
)
# A plugin's parts have a colon in their names, and a project's may have none. A second name may follow in brackets.
_ENTRY = re.compile(r"^- ([^\s:]+(?::\S[^\n]*?)?)(?: \(\S+\))?(?:: (.*))?$", re.MULTILINE)


def slash_command_of(prompt: str) -> str | None:
    """The name that the prompt itself invokes, without its slash."""
    return prompt.split()[0][1:] if prompt.startswith("/") else None


def skills_chosen(trace: Trace, listed_names: Mapping[str, str]) -> list[str]:
    """What the main agent called, in order. `listed_names` has a plugin's name for each way to spell it.

    Each is a name that Claude Code knows, and never other text of the model's.
    """
    known = (name for name, state in _calls(trace, listed_names) if state in ("listed", "succeeded"))
    return list(dict.fromkeys(known))


def has_chosen(trace: Trace) -> bool:
    """A call that is still under way counts, since Claude Code turns an unknown name down at once."""
    return any(state != "failed" for _, state in _calls(trace, {}))


def _calls(trace: Trace, listed_names: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each call's name, and whether that is "listed". If it is not, the call "succeeded", "failed" or is "pending"."""
    init = next((event for event in trace.events if event.get("subtype") == "init"), {})
    # A bare name belongs to a built-in skill or agent of that name, if there is one.
    exact = {"Skill": init.get("slash_commands") or (), "Agent": init.get("agents") or ()}
    blocks = [block for event, block in trace.blocks() if not event.get("parent_tool_use_id")]
    results = {block.get("tool_use_id"): block for block in blocks if block.get("type") == "tool_result"}
    for block in blocks:
        tool, given, result = str(block.get("name")), block.get("input"), results.get(block.get("id"), {})
        if tool not in _NAME_KEYS or not isinstance(given, dict):
            continue
        name = str(given.get(_NAME_KEYS[tool]) or _DEFAULT_AGENT).strip().removeprefix("/")
        if name == _SEARCH_AGENT or (result.get("is_error") and _NOT_ON_OFFER.match(str(result.get("content")))):
            continue
        if name in exact[tool] or name in listed_names:
            yield name if name in exact[tool] else listed_names[name], "listed"
        else:
            yield name, "failed" if result.get("is_error") else "succeeded" if result else "pending"


def listed_descriptions(messages: list[Json]) -> dict[str, dict[str, str]]:
    """By the tool that calls it and then by its name, what the model is told of each skill, command and agent.

    A tool is absent if the messages hold no listing for it.
    """
    found: dict[str, dict[str, str]] = {}
    for content in (message["content"] for message in messages):
        for text in [content] if isinstance(content, str) else (block.get("text", "") for block in content):
            for of_skills, entries in _LISTING.findall(text):
                found.setdefault("Skill" if of_skills else "Agent", {}).update(_ENTRY.findall(entries))
    return found
