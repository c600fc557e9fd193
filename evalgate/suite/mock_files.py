"""Reads mock definitions and merges the suite's, a group's and a case's, file by file."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evalgate.errors import UnusableFile
from evalgate.formats.expect import expect_rules
from evalgate.graders.base import Spec
from evalgate.suite.command_mocks import COMMANDS_FOLDER, CommandMockLoader
from evalgate.suite.documents import Document, parse_markdown, validate
from evalgate.suite.files import Entries, entries_of, follow, is_folder, read_json_object, read_text
from evalgate.suite.mock_checks import check_mock
from evalgate.suite.model import MockServer, MockTool, Plugin, as_in_tool_names
from evalgate.suite.problems import Place, Problems, did_you_mean
from evalgate.text import quoted

_SERVER_FILE = "_server.md"
_TOOLS_FILE = "_tools.json"

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]+")


class MockFile(Spec):
    """The frontmatter of a mock's Markdown file."""

    type: Literal["fixed", "agent"] = "fixed"
    expect: dict[str, Any] = Field(default={})
    error: bool = False
    abort_when: str = ""
    tools: list[str] = Field(default=[])


class MockLoader:
    """Loads the mock servers of cases. Each file is read once, however many cases it serves."""

    def __init__(self, boundary: Path, problems: Problems) -> None:
        self.boundary, self.problems = boundary, problems
        self._merged: dict[tuple[object, ...], tuple[MockServer, ...] | None] = {}
        self._tools: dict[str, list[MockTool] | None] = {}
        self._commands = CommandMockLoader(boundary, problems)

    def load(self, layers: Sequence[os.DirEntry[str]], plugins: Sequence[Plugin]) -> tuple[MockServer, ...] | None:
        """None if a file is faulty."""
        key = (*(layer.path for layer in layers), *plugins)
        if key not in self._merged:
            errors = self.problems.errors
            servers = [self._server(name, folders, plugins) for name, folders in self._server_folders(layers).items()]
            is_valid = self.problems.errors == errors and None not in servers
            self._merged[key] = tuple(server for server in servers if server and server.tools) if is_valid else None
        return self._merged[key]

    def _server_folders(self, layers: Sequence[os.DirEntry[str]]) -> dict[str, list[Path]]:
        folders: dict[str, list[Path]] = {}
        for layer in layers:
            try:
                for name, entry in entries_of(follow(layer, self.boundary)).items():
                    if is_folder(entry) and not name.startswith("."):
                        key = as_in_tool_names(name)
                        folders[key] = [*folders.get(key, ()), follow(entry, self.boundary)]
                        if key != name:
                            what = f"The folder {quoted(name)} is not named as in the server's tools"
                            self.problems.incompatible(Place(Path(entry)), what, f"Rename it to {quoted(key)}.")
                    elif name.endswith(".md") and name.lower() != "readme.md":
                        message = "This file is in no server's folder, so it mocks nothing."
                        self.problems.warning(Place(Path(entry)), message, f"Move it to mocks/<server>/{name}.")
            except UnusableFile as error:
                self.problems.unreadable(Place(Path(layer)), error)
        return dict(sorted(folders.items()))

    def _server(self, name: str, folders: list[Path], plugins: Sequence[Plugin]) -> MockServer | None:
        if name == COMMANDS_FOLDER:
            return self._commands.load(folders)
        files = {file: entry for folder in folders for file, entry in entries_of(folder).items()}
        read = {file: self._read(entry) for file, entry in files.items() if file.endswith(".md") and file[0] != "."}
        described = self._descriptions(files[_TOOLS_FILE]) if _TOOLS_FILE in files else {}
        self._warn_of_unread(files)
        if None in read.values():
            return None
        shared = {tool.name: tool for tool in read.pop(_SERVER_FILE, None) or ()}
        own = {tool.name: tool for tools in read.values() for tool in tools or ()}
        warnings = [f"{name}/{tool}.md answers {tool}, in place of {_SERVER_FILE}" for tool in shared if tool in own]
        servers = ((plugin.name, server) for plugin in plugins for server in plugin.mcp_servers)
        owner, declared = next((pair for pair in servers if as_in_tool_names(pair[1]) == name), (None, name))
        tools = [replace(tool, **described.get(tool.name, {})) for _, tool in sorted((shared | own).items())]
        if not tools:
            self.problems.warning(Place(folders[-1]), "This folder mocks no tool.", "Add a <tool>.md for each tool.")
        elif owner is None:
            warnings.append(f"no plugin declares the server {name}, so its mock is present in both arms")
            self._report_standalone(name, folders[-1], plugins)
        return MockServer(declared, tuple(tools), tuple(folders), owner, tuple(warnings))

    def _warn_of_unread(self, files: Entries) -> None:
        """Other files may be fixtures."""
        for name, entry in files.items():
            place = Place(Path(entry))
            if name != _TOOLS_FILE and name.lower() in (_TOOLS_FILE, "tools.json", "_tool.json"):
                self.problems.warning(place, "This file describes no tool.", f"Rename it to {_TOOLS_FILE}.")
            elif not name.endswith(".md") and name.lower().endswith((".md", ".markdown")):
                self.problems.warning(place, "This file mocks no tool.", "End its name in `.md`.")

    def _report_standalone(self, name: str, folder: Path, plugins: Sequence[Plugin]) -> None:
        declared = [as_in_tool_names(server) for plugin in plugins for server in plugin.mcp_servers]
        hint = did_you_mean(name, [*declared, COMMANDS_FOLDER])
        message = f"No plugin declares the server {quoted(name)}, so runs without the plugin get this mock too.{hint}"
        report = self.problems.warning if hint else self.problems.note
        report(Place(folder), message, "To stand in for one of the plugin's servers, give the folder its name.")

    def _read(self, entry: os.DirEntry[str]) -> list[MockTool] | None:
        if entry.path not in self._tools:
            errors, tools = self.problems.errors, []
            try:
                text = read_text(follow(entry, self.boundary))
                document = parse_markdown(Path(entry), text, self.problems)
                tools = _tools_of(document, self.problems)
            except UnusableFile as error:
                self.problems.unreadable(Place(Path(entry)), error)
            self._tools[entry.path] = tools if self.problems.errors == errors else None
        return self._tools[entry.path]

    def _descriptions(self, entry: os.DirEntry[str]) -> dict[str, dict[str, Any]]:
        try:
            return _described_tools(read_json_object(Path(entry), self.boundary))
        except UnusableFile as error:
            self.problems.unreadable(Place(Path(entry)), error)
            return {}


