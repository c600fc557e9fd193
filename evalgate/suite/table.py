"""Reads the table of a case's `rows`, from CSV or YAML, and fills a row's values into the case's files."""

import csv
import io
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from evalgate.errors import UnusableFile
from evalgate.formats import yaml12
from evalgate.formats.javascript import as_text
from evalgate.formats.yaml12 import Keys
from evalgate.suite.documents import Document
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.text import count, quoted

PLACEHOLDER = re.compile(r"\{\{\s*row\.([^{}|]+?)\s*(?:\|\s*(\w+)\s*)?\}\}")
_REGEX_KEYS = ("pattern", "input_match", "output_match")
_REGEX_SYNTAX = re.compile(r"[\\^$.*+?()[\]{}|]")
# Titles and notes may stand above the header.
_LINES_TO_THE_HEADER = 20


class Cell(NamedTuple):
    """One value of a row, and the text that it was written as: YAML reads `1.10` as the number 1.1."""

    value: Any
    text: str


@dataclass(frozen=True)
class Row:
    """One row of a table."""

    place: Place
    # By `column_key`.
    cells: Mapping[str, Cell]
    # It tells the row's case from the others of its table.
    name: str = ""
    # The case's own files with the row filled in, by their proper names.
    documents: Mapping[str, Document] = field(default_factory=dict)

    def fill(self, document: Document, problems: Problems, keys: Keys = ()) -> Document:
        """A copy of the document, with the placeholders below `keys` filled. Values are never filled in again."""
        parsed = replace(document.parsed, lines=dict(document.parsed.lines), spellings=dict(document.parsed.spellings))
        filled = replace(document, parsed=parsed)

        def visit(value: Any, here: Keys) -> Any:
            if here[: len(keys)] != keys[: len(here)]:
                return value
            if isinstance(value, dict):
                items = {key: visit(item, (*here, key)) for key, item in value.items()}
                if here != ("user", "answers"):
                    return items
                # These keys are patterns for questions.
                return {self.text(str(key), filled.at(*here), problems, "pattern"): items[key] for key in items}
            if isinstance(value, list):
                return [visit(item, (*here, index)) for index, item in enumerate(value)]
            return self._value(value, filled, here, problems) if isinstance(value, str) else value

        filled.data = visit(document.data, ())
        return filled

    def text(self, text: str, place: Place, problems: Problems, key: object = None) -> str:
        """The text with its placeholders filled, in the way that `key` needs them."""

        def fill(placeholder: re.Match[str]) -> str:
            if (cell := self.cells.get(column_key(placeholder[1]))) is None:
                hint = did_you_mean(placeholder[1], self.cells)
                message = f"There is no column {quoted(placeholder[1])} in this case's row.{hint}"
                problems.error(place, message, f"The row has {quoted_list(self.cells)}.")
                return placeholder[0]
            if placeholder[2] not in (None, "raw"):
                problems.error(place, f"{quoted(placeholder[0])} has an unknown filter.", "The only one is `|raw`.")
            if placeholder[2] or key not in (*_REGEX_KEYS, "run"):
                return cell.text
            if key in _REGEX_KEYS:
                if not cell.text:
                    # As in a spreadsheet's row of totals or units, which would pass whatever the agent did.
                    message = f"{quoted(placeholder[1])} is empty in this row, and a grader looks for it."
                    problems.error(self.place, message, "Fill it in, or remove the row. `|raw` allows an empty value.")
                # `input_match` looks at JSON, where quotes and line breaks are escaped.
                return _REGEX_SYNTAX.sub(r"\\\g<0>", as_text([cell.text])[2:-2] if key == "input_match" else cell.text)
            if _is_in_quotes(text[: placeholder.start()]):
                message = f"{quoted(placeholder[0])} is inside quotes, where its value would not stay one word."
                problems.error(place, message, "Leave the quotes out: the value gets its own.")
            return shlex.quote(cell.text)

        return PLACEHOLDER.sub(fill, text)

    def _value(self, text: str, document: Document, keys: Keys, problems: Problems) -> Any:
        """A placeholder that is a whole value keeps the type that YAML gave its cell."""
        # A tool's input may have keys called `pattern` and `run` too.
        key = None if keys[0] in ("agent", "user") else keys[-1]
        whole = PLACEHOLDER.fullmatch(text)
        cell = whole and not whole[2] and self.cells.get(column_key(whole[1]))
        if cell and not isinstance(cell.value, str) and key not in (*_REGEX_KEYS, "run", "prompt"):
            document.parsed.spellings[keys] = cell.text
            return deepcopy(cell.value)
        return self.text(text, document.at(*keys), problems, key)


