"""A YAML or Markdown file that remembers where each value came from, and its check against a model."""

import json
import re
from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from frontmatter.default_handlers import YAMLHandler
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from evalgate.errors import UnusableFile
from evalgate.formats import limits, yaml12
from evalgate.formats.yaml12 import Keys
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.text import quoted
from evalgate.values import split_words

# The library's own fence swallows the blank lines after it, which would shift line numbers.
_FRONTMATTER = YAMLHandler(fm_boundary=re.compile(r"^-{3,}[ \t]*$", re.MULTILINE))
Model = TypeVar("Model", bound=BaseModel)

_BOOLEANS = dict.fromkeys(["true", "yes", "on", "y"], True) | dict.fromkeys(["false", "no", "off", "n"], False)
_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than_equal": "at most {le:g}",
    "literal_error": "{expected}",
    "string_too_short": "text that is not empty",
}
# Lists whose items may hold spaces and commas.
_UNSPLIT = ("plugins", "add_dirs", "case", "ignore")


@dataclass
class Document:
    """A parsed YAML file, or a Markdown file's frontmatter and body, with the line of each key."""

    file: Path
    data: dict[str, Any] = field(default_factory=dict)
    parsed: yaml12.Parsed = field(default_factory=yaml12.Parsed)
    has_frontmatter: bool = False
    # Without the blank lines around it.
    body: str = ""
    body_line: int = 1

    def at(self, *keys: str | int) -> Place:
        """The place of a key or, if it is absent, of what should hold it."""
        while keys and keys not in self.parsed.lines:
            keys = keys[:-1]
        return Place(self.file, self.parsed.lines.get(keys, 1))

    def at_body(self) -> Place:
        return Place(self.file, self.body_line)

    def get(self, keys: Keys) -> Any:
        value: Any = self.data
        for key in keys:
            value = value[key]
        return value

    def with_copy_of(self, keys: Keys) -> "Document":
        """A document in which the value at `keys` can be changed. All beside it is shared with this one."""
        data = copy(self.data)
        parent: Any = data
        for key in keys[:-1]:
            parent[key] = copy(parent[key])
            parent = parent[key]
        parent[keys[-1]] = deepcopy(parent[keys[-1]])
        return replace(self, data=data)

    def rename(self, keys: Keys, old: str, new: str) -> None:
        mapping = self.get(keys)
        mapping[new] = mapping.pop(old)
        self.parsed.lines[*keys, new] = self.at(*keys, old).line or 1


def parse_yaml(file: Path, text: str, problems: Problems, first_line: int = 1) -> Document:
    parsed = yaml12.parse(text, first_line)
    if not isinstance(parsed.value, dict | None):
        found = "a list" if isinstance(parsed.value, list) else "a single value"
        fix = "Write one `key: value` on each line, with a space after the colon."
        error = UnusableFile(f"The YAML is {found}, where keys are expected.", fix, first_line)
        raise yaml12.no_break_space_error(text, first_line) or error
    for line, message, fix in parsed.warnings:
        problems.warning(Place(file, line), message, fix)
    return Document(file, parsed.value or {}, parsed)


def parse_markdown(file: Path, text: str, problems: Problems) -> Document:
    stripped = text.lstrip()
    if not _FRONTMATTER.detect(stripped) or stripped.startswith("----"):
        return _with_body(Document(file), text, 1)
    line = text.count("\n", 0, len(text) - len(stripped)) + 1
    try:
        header, body = _FRONTMATTER.split(stripped)
    except ValueError as error:
        raise UnusableFile("The frontmatter is never closed.", "Add a line of `---` below its keys.", line) from error
    if stripped != text:
        message = "There is blank space before the frontmatter, so `claude plugin eval` would not see it."
        problems.note(Place(file, 1), message, "Start the file with `---`.")
    document = parse_yaml(file, header, problems, line)
    document.has_frontmatter = True
    return _with_body(document, body, line + header.count("\n"))


def _with_body(document: Document, text: str, line: int) -> Document:
    lines = text.split("\n")
    filled = [index for index, content in enumerate(lines) if content.strip()]
    document.body = "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""
    document.body_line = line + (filled[0] if filled else 0)
    return document


def validate(
    model: type[Model],
    document: Document,
    problems: Problems,
    keys: Keys = (),
    *,
    unknown: Literal["error", "warning"] = "error",
    advice: Mapping[str, str] | None = None,
) -> Model | None:
    """Reports each faulty key, and gives the model without those keys. None if a required key is missing or faulty.

    `advice` is the fix for unknown keys that belong somewhere else.
    """
    repairer = _Repairer(model, document, problems, keys, unknown, advice or {})
    while True:
        try:
            return model.model_validate(document.get(keys), strict=True)
        except ValidationError as error:
            if not repairer.repair(error.errors(include_url=False)):
                return None