def _tools_of(document: Document, problems: Problems) -> list[MockTool]:
    file, shared = document.file, document.file.name == _SERVER_FILE
    if shared and "type" not in document.data:
        problems.incompatible(document.at(), "`type` is missing", "Add `type: agent`.")
        document.data["type"] = "agent"
    spec = validate(MockFile, document, problems)
    if spec is None:
        return []
    body = document.body.strip() if document.has_frontmatter else document.body.rstrip()
    check_mock(document, problems, spec.type, spec.expect, spec.abort_when, is_error=spec.error)
    (_check_server_file if shared else _check_tool_file)(spec, document, problems)
    rules, names = dict(expect_rules(spec.expect)), spec.tools if shared else [file.stem]
    for name in names:
        if not _TOOL_NAME.fullmatch(name):
            fix = "Use the tool's own name, of letters, digits, `_` and `-`."
            problems.error(document.at("tools"), f"No tool can be called {quoted(name)}.", fix)
    return [MockTool(name, file, body, spec.type, rules, spec.error, spec.abort_when or None) for name in names]


def _check_tool_file(spec: MockFile, document: Document, problems: Problems) -> None:
    if spec.tools:
        problems.error(document.at("tools"), f"Only {_SERVER_FILE} lists `tools`.", "Remove the key.")


def _check_server_file(spec: MockFile, document: Document, problems: Problems) -> None:
    if spec.type != "agent":
        problems.error(document.at("type"), f"{_SERVER_FILE} is an agent mock.", "Put a fixed answer in <tool>.md.")
    if not spec.tools:
        problems.error(document.at("tools"), "The mock answers no tool.", "List its tools under `tools`.")
    elif spec.expect and len(spec.tools) > 1:
        problems.error(document.at("expect"), "`expect` cannot guard several tools.", "Put it in the tool's own file.")


def _described_tools(reply: dict[str, Any]) -> dict[str, dict[str, Any]]:
    listing = reply.get("result", reply)
    tools = listing.get("tools") if isinstance(listing, dict) else None
    if not isinstance(tools, list) or not all(_is_tool(tool) for tool in tools):
        fix = 'Save the server\'s reply: {"tools": [{"name": "...", "description": "...", "inputSchema": {...}}]}.'
        raise UnusableFile("This is not a `tools/list` reply.", fix, 1)
    fields = {"description": "description", "inputSchema": "input_schema"}
    return {tool["name"]: {ours: tool[key] for key, ours in fields.items() if tool.get(key)} for tool in tools}


def _is_tool(tool: Any) -> bool:
    return (
        isinstance(tool, dict)
        and isinstance(tool.get("name"), str)
        and isinstance(tool.get("description"), str | None)
        and isinstance(tool.get("inputSchema"), dict | None)
    )
