"""Turns settings into flags, and flags and EVALGATE_* variables back into settings."""

import argparse
import os
from collections.abc import Collection
from functools import partial
from typing import Any

from evalgate import values
from evalgate.config import OPTIONS, STDOUT, Settings, dashed, read_variables


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        default=".",
        help="A plugin or marketplace folder, a folder or file of a suite, or an installed plugin's name (default: .).",
    )


def add_settings(parser: argparse.ArgumentParser, names: Collection[str] = OPTIONS) -> None:
    for name in names:
        flags = ["-j", "--concurrency"] if name == "concurrency" else [f"--{dashed(name)}"]
        parser.add_argument(*flags, default=argparse.SUPPRESS, help=_help(name), **_argparse_keywords(name))
    parser.epilog = "Each option is also a variable: --max-cost-usd is EVALGATE_MAX_COST_USD."


def settings_from(args: argparse.Namespace, names: Collection[str] = OPTIONS) -> Settings:
    """A flag wins over its variable."""
    flags = {name: getattr(args, name) for name in names if hasattr(args, name)}
    chosen: dict[str, Any] = {name: tuple(value) if OPTIONS[name].many else value for name, value in flags.items()}
    variables = read_variables(os.environ, (name for name in names if name not in flags))
    return Settings(target=getattr(args, "target", "."), **variables, **chosen)


def _help(name: str) -> str:
    default = getattr(Settings, name)
    shown = default not in (None, ()) and not isinstance(default, bool)
    return OPTIONS[name].help + (f" Default: {default}." if shown else "")


def _argparse_keywords(name: str) -> dict[str, Any]:
    option = OPTIONS[name]
    if option.parse is values.boolean:
        return {"action": argparse.BooleanOptionalAction if name == "scaffold" else "store_true"}
    shape = {"metavar": option.metavar, "type": partial(values.parse, option.parse, source=f"--{dashed(name)}")}
    if name == "json":
        return shape | {"nargs": "?", "const": STDOUT}
    if option.many:
        return shape | ({"action": "extend", "nargs": "+"} if option.many == "words" else {"action": "append"})
    return shape | {"choices": option.choices or None}
