"""Reads a case's graders, from case.yaml's list and from graders/*.md."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from evalgate.errors import UnusableFile
from evalgate.formats.yaml12 import Keys
from evalgate.graders.registry import GRADER_TYPES, Grader
from evalgate.suite.discovery import CaseFolder
from evalgate.suite.documents import Document, parse_markdown, validate
from evalgate.suite.files import entries_of, follow, is_folder, read_text
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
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
    if case_yaml:
        found += [_read(case_yaml, ("graders", n), problems) for n in range(len(case_yaml.data.get("graders", ())))]
    found += [_read(document, (), problems) for document in _documents(folder, boundary, problems)]
    graders = [declared for declared in found if declared]
    seen: set[str] = set()
    for declared in graders:
        if (name := declared.grader.name) in seen:
            problems.error(declared.at("name"), f"Two graders are called {quoted(name)}.", "Rename one.")
        seen.add(name)
    return graders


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


def _read(document: Document, keys: Keys, problems: Problems) -> DeclaredGrader | None:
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
    for alias, key in spec.key_aliases.items():
        if alias in data and key not in data:
            document.rename(keys, alias, key)
    for key in data.keys() & {"file", "line"}:
        problems.error(document.at(*keys, key), f"{quoted(key)} is not a key here.", "Remove it.")
    data.update(file=place.file, line=place.line)
    grader = validate(spec, document, problems, keys, advice=spec.key_advice)
    return DeclaredGrader(cast(Grader, grader), document, keys) if grader else None


def _take_body(document: Document, key: str, problems: Problems, *, is_rubric: bool) -> None:
    if document.data.get(key) is None:
        document.data[key] = document.body.strip()
        document.parsed.lines[key,] = document.body_line
    else:
        report = problems.warning if is_rubric else problems.note
        report(document.at_body(), f"The body is not used, because {quoted(key)} is set.", "Keep only one of them.")
