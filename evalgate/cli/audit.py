"""`evalgate audit`: checks what the suite would notice."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from evalgate.cli.options import add_settings, add_target, settings_from
from evalgate.config import STDOUT
from evalgate.errors import UserError

DEFAULT_CAP = 5.0

_SETTINGS = (
    *("case", "tag", "eval_dir", "model", "judge_model", "free_only", "runs", "ablation", "rules"),
    *("max_cost_usd", "price", "concurrency", "outage_seconds", "dry_run", "cache_dir", "cache_days", "cache_mb"),
    *("sandbox", "image", "dockerfile", "claude", "trust_plugin", "scaffold", "allow_tools", "disallow_tools"),
    *("allow_hosts", "mocks", "allow_real_servers", "user_config", "cache_public", "verbose"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "List the parts of the plugin that no run uses and the graders that tell nothing, for free. "
        f"--judges and --mutants need a key, and together cost at most ${DEFAULT_CAP:g}, or --max-cost-usd."
    )
    add_target(parser)
    add = parser.add_argument
    add("--mutants", action="store_true", help="Break the plugin a piece at a time, and see whether a case notices.")
    add("--judges", nargs="*", metavar="MODEL", help="Check --judge-model, or these, against the known answers.")
    add("--against", metavar="REF", help="Audit only what differs from the plugin at this git ref or in this folder.")
    add("--result", type=Path, metavar="FILE", help="Go by this result, in place of the suite's latest.")
    add("--json", nargs="?", const=STDOUT, metavar="PATH", help="Write the audit as JSON here, or to stdout.")
    add("--report", type=Path, metavar="PATH", help="Write the audit as an HTML page here.")
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    settings = settings_from(args, _SETTINGS)
    judges = [] if args.judges is None else list(dict.fromkeys(args.judges)) or [settings.judge_model]
    for flag, word in (("--json", args.json), *(("--judges", model) for model in judges)):
        if word and Path(word).is_dir():
            raise UserError(f"{flag}: {word} is a folder. If it is the target, put it before {flag}.")
    if settings.dry_run and not (args.mutants or judges):
        raise UserError("Without --mutants or --judges the audit is free, so --dry-run has nothing to estimate.")

    from evalgate.audit.command import Depths, audit

    cap = DEFAULT_CAP if settings.max_cost_usd is None else settings.max_cost_usd
    settings = replace(settings, max_cost_usd=cap, against=args.against, json=args.json, report=args.report)
    return audit(settings, os.environ, Depths(args.mutants, judges), args.result)
