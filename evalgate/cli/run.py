"""`evalgate run`: evaluates a suite, and exits by the contract."""

import argparse
import os

from evalgate.cli.options import add_settings, add_target, settings_from


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_settings(parser)


def execute(args: argparse.Namespace) -> int:
    settings = settings_from(args)

    from evalgate.console import evaluate

    document = evaluate(settings, os.environ)
    return document.verdict.exit_code if document else 0
