"""Reads a case's graders, from case.yaml's list, from graders/*.md and from those that it shares."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from evalgate.errors import UnusableFile
from evalgate.formats.yaml12 import Keys
from evalgate.graders.registry import GRADER_TYPES, Grader, JsonSchemaGrader
from evalgate.suite.discovery import CaseFolder
from evalgate.suite.documents import Document, parse_markdown, parse_yaml, validate
from evalgate.suite.files import entries_of, follow, is_folder, locate, read_json_object, read_text
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.suite.table import Row, columns_in
from evalgate.text import quoted


@dataclass(frozen=True)
class DeclaredGrader:
    """A grader, with the file and lines that it was declared in."""

    grader: Grader
    document: Document
    keys: Keys

    def at(self, *keys: str) -> Place:
        return self.document.at(*self.keys, *keys)


def read_graders(
    folder: CaseFolder, case_yaml: Document | None, boundary: Path, problems: Problems
) -> list[DeclaredGrader]:
    found: list[DeclaredGrader | None] = []
    read = partial(_read, problems=problems, boundary=boundary, start=folder.path)
    if case_yaml:
        found += [read(case_yaml, ("graders", n)) for n in range(len(case_yaml.data.get("graders", ())))]
    found += [read(document, (), row=folder.row) for document in _documents(folder, boundary, problems)]
    graders = [declared for declared in found if declared]
    seen: set[str] = set()
    for declared in graders:
        if (name := declared.grader.name) in seen:
            problems.error(declared.at("name"), f"Two graders are called {quoted(name)}.", "Rename one.")
        seen.add(name)
    return graders + [one for one in _shared(folder, boundary, problems) if one.grader.name not in seen]


def _shared(folder: CaseFolder, boundary: Path, problems: Problems) -> list[DeclaredGrader]:
    """Of two with one name, a group's replaces the suite's, and a tag's replaces the one for every case."""
    shared: dict[str, DeclaredGrader] = {}
    lists: set[tuple[object, ...]] = set()
    for document, keys in folder.shared_graders:
        if not folder.row and (column := next(columns_in(document.get(keys)), None)):
            message = f"This grader uses the column {quoted(column)}, but it also goes to a case with no `rows`."
            problems.error(document.at(*keys), message, "Share it by a tag that only cases with such a table have.")
            continue
        # Reading repairs a grader in place, and other cases are yet to read this one.
        own, start = document.with_copy_of(keys), document.file.parent
        if one := _read(own, keys, problems=problems, boundary=boundary, start=start, row=folder.row):
            if (listed := (document.file, keys[:-1], one.grader.name)) in lists:
                problems.error(one.at("name"), f"Two graders are called {quoted(one.grader.name)}.", "Rename one.")
            lists.add(listed)
            shared[one.grader.name] = one
    return list(shared.values())


def _documents(folder: CaseFolder, boundary: Path, problems: Problems) -> Iterator[Document]:
    if "graders" not in folder.entries:
        return
    shown = folder.shown / "graders"
    try:
        entries = entries_of(follow(folder.entries["graders"], boundary))
    except UnusableFile as error:
        problems.unreadable(Place(shown), error)
        return
    for name, entry in entries.items():
        try:
            if document := _document(entry, shown / name, boundary, problems):
                yield document
        except UnusableFile as error:
            problems.unreadable(Place(shown / name), error)


def _document(entry: os.DirEntry[str], file: Path, boundary: Path, problems: Problems) -> Document | None:
    name = entry.name
    # macOS leaves a binary ._ twin of each file in archives and on foreign disks.
    if name.startswith("._") or name.lower() == "readme.txt":
        return None
    if not name.endswith(".md") or is_folder(entry):
        if name.lower().endswith((".md", ".markdown", ".txt", ".yaml", ".yml")) or _hides_graders(entry):
            message = "This is not read: a grader is a file in graders/ whose name ends in `.md`."
            problems.warning(Place(file), message, "If it is meant to grade, rename or move it.")
        return None
    document = parse_markdown(file, read_text(follow(entry, boundary)), problems)
    if document.has_frontmatter:
        document.data.setdefault("name", name.removesuffix(".md"))
        return document
    if name.lower() != "readme.md":
        fix = "If it is a rubric, start it with the three lines `---`, `type: llm` and `---`."
        problems.warning(Place(file, 1), "This file has no frontmatter, so it is not a grader.", fix)
    return None


def _hides_graders(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and any(name.endswith(".md") for name in entries_of(entry.path))


def _read(
    document: Document, keys: Keys, *, problems: Problems, boundary: Path, start: Path, row: Row | None = None
) -> DeclaredGrader | None:
    """Files that it names are relative to `start`. A `row` is filled into it."""
    data, place = document.get(keys), document.at(*keys)
    if not isinstance(data, dict):
        problems.error(place, "A grader is a mapping of keys to values.", "Give it `name`, `type` and its options.")
        return None
    kind = data.get("type")
    if not isinstance(kind, str) or kind not in GRADER_TYPES:
        message = f"{quoted(kind)} is not a type of grader.{did_you_mean(kind, GRADER_TYPES)}"
        fix = f"Set `type` to one of {quoted_list(GRADER_TYPES)}."
        problems.error(document.at(*keys, "type"), message if kind else "The grader has no `type`.", fix)
        return None
    spec = GRADER_TYPES[kind]
    if document.body and spec.body_key:
        _take_body(document, spec.body_key, problems, is_rubric=spec.calls_a_judge)
    if row:
        document = row.fill(document, problems, keys)
        data = document.get(keys)
    if spec is JsonSchemaGrader and isinstance(data.get("schema"), str):
        data["schema"] = _schema(data["schema"], document.at(*keys, "schema"), start, boundary, problems)
    for alias, key in spec.key_aliases.items():
        if alias in data and key not in data:
            document.rename(keys, alias, key)
    for key in data.keys() & {"file", "line"}:
        problems.error(document.at(*keys, key), f"{quoted(key)} is not a key here.", "Remove it.")
    data.update(file=place.file, line=place.line)
    if kind in ("file_changed", "json_schema"):
        problems.incompatible(document.at(*keys, "type"), f"{quoted(kind)} is evalgate's own", "Run it with evalgate.")
    grader = validate(spec, document, problems, keys, advice=spec.key_advice)
    return DeclaredGrader(cast(Grader, grader), document, keys) if grader else None


def _schema(written: str, place: Place, start: Path, boundary: Path, problems: Problems) -> dict[str, Any]:
    """From the name of a file, or from JSON or YAML that is written out, as in a grader's body."""
    assert place.file
    try:
        if re.search(r"^\s*\{|\n|: ", written):
            text = re.sub(r"\A```\w*$|^```\Z", "", written.strip(), flags=re.MULTILINE)
            return parse_yaml(place.file, text, problems, place.line or 1).data
        place = Place(file := locate(written, start, boundary, "file"))
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        return parse_yaml(file, read_text(file), problems).data if is_yaml else read_json_object(file, boundary)
    except UnusableFile as error:
        problems.unreadable(place, error)
        return {}


def _take_body(document: Document, key: str, problems: Problems, *, is_rubric: bool) -> None:
    if document.data.get(key) is None:
        document.data[key] = document.body.strip()
        document.parsed.lines[key,] = document.body_line
    else:
        report = problems.warning if is_rubric else problems.note
        report(document.at_body(), f"The body is not used, because {quoted(key)} is set.", "Keep only one of them.")
