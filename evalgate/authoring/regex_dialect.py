"""Rewrites texts and other tools' regexes, mostly Python's, as the JavaScript regexes that graders take."""

import re

from evalgate.errors import UnusableFile
from evalgate.formats.javascript import regex_error
from evalgate.text import quoted

_ESCAPE = r"\\[pPu]\{[^}]*\}|\\U[0-9a-fA-F]{8}|\\."
# In Python, a `]` that comes first is a member of its class. `[^]*` is JavaScript's "anything".
_CLASS = r"\[\^\](?=[*+?{])|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*\]"
_TOKEN = re.compile(rf"{_ESCAPE}|{_CLASS}|\(\?P<|\(\?P=\w+\)|\(\?#[^)]*\)|\(\?[ims]+\)|\{{\d*,\d*\}}|\{{\d+\}}|.", re.S)
_MEMBER = re.compile(rf"{_ESCAPE}|\[:\w+:\]|.", re.DOTALL)
_LEADING_FLAGS = re.compile(r"(\^?)((?:\(\?[imsu]+\))*)")
# `/api/` is more likely a path, so the slashes count as delimiters only with a flag or an anchor.
_DELIMITED = re.compile(r"/(?=\^|.*\$/$|.*/[gimsu]+$)((?:\\.|[^/\\])+)/([gimsu]*)", re.DOTALL)
_NEEDS_CODE_POINTS = re.compile(r"\\[pPu]\{.*|\\U.{8}|\\?[\U00010000-\U0010ffff]")
_SYNTAX = "\\^$.*+?()[]{}|"
_SHARED_ESCAPES = "bBcdDfknrsStuvwWx"

_LETTERS = r"\p{L}\p{N}_"
_WORD = f"[{_LETTERS}]"
_REWRITES = {
    r"\A": r"(?<![\s\S])",
    r"\Z": r"(?![\s\S])",
    r"\z": r"(?![\s\S])",
    "(?P<": "(?<",
    "{": r"\{",
    "}": r"\}",
    "]": r"\]",
}
_IN_ANY_SCRIPT = {
    r"\w": _WORD,
    r"\W": f"[^{_LETTERS}]",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_POSIX_CLASSES = {
    "alpha": "A-Za-z",
    "digit": "0-9",
    "alnum": "A-Za-z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "space": r"\s",
}


def escape(text: str) -> str:
    """A regex that matches the text as it is."""
    return "".join(f"\\{character}" if character in _SYNTAX else character for character in text)


def translate(pattern: str, flags: str = "", *, plain: bool = False) -> tuple[str, str]:
    """The regex and its flags, for a regex or for `plain` text. Raises UnusableFile if JavaScript has no equal."""
    if plain:
        source = escape(pattern)
    elif delimited := _DELIMITED.fullmatch(pattern):
        source, flags = delimited[1], flags + delimited[2]
    else:
        source, flags = _Translation(pattern, flags).result()
    flags = "".join(sorted(set(flags) - {"g"}))
    if error := regex_error(source, flags):
        raise _untranslatable(pattern, error)
    return source, flags


def _untranslatable(pattern: str, why: str) -> UnusableFile:
    fix = "Rewrite it, or give plain text as the `value` of a `contains` assertion."
    return UnusableFile(f"{quoted(pattern)} cannot be written as a JavaScript regex: {why}.", fix)


class _Translation:
    def __init__(self, pattern: str, flags: str) -> None:
        leading = _LEADING_FLAGS.match(pattern)
        assert leading
        self.pattern = pattern
        self.flags = flags + re.sub(r"\W", "", leading[2])
        self.tokens: list[str] = _TOKEN.findall(leading[1] + pattern[leading.end() :])
        members = _MEMBER.findall(pattern)
        # JavaScript's \w and \b know only ASCII, so that `\bcafé\b` would not match "café".
        foreign = any(character.isalpha() and not character.isascii() for character in pattern)
        self.any_script = foreign and any(member in _IN_ANY_SCRIPT for member in members)
        if self.any_script or any(map(_NEEDS_CODE_POINTS.fullmatch, members)):
            self.flags += "u"

    def result(self) -> tuple[str, str]:
        return "".join(map(self._token, self.tokens)), self.flags

    def _token(self, token: str) -> str:
        if token in _REWRITES:
            return _REWRITES[token]
        if self.any_script and token in _IN_ANY_SCRIPT:
            return _IN_ANY_SCRIPT[token]
        if token == "$" and "m" not in self.flags:
            # Python's also matches before a final newline, which most files have.
            return r"(?=\n?$)"
        if token.startswith("(?P="):
            return f"\\k<{token[4:-1]}>"
        if token.startswith("(?#") or (token.startswith("(?") and set(token[2:-1]) <= set(self.flags)):
            return ""
        if token.startswith("{,"):
            return "{0" + token[1:]
        if token.startswith("[") and token not in ("[", "[^]"):
            return f"[{''.join(map(self._member, _MEMBER.findall(token[1:-1])))}]"
        return self._escape(token)

    def _member(self, member: str) -> str:
        if member.startswith("[:"):
            if member[2:-2] not in _POSIX_CLASSES:
                raise _untranslatable(self.pattern, f"it has no {member}")
            return _POSIX_CLASSES[member[2:-2]]
        if self.any_script and member == r"\W":
            raise _untranslatable(self.pattern, r"its \W in a class would match letters outside ASCII")
        special = {"]": r"\]", r"\-": r"\-", r"\w": _LETTERS if self.any_script else member}
        return special.get(member) or self._escape(member)

    def _escape(self, token: str) -> str:
        if not token.startswith("\\") or len(token) == 1 or token.endswith("}"):
            return token
        if len(token) > len(r"\U"):
            return f"\\u{{{token[2:]}}}"
        character = token[1]
        if not (character.isascii() and character.isalnum()):
            # With the u flag, JavaScript refuses a backslash that is not needed.
            return escape(character) if "u" in self.flags else token
        if character.isalpha() and character not in _SHARED_ESCAPES:
            raise _untranslatable(self.pattern, f"it would read {token} as the letter {character}")
        return token
