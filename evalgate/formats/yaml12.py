"""YAML with 1.2 core scalars, the line of every key, and limits.

Values are built from the C parser's events: its own composer recurses without a bound and keeps no lines.
"""

import json
import math
import re
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.text import quoted

Keys = tuple[str | int, ...]

_KEYWORDS: dict[str, Any] = (
    dict.fromkeys(["", "~", "null", "Null", "NULL"])
    | dict.fromkeys(["true", "True", "TRUE"], True)
    | dict.fromkeys(["false", "False", "FALSE"], False)
    | dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan)
    | {sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")}
)
_PREFIXED = re.compile(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
# libyaml reads YAML 1.1, where some of these break a line and the rest are refused, and it refuses an emoji written
# as JSON's pair of escapes. Private-use characters carry both past it.
_MISREAD = [*range(9), 11, 12, *range(14, 32), *range(0x7F, 0xA0), 0x2028, 0x2029, 0xFFFE, 0xFFFF]
_MASK = {code: 0x100000 + code for code in _MISREAD}
_BACKSLASH = chr(0x100000 + ord("\\"))
_UNMASK = {mask: code for code, mask in _MASK.items()} | {ord(_BACKSLASH): ord("\\")}
_ESCAPE = re.compile(r"\\(?:(u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|.)")
_MASKED_PAIR = re.compile(f"(?:{_BACKSLASH}u[0-9a-fA-F]{{4}}){{2}}")
_NO_BREAK_SPACE = re.compile(r"^ *(?:- *)?(?:\w+:)?\xa0", re.MULTILINE)
_CURLY_QUOTED = re.compile("[“‘„][^“”‘]*[”’“]")
_CORE_TAG = "tag:yaml.org,2002:"
_QUOTE_IT = 'If a value holds `: ` or starts with one of * [ { & ! % @ ` ", put all of it in single quotes.'


@dataclass
class Parsed:
    """A YAML document's value, with the line of each key."""

    value: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    # How each value that is not text was written: `1.10` is the number 1.1.
    spellings: dict[Keys, str] = field(default_factory=dict)
    # Line, message and fix for what is valid but probably not meant.
    warnings: list[tuple[int, str, str]] = field(default_factory=list)


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


def scalar(text: str) -> Any:
    """The value of unquoted text. As in JavaScript, 7.0 is the integer 7."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if not _DECIMAL.fullmatch(text):
        return text
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


def parse(text: str, first_line: int = 1, *, lenient: bool = False) -> Parsed:
    """`lenient` accepts tags and keys that are not text, which are valid YAML but mistakes in a suite."""
    builder = _Builder(text, first_line, lenient)
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        raise no_break_space_error(text, first_line) or _explain(error, builder.source, first_line) from error


def no_break_space_error(text: str, first_line: int) -> UnusableFile | None:
    """The likely cause of a failure, if a no-break space stands where YAML needs a plain one."""
    if not (found := _NO_BREAK_SPACE.search(text)):
        return None
    message = "This line has a no-break space, as text copied from a web page may."
    return UnusableFile(message, "Replace it with a plain space.", text.count("\n", 0, found.start()) + first_line)


def _mask(text: str) -> str:
    text = _ESCAPE.sub(lambda escape: escape[0].replace("\\", _BACKSLASH) if escape[1] else escape[0], text)
    return text.translate(_MASK)


def _unmask(text: str, style: str) -> str:
    if style == '"':
        text = _MASKED_PAIR.sub(lambda pair: json.loads(f'"{pair[0].translate(_UNMASK)}"'), text)
    return text.translate(_UNMASK)


def _explain(error: yaml.MarkedYAMLError, source: list[str], first_line: int) -> UnusableFile:
    problem = error.problem or ""
    # What is left open is noticed only further down.
    opened = error.context and re.search("flow|quoted|simple key", error.context) and "escape" not in problem
    mark = error.context_mark if opened else error.problem_mark
    index = min(mark.line if mark else 0, len(source) - 1)
    if "nesting depth" in problem:
        return _too_deep(index + first_line)
    if re.match(r" *\t", source[index]):
        fix = "Indent with spaces, not tabs."
    elif source[index].startswith("```"):
        fix = "Remove the Markdown code fence around the YAML."
    elif "Unicode" in problem:
        fix = "Write the character itself in place of the escape."
    elif "escape" in problem or "hexdecimal" in problem:
        fix = "Use single quotes, where a backslash stands for itself."
    else:
        fix = f"Check the indentation, and the space after each key's colon. {_QUOTE_IT}"
    return UnusableFile(f"This is not valid YAML: {problem}.", fix, index + first_line)


def _too_deep(line: int) -> UnusableFile:
    return UnusableFile(f"The YAML is nested past the limit of {limits.YAML_DEPTH} levels.", "Flatten it.", line)


class _Builder:
    def __init__(self, text: str, first_line: int, lenient: bool) -> None:
        self.lenient = lenient
        masked = _mask(text)
        self.is_masked = masked != text
        self.source = masked.split("\n")
        self.parser = yaml.CBaseLoader(masked)
        self.first_line = first_line
        self.parsed = Parsed()
        self.anchors: dict[str, _Anchored] = {}
        self.values = self.characters = self.deepest = 0

    def document(self) -> Parsed:
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, ())) is not None:
                if self.parsed.value is not None:
                    raise UnusableFile("The file holds a second YAML document.", "Remove the `---`.", self.line(event))
                self.parsed.value = value
        return self.parsed

    def next_event(self) -> Any:
        event = self.parser.get_event()
        if self.is_masked and isinstance(event, yaml.ScalarEvent):
            event.value = _unmask(event.value, event.style or "")
        return event

    def line(self, event: Any) -> int:
        return int(event.start_mark.line) + self.first_line

    def count_towards_limits(self, event: Any, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > limits.YAML_DEPTH:
            raise _too_deep(self.line(event))
        if self.values > limits.YAML_VALUES or self.characters > limits.YAML_CHARACTERS:
            limit = f"{limits.YAML_VALUES:,} values or {limits.YAML_CHARACTERS:,} characters"
            message = f"With its aliases expanded, the YAML is over the limit of {limit}."
            raise UnusableFile(message, "Use fewer values and aliases.", self.line(event))

    def node(self, event: Any, keys: Keys) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, keys)
        if event.tag and not event.tag.startswith(_CORE_TAG) and not self.lenient:
            raise UnusableFile(f"YAML reads {quoted(event.tag)} as a tag.", _QUOTE_IT, self.line(event))
        if not event.anchor:
            return self.content(event, keys)
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        value = self.content(event, keys)
        sizes = self.values - values, self.characters - characters, self.deepest - len(keys)
        self.anchors[event.anchor] = _Anchored(value, *sizes)
        self.deepest = max(self.deepest, deepest)
        return value

    def alias(self, event: Any, keys: Keys) -> Any:
        if event.anchor not in self.anchors:
            message = f"YAML reads {quoted('*' + event.anchor)} as an alias, and no finished anchor has that name."
            raise UnusableFile(message, _QUOTE_IT, self.line(event))
        anchored = self.anchors[event.anchor]
        self.count_towards_limits(event, anchored.values, anchored.characters, len(keys) + anchored.height)
        return deepcopy(anchored.value)

    def content(self, event: Any, keys: Keys) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self.count_towards_limits(event, 1, len(event.value), len(keys))
            return event.value if event.style or event.tag == _CORE_TAG + "str" else self.plain(event, keys)
        self.count_towards_limits(event, 1, 0, len(keys))
        return self.mapping(keys) if isinstance(event, yaml.MappingStartEvent) else self.sequence(keys)

    def plain(self, event: Any, keys: Keys) -> Any:
        end = event.end_mark
        rest = self.source[end.line][end.column : end.column + 3] if end.line < len(self.source) else ""
        if rest.startswith(" #") and rest[2:].strip():
            message = f"YAML reads ` #` as a comment, so this value is only {quoted(event.value)}."
            self.parsed.warnings.append((self.line(event), message, "Quote the value, or put a space after the `#`."))
        if _CURLY_QUOTED.fullmatch(event.value):
            message = "Curly quotes do not quote in YAML, so they are part of this value."
            self.parsed.warnings.append((self.line(event), message, "Use straight quotes."))
        value = scalar(event.value)
        if not isinstance(value, str):
            self.parsed.spellings[keys] = event.value
        return value

    def sequence(self, keys: Keys) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := self.next_event(), yaml.SequenceEndEvent):
            self.parsed.lines[*keys, len(items)] = self.line(event)
            items.append(self.node(event, (*keys, len(items))))
        return items

    def mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self.next_event(), yaml.MappingEndEvent):
            line = self.line(event)
            is_text = isinstance(event, yaml.ScalarEvent)
            if not (is_text or self.lenient):
                raise UnusableFile("YAML reads this as a key that is not text.", _QUOTE_IT, line)
            key = event.value if is_text else repr(self.node(event, (*keys, "?")))
            if error := no_break_space_error(key, line):
                raise error
            self.parsed.lines[*keys, key] = line
            value = self.node(self.next_event(), (*keys, key))
            if key == "<<" and not event.style:
                merged = _merge(value, line) | merged
                continue
            if key in own:
                self.parsed.warnings.append((line, f"{quoted(key)} is given twice; this one wins.", "Remove one."))
            own[key] = value
        return merged | own


def _merge(value: Any, line: int) -> dict[str, Any]:
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        raise UnusableFile("`<<` merges only mappings.", "Give it the alias of a mapping.", line)
    return {key: item for source in reversed(sources) for key, item in source.items()}
