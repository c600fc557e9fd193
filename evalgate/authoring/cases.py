"""Writes a new case, as a draft or into the suite. It is written atomically, and never over existing files."""

import math
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any
from unicodedata import normalize

import yaml

from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.formats import yaml12
from evalgate.graders.registry import Grader
from evalgate.results.storage import write_atomically
from evalgate.suite import layout, routing
from evalgate.suite.files import entries_of, real
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Suite

READ_ONLY_TOOLS = ("Read", "Glob", "Grep", "Skill")
HISTORY_FILE = "history.jsonl"
RESERVED_NAMES = layout.NEVER_CASES | {"mocks", "graders", routing.NAME}

_SCAFFOLD = '#!/usr/bin/env bash\nset -eu\ncp -R "$(dirname "$0")/files/." .\n'


@dataclass(frozen=True)
class NewCase:
    """A case that has not been written to disk yet."""

    name: str
    prompt: str
    graders: tuple[Grader, ...]
    # The frontmatter of prompt.md.
    options: Mapping[str, Any]
    # What the workspace starts with, by its path there: a file to copy, or the text itself.
    inputs: Mapping[str, Path | str] = field(default_factory=dict)
    # The session that the prompt continues, as Claude Code saves one.
    history: str = ""


def slug(text: str, otherwise: str) -> str:
    """A name that is safe as a file's on every system, and holds no glob."""
    words = re.findall("[a-z0-9]+", normalize("NFKD", text).encode("ascii", "ignore").decode().lower())
    return "-".join(words)[:60].rstrip("-") or otherwise


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def free_name(name: str, is_taken: Callable[[str], bool]) -> str:
    return next(option for option in numbered(name) if option not in RESERVED_NAMES and not is_taken(option))


def write_case(case: NewCase, parent: Path) -> Path:
    """Raises FileExistsError. The case is built where no loader looks, and then moved into place."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".evalgate-", dir=parent) as staging:
        built = Path(staging, "results", case.name)
        _build(case, built)
        return move_case(built, parent / case.name)


def move_case(folder: Path, destination: Path) -> Path:
    if os.path.lexists(destination):
        raise FileExistsError(f"{destination} already exists. Choose another name.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(folder, destination))


def rewrite(path: Path, text: str) -> None:
    """Replaces one of the author's own files atomically. It keeps its permissions, and a link stays a link."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    write_atomically(path, [text.encode()])
    if mode is not None:
        path.chmod(mode)


def load_alone(case: NewCase) -> Suite:
    """What the loader makes of the case, before it goes anywhere near the author's suite."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "SKILL.md").touch()
        _build(case, Path(folder, layout.DEFAULT_EVAL_DIR, "case"))
        return load_suite(Settings(target=folder))


def case_texts(case: NewCase) -> dict[str, str]:
    """The case's files by their paths, apart from its inputs."""
    files = {layout.PROMPT_FILE: _markdown(case.options, case.prompt)}
    for grader in case.graders:
        keys = {"type": grader.type} | grader.model_dump(exclude={"name"}, exclude_defaults=True)
        body = keys.pop("criteria", "")
        files[f"graders/{grader.name}.md"] = _markdown(keys, body)
    context = {}
    if case.history:
        context["history_file"], files[HISTORY_FILE] = HISTORY_FILE, case.history
    if case.inputs:
        context["scaffold_script"], files["scaffold.sh"] = "scaffold.sh", _SCAFFOLD
    if context:
        files[layout.CASE_FILE] = as_yaml({"schema_version": "1.1", "name": case.name, "context": context})
    return files


def _build(case: NewCase, folder: Path) -> None:
    (folder / "graders").mkdir(parents=True)
    for name, text in case_texts(case).items():
        # JSON can spell half of a surrogate pair, which UTF-8 cannot.
        (folder / name).write_text(text, encoding="utf-8", errors="replace", newline="\n")
    for name, source in case.inputs.items():
        (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, Path):
            shutil.copy(source, folder / "files" / name)
        else:
            (folder / "files" / name).write_bytes(source.encode(errors="replace"))


def _markdown(keys: Mapping[str, Any], body: str) -> str:
    return f"---\n{as_yaml(keys)}---\n" + (f"\n{body.strip()}\n" if body.strip() else "")


class _Dumper(yaml.SafeDumper):
    def text(self, text: str) -> yaml.Node:
        # PyYAML quotes by the rules of YAML 1.1, and suites are read by those of 1.2.
        awkward = "---" in text or not text.isprintable() or not isinstance(yaml12.scalar(text), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if awkward else None)

    def items(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)


def as_yaml(keys: Mapping[str, Any]) -> str:
    text = yaml.dump(dict(keys), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    # `claude plugin eval` ends the frontmatter at three dashes, even inside a value.
    return text.replace("---", r"--\x2d")


@dataclass(frozen=True)
class Drafts:
    """The proposed cases that the author has not yet kept or rejected. They wait in results/drafts."""

    eval_dir: Path
    # Those of the suite's cases, wherever they lie.
    taken_names: Collection[str]

    def __post_init__(self) -> None:
        if real(self.folder) != real(self.eval_dir) / "results/drafts":
            raise UserError(f"{self.folder} lies behind a link, and drafts are kept there. Remove the link.")

    @property
    def folder(self) -> Path:
        return self.eval_dir / "results/drafts"

    def names(self) -> list[str]:
        folders = (entry for entry in entries_of(self.folder).values() if entry.is_dir(follow_symlinks=False))
        return [entry.name for entry in folders if layout.is_case(entries_of(entry.path))]

    def add(self, case: NewCase) -> None:
        write_case(replace(case, name=self._free(case.name)), self.folder)

    def rename_clashes(self) -> None:
        """The author may have used a draft's name since it was proposed."""
        for name in filter(self._is_in_suite, self.names()):
            move_case(self.folder / name, self.folder / self._free(name))

    @contextmanager
    def in_suite(self) -> Iterator[list[str]]:
        """Recordings are keyed by a case's folder, so it is tried in the place where it will stay."""
        moved: list[str] = []
        try:
            for name in self.names():
                moved.append(name)
                move_case(self.folder / name, self.eval_dir / name)
            yield moved
        finally:
            for name in moved:
                if not (self.folder / name).exists() and (self.eval_dir / name).exists():
                    move_case(self.eval_dir / name, self.folder / name)

    def accept(self, name: str) -> None:
        move_case(self.folder / name, self.eval_dir / name)
        self._tidy()

    def reject(self, name: str) -> None:
        shutil.rmtree(self.folder / name)
        self._tidy()

    def _tidy(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()

    def _is_in_suite(self, name: str) -> bool:
        return name in self.taken_names or os.path.lexists(self.eval_dir / name)

    def _free(self, name: str) -> str:
        return free_name(name, lambda option: self._is_in_suite(option) or os.path.lexists(self.folder / option))
