"""Reads files of evals: skill-creator's evals.json and trigger lists, and the shapes that people derive from them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from evalgate.errors import UnusableFile, UserError
from evalgate.formats import limits
from evalgate.suite.files import parse_json, read_text
from evalgate.suite.problems import quoted_list
from evalgate.suite.scripts import as_list
from evalgate.text import quoted

T = TypeVar("T")

_NOUNS = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)) for kind in _NOUNS
}
MAX_BYTES = 20 * limits.MEGABYTE
MAX_EVALS = 5000

_SHAPES = '{"evals": [{"prompt": ..., "expectations": [...]}]} or [{"query": ..., "should_trigger": true}]'

# The keys that hold entries, and whether those should trigger the skill.
_LISTS: dict[str, bool | None] = {
    **dict.fromkeys(["evals", "evaluations", "cases", "test_cases", "eval_cases", "tests", "scenarios", "queries"]),
    **dict.fromkeys(["prompts", "triggers", "triggering", "trigger_evals", "trigger_tests", "trigger_cases"]),
    **dict.fromkeys(["should_trigger", "should_trigger_queries", "positive", "positives"], True),
    **dict.fromkeys(["should_not_trigger", "should_not_trigger_queries", "negative", "negatives"], False),
}
_PROMPT = ("prompt", "query", "question", "user_prompt", "user_input", "user_message", "task", "input", "text")
_SKILL = ("skill_name", "skill")
_TRIGGER_WORD = re.compile(r"(?:should[ _-])?(?P<no>not?[ _-])?trigger", re.IGNORECASE)
_EXPECTED_SKILLS = ("expected_skill", "expected_skills", "skills_expected_to_activate")
_ASSERTIONS = (
    *("expectations", "expectation", "assertions", "assert", "checks", "rubric"),
    *("expected_behavior", "expected_behaviors", "expected_behaviour", "expected_behaviours", "expected_actions"),
    *("criteria", "success_criteria", "evaluation_criteria", "pass_criteria"),
)
_FORBIDDEN = ("must_not", "should_not", "forbidden_behavior", "forbidden_behaviors", "anti_patterns")
# Lists of texts that the reply must or must not hold, by the type of assertion that each item is.
_PHRASES = {
    "contains": ("must_contain", "should_contain", "expected_contains", "expected_output_contains"),
    "not_contains": ("must_not_contain", "should_not_contain", "expected_not_contains"),
}


@dataclass(frozen=True)
class Entry:
    """One item of a file's lists, not yet read."""

    data: Any
    # What the list that holds it says.
    should_trigger: bool | None = None


@dataclass(frozen=True)
class EvalsFile:
    """A file's entries, the skill that it says they are for, and the keys around them that mean nothing here."""

    skill_name: str | None
    entries: list[Entry]
    unread: list[str]


@dataclass(frozen=True)
class Eval:
    """What an entry says, whichever keys it says it with."""

    id: str
    name: str
    prompt: str
    # Sentences and objects, as they are written.
    assertions: list[Any]
    # It describes a good result, and is judged only if there is no assertion.
    expected_output: str
    # It is judged in any case.
    ground_truth: str
    # Each path, and its content if the entry gives that.
    files: list[tuple[str, str | None]]
    skill_name: str | None
    should_trigger: bool | None
    # All of these must fire. An empty list says that no skill may, and None says nothing.
    expected_skills: list[str] | None
    # Any of these will do in place of an expected skill.
    acceptable_skills: list[str]
    # The agent must run each of these.
    scripts: list[str]
    tags: list[str]
    # Further keys of prompt.md's frontmatter.
    options: dict[str, Any]
    unread: list[str]