class _Repairer:
    """Reports validation errors, and changes the document so that the rest of it can be validated."""

    def __init__(
        self,
        model: type[BaseModel],
        document: Document,
        problems: Problems,
        keys: Keys,
        unknown: str,
        advice: Mapping[str, str],
    ) -> None:
        self.model, self.document, self.problems, self.keys, self.advice = model, document, problems, keys, advice
        self.report_unknown = problems.error if unknown == "error" else problems.warning
        self.dropped: set[Keys] = set()

    def repair(self, errors: list[ErrorDetails]) -> bool:
        """Corrects or drops each faulty key. False once a required one is absent."""
        if len(errors) > limits.FAULTY_VALUES:
            message = f"Over {limits.FAULTY_VALUES} keys or values here are not what the format expects."
            self.problems.error(self.document.at(*self.keys), message, "Check that this is the file you meant.")
            return False
        by_keys: dict[Keys, ErrorDetails] = {}
        for error in errors:
            by_keys.setdefault(self.keys_of(error), error)
        # Each branch of a union complains. The one that got furthest is the one that was meant.
        passed_through = {keys[:length] for keys in by_keys for length in range(len(keys))}
        faults = {keys: error for keys, error in by_keys.items() if keys not in passed_through}
        missing = [keys for keys, error in faults.items() if error["type"] == "missing"]
        drops = [keys for keys, error in faults.items() if keys not in missing and not self.repair_value(keys, error)]
        for keys in reversed(drops):
            del self.document.get(keys[:-1])[keys[-1]]
            self.dropped.add(keys)
        for keys in missing:
            if keys not in self.dropped:
                self.problems.error(self.document.at(*keys), f"{quoted(keys[-1])} is missing.", "Add it.")
        return not missing

    def keys_of(self, error: ErrorDetails) -> Keys:
        """The error's location without the names of union branches."""
        keys, value = self.keys, self.document.get(self.keys)
        for part in error["loc"]:
            if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
                keys = (*keys, part)
                value = self.document.get(keys)
        return (*keys, error["loc"][-1]) if error["type"] == "missing" else keys

    def repair_value(self, keys: Keys, error: ErrorDetails) -> bool:
        """True if the value was corrected, and False if it has to go."""
        place, value = self.document.at(*keys), self.document.get(keys)
        label = quoted(next(key for key in reversed(keys) if isinstance(key, str)))
        if error["type"] == "extra_forbidden":
            self.explain_unknown(keys)
        elif value is None:
            if self.is_required(keys):
                self.problems.error(place, f"{label} has no value.", "Give it one. Quote a value that starts with `#`.")
            else:
                self.problems.incompatible(place, f"{label} has no value and is left out", "Give it one, or remove it.")
        elif (meant := self.intended_value(keys, error["type"], value)) is not None:
            self.document.get(keys[:-1])[keys[-1]] = meant
            written = quoted(json.dumps(meant, ensure_ascii=False))
            self.problems.incompatible(place, f"{label} is read as {written}", f"Write it as {written}.")
            return True
        else:
            self.problems.error(place, *_wrong_value(label, value, error))
        return False

    def intended_value(self, keys: Keys, kind: str, value: Any) -> Any:
        spelling = value if isinstance(value, str) else self.document.parsed.spellings.get(keys)
        if spelling is None or isinstance(value, list | dict):
            return None
        if kind == "string_type":
            return spelling
        if kind == "bool_type":
            return _BOOLEANS.get(spelling.strip().lower())
        if kind == "list_type" and keys[-1] not in ("graders", "rules") and keys[:-1] != ("by_tag",):
            return [spelling] if keys[-1] in _UNSPLIT else split_words(spelling)
        if kind in ("int_type", "float_type") and isinstance(value, str):
            number = yaml12.scalar(value.strip())
            return number if type(number) in (int, float) else None
        return None

    def fields_beside(self, keys: Keys) -> dict[str, Any]:
        model = self.model
        for key in keys[len(self.keys) : -1]:
            if isinstance(key, str):
                info = model.model_fields.get(key)
                inner = info and next(_models_in(info.annotation), None)
                if inner is None:
                    return {}
                model = inner
        return {info.alias or name: info for name, info in model.model_fields.items() if not info.exclude}

    def is_required(self, keys: Keys) -> bool:
        info = self.fields_beside(keys).get(str(keys[-1]))
        return info is not None and info.is_required()

    def explain_unknown(self, keys: Keys) -> None:
        key, valid = str(keys[-1]), self.fields_beside(keys)
        hint = "" if key in self.advice else did_you_mean(key, valid)
        fix = self.advice.get(key) or f"{'Rename' if hint else 'Remove'} it. The keys here are {quoted_list(valid)}."
        self.report_unknown(self.document.at(*keys), f"{quoted(key)} is not a key here.{hint}", fix)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _wrong_value(label: str, value: Any, error: ErrorDetails) -> tuple[str, str]:
    context = error.get("ctx", {})
    expected = _EXPECTED.get(error["type"], "valid").format(**context).replace("'", "`")
    shapes: dict[type, str] = {list: "a list", dict: "a mapping"}
    found = "empty" if value == "" else shapes.get(type(value)) or quoted(value)
    hint = did_you_mean(value, re.findall("'(.*?)'", context.get("expected", "")))
    if error["type"] == "string_type":
        return f"{label} must be text, and YAML reads it as {found}.", "Put the value in single quotes."
    return f"{label} cannot be {found}.{hint}", f"Make it {expected}."
