"""The `expect` rules of a mock: which rules are valid, and whether a call's input meets them."""

import re
from collections.abc import Iterator
from typing import Any

from evalgate.formats import regex_pool
from evalgate.formats.javascript import as_text, regex_error, stringify
from evalgate.text import shorten

MISSING: Any = object()

_TYPE_NAMES = ("string", "number", "boolean", "array", "object")
_NAME_OF_TYPE = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_REGEX = re.compile(r"/(.+)/([a-z]*)", re.DOTALL)


def expect_rules(expect: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted path with its rule. A nested map is short for dotted paths."""
    for key, rule in expect.items():
        if isinstance(rule, dict):
            yield from expect_rules(rule, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", rule


def as_regex(rule: Any) -> tuple[str, str] | None:
    """The pattern and flags of a rule written as /pattern/flags."""
    match = _REGEX.fullmatch(rule) if isinstance(rule, str) else None
    return (match[1], match[2]) if match else None


def expect_errors(expect: dict[str, Any], key: str = "expect") -> list[str]:
    return [f"{key}.{path} {error}" for path, rule in expect_rules(expect) if (error := _rule_error(rule))]


def _rule_error(rule: Any) -> str | None:
    if rule is None:
        return f"has no value; give a literal, a list of them, a /regex/ or one of {', '.join(_TYPE_NAMES)}"
    if rule == []:
        return "is an empty list, which no call can meet; list the allowed values, or write array"
    if isinstance(rule, list) and not all(isinstance(item, str | int | float) for item in rule):
        return "lists something other than text, numbers, true or false; use dotted paths for what is nested"
    if (regex := as_regex(rule)) and (error := regex_error(*regex)):
        return f"reads as a regex, but {error}. If {rule} is plain text, put it in a list: [{rule!r}]"
    return None


async def first_violation(expect: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """The first way in which a call falls short of `expect`."""
    for path, rule in expect_rules(expect):
        value = value_at(arguments, path)
        try:
            if value is not MISSING and await _meets(rule, value):
                continue
        except regex_pool.RegexFailure as error:
            return f"input.{path} could not be checked: {error}"
        found = "missing" if value is MISSING else shorten(stringify(value), 200)
        return f"input.{path} is {found}; expected {_describe(rule)}"
    return None


async def _meets(rule: Any, value: Any) -> bool:
    if rule in _TYPE_NAMES:
        return bool(_NAME_OF_TYPE.get(type(value)) == rule)
    if not isinstance(value, str | int | float):
        return False
    if regex := as_regex(rule):
        return await regex_pool.find(*regex, [as_text(value)]) != [None]
    return as_text(value) in map(as_text, rule if isinstance(rule, list) else [rule])


def _describe(rule: Any) -> str:
    if isinstance(rule, list):
        return "one of " + ", ".join(map(stringify, rule))
    if rule in _TYPE_NAMES:
        return f"type {rule}"
    return f"a match for {rule}" if as_regex(rule) else stringify(rule)


def value_at(value: Any, path: str) -> Any:
    """The part of a call's input at a dotted path, or MISSING."""
    for part in path.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(part, MISSING) if isinstance(value, dict) else MISSING
    return value
