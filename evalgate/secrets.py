"""Values that must reach no log or report, and those among them that must reach no sandbox or recording either."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

REDACTED = "[redacted]"
# Anything shorter is a placeholder such as "dummy", and hiding it would mangle ordinary words.
_SHORTEST_CREDENTIAL = 12
_TELLING_NAME = re.compile(
    r"(?!EVAL_).*(_TOKEN|_API_KEY|_SECRET|_SECRET_ACCESS_KEY|_PASSWORD|_PASSPHRASE|_TOKEN_BEDROCK)$"
)
# The providers and GitHub, which evalgate itself signs in to.
_OWN_NAME = re.compile(r"(INPUT_)?(ANTHROPIC|CLAUDE|EVALGATE|AWS|AZURE|GOOGLE|GITHUB|GH|ACTIONS)_")
_SHORTEST_GENERATED = 20
_SHORTEST_FRAGMENT = 4
# What evalgate puts where it leaves text out.
_CUT = re.compile(r"(\s?\[(?:…|\.\.\.)[^]\n]*]\s?|…)")
_MASK = b"\0evalgate-masked-"


def credentials_in(environ: Mapping[str, str], more: Iterable[str] = ()) -> list[str]:
    """All that outputs hide: every value with a telling name, though some are ordinary words."""
    named = (value.strip() for name, value in environ.items() if _TELLING_NAME.match(name))
    return [value for value in (*named, *more) if len(value) >= _SHORTEST_CREDENTIAL]


def real_credentials_in(environ: Mapping[str, str], more: Iterable[str] = ()) -> list[str]:
    """Those that cannot turn up by chance: evalgate's own, and tokens that a machine made."""
    real = {name: value for name, value in environ.items() if _OWN_NAME.match(name) or _is_generated(value.strip())}
    return credentials_in(real, more)


def _is_generated(value: str) -> bool:
    irregular = len(re.findall(r"\d|[a-z](?=[A-Z])", value))
    return len(value) >= _SHORTEST_GENERATED and irregular >= 5


class Secrets:
    """Finds and hides some values, in each form that they take in a trace."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        forms = {form for value in values if value for form in _forms(value)}
        self._forms = sorted(forms, key=len, reverse=True)
        self._encoded = [form.encode(errors="replace") for form in self._forms]

    def redact(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, REDACTED)
        return text

    def redact_excerpts(self, value: Any) -> Any:
        """Redacts each string of a JSON value. They may have been cut short, in the middle of a secret."""
        if isinstance(value, dict):
            return {self.redact(key): self.redact_excerpts(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact_excerpts(item) for item in value]
        if not isinstance(value, str):
            return value
        return "".join(map(self._without_fragments, _CUT.split(self.redact(value))))

    def found_in(self, data: bytes) -> bool:
        return any(form in data for form in self._encoded)

    def mask(self, data: bytes) -> bytes:
        """Hides the values in a way that only someone who has them can undo."""
        for form in self._encoded:
            data = data.replace(form, _mask_of(form))
        return data

    def unmask(self, data: bytes) -> bytes:
        """Raises ValueError if other values were masked."""
        for form in reversed(self._encoded):
            data = data.replace(_mask_of(form), form)
        if _MASK in data:
            raise ValueError("The data holds a masked value that is not known.")
        return data

    def _without_fragments(self, piece: str) -> str:
        for form in self._forms:
            sizes = range(min(len(form), len(piece)), _SHORTEST_FRAGMENT - 1, -1)
            if size := next((size for size in sizes if piece.endswith(form[:size])), 0):
                piece = piece[:-size] + REDACTED
            if size := next((size for size in sizes if piece.startswith(form[-size:])), 0):
                piece = REDACTED + piece[size:]
        return piece


def _mask_of(form: bytes) -> bytes:
    return _MASK + hashlib.sha256(form).digest()[:8]


def _forms(value: str) -> set[str]:
    """As it is, as a trace escapes it (once, or twice within a tool's JSON output) and in base64."""
    escaped = json.dumps(value, ensure_ascii=False)[1:-1]
    forms = {value, escaped, json.dumps(escaped, ensure_ascii=False)[1:-1]}
    if len(value) >= _SHORTEST_CREDENTIAL:
        forms.add(base64.b64encode(value.encode(errors="replace")).decode().rstrip("=")[:-1])
    return forms
