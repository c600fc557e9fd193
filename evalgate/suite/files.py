"""Reads a suite's files and follows its paths, within the limits and never past a boundary."""

import json
import os
import stat
from pathlib import Path
from typing import Any, Literal

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.suite.problems import did_you_mean
from evalgate.text import quoted

Entries = dict[str, os.DirEntry[str]]


def entries_of(folder: Path | str) -> Entries:
    """A folder's entries by name, sorted as JavaScript sorts. Empty if the path is missing or is not a folder."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in sorted(entries, key=_code_units)}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def readable_entries(folder: Path | str) -> Entries:
    """For walks through a whole repository, where another user's folder is no fault of the suite."""
    try:
        return entries_of(folder)
    except PermissionError:
        return {}


def _code_units(entry: os.DirEntry[str]) -> bytes:
    return entry.name.encode("utf-16-be", "surrogatepass")


def is_folder(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir raises on a link that loops.
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def real(path: Path | str) -> Path:
    # Path.resolve raises on a link that loops.
    return Path(os.path.realpath(path))


def confine(path: Path, boundary: Path) -> Path:
    """The real path. Raises UnusableFile if it is outside the boundary."""
    resolved = real(path)
    if not resolved.is_relative_to(boundary):
        raise UnusableFile(
            f"{quoted(path.name)} leads outside {quoted(boundary.name)}.",
            "Move it inside, or give a folder that holds both as the target.",
        )
    return resolved


def follow(entry: os.DirEntry[str], boundary: Path) -> Path:
    """The real path of an entry of a real folder."""
    return confine(Path(entry.path), boundary) if entry.is_symlink() else Path(entry.path)


def locate(written: str, start: Path, boundary: Path, kind: Literal["file", "folder"]) -> Path:
    """The real file or folder that a path written in a suite names."""
    try:
        path = confine(Path(os.path.normpath(start / written)), boundary)
        if path.is_file() if kind == "file" else path.is_dir():
            return path
        beside = entries_of(path.parent) if path != boundary else {}
    except (OSError, ValueError) as error:
        raise UnusableFile(f"{quoted(written)} is not a usable path.", "Correct the path.") from error
    hint = did_you_mean(path.name, beside.keys() - {path.name})
    fix = "Write it with forward slashes." if "\\" in written else "Create it, or correct the path."
    raise UnusableFile(f"There is no {kind} {quoted(written)} in {quoted(start.name)}.{hint}", fix)


def read_text(file: Path, limit: int = limits.DEFINITION_BYTES) -> str:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFile("This is not a regular file.", "Replace it with a text file.")
        if status.st_size > limit:
            raise UnusableFile(f"The file is over the limit of {limit // limits.MEGABYTE} MB.", "Make it smaller.")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnusableFile("The file is not UTF-8 text.", "Save it as UTF-8.", line) from error
    except OSError as error:
        fix = "Check its permissions and, if it is a link, where it leads."
        raise UnusableFile(f"The file cannot be read: {error.strerror}.", fix) from error
    if "\0" in text:
        raise UnusableFile("The file holds NUL bytes, as UTF-16 and binary files do.", "Save it as UTF-8.", 1)
    return text


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        fix = "Correct it. JSON needs double quotes, and allows no comments or trailing commas."
        raise UnusableFile(f"This is not valid JSON: {error.msg}.", fix, error.lineno) from error
    except (RecursionError, ValueError) as error:
        raise UnusableFile("The JSON is nested too deeply or holds too long a number.", "Simplify it.") from error


def read_json_object(file: Path, boundary: Path) -> dict[str, Any]:
    value = parse_json(read_text(confine(file, boundary)))
    if not isinstance(value, dict):
        raise UnusableFile("The file must hold one JSON object.", "Write it as {...}.", 1)
    return value
