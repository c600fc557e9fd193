"""The `json_schema` grader."""

import asyncio
import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, NoReturn

from pydantic import Field, WithJsonSchema

from evalgate.errors import UnusableFile
from evalgate.formats import regex_pool, yaml12
from evalgate.graders.base import Grade, GraderSpec, KeyProblem, MissingEvidence
from evalgate.graders.evidence import FileTarget, GradingContext, target_label, target_problems, target_text
from evalgate.graders.fitting import excerpt
from evalgate.tasks import in_thread
from evalgate.text import quoted

_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[ \t]*([^`\s]*)[^`]*")


class JsonSchemaGrader(GraderSpec):
    """Checks that the reply, or a JSON or YAML file, fits a JSON Schema."""

    type: Literal["json_schema"] = "json_schema"
    # The loader puts a file's content in the place of its name. Pydantic has its own use for the name `schema`.
    content: Annotated[dict[str, Any], WithJsonSchema({"type": ["object", "string"]})] = Field(
        alias="schema", description="The schema, or the name of a JSON or YAML file that holds it."
    )
    target: Literal["last_message"] | FileTarget = "last_message"

    body_key = "schema"
    key_advice: ClassVar = {
        "focus": "A `json_schema` grader calls it `target`.",
        "path": "Write `target: {source: file, path: ...}`.",
    }

    async def grade(self, context: GradingContext) -> Grade:
        from evalgate.formats.json_schema import violations

        text, where = target_text(self.target, context.evidence), target_label(self.target)
        loop = asyncio.get_running_loop()

        def search(pattern: str, flags: str, subject: str) -> bool:
            return asyncio.run_coroutine_threadsafe(regex_pool.find(pattern, flags, [subject]), loop).result() != [None]

        try:
            found = await in_thread(lambda: violations(self.content, self._value(text), search))
        except _NotData as error:
            return Grade(False, f"{where} {error}", excerpt(text))
        except RecursionError as error:
            raise MissingEvidence(f"{where} is nested too deeply, or the schema refers to itself in a loop") from error
        if found:
            return Grade(False, f"{where} does not fit the schema at {found[0]}", excerpt("\n".join(found)))
        return Grade(True, f"{where} fits the schema")

    def _value(self, text: str) -> Any:
        if isinstance(self.target, str):
            return _json(_last_code_block(text) or text)
        if not self.target.path.lower().endswith((".yaml", ".yml")):
            return _json(text)
        try:
            return yaml12.parse(text, lenient=True).value
        except UnusableFile as error:
            raise _NotData(f"cannot be read as YAML, at line {error.line}: {error}") from error

    def problems(self) -> Iterator[KeyProblem]:
        from evalgate.formats.json_schema import InvalidSchema, keywords_unchecked

        yield from target_problems("target", self.target)
        try:
            unchecked, known = keywords_unchecked(self.content)
        except InvalidSchema as error:
            fix = "Correct it. Put what it refers to under `$defs`."
            yield KeyProblem("error", "schema", f"The schema cannot be used: {error}.", fix)
            return
        for keyword in unchecked:
            close = get_close_matches(keyword, known, n=1, cutoff=0.7)
            fix = f"Did you mean {quoted(close[0])}?" if close else "Remove it, or start its name with `x-`."
            fix = "Add a `pattern` to check the text." if keyword == "format" else fix
            yield KeyProblem("warning", "schema", f"The schema's {quoted(keyword)} checks nothing.", fix)

    def config(self) -> dict[str, Any]:
        return {"schema" if key == "content" else key: value for key, value in super().config().items()}

    @property
    def graded_target(self) -> Literal["last_message"] | FileTarget:
        return self.target


class _NotData(Exception):
    """The text cannot be parsed. The message goes on from the target's name."""


def _json(text: str) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"{word} is no JSON value")

    try:
        return json.loads(text, parse_constant=refuse)
    except ValueError as error:
        raise _NotData(f"is not JSON: {error}") from error


def _last_code_block(text: str) -> str | None:
    """The last one marked as JSON or, without one, the last that has no language."""
    blocks: dict[str, list[str]] = {}
    opening, language = "", ""
    for line in text.split("\n"):
        fence = _FENCE.fullmatch(line)
        if fence and not opening:
            opening, language = fence[1], fence[2].lower()
            blocks[language] = []
        elif fence and fence[1].startswith(opening) and not fence[2]:
            opening = ""
        elif opening:
            blocks[language].append(line)
    return "\n".join(blocks.get("json") or blocks.get("") or ()) or None
