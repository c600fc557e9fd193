"""Fills the placeholders in a mock's body: `{{input.field}}` and `{{file:...}}`."""

import re
from typing import Any

from evalgate.formats.expect import MISSING, value_at
from evalgate.formats.javascript import as_text
from evalgate.graders.evidence import decode_text
from evalgate.suite.files import real
from evalgate.suite.model import MockServer, MockTool
from evalgate.text import shorten

_FIXTURE_BYTES = 10_000_000
_INPUT = r"input\.([^\s{}\[\]]+)"
_PLACEHOLDER = re.compile(r"\{\{\s*(?:" + _INPUT + r"\s*|file:((?:[^{}]|\{[^{}]*\})+))\}\}")
_FIELD_IN_PATH = re.compile(r"\{\s*" + _INPUT + r"\s*\}")


class FixtureError(Exception):
    """A `{{file:...}}` cannot be filled. The agent reads the message, so it names no path of the host."""


def render(server: MockServer, tool: MockTool, arguments: dict[str, Any]) -> str:
    """One pass: what an input or a fixture brings in is never filled in again."""

    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1]:
            return _field_text(arguments, placeholder[1])
        name = _FIELD_IN_PATH.sub(lambda inner: _file_name_part(arguments, inner[1]), placeholder[2].strip())
        return _fixture(server, tool, name)

    return _PLACEHOLDER.sub(fill, tool.body)


def _field_text(arguments: dict[str, Any], path: str) -> str:
    value = value_at(arguments, path)
    return "" if value is MISSING else as_text(value)


def _file_name_part(arguments: dict[str, Any], path: str) -> str:
    text = _field_text(arguments, path)
    if text in ("", ".", "..") or re.search(r"[/\\\0]", text):
        raise FixtureError(f"input.{path} cannot name a fixture: it is missing or is not a plain file name")
    return text


def _fixture(server: MockServer, tool: MockTool, name: str) -> str:
    shown, folder = shorten(name, 200), server.folder_of(tool)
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