class Fields:
    """The keys of one object that have not been read yet. `shouldTrigger` and `Should-Trigger` are `should_trigger`."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._unread = dict(data)

    def has(self, *names: str) -> bool:
        return any(snake_case(key) in names for key in self._unread)

    def peek(self, name: str) -> Any:
        return next((value for key, value in self._unread.items() if snake_case(key) == name), None)

    def take_all(self, *names: str) -> dict[str, Any]:
        """By the keys as they are written, in the file's order. A null counts as absent."""
        taken = {key: self._unread.pop(key) for key in list(self._unread) if snake_case(key) in names}
        return {key: value for key, value in taken.items() if value is not None}

    def take(self, kind: type[T], *names: str) -> T | None:
        """The value under the first of these names that has one. Any other stays unread."""
        for name in names:
            values = [checked(kind, key, value) for key, value in self.take_all(name).items()]
            if any(value != values[0] for value in values):
                raise UnusableFile(f"{quoted(name)} is given in two spellings, with different values.", "Keep one.")
            if values:
                return values[0]
        return None

    def take_texts(self, *names: str) -> list[str]:
        """The items under all of these names, each of which holds one text or a list."""
        return [checked(str, key, item) for key, value in self.take_all(*names).items() for item in as_list(value)]

    def unread(self) -> list[str]:
        """Without the keys that hold nothing."""
        return [key for key, value in self._unread.items() if value not in (None, "", [], {})]

    def put(self, key: str, value: Any) -> None:
        self._unread[key] = value


def snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", text.strip()).lower()


def checked(kind: type[T], key: str, value: Any) -> T:
    """Accepts what people type for it, such as "yes" for true and 3 for "3"."""
    try:
        return cast(T, _ADAPTERS[kind].validate_python(value))
    except ValidationError as error:
        message = f"{quoted(key)} holds {quoted(value)}, where {_NOUNS[kind]} is expected."
        raise UnusableFile(message, "Correct it.") from error


def read_evals(file: Path) -> EvalsFile:
    if not file.is_file():
        raise UserError(f"--from: there is no file {file}. Give the path of skill-creator's evals.json.")
    try:
        source = _file(_parse(read_text(file, MAX_BYTES), by_line=file.suffix.lower() == ".jsonl"))
    except UnusableFile as error:
        raise UserError(f"{file}{f':{error.line}' if error.line else ''}: {error} {error.fix}") from error
    if not source.entries:
        found = f" It has {quoted_list(source.unread[:20])}." if source.unread else ""
        raise UserError(f"{file} holds no evals.{found} It should read {_SHAPES}.")
    if len(source.entries) > MAX_EVALS:
        raise UserError(f"{file} is over the limit of {MAX_EVALS:,} evals. Split it up.")
    return source


