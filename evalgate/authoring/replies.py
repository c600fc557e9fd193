"""What the commands that have a model propose something share: the model, and the JSON of requests and replies."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalgate.config import Settings
from evalgate.suite.model import Suite
from evalgate.text import shorten

_DEFAULT_MODEL = "sonnet"


def with_proposer_as_judge(settings: Settings) -> Settings:
    """An evaluator asks only its judge's model outside runs, and proposals need a stronger one than votes do."""
    return replace(settings, judge_model=settings.model or _DEFAULT_MODEL)


def empty_suite() -> Suite:
    """For an evaluator that only asks the model, and runs no case."""
    return Suite(Path.cwd(), Path.cwd(), plugins=(), cases=(), problems=(), cases_found=0)


def start_of(file: Path, characters: int) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return shorten(stream.read(characters + 1), characters)


def as_content(request: Mapping[str, Any]) -> list[dict[str, Any]]:
    text = json.dumps(request, indent=1, ensure_ascii=False).encode(errors="replace").decode()
    return [{"type": "text", "text": text}]


def listed_in(reply: str, key: str) -> list[Any] | None:
    """The list under a key of the reply's JSON. Models put prose and code fences around it, and braces in the prose."""
    decoder = json.JSONDecoder(strict=False)
    for start in [index for index, character in enumerate(reply) if character == "{"][:20]:
        try:
            found = decoder.raw_decode(reply, start)[0].get(key)
        except (ValueError, RecursionError):
            continue
        if isinstance(found, list):
            return found
    return None
