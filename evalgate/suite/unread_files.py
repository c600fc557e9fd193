"""Reports files that look like part of a suite but would not be read, so that no case or grader is silently lost."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.graders.registry import GRADER_TYPES
from evalgate.suite import layout
from evalgate.suite.files import Entries, is_folder, read_text, readable_entries, real
from evalgate.suite.problems import Place, Problems, did_you_mean
from evalgate.text import quoted

_RULES_NAME = re.compile(r"\.?eval[-_]?gate\.(ya?ml|toml)", re.IGNORECASE)
_GRADER_FILE = re.compile(rf"\A\s*---\s*\n(?:(?!---).*\n)*?type:\s*[\"']?({'|'.join(GRADER_TYPES)})\b")
_LISTS_GRADERS = re.compile(r"""^(graders|by_tag|\s*"graders")\s*:""", re.MULTILINE)
_LISTS_QUERIES = re.compile(r"^queries\s*:", re.MULTILINE)
_DATA_SUFFIXES = (".yaml", ".yml", ".json")
_MOCKS_NAME = re.compile(r"[._]?(mcp[-_])?mocks?", re.IGNORECASE)
_SHARED = layout.SHARED_GRADERS_FILE
_SCAFFOLD_NAMES = ("scaffold.sh", "setup.sh")
# What is in these may well look like a suite.
_NOT_SEARCHED = frozenset({"graders", "mocks", "fixtures", layout.DEFAULT_EVAL_DIR, *layout.NEVER_CASES})


def rules_files(entries: Entries) -> list[Path]:
    """What looks like an evalgate.yaml in a folder."""
    return [Path(entry) for name, entry in entries.items() if _RULES_NAME.fullmatch(name)]


def check_group(shown: Path, entries: Entries, problems: Problems) -> None:
    """For an eval directory, or a folder in one that is no case."""
    if "graders" in entries and any(name.endswith(".md") for name in readable_entries(entries["graders"].path)):
        message = "This folder has graders but no prompt.md or case.yaml, so it is not a case."
        fix = f"Add prompt.md, or give the prompt's file that name. To share graders, list them in {_SHARED}."
        problems.warning(Place(shown), message, fix)
    elif stray := layout.case_files(entries).get(layout.PROMPT_FILE):
        message = f"`{stray.name}` is not read as a case."
        problems.warning(Place(shown / stray.name), message, "Rename it to prompt.md and add graders.")
    for name, entry in entries.items():
        is_data = name.lower().endswith(_DATA_SUFFIXES) and name not in layout.SHARED_GRADERS_SPELLINGS
        if is_data and _holds(entry, _LISTS_GRADERS, unless='"schemaVersion"'):
            message = "This file lists graders, but it is not read: a case is a folder with a case.yaml or a prompt.md."
            problems.warning(Place(shown / name), message, f"Move it to <case>/case.yaml, or share them as {_SHARED}.")
    _check_mocks_folder(shown, entries, problems)


def check_misplaced_routing(shown: Path, entries: Entries, problems: Problems) -> None:
    """For a folder below an eval directory."""
    for name, entry in entries.items():
        if layout.is_routing_file(name) and _holds(entry, _LISTS_QUERIES):
            message = f"These queries do not run: {layout.ROUTING_FILE} is read only at the top of the suite."
            problems.warning(Place(shown / name), message, "Move them there.")


def check_case(shown: Path, entries: Entries, used: Sequence[Path], problems: Problems) -> None:
    """`used` holds the real paths of what the case names: its fixtures, script and history."""
    read = {entry.name for entry in layout.case_files(entries).values()}
    others = {name: entry for name, entry in entries.items() if name not in read}
    if "graders" in others and not is_folder(others["graders"]):
        problems.error(Place(shown / "graders"), "`graders` is not a folder.", "Make it a folder of .md files.")
    others = {
        name: entry for name, entry in others.items() if name not in _NOT_SEARCHED and real(entry.path) not in used
    }
    for name, entry in others.items():
        place = Place(shown / name)
        if is_folder(entry):
            _check_subfolder(shown / name, entry, used, problems)
        elif layout.case_files({name: entry}):
            problems.error(place, "The case has two files of this name, and this one is not read.", "Merge the two.")
        elif _is_grader(entry):
            fix = "Put each grader in graders/<name>.md, or under `graders` in case.yaml."
            problems.error(place, "This file is not read, so it grades nothing.", fix)
        elif name in _SCAFFOLD_NAMES and not any(path.suffix == ".sh" for path in used):
            message = "This script does not run, as the case names no `scaffold_script`."
            problems.warning(place, message, f"Put `context: {{scaffold_script: {name}}}` in case.yaml.")
    _check_mocks_folder(shown, others, problems)


def _check_subfolder(shown: Path, entry: os.DirEntry[str], used: Sequence[Path], problems: Problems) -> None:
    inside = readable_entries(entry.path)
    nested = list(_cases_below(Path(entry), used)) if not entry.is_symlink() else []
    for case in nested:
        message = "This case is inside another case, so it would not run."
        fix = "Move it beside the outer case. If it is only a fixture, put it in a folder called `fixtures`."
        problems.error(Place(shown / case.relative_to(entry.path)), message, fix)
    if not nested and any(map(_is_grader, inside.values())):
        # Under another name it may be a fixture, or hold graders that are switched off.
        report = (
            problems.error if did_you_mean(shown.name, ["graders"]) and shown.name[0].isalpha() else problems.warning
        )
        report(Place(shown), f"The graders in {quoted(shown.name)} are not read.", "Move them to graders/.")


def _cases_below(top: Path, used: Sequence[Path]) -> Iterator[Path]:
    pending = [(top, 0)]
    while pending:
        folder, depth = pending.pop()
        entries = readable_entries(folder)
        if folder in used or depth > limits.FOLDER_DEPTH or layout.may_be_plugin(entries):
            continue
        files = layout.case_files(entries)
        if files and ("graders" in entries or any(_holds(file, _LISTS_GRADERS) for file in files.values())):
            yield folder
        elif not layout.is_virtualenv(entries):
            pending += [(Path(entry), depth + 1) for entry in _searched_folders(entries.values())]


def _searched_folders(entries: Iterable[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    return (entry for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED)


def _check_mocks_folder(shown: Path, entries: Entries, problems: Problems) -> None:
    for name, entry in entries.items():
        misnamed = name != "mocks" and _MOCKS_NAME.fullmatch(name) and is_folder(entry)
        if misnamed and any(Path(entry).glob("*/*.md")) and not layout.holds_cases(entry.path):
            problems.warning(Place(shown / name), f"The mocks in {quoted(name)} are not read.", "Rename it to mocks.")


def _is_grader(entry: os.DirEntry[str]) -> bool:
    stem, suffix = os.path.splitext(entry.name.lower())  # noqa: PTH122
    if suffix in _DATA_SUFFIXES:
        return stem in ("grader", "graders") or (stem in ("case", "cases") and _holds(entry, _LISTS_GRADERS))
    # A graders/ folder may link to the file.
    return suffix == ".md" and _holds(entry, _GRADER_FILE) and not _is_linked(Path(entry))


def _is_linked(file: Path) -> bool:
    graders = (entry for folder in file.parents[:2] for entry in readable_entries(folder / "graders").values())
    return any(real(entry.path) == real(file) for entry in graders)


def _holds(entry: os.DirEntry[str], pattern: re.Pattern[str], unless: str | None = None) -> bool:
    try:
        text = read_text(Path(entry))
    except UnusableFile:
        return False
    return bool(pattern.search(text)) and not (unless and unless in text)
