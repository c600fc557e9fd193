"""Shortens text and scales images, so that they fit in a question to a judge or in a result."""

import base64
import io
import re
from typing import Any, NamedTuple

from evalgate.graders.base import MissingEvidence

_EXCERPT_CHARACTERS = 2000
# Counted in UTF-8, so that dense text in any script stays inside a context of 200,000 tokens.
JUDGE_BYTES = 240_000
_SHORTEST_LINE = 200
_MARK_BYTES = 50

_SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"(?s)RIFF....WEBP",
}
# The API takes 5 MB of base64 and 8,000 pixels a side.
_MOST_BYTES = 5_000_000 * 3 // 4
_LONGEST_SIDE = 8000
_SCALED_SIDE = 2000
_MOST_PIXELS = 40_000_000


def excerpt(text: str, limit: int = _EXCERPT_CHARACTERS) -> str:
    """The start and the end of a long text, around a mark that says how much is left out."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[len(text) - half :]}"


class FittedText(NamedTuple):
    """A text that is short enough for a judge."""

    text: str
    # A clause that says what was left out, if anything was.
    cut: str | None = None


def utf8_size(text: str) -> int:
    return len(text.encode())


def fit_text(text: str, room: int = JUDGE_BYTES) -> FittedText:
    keep, kept = len(text), text
    while utf8_size(kept) > room:
        keep = max(0, keep * room // utf8_size(kept) - _MARK_BYTES)
        kept = excerpt(text, keep)
    if kept == text:
        return FittedText(text)
    return FittedText(kept, f"about {len(text) - keep:,} of its {len(text):,} characters were left out of the middle")


def fit_lines(text: str, room: int = JUDGE_BYTES) -> FittedText:
    """Shortens the longest lines first, so that the judge still sees every step."""
    if utf8_size(text) <= room:
        return FittedText(text)
    lines = text.split("\n")
    limit = max(_SHORTEST_LINE, fair_share([utf8_size(line) for line in lines], room - len(lines)))
    fitted = [fit_text(line, limit) for line in lines]
    whole = fit_text("\n".join(line.text for line in fitted), room)
    shortened = sum(line.cut is not None for line in fitted)
    cuts = [f"the middle of {shortened:,} of its {len(lines):,} lines was left out"] if shortened else []
    if whole.cut:
        cuts.append("whole lines were left out of its middle")
    return FittedText(whole.text, ", and ".join(cuts))


def fair_share(sizes: list[int], room: int) -> int:
    """The size to cut the largest items to, so that all fit in `room` and the smaller ones stay whole."""
    for done, length in enumerate(sorted(sizes)):
        share = room // (len(sizes) - done)
        if length > share:
            return share
        room -= length
    return max(sizes, default=0)


def image_block(data: bytes, what: str) -> dict[str, Any] | None:
    """The Messages API block for an image, or None for any other file."""
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data)), None)
    if kind is None:
        return None
    kind, data = _within_api_limits(kind, data, what)
    source = {"type": "base64", "media_type": f"image/{kind.lower()}", "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def _within_api_limits(kind: str, data: bytes, what: str) -> tuple[str, bytes]:
    from PIL import Image  # Few suites judge images, and the rest should not wait for this import.

    try:
        with Image.open(io.BytesIO(data), formats=[kind]) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if len(data) <= _MOST_BYTES and max(image.size) <= _LONGEST_SIDE:
                return kind, data
            image.thumbnail((_SCALED_SIDE, _SCALED_SIDE))
            # JPEG has no transparency, and dark text would vanish on the default black.
            flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    except Image.DecompressionBombError as error:
        raise MissingEvidence(f"{what} is an image of more than {_MOST_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise MissingEvidence(f"{what} is a damaged {kind} image") from error
    scaled = io.BytesIO()
    flat.convert("RGB").save(scaled, "JPEG", quality=85)
    return "JPEG", scaled.getvalue()
