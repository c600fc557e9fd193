"""A plugin's skills, commands and agents, and the graders that see whether one was used."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evalgate.authoring.regex_dialect import escape
from evalgate.suite.grader_specs import ToolUsedGrader
from evalgate.suite.model import Case, Plugin

Kind = Literal["skill", "command", "agent"]


@dataclass(frozen=True)
class Skill:
    """A skill, a command or an agent."""

    # Its own name, and then any other that Claude may call it by.
    names: tuple[str, ...]
    kind: Kind = "skill"
    plugin: Plugin | None = None
    file: Path | None = None
    # Claude cannot choose it: only a slash command starts it.
    manual: bool = False

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def command(self) -> str:
        return f"/{self.plugin.name}:{self.name}" if self.plugin else f"/{self.name}"

    def is_called(self, name: str) -> bool:
        """With or without its plugin's name before it."""
        return name in self.names or (
            self.plugin is not None and name.removeprefix(f"{self.plugin.name}:") in self.names
        )

    def path_grader(self, *, should_trigger: bool) -> ToolUsedGrader:
        agent = self.kind == "agent"
        tool, key, noun = ("Agent", "subagent_type", "agent") if agent else ("Skill", "skill", "skill")
        pattern = f'"{key}":"/?([^"]*:)?({"|".join(map(_as_regex, self.names))})"'
        if should_trigger:
            return ToolUsedGrader(name=f"{noun}-fired", tool=tool, input_match=pattern, arm="with-only")
        return ToolUsedGrader(name=f"{noun}-not-fired", tool=tool, input_match=pattern, min=0, max=0, arm="both")

    def is_tested_by(self, case: Case) -> bool:
        if not self.plugin or all(plugin.path != self.plugin.path for plugin in case.plugins):
            return False
        expected = [
            grader.input_match
            for grader in case.graders
            if isinstance(grader, ToolUsedGrader) and grader.tool in ("Skill", "Agent") and grader.min != 0
        ]
        expected += re.findall(r"\A/\S+", case.prompt)
        named = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, self.names))})(?![\w:-])")
        return any(named.search(text.replace("\\", "")) for text in expected if text)


def skills_of(plugin: Plugin) -> list[Skill]:
    parts = (part for part in plugin.components if part.file.name.lower() != "readme.md")
    return [Skill(part.names, part.kind, plugin, part.file, manual=not part.automatic) for part in parts]


def _as_regex(name: str) -> str:
    """Graders match a call's input as JSON."""
    return escape(json.dumps(name, ensure_ascii=False)[1:-1])
