"""`evalgate init`: starts a suite."""

import argparse
import os
from dataclasses import replace

from evalgate import values
from evalgate.cli.options import add_settings, settings_from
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
        help="Convert an evals.json or a trigger list instead. It needs no key.",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="Ask nothing, and accept every case and offer.")
    parser.add_argument("--goal", metavar="TEXT", help="What a good result looks like.")
    parser.add_argument(
        "--skill", action="append", default=[], metavar="NAME", help="Only this skill, even if it has cases already."
    )
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    settings = settings_from(args, _SETTINGS)
    if args.bare is not None:
        from evalgate.authoring.blank import write_blank

        write_blank(args.bare, settings)
        return 0
    if args.source is not None:
        from evalgate.authoring.conversion import convert

        if len(args.skill) > 1:
            raise UserError("A file of evals is for one skill. Give --skill once.")
        file = values.parse(values.path, args.source, "--from")
        return convert(file, settings, skill_name=next(iter(args.skill), None), yes=args.yes)

    from evalgate.authoring.interview import InterviewOptions, interview

    if settings.max_cost_usd == 0:
        raise UserError("--max-cost-usd is 0, and proposing cases costs money. Raise it, or use --bare NAME.")
    settings = replace(settings, max_cost_usd=settings.max_cost_usd or DEFAULT_CAP)
    return interview(settings, os.environ, InterviewOptions(args.yes, args.goal, args.skill))
