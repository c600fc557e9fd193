"""What a mock does with a call's input: checks its `expect` rules, and fills `{{input.field}}` and `{{file:...}}`."""

import re
from pathlib import Path
from typing import Any

from evalgate.formats import regex_pool
from evalgate.formats.javascript import as_text, stringify
from evalgate.graders.evidence import decode_text
from evalgate.suite.files import real
from evalgate.suite.mock_files import TYPE_NAMES, as_regex, expect_rules
from evalgate.suite.model import MockServer, MockTool
from evalgate.text import shorten

MISSING: Any = object()

_TYPE_NAME = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_FIXTURE_BYTES = 10_000_000
_INPUT = r"input\.([^\s{}\[\]]+)"
_PLACEHOLDER = re.compile(r"\{\{\s*(?:" + _INPUT + r"\s*|file:((?:[^{}]|\{[^{}]*\})+))\}\}")
_FIELD_IN_PATH = re.compile(r"\{\s*" + _INPUT + r"\s*\}")


def field(value: Any, path: str) -> Any:
    for part in path.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(part, MISSING) if isinstance(value, dict) else MISSING
    return value


async def breach(expect: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """The first way in which a call falls short of `expect`."""
    for path, rule in expect_rules(expect):
        value = field(arguments, path)
        try:
            if value is not MISSING and await _meets(rule, value):
                continue
        except regex_pool.RegexFailure as error:
            return f"input.{path} could not be checked: {error}"
        found = "missing" if value is MISSING else shorten(stringify(value), 200)
        return f"input.{path} is {found}; expected {_describe(rule)}"
    return None


async def _meets(rule: Any, value: Any) -> bool:
    if rule in TYPE_NAMES:
        return bool(_TYPE_NAME.get(type(value)) == rule)
    if not isinstance(value, str | int | float):
        return False
    if regex := as_regex(rule):
        return await regex_pool.find(*regex, [as_text(value)]) != [None]
    return as_text(value) in map(as_text, rule if isinstance(rule, list) else [rule])


def _describe(rule: Any) -> str:
    if isinstance(rule, list):
        return "one of " + ", ".join(map(stringify, rule))
    if rule in TYPE_NAMES:
        return f"type {rule}"
    return f"a match for {rule}" if as_regex(rule) else stringify(rule)


class FixtureError(Exception):
    """The agent reads this message as the tool's error, so it names no path of the host."""


def render(server: MockServer, tool: MockTool, arguments: dict[str, Any]) -> str:
    """One pass: what an input or a fixture brings in is never filled in again."""

    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1]:
            return _field_text(arguments, placeholder[1])
        name = _FIELD_IN_PATH.sub(lambda inner: _file_name_part(arguments, inner[1]), placeholder[2].strip())
        return _fixture(server, tool, name)

    return _PLACEHOLDER.sub(fill, tool.body)


def _field_text(arguments: dict[str, Any], path: str) -> str:
    value = field(arguments, path)
    return "" if value is MISSING else as_text(value)


def _file_name_part(arguments: dict[str, Any], path: str) -> str:
    text = _field_text(arguments, path)
    if text in ("", ".", "..") or re.search(r"[/\\\0]", text):
        raise FixtureError(f"input.{path} cannot name a fixture: it is missing or is not a plain file name")
    return text


def folder_of(server: MockServer, tool: MockTool) -> Path:
    """The server's folder in the layer that the tool's mock comes from, or the nearest one for a linked file."""
    return tool.file.parent if tool.file.parent in server.folders else server.folders[-1]


def _fixture(server: MockServer, tool: MockTool, name: str) -> str:
    shown, folder = shorten(name, 200), folder_of(server, tool)
    try:
        file = real(folder / name)
        is_definition = any(file == other.file for other in server.tools)
        if is_definition or not (file.is_relative_to(folder) and file.is_file()):
            raise FixtureError(f"there is no fixture {shown}")
        if file.stat().st_size > _FIXTURE_BYTES:
            raise FixtureError(f"the fixture {shown} is larger than {_FIXTURE_BYTES:,} bytes")
        return decode_text(file.read_bytes())
    except (OSError, ValueError) as error:
        raise FixtureError(f"the fixture {shown} cannot be read") from error
