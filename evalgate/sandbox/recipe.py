"""What images are built from, and the tags that follow from it. The action's runner uses it, so it needs no library."""

import hashlib
import re
from pathlib import Path

from evalgate.digests import digest
from evalgate.errors import UserError

DOCKERFILE = Path(__file__).with_name("Dockerfile")
_REPOSITORY = "evalgate-sandbox"


def default_tag() -> str:
    return f"{_REPOSITORY}:{hashlib.sha256(DOCKERFILE.read_bytes()).hexdigest()[:16]}"


def extended_tag(base_identity: str, fragment: str) -> str:
    """The tag of a base image with the user's Dockerfile lines on top."""
    return f"{_REPOSITORY}:{digest(base_identity, fragment)[:16]}"


def read_fragment(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(
            f"--dockerfile: cannot read {path} ({error}). Give a UTF-8 file of RUN and ENV lines."
        ) from error
    if found := re.search(
        r"^[ \t]*((?i:FROM(\s+--\S+)*\s+\S+(\s+AS\s+\S+)?)\s*$|COPY\s+(?!--from))", text, re.MULTILINE
    ):
        line = text.count("\n", 0, found.start()) + 1
        raise UserError(
            f"{path}:{line}: these lines go on top of the sandbox image and have no files to copy. "
            "Remove this one, or build a whole image and name it with --image."
        )
    return text.strip()
