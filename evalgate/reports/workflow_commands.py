"""Writes GitHub's workflow commands, so that no text can end one or start another."""

from evalgate.text import inert, shorten

# The runner cuts an annotation's text at 4,096 UTF-16 units, and a character may take two.
_LONGEST_ANNOTATION = 2048
_ANNOTATIONS = ("error", "warning", "notice")
_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


def command(name: str, message: str, **properties: str | int | None) -> str:
    """One workflow command, without its newline. Properties that are None are left out."""
    # Other commands, such as add-mask, need their text exactly as it is.
    if name in _ANNOTATIONS:
        message = shorten(inert(message), _LONGEST_ANNOTATION)
    listed = ",".join(
        f"{key}={inert(str(value)).translate(_PROPERTY)}" for key, value in properties.items() if value is not None
    )
    return f"::{name}{' ' if listed else ''}{listed}::{message.translate(_DATA)}"
