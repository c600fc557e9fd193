"""Turns an assertion of an evals file into a grader that checks the same thing, or says why there is none."""

import re
import shlex
from collections.abc import Collection, Iterator
from typing import Any

from evalgate.authoring import regex_dialect
from evalgate.authoring.eval_files import Fields, snake_case
from evalgate.errors import UnusableFile
from evalgate.formats.globs import glob_error, matching
from evalgate.graders.registry import (
    CommandGrader,
    FileExistsGrader,
    FileTarget,
    Grader,
    LlmGrader,
    RegexGrader,
    ToolUsedGrader,
)
from evalgate.suite.problems import quoted_list
from evalgate.text import quoted

_TYPE_KEYS = ("type", "kind", "check_type", "assertion_type", "check")
_STATEMENT_KEYS = ("text", "description", "assertion", "check", "statement", "expectation", "criterion", "criteria")
_REGEX_KEYS = ("pattern", "patterns", "regex")
_VALUE_KEYS = ("value", "values", "expected", "phrase", "phrases", "substring", "keyword", "keywords", "needle")
_PATH_KEYS = ("path", "file", "file_path", "filename", "glob")
_OPERAND_KEYS = (*_REGEX_KEYS, *_VALUE_KEYS, *_PATH_KEYS, "command", "cmd", "run", "tool", "tool_name")
# These say nothing of what is checked.
_REMARK_KEYS = (
    *("category", "dimension", "group", "level", "tags", "severity", "priority", "critical", "required"),
    *("note", "notes", "comment", "reason", "rationale", "why", "message", "passed", "evidence"),
)

# A type such as `output_does_not_contain` is read word by word.
_NEGATIONS = frozenset({"not", "no", "none", "never", "absent", "excludes", "negative", "forbidden"})
_REPLY = frozenset({"output", "response", "reply", "answer", "stdout", "content", "text", "last_message"})
_FILLERS = _REPLY | {"must", "should", "does", "is", "of", "string", "phrase", "url", "present"}
_OPERATIONS = {
    operation: re.compile(words)
    for operation, words in {
        "contains": "(file )?(i?contains?|includes?|substring|keywords?)( any| all)?",
        "regex": "(file )?((contains?|match(es)?) )?(regexp?|pattern)( match(es)?)?( any| all)?|(file )?match(es)?",
        "equals": "(file )?(equals?|exact( match)?)",
        "starts": "(file )?starts ?with",
        "ends": "(file )?ends ?with",
        "file": "files? (exists?|created|matches glob)|file",
        "folder": "(dir|directory|folder) exists",
        "command": "command( succeeds| passes)?",
        "tool": "tool (used|called|use|call)|(uses|calls) tool",
        "judge": "(llm|model)( rubric| judge| graded)?|judge|rubric|semantic|qualitative",
    }.items()
}
_ANCHORED = {"equals": r"^\s*{}\s*$", "starts": r"^\s*{}", "ends": r"{}\s*$"}
_BY_HAND = "Remove it, and write a grader for it yourself."


def split(assertion: Any) -> Iterator[Any]:
    """An object with neither a type nor a statement holds several, as {"contains": ..., "tone": "It is kind."} does."""
    if not isinstance(assertion, dict) or Fields(assertion).has(*_TYPE_KEYS, *_STATEMENT_KEYS, *_OPERAND_KEYS, "name"):
        yield assertion
    elif all(_is_sentence(value) and not _Type(key).operation for key, value in assertion.items()):
        yield from (f"{key}: {value}" for key, value in assertion.items())
    elif all(_Type(key).operation for key in assertion):
        yield from ({key: value} for key, value in assertion.items())
    else:
        yield assertion


def to_grader(assertion: Any, inputs: Collection[str], notes: list[str]) -> Grader:
    """The grader's name is a label, not yet fit for a file. Adds to `notes` what the author should check."""
    if isinstance(assertion, str):
        return _judge(assertion, assertion)
    if not isinstance(assertion, dict):
        raise UnusableFile("It is neither a sentence nor an object.", "Write it as a sentence.")
    return _Assertion(assertion, inputs, notes).grader()


