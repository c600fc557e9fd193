"""Parsers for setting values. Each raises ValueError with what it expected."""

import math
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from evalgate.errors import UserError

Parser = Callable[[str], Any]

_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)


def parse(parser: Parser, value: str, source: str) -> Any:
    try:
        return parser(value)
    except ValueError as error:
        # What follows "=" may be a secret.
        shown = "its value" if parser is assignment else repr(value)
        raise UserError(f"{source}: cannot use {shown}. Give {error}.") from error


def split_words(value: str) -> list[str]:
    """Splits at spaces and commas, except inside the brackets of a rule like `Bash(npm test *)`."""
    return re.findall(r"(?:\((?:[^()]|\([^()]*\))*\)|[^\s,\"'])+", value)


def text(value: str) -> str:
    if not value.strip():
        raise ValueError("a value that is not empty")
    return value


def path(value: str) -> Path:
    return Path(text(value)).expanduser()


def boolean(value: str) -> bool:
    if value.lower() not in _BOOLEANS:
        raise ValueError("true or false")
    return _BOOLEANS[value.lower()]


def one_of(choices: tuple[str, ...]) -> Parser:
    def parser(value: str) -> str:
        if value not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return value

    return parser


def _float(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


def number(low: float, high: float) -> Parser:
    def parser(value: str) -> float:
        if not low <= _float(value) <= high:
            raise ValueError(f"a number from {low:g} to {high:g}, with a point for decimals")
        return float(value)

    return parser


def whole(low: int, high: int) -> Parser:
    def parser(value: str) -> int:
        if not (low <= _float(value) <= high and float(value).is_integer()):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(float(value))

    return parser


def dollars(value: str) -> float:
    amount = _float(value.removeprefix("$"))
    if not 0 <= amount < math.inf:
        raise ValueError("an amount of dollars, such as 20 or 2.50")
    return amount


def minutes(value: str) -> float:
    if not 0 < _float(value) < math.inf:
        raise ValueError("a number of minutes above 0, such as 30 or 0.5")
    return float(value)


def shard(value: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)\s*/\s*(\d+)", value)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= 256:
        raise ValueError("I/N with I from 1 to N and N up to 256, such as 1/4")
    return int(match[1]), int(match[2])


def plain_folder(value: str) -> str:
    folder = PurePosixPath(value)
    if folder.is_absolute() or ".." in folder.parts or not folder.parts:
        raise ValueError("a folder below the plugin, such as quality/evals, with no '..'")
    return str(folder)


def json_path(value: str) -> str:
    if value != "-" and not value.endswith(".json"):
        raise ValueError("a path that ends in .json, and put the target before --json")
    return value


def host(value: str) -> str:
    if not re.fullmatch(r"(\*\.)?[\w.-]+(:\d{1,5})?", value):
        raise ValueError("a host such as example.com, *.example.com or example.com:8443, with no scheme or path")
    return value.lower()


def assignment(value: str) -> tuple[str, str]:
    key, equals, assigned = value.partition("=")
    if not (key.strip() and equals):
        raise ValueError("KEY=VALUE")
    return key.strip(), assigned


def price(value: str) -> tuple[str, tuple[float, ...]]:
    model, _, listed = value.partition("=")
    amounts = tuple(_float(amount) for amount in listed.split(","))
    if not model.strip() or len(amounts) not in (2, 3) or not all(0 <= amount < math.inf for amount in amounts):
        raise ValueError("MODEL=IN,OUT or MODEL=IN,OUT,CACHE_READ in dollars per million tokens, such as my-model=3,15")
    return model.strip(), amounts
