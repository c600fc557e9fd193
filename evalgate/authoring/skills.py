"""A plugin's skills, commands and agents, and the graders that see whether one was used."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evalgate.authoring.regex_dialect import escape
from evalgate.suite import layout
from evalgate.suite.components import Components
from evalgate.suite.documents import parse_markdown
from evalgate.suite.files import read_json_object, read_text, real
from evalgate.suite.grader_specs import ToolUsedGrader
from evalgate.suite.model import Case, Plugin
from evalgate.suite.problems import Problems, Unreadable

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


def skills_of(plugin: Plugin, root: Path) -> list[Skill]:
    """For a plugin that has loaded."""
    file = plugin.path / layout.MANIFEST
    components = Components(plugin.path, read_json_object(file, root) if file.is_file() else {}, root, Problems())
    agents = components.paths("agents", "agents")
    return [
        _skill(plugin, path, name, is_agent=any(map(path.is_relative_to, agents)))
        for path, name in dict(components.prompt_files()).items()
        if real(path).is_relative_to(root) and path.name.lower() != "readme.md"
    ]


def _skill(plugin: Plugin, file: Path, placed_name: str, *, is_agent: bool) -> Skill:
    header: dict[str, Any] = {}
    # Claude Code forgives more in this frontmatter than YAML does.
    with suppress(Unreadable):
        header = parse_markdown(file, read_text(file), Problems()).data
    kind: Kind = "skill" if file.name == "SKILL.md" else "agent" if is_agent else "command"
    names = (placed_name, header.get("name")) if kind == "command" else (header.get("name"), placed_name)
    manual = str(header.get("disable-model-invocation")).lower() in ("true", "yes", "on", "1")
    usable = dict.fromkeys(name for name in names if isinstance(name, str) and name.strip())
    return Skill(tuple(usable) or (placed_name,), kind, plugin, file, manual and kind != "agent")


def _as_regex(name: str) -> str:
    """Graders match a call's input as JSON."""
    return escape(json.dumps(name, ensure_ascii=False)[1:-1])
