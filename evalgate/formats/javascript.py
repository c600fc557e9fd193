"""JavaScript's JSON.stringify and regexes, which the suite format is defined by. regex_pool.py does the matching."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

import regress

from evalgate.formats.limits import REGEX_CHARACTERS

_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_LARGEST_INDEX = 2**32 - 2
_WILDCARD = r"(\.|\[\\s\\S\]|\[\\S\\s\]|\[\^\])\*\??"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_FLAGS = "dgimsuvy"
_ALL_OPTIONAL = re.compile(r"(?:[^?*+}][?*]\??)*")

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_ESCAPE = re.compile(r"\\(?:u(?P<surrogate>[dD][89a-fA-F][0-9a-fA-F]{2})|(?P<braced>u\{)|.)", re.DOTALL)
# The engine's strings cannot hold surrogates, so private-use characters stand in for them.
_STAND_IN_SHIFT = 0xE000 - 0xD800

_HINTS = {
    r"\(\?[imsx]+\)": "JavaScript has no (?i) prefix: give the letters as flags, or write (?i:...)",
    r"\(\?P<": "JavaScript writes a named group as (?<name>...)",
    r"\(\?>|[*+?}]\+": "JavaScript has no atomic groups or possessive quantifiers",
    "[\U00010000-\U0010ffff]-": "a range of emoji needs the flag u",
}


def stringify(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        members = (f"{encode_basestring(key)}:{stringify(value[key])}" for key in sorted(value, key=_key_order))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(stringify, value)) + "]"
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else _number(float(value))


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else stringify(value)


def _key_order(key: str) -> float:
    """Keys that look like array indexes come first, by value. The rest keep their order."""
    return int(key) if _INDEX.fullmatch(key) and int(key) <= _LARGEST_INDEX else math.inf


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "null"
    if value == 0:
        return "0"
    return format(Decimal(repr(value)).normalize(), "f" if 1e-6 <= abs(value) < 1e21 else "e")


def _faster_equivalent(pattern: str) -> str:
    """A pattern that matches the same texts, without the leading wildcards that make a search quadratic."""
    if leading := re.match(_WILDCARD, pattern):
        return pattern[leading.end() :]
    # If (?=.*a)(?=.*b) matches anywhere in a line, it matches at the line's start.
    lookaheads = [re.match(r"\(\?=" + _WILDCARD, item) for item in _top_level(pattern)]
    wildcards = [lookahead[1] for lookahead in lookaheads if lookahead]
    if wildcards and len(wildcards) == len(lookaheads):
        return ("(?<!.)" if "." in wildcards else "(?<![^])") + pattern
    return pattern


def _top_level(pattern: str) -> list[str]:
    """Each outermost group, and each character between them. Nothing if a group holds alternatives of its own."""
    masked = _ESCAPE_OR_CLASS.sub(lambda found: "x" * len(found[0]), pattern)
    items, depth, start = [], 0, 0
    for end, character in enumerate(masked, 1):
        if character == "|" and depth == 1:
            return []
        depth += (character == "(") - (character == ")")
        if depth == 0:
            items.append(pattern[start:end])
            start = end
    return items


class JsRegex:
    """A JavaScript regex. Raises ValueError where `new RegExp(pattern, flags)` would throw."""

    def __init__(self, pattern: str, flags: str = "") -> None:
        _check_flags(flags)
        if len(pattern) > REGEX_CHARACTERS:
            raise ValueError(f"it is longer than {REGEX_CHARACTERS:,} characters")
        self._sticky = "y" in flags
        self._by_code_point = "u" in flags or "v" in flags
        self._flags = flags
        self._source = pattern if self._by_code_point else _ESCAPE.sub(_plain_escape, _code_units(pattern))
        try:
            self._regex = regress.Regex(self._source, flags)
        except (regress.RegressError, UnicodeEncodeError) as error:
            raise ValueError(str(error)) from error

    def find(self, text: str) -> int | None:
        """The index in `text` of a match."""
        subject = self._subject(text)
        regex = self._regex if self._sticky else regress.Regex(_faster_equivalent(self._source), self._flags)
        match = regex.find(subject)
        if match is None or (self._sticky and match.range().start):
            return None
        index = len(subject.encode()[: match.range().start].decode())
        if len(subject) == len(text):
            return index
        return len(text.encode("utf-16-le")[: 2 * index].decode("utf-16-le", errors="ignore"))

    def count(self, text: str) -> int:
        """The number of matches under the g flag."""
        subject = self._subject(text)
        spans = [match.range() for match in self._regex.find_iter(subject) or ()]
        return _adjoining(spans, subject.encode()) if self._sticky else len(spans)

    def _subject(self, text: str) -> str:
        return text if self._by_code_point else _code_units(text)


def regex_error(pattern: str, flags: str = "") -> str | None:
    """Why JavaScript would refuse this regex, or None."""
    try:
        JsRegex(pattern, flags)
    except ValueError as error:
        hints = (hint for mistake, hint in _HINTS.items() if re.search(mistake, pattern))
        return "; ".join([str(error).removesuffix("."), *hints][:2])
    return None


def matches_everything(pattern: str) -> bool:
    """Whether some top-level alternative needs no character. Decided on the text, as matching can take for ever."""
    depth, outline = 0, []
    for character in _ESCAPE_OR_CLASS.sub("x", pattern):
        depth -= character == ")"
        if depth == 0 and character != "(":
            outline.append(character)
        depth += character == "("
    return any(_ALL_OPTIONAL.fullmatch(alternative) for alternative in "".join(outline).split("|"))


def quick_matcher(pattern: str, flags: str = "") -> Callable[[str], bool] | None:
    """A search of short texts, for a pattern with too few choices to take long. None for any other."""
    outline = _ESCAPE_OR_CLASS.sub("x", pattern).replace("(?", "(")
    repeats, choices = (len(re.findall(signs, outline)) for signs in ("[*+{]", "[?(]"))
    if re.search(r"\)[*+{]", outline) or repeats > 4 or choices > 8 or outline.count("|") > 12:
        return None
    try:
        regex = JsRegex(pattern, flags)
    except ValueError:
        return None
    return lambda text: regex.count(text) > 0


def _check_flags(flags: str) -> None:
    if unknown := sorted(set(flags) - set(_FLAGS)):
        raise ValueError(f"{unknown[0]!r} is not a flag; the flags are {', '.join(_FLAGS)}")
    if len(set(flags)) < len(flags):
        raise ValueError(f"the flags {flags!r} repeat a letter")
    if "u" in flags and "v" in flags:
        raise ValueError("the flags u and v exclude each other")


def _code_units(text: str) -> str:
    """Without the u flag, JavaScript sees an emoji as two characters."""
    return text if text.isascii() else _ASTRAL.sub(_surrogate_pair, text)


def _surrogate_pair(character: re.Match[str]) -> str:
    high, low = divmod(ord(character[0]) - 0x10000, 0x400)
    return chr(0xD800 + high + _STAND_IN_SHIFT) + chr(0xDC00 + low + _STAND_IN_SHIFT)


def _plain_escape(escape: re.Match[str]) -> str:
    """An escape as it reads without the u flag."""
    if escape["surrogate"]:
        return chr(int(escape["surrogate"], 16) + _STAND_IN_SHIFT)
    return escape["braced"] or escape[0]


def _adjoining(spans: list[slice], subject: bytes) -> int:
    """How many matches follow one another from the start. Spans count bytes."""
    position = 0
    for number, span in enumerate(spans):
        if span.start != position:
            return number
        position = span.stop
        if span.start == span.stop:
            position += len(subject[position : position + 4].decode(errors="ignore")[:1].encode())
    return len(spans)