def _judge(name: str, criteria: str, file: FileTarget | None = None) -> LlmGrader:
    """Statements are about what was done as well as what was said, so the judge gets the whole trace."""
    return LlmGrader(name=name, criteria=criteria.strip(), focus=file or "trace")


def _is_sentence(value: Any) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[!-~]*", value.strip())


class _Type:
    """An assertion's type, read as an operation that may be negated."""

    def __init__(self, written: str) -> None:
        self.written = written
        words = snake_case(written).split("_")
        self.negated = not _NEGATIONS.isdisjoint(words)
        self.words = [word for word in words if word not in _NEGATIONS | _FILLERS]
        if not self.words and {"absent", "excludes", "present"} & set(words):
            self.words = ["contains"]
        self.operation = next((name for name, form in _OPERATIONS.items() if form.fullmatch(" ".join(self.words))), "")


class _Assertion:
    """An assertion that is written as an object. Making its grader uses up its keys."""

    def __init__(self, data: dict[str, Any], inputs: Collection[str], notes: list[str]) -> None:
        self.inputs, self.notes = inputs, notes
        self.fields = fields = Fields(data)
        type_keys = [key for key in _TYPE_KEYS if key != "check" or not _is_sentence(fields.peek(key))]
        self.type = _Type(fields.take(str, *type_keys) or "")
        self.label = fields.take(str, "name", "label", "title") or ""
        self.id = fields.take(str, "id") or ""
        self.statements = {key: text for key in _STATEMENT_KEYS if (text := "\n".join(fields.take_texts(key)).strip())}
        if not self.type.written:
            self._take_type_from_key()
        self.negated = self.type.negated
        self._take_negation()

    def _take_type_from_key(self) -> None:
        """As in {"not_contains": "sorry"} and {"description": ..., "pattern": ...}."""
        keys = (key for key in self.fields.unread() if key not in (*_PATH_KEYS, "model"))
        if key := next((key for key in keys if _Type(key).operation), None):
            self.type = _Type(key)
            if not self.fields.has("value"):
                self.fields.put("value", self.fields.take_all(snake_case(key))[key])

    def _take_negation(self) -> None:
        denied = self.fields.take(bool, "negate", "negated", "invert", "not")
        expected = ["expected"] if isinstance(self.fields.peek("expected"), bool) else []
        wanted = self.fields.take(bool, *expected, "should_match", "should_exist", "exists")
        if denied or wanted is False:
            if self.negated:
                raise UnusableFile("It is negated twice, by its type and by a key.", "Keep the one that you mean.")
            self.negated = True

    def grader(self) -> Grader:
        fields, operation = self.fields, self.type.operation
        weight = fields.take(float, "weight")
        remarks = fields.take_all(*_REMARK_KEYS)
        self._note_unused([key for key, value in remarks.items() if value != ""])
        if operation in ("contains", "regex", *_ANCHORED) and not fields.has(*_REGEX_KEYS, *_VALUE_KEYS):
            self._take_text_as_value()
        name = self.label or next(iter(self.statements.values()), self.id)
        if operation in ("", "judge") or not self.fields.has(*_OPERAND_KEYS):
            grader = self._judged(name)
        else:
            make = {"file": self._exists, "folder": self._exists, "command": self._command, "tool": self._tool}
            grader = make.get(operation, self._regex)(name or self.type.written)
            self._refuse_unread()
        return grader if weight is None else grader.model_copy(update={"weight": weight})

    def _note_unused(self, keys: list[str]) -> None:
        self.notes += [f"The key {quoted(key)} of an assertion was not used" for key in keys]

    def _refuse_unread(self) -> None:
        """An unknown key may be the very thing to check, or change what the rest means."""
        if keys := self.fields.unread():
            raise UnusableFile(
                f"No grader can express its {quoted_list(keys)}.", "Remove that, or write a grader yourself."
            )

    def _take_text_as_value(self) -> None:
        """`text` is the statement in most files, and the thing to look for in some."""
        if key := next((key for key in ("text", "check") if key in self.statements), None):
            if _is_sentence(self.statements[key]) and "description" not in self.statements:
                message = f"Its {quoted(key)} may be the text to look for, or only a description."
                raise UnusableFile(message, "Put the text to look for under `value`, or remove the type.")
            self.notes.append(
                f"The {quoted(key)} of {quoted(self.type.written)} assertions was read as what to look for"
            )
            self.fields.put("value", self.statements.pop(key))

    def _judged(self, name: str) -> Grader:
        fields, kind = self.fields, self.type
        statements = [*filter(_is_sentence, [self.label]), *self.statements.values()]
        if kind.operation == "judge":
            statements += fields.take_texts("value", "rubric", "prompt", "question", "expected")
        elif not kind.written and _is_sentence(fields.peek("expected")):
            statements += [f"Expected: {text}" for text in fields.take_texts("expected")]
        self._take_target(_REPLY | {"trace", "transcript"})
        if kind.written and not kind.operation and fields.unread():
            raise UnusableFile(f"No grader is known to match the type {quoted(kind.written)}.", _BY_HAND)
        file = self._file()
        if kind.operation == "judge":
            self._note_unused(fields.unread())
        else:
            self._refuse_unread()
        if not statements:
            raise UnusableFile("It does not say what to check.", "Give a sentence under `text`.")
        criteria = "\n\n".join(dict.fromkeys(statements))
        if kind.negated:
            criteria += f"\n\nThe author filed this check as `{kind.written}`: it is about what must not occur."
        elif self.negated:
            criteria = f"PASS only if this is false:\n\n{criteria}"
        if kind.written and kind.operation != "judge":
            self.notes.append(f"A judge grades the {quoted(kind.written)} assertions that give only a sentence")
        return _judge(name or statements[0], criteria, file)

    def _take_target(self, understood: Collection[str]) -> None:
        if snake_case(str(self.fields.peek("target"))) in understood:
            self.fields.take_all("target")

    def _file(self) -> FileTarget | None:
        path = self.fields.take(str, *_PATH_KEYS)
        target = self.fields.peek("target")
        if path is None and isinstance(target, str) and re.search(r"\w\.\w+$", target):
            path = self.fields.take(str, "target")
        if path is None:
            return None
        if re.search(r"[*?]", path):
            raise UnusableFile(f"A grader reads one file, and {quoted(path)} is a glob.", "Name the file.")
        return FileTarget(source="file", path=_workspace_path(path))

    def _regex(self, name: str) -> Grader:
        fields, kind, file = self.fields, self.type, self._file()
        self._take_target(_REPLY | {"file"} if file else _REPLY)
        if "file" in kind.words and not file:
            raise UnusableFile("It does not say which file to look in.", "Add `path`.")
        flags = fields.take(str, "flags") or ""
        if "icontains" in kind.words or fields.take(bool, "case_sensitive") is False:
            flags += "i"
        if fields.take(bool, "ignore_case", "ignorecase", "case_insensitive"):
            flags += "i"
        said_regex = fields.take(bool, "is_regex", *(["regex"] if isinstance(fields.peek("regex"), bool) else []))
        key = next(filter(fields.has, (*_REGEX_KEYS, *_VALUE_KEYS)), "value")
        texts = fields.take_texts(key)
        if not texts or not all(texts):
            raise UnusableFile("It has no text to look for.", "Give that under `value`.")
        is_regex = (kind.operation == "regex" or key in _REGEX_KEYS) if said_regex is None else said_regex
        if is_regex and not said_regex and kind.operation != "regex" and regex_dialect.escape(texts[0]) != texts[0]:
            self.notes.append(f"The {quoted(key)} of {quoted(kind.written)} assertions was read as a regex")
        if is_regex and any(text.isascii() and re.search(r"\\[wWbB]", text) for text in texts):
            self.notes.append(r"In a grader, `\w` and `\b` count only ASCII letters, where Python's count all")
        pattern, flags = self._joined([regex_dialect.translate(text, flags, plain=not is_regex) for text in texts])
        if kind.operation in _ANCHORED:
            pattern = _ANCHORED[kind.operation].format(f"(?:{pattern})" if is_regex or texts[1:] else pattern)
        name = f"{name} {texts[0]}" if name == kind.written else name
        match = "not_contains" if self.negated else "contains"
        return RegexGrader(name=name, pattern=pattern, flags=flags, match=match, target=file or "last_message")

    def _joined(self, regexes: list[tuple[str, str]]) -> tuple[str, str]:
        """One assertion stays one grader, so that half of a list earns no half score."""
        patterns, flags = [pattern for pattern, _ in regexes], regexes[0][1]
        if len(patterns) == 1:
            return regexes[0]
        if any(other != flags or re.search(r"(?<!\\)\\[1-9]", pattern) for pattern, other in regexes):
            raise UnusableFile("Its regexes cannot be joined into one.", "Give each an assertion of its own.")
        if self.negated and "all" in self.type.words:
            message = "It may forbid each of its texts, or only all of them together."
            raise UnusableFile(message, "Use `not_contains` to forbid each.")
        if self.negated or "any" in self.type.words or self.type.operation in _ANCHORED:
            return "|".join(patterns), flags
        if "all" not in self.type.words:
            self.notes.append(f"A list in a {quoted(self.type.written)} assertion was read as needing every item")
        return "^" + "".join(rf"(?=[\s\S]*(?:{pattern}))" for pattern in patterns), flags

    def _exists(self, name: str) -> Grader:
        path = _workspace_path(self.fields.take(str, *_PATH_KEYS, "value", "pattern") or "")
        is_folder = self.type.operation == "folder" or path.endswith("/")
        glob = f"{path.rstrip('/')}/**" if is_folder else path
        if reason := glob_error(glob):
            raise UnusableFile(f"{quoted(path)} can match no file of the workspace: {reason}.", "Correct the path.")
        if not matching(glob, self.inputs):
            if is_folder:
                self.notes.append("A folder counts as existing only if the run created a file in it")
            return FileExistsGrader(name=name, path=glob, exists=not self.negated)
        if re.search(r"[*?]", path):
            raise UnusableFile(f"{quoted(path)} matches an input file, and graders see only created ones.", _BY_HAND)
        # `file_exists` sees only the files that a run creates.
        return self._run(name, f"test {'! ' * self.negated}-e {shlex.quote(f'./{path}')}")

    def _command(self, name: str) -> Grader:
        command = self.fields.take(str, "command", "cmd", "run", "value") or ""
        if self.negated or not command.strip():
            raise UnusableFile("It gives no command that must succeed.", _BY_HAND)
        return self._run(name, command)

    def _run(self, name: str, command: str) -> Grader:
        self.notes.append("A `command` grader was written, which `claude plugin eval` does not have")
        return CommandGrader(name=name, run=command)

    def _tool(self, name: str) -> Grader:
        tool = self.fields.take(str, "tool", "tool_name", "value") or ""
        if not re.fullmatch(r"[A-Z][A-Za-z]+|mcp__[\w-]+", tool):
            raise UnusableFile(f"Claude Code has no tool {quoted(tool)}.", "Give its exact name, such as `Bash`.")
        if self.negated:
            return ToolUsedGrader(name=name, tool=tool, min=0, max=0, arm="both")
        return ToolUsedGrader(name=name, tool=tool)


def _workspace_path(written: str) -> str:
    if re.search(r"\{\w+\}|\$\w|<\w+>", written):
        raise UnusableFile(f"{quoted(written)} holds a placeholder.", "Give a path relative to the workspace.")
    return written.strip()
