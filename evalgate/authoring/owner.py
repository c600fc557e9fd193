"""Finds the plugin and the skill that a file of evals is about."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from evalgate.authoring import terminal
from evalgate.authoring.project import Project, Skill, find_project
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.suite import layout
from evalgate.suite.problems import quoted_list


@dataclass(frozen=True)
class Owner:
    """The project that gets the cases, the settings that target it, and the skill under test if that is known."""

    settings: Settings
    project: Project
    skill: Skill | None

    def is_skill_left_out(self) -> bool:
        """Whether the project is a skill's folder inside a plugin that does not load that skill."""
        root = self.project.root
        outer = next(filter(layout.manifest_of, _upwards(root)), root)
        if outer == root or not (root / "SKILL.md").is_file():
            return False
        return all(skill.file != root / "SKILL.md" for skill in _retarget(self.settings, outer)[1].skills())


def find_owner(folder: Path, settings: Settings, *, chosen: str | None, declared: str | None) -> Owner:
    """`folder` holds the file. `chosen` is the value of --skill, and `declared` the name that the file gives."""
    given, name = find_project(settings), chosen or declared
    upwards = list(_upwards(folder))
    around = next((parent for parent in upwards if (parent / "SKILL.md").is_file()), None)
    candidates = list(_candidates(given, settings, upwards, around))
    for targeted, project in candidates:
        if name and (skill := project.find_skill(name)):
            return Owner(targeted, project, skill)
    for targeted, project in candidates if around and not chosen else ():
        if skill := next((one for one in project.skills() if one.file and one.file.parent == around), None):
            return Owner(targeted, project, skill)
    targeted, project = candidates[0] if candidates else (settings, given)
    project.raise_load_errors()
    if not project.skills() or name:
        below = _plugins_below(given, settings, name)
        if len(below) > 1:
            folders = quoted_list(other.target for other, _ in below)
            raise UserError(f"The file may be about any of {folders}. Give one as the target, or name the skill.")
        targeted, project = below[0] if below else (targeted, project)
    skills = project.skills()
    if name and (skills or chosen):
        return Owner(targeted, project, project.skill_named(name))
    return Owner(targeted, project, Skill((name,)) if name else skills[0] if len(skills) == 1 else None)


def _upwards(folder: Path) -> Iterator[Path]:
    for parent in (folder, *folder.parents):
        yield parent
        if (parent / ".git").exists():
            return


def _retarget(settings: Settings, folder: Path) -> tuple[Settings, Project]:
    targeted = replace(settings, target=terminal.display_path(folder))
    return targeted, find_project(targeted)


def _candidates(
    given: Project, settings: Settings, upwards: list[Path], around: Path | None
) -> Iterator[tuple[Settings, Project]]:
    """The target, then the plugin around the file, then the skill's own folder, which loads as a plugin too."""
    manifest = next(filter(layout.manifest_of, upwards), None)
    homes = [home for home in (manifest, around) if home]
    inside = upwards[0].is_relative_to(given.root)
    if settings.target != "." and not inside and given.plugins:
        yield settings, given
        return
    is_plugin = any(plugin.path == given.root for plugin in given.plugins)
    if not homes or (
        inside and (is_plugin or settings.target != ".") and given.root.is_relative_to(manifest or given.root)
    ):
        yield settings, given
    yield from (_retarget(settings, home) for home in homes)


def _plugins_below(given: Project, settings: Settings, name: str | None) -> list[tuple[Settings, Project]]:
    """For a marketplace's root: the plugins in it that have the skill, or all of them if there is no name."""
    if not (given.root / layout.MARKETPLACE).is_file():
        return []
    found = []
    for parent, folders, _ in os.walk(given.root):
        folders[:] = sorted(set(folders) - layout.NEVER_CASES - {layout.DEFAULT_EVAL_DIR})
        if Path(parent) != given.root and layout.is_plugin(Path(parent)):
            found.append(_retarget(settings, Path(parent)))
            folders.clear()
    return [(targeted, project) for targeted, project in found if name is None or project.find_skill(name)]
