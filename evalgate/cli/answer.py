"""`evalgate answer`: keeps a run's reply or file as a known answer of a grader."""

import argparse
import os
from pathlib import Path

from evalgate.cli.options import add_settings, add_target, settings_from
from evalgate.text import inert

_SETTINGS = ("eval_dir",)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case_name", metavar="CASE", help="The case's name or folder.")
    parser.add_argument("grader", metavar="GRADER", help="The grader's name.")
    parser.add_argument("verdict", choices=["pass", "fail"], help="What the grader must say of it.")
    add_target(parser)
    parser.add_argument("--run", default="with-1", help="The run, such as without-2 (default: with-1).")
    parser.add_argument("--result", type=Path, metavar="FILE", help="Take it from this result, and not the latest.")
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    from evalgate.audit.keeping import keep_answer
    from evalgate.suite.loader import load_suite

    suite = load_suite(settings_from(args, _SETTINGS))
    file = keep_answer(suite, (args.case_name, args.grader), args.verdict, args.run, args.result)
    print(inert(f"Kept {os.path.relpath(file)}. Read it before you commit it."))
    return 0
