"""The list of commands: parses, dispatches and completes them. Each imports what is slow only once it executes."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from evalgate import __version__
from evalgate.errors import UserError
from evalgate.terminal import protect_from_terminal, stdout_error
from evalgate.text import inert

GROUPS = {
    "Get started": {
        "demo": "Run the bundled example against a scripted model.",
        "init": "Start a suite, or turn a session into a case.",
    },
    "Run a suite, and see why it failed": {
        "validate": "Check a suite for free.",
        "run": "Run a suite with and without its plugin.",
        "show": "Show a run's verdicts, transcript and diffs.",
        "shell": "Open a shell in a run's finished sandbox.",
    },
    "Improve the suite and the plugin": {
        "audit": "Check what the suite would notice if the plugin broke.",
        "answer": "Keep a run's reply or file as a known answer of a grader.",
        "tune": "Propose descriptions that route better.",
    },
    "In CI": {
        "report": "Render a result document again.",
        "comment": "Post or update the pull request comment.",
        "merge": "Join the results of shards.",
    },
    "For your editor and shell": {
        "schema": "Print a JSON Schema for editors.",
        "completion": "Print a shell completion script.",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}
# These have no verdict. Their output is their only product, so failing to print it is an error.
_ONLY_PRINT = ("show", "report", "schema", "completion")


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    protect_from_terminal()
    try:
        return _execute(argv)
    except KeyboardInterrupt:
        return 130
    except SystemExit:
        raise
    # asyncio's CancelledError is no Exception.
    except BaseException as error:
        from evalgate.bugs import BugLog, exit_code

        failure = BugLog(os.environ).explain(error)
        print(f"error: {inert(str(failure))}", file=sys.stderr)
        return exit_code(failure)


def build_parser(commands: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """A parser that lists every command and knows the options of the given ones."""
    parser = _TopParser(prog="evalgate", description="Does this Claude Code plugin work, and does it beat no plugin?")
    parser.add_argument("--version", action="version", version=f"evalgate {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=Parser)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == "completion":
            subparser.add_argument("shell", choices=["bash", "zsh", "fish"])
            subparser.set_defaults(execute=_print_completion, parser=subparser)
        elif name in commands:
            module = import_module(f"evalgate.cli.{name}")
            module.configure(subparser)
            subparser.set_defaults(execute=module.execute, parser=subparser)
    return parser


class Parser(argparse.ArgumentParser):
    """An argument parser that raises UserError for a mistake in the arguments."""

    def error(self, message: str) -> NoReturn:
        # argparse would exit with 2, which the contract keeps for partial results.
        raise UserError(f"{message}. See `{self.prog} --help`.")


class _TopParser(Parser):
    """Lists the commands in groups, which argparse cannot do."""

    def format_help(self) -> str:
        formatter = self._get_formatter()
        formatter.add_usage(None, self._actions, [])
        formatter.add_text(self.description)
        for title, commands in GROUPS.items():
            formatter.start_section(title)
            formatter.add_arguments(argparse.Action([], name, help=summary) for name, summary in commands.items())
            formatter.end_section()
        formatter.add_text("`evalgate COMMAND --help` lists a command's options.")
        return formatter.format_help()


def _execute(argv: Sequence[str]) -> int:
    args, unknown = build_parser(argv[:1]).parse_known_args(argv)
    if unknown:
        args.parser.error(_not_understood(args.parser, unknown[0]))
    code = int(args.execute(args))
    if error := stdout_error():
        lost = f"Cannot write to stdout ({error.strerror}), so some of the output is lost."
        if argv[0] in _ONLY_PRINT:
            raise UserError(lost)
        print(f"warning: {lost}", file=sys.stderr)
    return code


def _not_understood(parser: argparse.ArgumentParser, word: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word.partition("=")[0], parser._option_string_actions, n=1)
    return f"{word!r} is not an option here" + (f"; did you mean {close[0]}" if close else "")


def _print_completion(args: argparse.Namespace) -> int:
    import shtab

    print(shtab.complete(build_parser(), args.shell))
    return 0
