"""Digests, which are the keys of recordings and the names of images and volumes."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """A key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
