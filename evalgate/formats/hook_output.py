"""Reads from a trace what hooks said, and what they added to the model's context."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from evalgate.formats.javascript import as_text
from evalgate.formats.trace import Event, Trace, parse_event

# For any other event, Claude Code shows a hook's plain output to nobody.
_PLAIN_OUTPUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit", "UserPromptExpansion")


def hooks_said(trace: Trace) -> str:
    """Lines such as `PreToolUse:Bash permissionDecision: deny`."""
    return "\n".join(
        f"{event.get('hook_name')} {key}: {as_text(value).strip()}"
        for event in _responses(trace)
        for key, value in _fields(event)
    )


def context_added(trace: Trace) -> str:
    return "\n".join(text.strip() for event in _responses(trace) if (text := _context(event)))


def _responses(trace: Trace) -> Iterator[Event]:
    """The hooks of one event run side by side, so they are sorted to read the same each time."""
    responses = (event for event in trace.events if event.get("subtype") == "hook_response")
    for _, together in groupby(responses, lambda event: event.get("hook_name")):
        yield from sorted(together, key=lambda event: (str(event.get("output")), str(event.get("exit_code"))))


def _fields(event: Event) -> Iterator[tuple[str, Any]]:
    yield "exit", event.get("exit_code", event.get("outcome"))
    stdout = str(event.get("stdout") or "")
    if (fields := parse_event(stdout)) is not None:
        flat = {**fields, **_specific(fields)}
        yield from ((key, value) for key, value in flat.items() if key not in ("hookSpecificOutput", "hookEventName"))
    elif stdout.strip():
        yield "stdout", stdout
    if str(event.get("stderr") or "").strip():
        yield "stderr", event["stderr"]


def _context(event: Event) -> str:
    if event.get("outcome") != "success":
        return ""
    stdout = str(event.get("stdout") or "")
    if (fields := parse_event(stdout)) is None:
        return stdout if event.get("hook_event") in _PLAIN_OUTPUT_IS_CONTEXT else ""
    specific = _specific(fields)
    is_taken = specific.get("hookEventName") == event.get("hook_event")
    return str(specific.get("additionalContext") or "") if is_taken else ""


def _specific(fields: dict[str, Any]) -> dict[str, Any]:
    specific = fields.get("hookSpecificOutput")
    return specific if isinstance(specific, dict) else {}
