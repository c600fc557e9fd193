"""Turns settings into flags, and flags and EVALGATE_* variables back into settings."""

import argparse
import os
from collections.abc import Collection, Sequence
from functools import partial
from inspect import get_annotations
from typing import Any

from evalgate import values
from evalgate.config import OPTIONS, STDOUT, Settings, dashed, read_variables, variable


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        default=".",
        help="A plugin or marketplace folder, a folder or file of a suite, or an installed plugin's name (default: .).",
    )


def add_run_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "case", nargs="?", metavar="CASE", help="A case's name, folder or glob, or a part of it. By default, the worst."
    )
    parser.add_argument(
        "--run",
        help="Such as 2, without-1 or base-3. `with`, `without` or `base` alone is that side's worst. Default: with.",
    )
    parser.add_argument(
        "--from",
        dest="source",
        metavar="RESULT",
        help="A results folder, a result document, an artifact's zip or a plugin's folder. By default, the latest.",
    )
    parser.add_argument("--model", dest="on_model", metavar="MODEL", help="One model of a result that has several.")


def add_grouped_settings(parser: argparse.ArgumentParser, usual: argparse._ArgumentGroup, first: Sequence[str]) -> None:
    """Every setting: the `first` ones in `usual`, and the others under the docstrings of their groups."""
    add_settings(parser, first, usual)
    rest = [name for name in OPTIONS if name not in first]
    homes = {name: next(group for group in Settings.__mro__ if name in get_annotations(group)) for name in rest}
    for group in dict.fromkeys(homes.values()):
        title = str(group.__doc__).partition("\n")[0].removesuffix(".")
        add_settings(parser, [name for name in rest if homes[name] is group], parser.add_argument_group(title))


def add_settings(
    parser: argparse.ArgumentParser, names: Collection[str] = OPTIONS, group: argparse._ArgumentGroup | None = None
) -> None:
    for name in names:
        flags = ["-j", "--concurrency"] if name == "concurrency" else [f"--{dashed(name)}"]
        (group or parser).add_argument(*flags, default=argparse.SUPPRESS, help=_help(name), **_argparse_keywords(name))
    example = "max_cost_usd" if "max_cost_usd" in names else next(iter(names))
    parser.epilog = parser.epilog or f"Each setting is also a variable: --{dashed(example)} is {variable(example)}."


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
