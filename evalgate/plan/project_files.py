"""Lists what a workspace gets of a project: its set-up in one arm, and the rest of its tracked files in both."""

from collections.abc import Mapping
from pathlib import Path

from evalgate.errors import UserError
from evalgate.plan.exclusions import Exclusions
from evalgate.plan.filesets import folders_above
from evalgate.plan.listing import Listing, chosen_files
from evalgate.sandbox.archive import Item
from evalgate.secrets import Secrets
from evalgate.suite.files import real
from evalgate.suite.project import Project, git_files, is_never_given, is_within
from evalgate.suite.project_settings import SETTINGS, agent_for_runs, settings_for_runs


def set_up_files(project: Project, credentials: Secrets) -> Listing:
    names = project.own | project.shared
    above = _folders_holding(names)
    return chosen_files(
        project.path,
        _rules(project, credentials),
        lambda name: (name in above or is_within(name, names)) and not is_never_given(name),
    )


def repository_files(project: Project, credentials: Secrets) -> Listing:
    """As they are on disk, with edits that are not committed. Raises UserError if git tracks nothing there."""
    if not (tracked := git_files(project.path, "--recurse-submodules")):
        raise UserError(
            f"A case starts from the repository's tracked files, and git tracks none in {project.path}. "
            "Add them with `git add`, or remove `workspace: repository`."
        )
    rules = _rules(project, credentials)
    # Folders come from the files that are left, or one that holds only the set-up would give it away.
    names = frozenset(name for name in tracked if not project.is_own(name))
    return chosen_files(project.path, rules, (names | _folders_holding(names)).__contains__)


def _rules(project: Project, credentials: Secrets) -> Exclusions:
    return Exclusions(
        project.path, suites=project.eval_dirs, outputs=project.withheld, with_fixtures=False, credentials=credentials
    )


def _folders_holding(names: frozenset[str]) -> frozenset[str]:
    return frozenset(folder for name in names for folder in folders_above(name))


def without_grants(project: Project, items: Mapping[str, str | Item]) -> dict[str, str | Item]:
    """The set-up, with its settings and agents cut down to what cannot widen a grant or choose the model."""
    settings, cut = real(project.path / SETTINGS), dict(items)
    for name, item in items.items():
        if isinstance(item, Path | str) and item:
            file = item if isinstance(item, Path) else real(project.path / name)
            is_settings = name == SETTINGS or file == settings
            is_agent = name.lower().endswith(".md") and (".claude/agents/" in name or file in project.agent_files)
            if is_settings or is_agent:
                content = item.read_bytes() if isinstance(item, Path) else item.encode()
                cut[name] = settings_for_runs(content) if is_settings else agent_for_runs(content)
    return cut