def _is_in_quotes(command: str) -> bool:
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return True
    return False


def column_key(name: str) -> str:
    """A spreadsheet's `Expected answer` is `expected_answer`."""
    return re.sub(r"[\s_-]+", "_", normalize("NFC", name).strip().casefold())


def columns_in(value: Any) -> Iterator[str]:
    """The columns that the placeholders in a text, a list or a mapping name."""
    if isinstance(value, str):
        yield from (column_key(placeholder[1]) for placeholder in PLACEHOLDER.finditer(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from columns_in(item)


def yaml_rows(file: Path, parsed: yaml12.Parsed, keys: Keys = ()) -> Iterator[Row]:
    """Those of the list at `keys`. Raises UnusableFile."""
    items = Document(file, parsed.value).get(keys)
    fix = "Write a list with one mapping for each row, such as `- {country: Peru, capital: Lima}`."
    if not isinstance(items, list):
        raise UnusableFile("The table is not a list.", fix, parsed.lines.get(keys, 1))
    for index, item in enumerate(items):
        line = parsed.lines.get((*keys, index)) or parsed.lines.get(keys, 1)
        if not isinstance(item, dict):
            raise UnusableFile("This row is not a mapping of columns to values.", fix, line)
        _check_header(list(item), line)
        cells = {
            column_key(name): Cell("", "")
            if value is None
            else Cell(value, parsed.spellings.get((*keys, index, name)) or as_text(value))
            for name, value in item.items()
        }
        yield Row(Place(file, line), cells)


def csv_rows(file: Path, text: str, wanted: Collection[str]) -> Iterator[Row]:
    """The header is the line that names the `wanted` columns, which also shows the delimiter. Raises UnusableFile."""
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines, wanted)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        header = [column_key(name) for name in next(reader)]
        _check_header(header, line)
        width = max(index + 1 for index, name in enumerate(header) if name)
        line = start + reader.line_num + 1
        for record in reader:
            values = [value.strip() for value in record]
            if any(values) and list(map(column_key, values)) != header:
                if len(values) < width or any(values[len(header) :]):
                    message = f"This row has {count(len(values), 'cell')}, and the header {width}."
                    fix = f"Give it one for each column, and put double quotes around a cell that holds {delimiter!r}."
                    raise UnusableFile(message, fix, line)
                cells = {name: Cell(value, value) for name, value in zip(header, values, strict=False) if name}
                yield Row(Place(file, line), cells)
            line = start + reader.line_num + 1
    except csv.Error as error:
        fix = 'Close each quoted cell, and write a quote inside one as "".'
        raise UnusableFile(f"This row is not valid CSV: {error}.", fix, line) from error


def _find_header(lines: list[str], wanted: Collection[str]) -> tuple[int, str]:
    names: dict[tuple[int, str], set[str]] = {}
    for index in range(min(len(lines), _LINES_TO_THE_HEADER)):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                record = next(csv.reader(lines[index : index + 5], delimiter=delimiter, skipinitialspace=True))
                names[index, delimiter] = set(map(column_key, record)) - {""}
    # Of equals, the first line and the comma win.
    best = max(names, key=lambda at: (len(names[at].intersection(wanted)), len(names[at])), default=None)
    if best is None:
        raise UnusableFile("The table is empty.", "Give it a header and a line for each row.", 1)
    if missing := next((name for name in wanted if name not in names[best]), None):
        message = f"The table has no column {quoted(missing)}.{did_you_mean(missing, names[best])}"
        raise UnusableFile(message, "Name each column in a header line.", best[0] + 1)
    return best


def _check_header(names: list[str], line: int) -> None:
    keys = [key for key in map(column_key, names) if key]
    if not keys:
        raise UnusableFile("This line names no column.", "Name each column.", line)
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise UnusableFile(f"Two columns are called {quoted(twice)}.", "Rename one.", line)
