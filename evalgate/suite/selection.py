"""Which cases the filters and the shard pick."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar
from unicodedata import normalize

from evalgate.config import Selection
from evalgate.suite.definition import CaseDefinition
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.text import quoted

T = TypeVar("T")

_WRITTEN_NAME = re.compile(r"""^[ \t]*"?name"?[ \t]*:(.*)""", re.MULTILINE)


def matches(glob: str, name: str) -> bool:
    """Only * and ? are special, and * crosses slashes. macOS may store an accent apart from its letter."""
    return fnmatchcase(normalize("NFC", name), normalize("NFC", glob).replace("[", "[[]"))


def has_name(definition: CaseDefinition, globs: Iterable[str]) -> bool:
    names = _names(definition)
    return any(matches(glob, name) for glob in globs for name in names)


def _names(definition: CaseDefinition) -> set[str]:
    # A broken file is searched as text, so that a filter does not hide its error.
    written = [name.strip(" \t\"',") for text in definition.unparsed for name in _WRITTEN_NAME.findall(text)]
    # The name of a case with a table stands for all of its rows.
    written += [definition.name.rpartition("/")[0]] if definition.folder.row else []
    return {normalize("NFC", name) for name in (definition.name, *written)}


def has_tag(definition: CaseDefinition, tags: Iterable[str]) -> bool:
    return any(
        tag in definition.options.tags or any(tag in text or not text for text in definition.unparsed) for tag in tags
    )


def select(definitions: Sequence[CaseDefinition], selection: Selection, problems: Problems) -> list[CaseDefinition]:
    """A filter that matches nothing is a mistake, so nothing is selected and nothing is paid for."""
    errors = problems.errors
    known = {name for definition in definitions for name in _names(definition)} if selection.case else set()
    named: set[str] = set()
    for glob in selection.case:
        # A plain name is looked up, since there may be one for each of a thousand cases.
        is_plain = "*" not in glob and "?" not in glob
        found = known & {normalize("NFC", glob)} if is_plain else {name for name in known if matches(glob, name)}
        named |= found
        if not found:
            _unmatched("--case", glob, [definition.name for definition in definitions], problems)
    for tag in selection.tag:
        if not any(has_tag(definition, [tag]) for definition in definitions):
            _unmatched("--tag", tag, [tag for definition in definitions for tag in definition.options.tags], problems)
    if problems.errors > errors:
        return []
    chosen = [
        definition
        for definition in definitions
        if (not selection.case or named & _names(definition))
        and (not selection.tag or has_tag(definition, selection.tag))
    ]
    if not chosen:
        problems.error(Place(), "No case matches both --case and --tag.", "A case must match both. Drop one of them.")
    return chosen


def _unmatched(flag: str, value: str, known: list[str], problems: Problems) -> None:
    choices = sorted(set(known))
    fix = f"Choose from {quoted_list(choices[:20])}{' and more' * (len(choices) > 20)}." if choices else f"Drop {flag}."
    if "," in value:
        fix = f"Commas do not separate values: repeat {flag}. {fix}"
    problems.error(Place(), f"{flag} {quoted(value)} matches no case.{did_you_mean(value, choices)}", fix)


def shard_of(cases: Sequence[T], shard: tuple[int, int] | None) -> tuple[T, ...]:
    """Every Nth case, so that a group of slow cases is spread over the shards."""
    index, total = shard or (1, 1)
    return tuple(cases[index - 1 :: total])
