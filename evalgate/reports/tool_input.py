"""The input of a tool call, as report.html and the terminal show it."""

import json
import math

import yaml


def tool_input(text: str) -> str:
    """A tool's JSON input as a line for each argument, so that a command or a file reads as it was written."""
    try:
        arguments = json.loads(text)
        return "\n".join(map(_argument, arguments.items())) if isinstance(arguments, dict) else text
    except (ValueError, RecursionError):
        # Long inputs are cut in the document.
        return text


def _argument(item: tuple[str, object]) -> str:
    key, value = item
    if isinstance(value, list | dict):
        # Such as the questions that the agent asks, with their options.
        return yaml.safe_dump({key: value}, sort_keys=False, allow_unicode=True, width=math.inf).rstrip()
    return f"{key}: {plain(value)}"


def plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
