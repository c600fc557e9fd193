"""Mocks of command-line tools: what a call's input is, which mock answers it, and how the sandbox gets the programs."""

import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from evalgate.formats.expect import first_violation
from evalgate.formats.messages import Json
from evalgate.sandbox.box import Box, SandboxFailed
from evalgate.suite.command_mocks import COMMANDS_FOLDER, CommandMock, MockedCommands
from evalgate.suite.model import MockServer


async def install_commands(box: Box, servers: Sequence[MockServer], gateway_url: str) -> dict[str, str]:
    """Gives the sandbox a program for each mocked command. Returns the variables with which they are found."""
    mocks = [mock for server in servers if isinstance(server, MockedCommands) for mock in server.tools]
    if not mocks:
        return {}
    reading = {mock.words[0] for mock in mocks if "stdin" in mock.fields_used}
    started = await box.observe(
        "start_relay",
        source=_relay_source(),
        reads_stdin={mock.words[0]: mock.words[0] in reading for mock in mocks},
        # No tool may write here. Claude Code itself runs programs from PATH, outside the shell's confinement.
        programs=str(box.layout.root / "inputs/.bin"),
        calls=str(box.layout.tmp / ".calls"),
        url=f"{gateway_url}/mcp/{COMMANDS_FOLDER}",
    )
    if "error" in started:
        raise SandboxFailed(f"The mocked commands could not be put into the sandbox: {started['error']}")
    return {"PATH": started["path"]}


@cache
def _relay_source() -> str:
    return Path(__file__).with_name("command_relay.py").read_text(encoding="utf-8")


def command_input(argv: Sequence[str], stdin: str) -> Json:
    """A call as rules, templates and graders see it."""
    args = list(argv[1:])
    return {"line": shlex.join(argv), "args": args, "options": _options(args)} | ({"stdin": stdin} if stdin else {})


def _options(args: list[str]) -> dict[str, str | bool]:
    """Only the real program knows which options take a value, so each takes the word after it, if that is no option."""
    args = args[: args.index("--")] if "--" in args else args
    options: dict[str, str | bool] = {}
    for word, following in zip(args, [*args[1:], None], strict=False):
        if _is_option(word):
            name, equals, value = word.lstrip("-").partition("=")
            options[name] = value if equals else True if following is None or _is_option(following) else following
    return options


def _is_option(word: str) -> bool:
    """A body that starts with a list's dash, and a negative number, are values."""
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


async def mock_for(commands: MockedCommands, argv: Sequence[str], arguments: Json) -> CommandMock | None:
    """The one that names the most words of the call. Among equals, those with `when` come first, by name."""
    named = [mock for mock in commands.tools if mock.words[0] == argv[0] and _starts_with(argv[1:], mock.words[1:])]
    for mock in sorted(named, key=lambda mock: (-len(mock.words), not mock.when)):
        if not await first_violation(mock.when, arguments):
            return mock
    return None


def _starts_with(args: Sequence[str], words: Sequence[str]) -> bool:
    """Options and their values may stand before and between the words, as in `kubectl -n shop get pods`."""
    ahead, may_be_a_value = list(words), False
    for word in args:
        if ahead and word == ahead[0]:
            ahead.pop(0)
        elif ahead and not (may_be_a_value or _is_option(word)):
            return False
        may_be_a_value = _is_option(word) and "=" not in word
    return not ahead


def printed(text: str, *, exit_code: int, as_error: bool) -> Json:
    """What the program in the sandbox prints and exits with."""
    line = text if not text or text.endswith("\n") else text + "\n"
    return {"stdout": "" if as_error else line, "stderr": line if as_error else "", "exit_code": exit_code}
