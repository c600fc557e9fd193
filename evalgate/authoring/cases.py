"""A case in the making, and how it gets to disk: whole, and over nothing."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any
from unicodedata import normalize

import yaml

from evalgate.settings import Settings
from evalgate.suite import layout, yaml12
from evalgate.suite.grader_specs import Grader
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Suite

READ_ONLY_TOOLS = ("Read", "Glob", "Grep", "Skill")
RESERVED_NAMES = layout.NEVER_CASES | {"mocks", "graders"}

_SCAFFOLD = '#!/usr/bin/env bash\nset -eu\ncp -R "$(dirname "$0")/files/." .\n'


@dataclass(frozen=True)
class NewCase:
    name: str
    prompt: str
    graders: tuple[Grader, ...]
    # The frontmatter of prompt.md.
    options: Mapping[str, Any]
    # What the workspace starts with, by its path there: a file to copy, or the text itself.
    inputs: Mapping[str, Path | str] = field(default_factory=dict)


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
    if case.inputs:
        context = {"scaffold_script": "scaffold.sh"}
        files[layout.CASE_FILE] = _yaml({"schema_version": "1.1", "name": case.name, "context": context})
        files["scaffold.sh"] = _SCAFFOLD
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
    return f"---\n{_yaml(keys)}---\n" + (f"\n{body.strip()}\n" if body.strip() else "")


class _Dumper(yaml.SafeDumper):
    def text(self, text: str) -> yaml.Node:
        # PyYAML quotes by the rules of YAML 1.1, and suites are read by those of 1.2.
        awkward = "---" in text or not text.isprintable() or not isinstance(yaml12.scalar(text), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if awkward else None)

    def items(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)


def _yaml(keys: Mapping[str, Any]) -> str:
    text = yaml.dump(dict(keys), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    # `claude plugin eval` ends the frontmatter at three dashes, even inside a value.
    return text.replace("---", r"--\x2d")
