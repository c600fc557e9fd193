"""The folder that a suite is started in: its plugins, their skills, and where cases go."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evalgate.authoring.regex_dialect import escape
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.graders.registry import ToolUsedGrader
from evalgate.reports.problems import render_problems
from evalgate.results.document import ProblemInfo
from evalgate.suite import layout
from evalgate.suite.files import entries_of, real
from evalgate.suite.model import Case, ComponentKind, Plugin, Problem
from evalgate.suite.plugins import PluginLoader, load_together
from evalgate.suite.problems import Problems, did_you_mean, quoted_list
from evalgate.suite.project import project_among
from evalgate.suite.targets import EvalDir, resolve_target
from evalgate.text import quoted


@dataclass(frozen=True)
class Skill:
    """A skill, a command or an agent."""

    # Its own name, and then any other that Claude may call it by.
    names: tuple[str, ...]
    kind: ComponentKind = "skill"
    plugin: Plugin | None = None
    file: Path | None = None
    # Claude cannot choose it: only a slash command starts it.
    manual: bool = False
    description: str = ""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def command(self) -> str:
        return (
            f"/{self.plugin.name}:{self.name}" if self.plugin and not project_among([self.plugin]) else f"/{self.name}"
        )

    def is_called(self, name: str) -> bool:
        """With or without its plugin's name before it."""
        return name in self.names or (
            self.plugin is not None and name.removeprefix(f"{self.plugin.name}:") in self.names
        )

    def trigger_grader(self, *, should_trigger: bool) -> ToolUsedGrader:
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


@dataclass(frozen=True)
class Project:
    """The folder that `evalgate init` works in, with its plugins and the problems of loading them."""

    root: Path
    eval_dir: Path
    plugins: tuple[Plugin, ...]
    problems: tuple[Problem, ...]

    def skills(self) -> list[Skill]:
        return [skill for plugin in self.plugins for skill in skills_of(plugin)]

    def find_skill(self, name: str) -> Skill | None:
        return next((skill for skill in self.skills() if skill.is_called(name)), None)

    def short_name(self, skill: Skill) -> str:
        """As routing.yaml names it: with its plugin's name only if another plugin has a skill of that name."""
        owners = [plugin for plugin in self.plugins if skill.name in plugin.skills]
        return skill.command.removeprefix("/") if owners[1:] else skill.name

    def skill_named(self, name: str) -> Skill:
        if found := self.find_skill(name):
            return found
        known = [skill.name for skill in self.skills()]
        choices = (
            f"Name one of {quoted_list(known)} with --skill." if known else "Give the plugin's folder as the target."
        )
        raise UserError(f"{self.root} has no skill {quoted(name)}.{did_you_mean(name, known)} {choices}")

    def raise_load_errors(self, more: Iterable[ProblemInfo] = ()) -> None:
        problems = [*(ProblemInfo(**one.fields(self.root)) for one in self.problems), *more]
        if errors := [problem for problem in problems if problem.severity == "error"]:
            raise UserError(f"The plugin must load before it can be tested.\n{render_problems(errors, self.root)}")


def find_project(settings: Settings) -> Project:
    if not Path(settings.target).is_dir():
        raise UserError(f"{quoted(settings.target)} is not a folder. Give the plugin's folder, or leave it out.")
    target, problems = resolve_target(settings), Problems()
    eval_dir = target.results_dir.parent
    if not real(eval_dir).is_relative_to(target.root):
        raise UserError(f"{eval_dir} leads outside {target.root}. Name another folder with --eval-dir.")
    if os.path.lexists(eval_dir) and (not eval_dir.is_dir() or layout.is_case(entries_of(eval_dir))):
        raise UserError(f"{eval_dir} is not a folder that can hold cases. Name another with --eval-dir.")
    owner = next((found.owner for found in target.eval_dirs if found.path == eval_dir), target.root)
    loader = PluginLoader(target, settings, problems)
    plugins = tuple(filter(None, map(loader.load, loader.detect(EvalDir(owner, eval_dir)))))
    load_together(plugins, problems)
    return Project(target.root, eval_dir, plugins, tuple(problems.found))


def skills_of(plugin: Plugin) -> list[Skill]:
    parts = (part for part in plugin.components if part.file.name.lower() != "readme.md")
    return [Skill(part.names, part.kind, plugin, part.file, not part.automatic, part.description) for part in parts]


def _as_regex(name: str) -> str:
    """Graders match a call's input as JSON."""
    return escape(json.dumps(name, ensure_ascii=False)[1:-1])
