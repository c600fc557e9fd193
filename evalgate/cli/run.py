"""`evalgate run`: evaluates a suite, and exits by the contract."""

import argparse
import os
import shlex
import sys
from dataclasses import replace

from evalgate.cli.options import add_grouped_settings, add_target, settings_from
from evalgate.config import Settings
from evalgate.text import inert, listed

_USUAL = ("case", "runs", "model", "threshold", "max_cost_usd", "dry_run", "against")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [target] [options]"
    add_target(parser)
    usual = parser.add_argument_group("Most often needed")
    add_grouped_settings(parser, usual, _USUAL)
    usual.add_argument("--failed", action="store_true", help="Run only the cases that did not pass when they last ran.")
    usual.add_argument("--failed-in", metavar="RESULT", help="The same, by a results folder or an artifact's zip.")


def execute(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    if args.failed or args.failed_in:
        from evalgate.cli.results import failed_cases

        failed = failed_cases(args.failed_in, settings)
        if failed == ():
            _say("Nothing is left that failed, so nothing was run.")
            return 0
        if settings.json is None:
            _say(f"Running again: {listed(failed)}." if failed else "The suite failed as a whole, so all of it runs.")
        settings = replace(settings, case=failed or settings.case)

    from evalgate.console import evaluate

    document = evaluate(settings, os.environ)
    if document and document.verdict.status == "failed" and (document.cases or document.routing) and not settings.json:
        _say(f"See why: {_show_command(settings)}")
    return document.verdict.exit_code if document else 0


def _show_command(settings: Settings) -> str:
    if settings.output_dir:
        return shlex.join(["evalgate", "show", "--from", str(settings.output_dir)])
    elsewhere = ["--from", settings.target] if settings.target != "." and os.path.lexists(settings.target) else []
    return shlex.join(
        ["evalgate", "show", *elsewhere, *(["--eval-dir", settings.eval_dir] if settings.eval_dir else [])]
    )


def _say(text: str) -> None:
    print(inert(text), file=sys.stderr)
