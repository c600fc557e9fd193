"""`evalgate init`: starts a suite."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from evalgate import values
from evalgate.cli.options import add_settings, settings_from
from evalgate.config import Settings
from evalgate.errors import UserError

DEFAULT_CAP = 2.0

_SETTINGS = (
    *("eval_dir", "model", "judge_model", "ablation", "max_cost_usd", "price", "concurrency", "outage_seconds"),
    *("cache_dir", "sandbox", "image", "dockerfile", "claude", "trust_plugin", "allow_tools", "user_config"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Start a suite. A model proposes cases and routing queries for each skill, they are tried once, and you keep "
        f"those that you like. Together that costs at most ${DEFAULT_CAP:g}, or --max-cost-usd. "
        "Nothing is overwritten."
    )
    parser.add_argument("target", nargs="?", default=".", help="The folder of a plugin or of skills (default: .).")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--bare", metavar="NAME", help="Write one blank case instead. It needs no key.")
    source.add_argument(
        "--from",
        dest="source",
        metavar="FILE",
        help="Convert an evals.json, a trigger list or a session from ~/.claude/projects/ instead. It needs no key.",
    )
    parser.add_argument(
        "--at", type=int, metavar="N", help="The session's prompt to cut at: 1 is its first, -1 its last."
    )
    parser.add_argument("-y", "--yes", action="store_true", help="Ask nothing, and accept every case and offer.")
    parser.add_argument("--goal", metavar="TEXT", help="What a good result looks like.")
    parser.add_argument(
        "--skill", action="append", default=[], metavar="NAME", help="Only this skill, even if it has cases already."
    )
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    settings = settings_from(args, _SETTINGS)
    if args.at is not None and args.source is None:
        raise UserError("--at chooses a prompt of a session. Give its file with --from.")
    if args.bare is not None:
        from evalgate.authoring.blank import write_blank

        write_blank(args.bare, settings)
        return 0
    if args.source is not None:
        return _convert(values.parse(values.path, args.source, "--from"), args, settings)

    from evalgate.authoring.interview import InterviewOptions, interview

    if settings.max_cost_usd == 0:
        raise UserError("--max-cost-usd is 0, and proposing cases costs money. Raise it, or use --bare NAME.")
    settings = replace(settings, max_cost_usd=settings.max_cost_usd or DEFAULT_CAP)
    return interview(settings, os.environ, InterviewOptions(args.yes, args.goal, args.skill))


def _convert(file: Path, args: argparse.Namespace, settings: Settings) -> int:
    from evalgate.authoring.conversion import convert
    from evalgate.authoring.session_case import SessionOptions, case_from_session
    from evalgate.authoring.sessions import read_session

    if len(args.skill) > 1:
        raise UserError("A file of evals is for one skill. Give --skill once.")
    skill = next(iter(args.skill), None)
    if session := read_session(file):
        return case_from_session(session, settings, os.environ, SessionOptions(args.at, args.goal, skill, args.yes))
    if args.at is not None:
        raise UserError(
            f"--at chooses a prompt of a session, and {file} is none. Give a file from ~/.claude/projects/."
        )
    return convert(file, settings, skill_name=skill, yes=args.yes)
