"""`evalgate shell`: a shell in a container that holds a run's finished workspace."""

import argparse
import os

from evalgate.cli.options import add_run_choice, add_settings, settings_from

_SETTINGS = ("eval_dir", "output_dir", "image", "dockerfile", "allow_hosts")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Open a shell in a container with the workspace that a run left, as `evalgate run --keep-temp` saved it. "
        "What you change there is thrown away."
    )
    add_run_choice(parser)
    parser.add_argument("-c", "--command", help="Run this in place of a shell, and end with its exit code.")
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    import asyncio

    from evalgate.cli.results import choose
    from evalgate.console.shell import open_shell

    settings = settings_from(args, _SETTINGS)
    choice = choose(args.case, args.source, args.on_model, settings)
    return asyncio.run(open_shell(choice.saved, choice.worst, args.run, args.command, choice.settings, os.environ))
