"""`evalgate merge`: joins the results of shards, and exits by the contract."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalgate.cli.options import add_settings, settings_from
from evalgate.config import STDOUT, OutputSettings
from evalgate.errors import UserError

_SETTINGS = ("json", "base", "history", "junit", "report")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="The result document of each shard.")
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    from evalgate.bugs import logging_bugs
    from evalgate.console import Progress, present
    from evalgate.results.storage import write_document
    from evalgate.verdict.merge import merge_files
    from evalgate.verdict.trend import read_history

    settings = settings_from(args, _SETTINGS)
    _check_paths(args.files, settings)
    if settings.history:
        read_history(settings.history)
    document = merge_files(args.files, settings.base)
    # This file is the only copy, so failing to write it is an error. The table is printed all the same.
    only_copy = Path(settings.json) if settings.json not in (None, STDOUT) else None
    others = replace(settings, json=None) if only_copy else settings
    with logging_bugs(os.environ):
        present(document, None, others, Progress(quiet=True))
    if only_copy:
        write_document(document, only_copy)
    return document.verdict.exit_code


def _check_paths(files: Sequence[Path], settings: OutputSettings) -> None:
    if not any(file.is_file() for file in files):
        raise UserError(f"{files[0]} is not a file. Give the result document of each shard.")
    inputs = {path.resolve() for path in (*files, settings.history) if path}
    for output in (settings.json, settings.junit, settings.report):
        if output and Path(output).resolve() in inputs:
            raise UserError(f"{output} is both read and written. Write the merged result to another path.")
