"""Reads the mocks of command-line tools, in mocks/_commands/. There, gh/pr/view.md answers `gh pr view`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.formats.expect import expect_rules
from evalgate.graders.base import Spec
from evalgate.suite.documents import Document, parse_markdown, validate
from evalgate.suite.files import entries_of, follow, is_folder, read_text
from evalgate.suite.mock_checks import check_mock, check_rules
from evalgate.suite.model import MockServer, MockTool
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.text import quoted

COMMANDS_FOLDER = "_commands"
INPUT_FIELDS = ("line", "args", "options", "stdin")

_PROGRAM = re.compile(r"\w[\w.+-]*")
_INPUT_IN_BODY = re.compile(r"\{\s*input\.([^\s{}]+)")
# Claude Code runs these itself, and the shell has the others built in.
_NEEDED = ("bash", "sh", "zsh", "env", "git", "bwrap", "socat", "rg", "grep", "find", "cd", "echo", "printf", "test")


class CommandMockFile(Spec):
    """The frontmatter of a command's mock."""

    type: Literal["fixed", "agent"] = "fixed"
    when: dict[str, Any] = Field(default={})
    expect: dict[str, Any] = Field(default={})
    error: bool = False
    exit_code: int | None = Field(default=None, ge=0, le=255)
    abort_when: str = ""


@dataclass(frozen=True)
class CommandMock(MockTool):
    """The mock of a program, or of one of its subcommands."""

    # The program, and then the subcommand's words.
    words: tuple[str, ...] = ()
    # Rules like those of `expect`. A call that breaks one goes to another mock.
    when: dict[str, Any] = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def fields_used(self) -> list[str]:
        """The dotted paths of the input that it looks at."""
        return [*self.when, *self.expect, *_INPUT_IN_BODY.findall(self.body)]


@dataclass(frozen=True)
class MockedCommands(MockServer):
    """All of a case's mocks of commands. They are in both arms, and in all else are handled like a server's."""

    tools: tuple[CommandMock, ...]

    is_mcp = False

    def folder_of(self, tool: MockTool) -> Path:
        return tool.file.parent


class CommandMockLoader:
    """Reads each layer once, however many cases it serves."""

    def __init__(self, boundary: Path, problems: Problems) -> None:
        self._boundary, self._problems = boundary, problems
        self._layers: dict[Path, list[CommandMock] | None] = {}

    def load(self, folders: Sequence[Path]) -> MockedCommands | None:
        """None if a file is faulty. A later folder replaces the mocks of an earlier one, file by file."""
        layers = [self._layer(folder) for folder in folders]
        mocks = {mock.name: mock for layer in layers for mock in layer or ()}
        tools = tuple(mocks[name] for name in sorted(mocks))
        return None if None in layers else MockedCommands(COMMANDS_FOLDER, tools, tuple(folders))

    def _layer(self, folder: Path) -> list[CommandMock] | None:
        if folder not in self._layers:
            errors = self._problems.errors
            mocks = list(self._mocks_in(folder, ()))
            self._layers[folder] = mocks if self._problems.errors == errors else None
            message = "`claude plugin eval` does not mock commands, so its runs would call the real ones."
            self._problems.note(Place(folder), message, "Run the cases that need these mocks with evalgate only.")
        return self._layers[folder]

    def _mocks_in(self, folder: Path, words: tuple[str, ...]) -> Iterator[CommandMock]:
        for name, entry in entries_of(folder).items():
            if name.startswith(".") or name.lower() in ("fixtures", "readme.md"):
                continue
            try:
                if is_folder(entry):
                    if entry.is_symlink() or len(words) >= limits.FOLDER_DEPTH:
                        raise UnusableFile("A linked or too deep folder is not read.", "Link to its files instead.")
                    yield from self._mocks_in(Path(entry), (*words, name))
                elif name.endswith(".md"):
                    yield from self._mock(entry, words)
                elif not words or name.lower().endswith((".md", ".markdown")):
                    message = "This file mocks no command."
                    self._problems.warning(Place(Path(entry)), message, "Write the answer in <program>.md.")
            except UnusableFile as error:
                self._problems.unreadable(Place(Path(entry)), error)

    def _mock(self, entry: os.DirEntry[str], above: tuple[str, ...]) -> Iterator[CommandMock]:
        problems, (last, at, label) = self._problems, entry.name.removesuffix(".md").partition("@")
        words = tuple(" ".join([*above, last]).split())
        if not (words and _PROGRAM.fullmatch(words[0])):
            raise UnusableFile("This file is not named after a program.", "Name it as in gh.md or gh/pr/view.md.")
        if words[0] in _NEEDED:
            fix = "Have a scaffold script prepare what it needs, such as a local remote for git."
            raise UnusableFile(f"{quoted(words[0])} cannot be mocked, as Claude Code or its shell needs its own.", fix)
        document = parse_markdown(Path(entry), read_text(follow(entry, self._boundary)), problems)
        if not (spec := validate(CommandMockFile, document, problems, advice=_ADVICE)):
            return
        check_mock(document, problems, spec.type, spec.expect, spec.abort_when, is_error=spec.error)
        check_rules("when", spec.when, document, problems)
        mock = CommandMock(
            *(" ".join(words) + at + label, document.file, document.body.rstrip(), spec.type),
            expect=dict(expect_rules(spec.expect)),
            error=spec.error,
            abort_when=spec.abort_when or None,
            words=words,
            when=dict(expect_rules(spec.when)),
            exit_code=spec.exit_code,
        )
        _check_fields(mock, document, problems)
        if at and not mock.when:
            problems.error(document.at(), "A mock with `@` in its name needs `when`.", "Say which calls it answers.")
        yield mock


_ADVICE = {
    "stdout": "Write the output below the frontmatter.",
    "stderr": "Write it below the frontmatter, and set `error: true`.",
    "args": "Put subcommands in the file's path, as in gh/pr/view.md, and rules for other arguments under `when`.",
}


def _check_fields(mock: CommandMock, document: Document, problems: Problems) -> None:
    for path in mock.fields_used:
        if (name := path.partition(".")[0]) not in INPUT_FIELDS:
            key = "when" if path in mock.when else "expect" if path in mock.expect else None
            hint = did_you_mean(name, INPUT_FIELDS) or f" For the option, write `options.{path.lstrip('-')}`."
            message = f"A command's input has no {quoted(name)}.{hint}"
            place = document.at(key) if key else document.at_body()
            problems.error(place, message, f"Its fields are {quoted_list(INPUT_FIELDS)}.")
