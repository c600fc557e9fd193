"""Adds queries to a suite's routing.yaml. What is in the file stays as it is, comments included."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any

from evalgate.authoring.cases import as_yaml, rewrite
from evalgate.authoring.project import Project
from evalgate.errors import UnusableFile, UserError
from evalgate.formats import yaml12
from evalgate.suite import layout
from evalgate.suite.files import confine, read_text, readable_entries
from evalgate.suite.scripts import as_list


@dataclass(frozen=True)
class NewQuery:
    """A query that has not been written yet. With neither skills nor `not_skill`, no skill should take it."""

    prompt: str
    skills: tuple[str, ...] = ()
    not_skill: str | None = None

    def keys(self) -> dict[str, Any]:
        if self.not_skill:
            return {"prompt": self.prompt, "not_skill": self.not_skill}
        return {"prompt": self.prompt, "skill": list(self.skills) if self.skills[1:] else next(iter(self.skills), None)}


class RoutingFile:
    """A project's routing.yaml, which may not exist yet. Raises UserError for one that cannot be added to."""

    def __init__(self, project: Project) -> None:
        name = next(filter(layout.is_routing_file, readable_entries(project.eval_dir)), None)
        self.path: Path = project.eval_dir / (name or layout.ROUTING_FILE)
        try:
            self._parsed = yaml12.parse(read_text(confine(self.path, project.root)) if name else "")
        except UnusableFile as error:
            raise UserError(f"{self.path}:{error.line or 1}: {error} {error.fix}") from error
        self._text = self.path.read_bytes().decode() if name else ""
        self._keys = self._parsed.value or {}
        if not isinstance(self._keys, dict) or not isinstance(self._keys.get("queries") or [], list):
            raise UserError(f"{self.path} holds no list of `queries`. `evalgate validate` says what to correct.")
        self.entries: list[Any] = self._keys.get("queries") or []

    def prompts(self) -> set[str]:
        return {str(entry.get("prompt")).strip() for entry in self.entries if isinstance(entry, dict)}

    def expected_skills(self) -> set[str]:
        """The names under `skill` in all queries, as they are written."""
        values = (entry.get("skill") for entry in self.entries if isinstance(entry, dict))
        return {str(name) for value in values for name in as_list(value) if name}

    def add(self, queries: Sequence[NewQuery]) -> int:
        """Returns how many were not there yet. Call it once."""
        new = [query.keys() for query in dict.fromkeys(queries) if query.keys() not in self.entries]
        if not new:
            return 0
        text = self._with_items("".join(f"- {indent(as_yaml(keys), '  ').lstrip()}" for keys in new))
        try:
            is_exact = yaml12.parse(text.removeprefix("\ufeff")).value == self._keys | {"queries": self.entries + new}
        except UnusableFile:
            is_exact = False
        if not is_exact:
            raise UserError(f"Nothing can be added to {self.path}. Write each of its `queries` as an item after `- `.")
        rewrite(self.path, text)
        return len(new)

    def _with_items(self, items: str) -> str:
        ending, places = "\r\n" if "\r\n" in self._text else "\n", self._parsed.lines
        lines = self._text.removesuffix(ending).split(ending) if self._text else []
        start = places.get(("queries",))
        if start is None:
            start = len(lines := [*lines, "queries:"])
        elif not self.entries:
            lines[start - 1] = re.sub(r"\s*\[\s*\]", "", lines[start - 1], count=1)
        end = min((line - 1 for keys, line in places.items() if len(keys) == 1 and line > start), default=len(lines))
        # Blank lines and comments above the next key belong to that key.
        while end > start and (not lines[end - 1].strip() or lines[end - 1].startswith("#")):
            end -= 1
        margin = next((found[1] for line in lines[start:end] if (found := re.match(r"( *)-(\s|$)", line))), "  ")
        lines[end:end] = indent(items, margin).removesuffix("\n").split("\n")
        return ending.join(lines) + ending
