"""`evalgate tune`: proposes descriptions that route better."""

import argparse
import os
from dataclasses import replace

from evalgate.cli.options import add_settings, settings_from

DEFAULT_CAP = 5.0

_SETTINGS = (
    *("eval_dir", "model", "max_cost_usd", "price", "concurrency", "outage_seconds"),
    *("cache_dir", "cache_days", "sandbox", "image", "dockerfile", "claude", "trust_plugin"),
    *("scaffold", "allow_tools", "disallow_tools", "user_config", "verbose"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Have a model rewrite descriptions from the missed queries of routing.yaml, measure its candidates, and print "
        f"the winner as a diff if its gain is real. That costs at most ${DEFAULT_CAP:g}, or --max-cost-usd."
    )
    parser.add_argument("target", nargs="?", default=".", help="The plugin's folder (default: .).")
    parser.add_argument("--write", action="store_true", help="Put the winning descriptions into their files.")
    parser.add_argument(
        "--skill", action="append", default=[], metavar="NAME", help="Rewrite only this one. All are still measured."
    )
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    settings = settings_from(args, _SETTINGS)

    from evalgate.authoring.tune import tune

    cap = DEFAULT_CAP if settings.max_cost_usd is None else settings.max_cost_usd
    return tune(replace(settings, max_cost_usd=cap), os.environ, args.skill, write=args.write)