def _parse(text: str, *, by_line: bool) -> Any:
    if not by_line:
        parse_json(text)
        return json.loads(text, object_pairs_hook=_without_repeats)
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            entries += [_parse(line, by_line=False)] if line.strip() else []
        except UnusableFile as error:
            raise UnusableFile(str(error), error.fix, number) from error
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON parser keeps the last value of a repeated key, and drops the others."""
    data = dict(pairs)
    if lost := [key for key, value in pairs if value is not data[key] and value != data[key]]:
        raise UnusableFile(f"One object has the key {quoted(lost[0])} twice, with different values.", "Merge the two.")
    return data


def _file(data: Any) -> EvalsFile:
    if not isinstance(data, dict):
        return EvalsFile(None, [Entry(item) for item in data] if isinstance(data, list) else [], [])
    fields, unread = Fields(data), list[str]()
    skill_name = fields.take(str, *_SKILL)
    if entries := list(_entries(fields, unread)):
        return EvalsFile((skill_name or "").strip() or None, entries, unread)
    return EvalsFile(None, [Entry(data)], []) if fields.has(*_PROMPT) else EvalsFile(None, [], list(data))


def _entries(fields: Fields, unread: list[str], prefix: str = "") -> Iterator[Entry]:
    for key, value in fields.take_all(*_LISTS).items():
        if isinstance(value, list):
            yield from (Entry(item, _LISTS[snake_case(key)]) for item in value)
        elif isinstance(value, dict) and not prefix:
            yield from _entries(Fields(value), unread, f"{key}.")
        else:
            unread.append(prefix + key)
    unread += [prefix + key for key in fields.unread()]


def read_entry(entry: Entry) -> Eval:
    """Raises UnusableFile."""
    fields = Fields(entry.data if isinstance(entry.data, dict) else {"prompt": entry.data})
    prompt = fields.take(str, *_PROMPT)
    if prompt is None:
        found = f", only {quoted_list(fields.unread()[:20])}" if fields.unread() else ""
        raise UnusableFile(f"It has no `prompt`{found}.", "Give the request as one text under `prompt`.")
    name = fields.take(str, "name", "eval_name", "title") or ""
    options = {
        # A case's name keeps only ASCII.
        "description": fields.take(str, "description") or ("" if name.isascii() else name),
        "max_turns": fields.take(int, "max_turns"),
        "timeout_seconds": fields.take(int, "timeout_seconds"),
    }
    skills = fields.peek("skills")
    only_skill = fields.take_texts("skills")[0] if isinstance(skills, list) and len(skills) == 1 else None
    return Eval(
        id=(fields.take(str, "id", "eval_id") or "").strip().removesuffix(".0"),
        name=name,
        prompt=prompt.strip(),
        assertions=list(_assertions(fields)),
        expected_output=_description(fields, "expected_output", "expected_outcome", "expected_result", "expected"),
        ground_truth=_description(fields, "ground_truth", "expected_answer"),
        files=[pair for key, value in fields.take_all("files", "input_files").items() for pair in _files(key, value)],
        skill_name=fields.take(str, *_SKILL) or only_skill,
        should_trigger=_should_trigger(fields, entry),
        expected_skills=_expected_skills(fields),
        acceptable_skills=fields.take_texts("acceptable_skills"),
        scripts=[path for path in fields.take_texts("expected_script") if path.strip()],
        tags=fields.take_texts("tags"),
        options={key: value for key, value in options.items() if value not in (None, "")},
        unread=fields.unread(),
    )


def _assertions(fields: Fields) -> Iterator[Any]:
    for value in fields.take_all(*_ASSERTIONS).values():
        yield from as_list(value)
    yield from (f"The agent does not do this: {text}" for text in fields.take_texts(*_FORBIDDEN) if text.strip())
    for kind, names in _PHRASES.items():
        yield from ({"type": kind, "value": text} for text in fields.take_texts(*names))


def _description(fields: Fields, *names: str) -> str:
    """An object or a flag under one of these keys is no description, and stays unread."""
    prose = [name for name in names if _is_prose(fields.peek(name))]
    return "\n".join(text.strip() for text in fields.take_texts(*prose)).strip()


def _is_prose(value: Any) -> bool:
    return all(type(item) in (str, int, float) and not _TRIGGER_WORD.fullmatch(str(item)) for item in as_list(value))


def _files(key: str, value: Any) -> Iterator[tuple[str, str | None]]:
    if isinstance(value, dict) and not Fields(value).has("path"):
        yield from ((path, checked(str, path, content)) for path, content in value.items())
        return
    for item in as_list(value):
        fields = Fields(item if isinstance(item, dict) else {"path": item})
        path, content = fields.take(str, "path", "name", "filename"), fields.take(str, "content")
        if not path or fields.unread():
            raise UnusableFile(f"{quoted(key)} holds {quoted(item)}.", "Give a path, or a `path` and its `content`.")
        yield path.strip(), content


def _should_trigger(fields: Fields, entry: Entry) -> bool | None:
    opposite = fields.take(bool, "should_not_trigger")
    word = _TRIGGER_WORD.fullmatch(str(fields.peek("expected")))
    said = {
        entry.should_trigger,
        fields.take(bool, "should_trigger", "should_activate", "should_invoke", "expected_trigger", "expect_trigger"),
        fields.take(bool, "trigger") if isinstance(fields.peek("trigger"), bool) else None,
        None if opposite is None else not opposite,
        not word["no"] if word and fields.take_all("expected") else None,
    } - {None}
    if len(said) > 1:
        raise UnusableFile("It says both that the skill should trigger and that it should not.", "Keep one.")
    return next(iter(said), None)


def _expected_skills(fields: Fields) -> list[str] | None:
    if not fields.has(*_EXPECTED_SKILLS):
        return None
    names = (name.strip() for name in fields.take_texts(*_EXPECTED_SKILLS))
    return [name for name in names if name.lower() not in ("", "none", "null")]
