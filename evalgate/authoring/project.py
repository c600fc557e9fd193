"""The folder that a suite is started in: its plugins, their skills, and where cases go."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evalgate.authoring.skills import Skill, skills_of
from evalgate.errors import UserError
from evalgate.reports.problems import render_problems
from evalgate.results.document import ProblemInfo
from evalgate.settings import Settings
from evalgate.suite import layout
from evalgate.suite.files import entries_of, real
from evalgate.suite.model import Plugin, Problem
from evalgate.suite.plugins import Plugins, load_together
from evalgate.suite.problems import Problems, did_you_mean, listed, quoted
from evalgate.suite.targets import EvalDir, resolve_target


@dataclass(frozen=True)
class Project:
    root: Path
    eval_dir: Path
    plugins: tuple[Plugin, ...]
    problems: tuple[Problem, ...]

    def skills(self) -> list[Skill]:
        return [skill for plugin in self.plugins for skill in skills_of(plugin)]

    def find_skill(self, name: str) -> Skill | None:
        return next((skill for skill in self.skills() if skill.is_called(name)), None)

    def skill_named(self, name: str) -> Skill:
        if found := self.find_skill(name):
            return found
        known = [skill.name for skill in self.skills()]
        choices = f"Name one of {listed(known)} with --skill." if known else "Give the plugin's folder as the target."
        raise UserError(f"{self.root} has no skill {quoted(name)}.{did_you_mean(name, known)} {choices}")

    def refuse_errors(self, problems: Iterable[Problem]) -> None:
        if errors := [ProblemInfo(**one.fields(self.root)) for one in problems if one.severity == "error"]:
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
    loader = Plugins(target, settings, problems)
    plugins = tuple(filter(None, map(loader.load, loader.detect(EvalDir(owner, eval_dir)))))
    load_together(plugins, problems)
    return Project(target.root, eval_dir, plugins, tuple(problems.found))
