"""Works out what the command's target names: the suite's root, and the eval directories to read."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from evalgate.config import Selection
from evalgate.errors import UnusableFile, UserError
from evalgate.formats import limits
from evalgate.suite import layout
from evalgate.suite.files import entries_of, read_json_object, readable_entries, real
from evalgate.suite.problems import did_you_mean, quoted_list
from evalgate.text import quoted


@dataclass(frozen=True)
class EvalDir:
    """A folder of cases, such as a plugin's evals/."""

    # The folder that it belongs to, usually a plugin.
    owner: Path
    path: Path


@dataclass(frozen=True)
class Target:
    """What a command was asked to evaluate."""

    # No path or link in the suite may lead outside it.
    root: Path
    eval_dirs: tuple[EvalDir, ...]
    results_dir: Path
    # The one case, group or routing.yaml that was asked for.
    only: Path | None = None
    installed: bool = False


def resolve_target(selection: Selection) -> Target:
    """Raises UserError if the target is neither a folder, a case file nor an installed plugin."""
    given = Path(os.path.normpath(Path.cwd() / selection.target))
    if not os.path.lexists(given):
        target = _whole_folder(_find_installed(selection.target), selection.eval_dir)
        results_dir = Path.cwd() / (selection.eval_dir or layout.DEFAULT_EVAL_DIR) / "results"
        return replace(target, results_dir=results_dir, installed=True)
    if not given.is_dir():
        if layout.is_routing_file(given.name) and (queries := _part_of_suite(given, selection.eval_dir)):
            return queries
        if given.name not in [entry.name for entry in layout.case_files(entries_of(given.parent)).values()]:
            raise UserError(
                f"The target {quoted(selection.target)} is not a case file. "
                "Give a plugin's folder, a folder of its suite, or a prompt.md, case.yaml or routing.yaml in it."
            )
        return _part_of_suite(given.parent, selection.eval_dir) or _lone_case(real(given.parent))
    if layout.is_plugin(given) and not layout.is_case(entries_of(given)):
        return _whole_folder(real(given), selection.eval_dir)
    part = _part_of_suite(given, selection.eval_dir) or _part_of_suite(real(given), selection.eval_dir)
    return part or _folder_or_lone_case(real(given), selection.eval_dir)


def _whole_folder(folder: Path, eval_dir_option: str | None) -> Target:
    return Target(folder, tuple(_eval_dirs_below(folder, eval_dir_option)), _results_dir(folder, eval_dir_option))


def _folder_or_lone_case(folder: Path, eval_dir_option: str | None) -> Target:
    target = _whole_folder(folder, eval_dir_option)
    if not target.eval_dirs and layout.is_case(entries_of(folder)):
        return _lone_case(folder)
    root = _enclosing_plugin(folder) or folder
    return replace(target, root=root, results_dir=_results_dir(root, eval_dir_option))


def _results_dir(owner: Path, eval_dir_option: str | None) -> Path:
    return owner / (eval_dir_option or layout.eval_dir_name(owner, owner)) / "results"


def _lone_case(folder: Path) -> Target:
    """A case outside any eval directory is treated as an eval directory of its own."""
    owner = _enclosing_plugin(folder.parent) or folder
    return Target(owner, (EvalDir(owner, folder),), _results_dir(owner, None), only=folder)


def _part_of_suite(folder: Path, eval_dir_option: str | None) -> Target | None:
    """The target for a folder inside an eval directory."""
    owner = next((parent for parent in _upwards(folder.parent) if _owns(parent, folder, eval_dir_option)), None)
    if owner is None:
        return None
    name = eval_dir_option or layout.eval_dir_name(owner, real(owner))
    # A checkout may happen to lie below a folder called evals.
    if (folder / ".git").exists() or (not layout.is_plugin(owner) and _has_own_suite(folder, name)):
        return None
    only = real(owner) / folder.relative_to(owner)
    owner = real(owner)
    root = _enclosing_plugin(owner) or owner
    return Target(
        root, (EvalDir(owner, owner / name),), owner / name / "results", None if only == owner / name else only
    )


def _owns(owner: Path, folder: Path, eval_dir_option: str | None) -> bool:
    return folder.is_relative_to(owner / (eval_dir_option or layout.eval_dir_name(owner, real(owner))))


def _has_own_suite(folder: Path, name: str) -> bool:
    return (folder / layout.MARKETPLACE).is_file() or (
        (folder / name).is_dir() and not layout.is_case(entries_of(folder))
    )


def _upwards(folder: Path) -> Iterator[Path]:
    """The folder and its parents, as far as the top of its repository."""
    for parent in (folder, *folder.parents):
        yield parent
        if (parent / ".git").exists():
            return


def _enclosing_plugin(folder: Path) -> Path | None:
    return next(filter(layout.is_plugin, _upwards(folder)), None)


def _eval_dirs_below(root: Path, eval_dir_option: str | None) -> Iterator[EvalDir]:
    taken: set[str] = set()
    pending = [(str(root), 0)]
    while pending:
        folder, depth = pending.pop()
        if folder in taken or depth > limits.FOLDER_DEPTH:
            continue
        entries = readable_entries(folder)
        if layout.is_virtualenv(entries):
            continue
        name = eval_dir_option or layout.DEFAULT_EVAL_DIR
        if not eval_dir_option and layout.may_be_plugin(entries):
            name = layout.eval_dir_name(Path(folder), root)
        if name.partition("/")[0] in entries and (path := Path(folder, name)).is_dir():
            taken |= {str(path), str(real(path))}
            yield EvalDir(Path(folder), path)
        pending += [
            (entry.path, depth + 1)
            for entry in reversed(entries.values())
            if entry.is_dir(follow_symlinks=False)
            and entry.name not in layout.NEVER_CASES
            and not entry.path.endswith("/.claude/worktrees")
        ]


def _find_installed(target: str) -> Path:
    config = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    known = {} if "/" in target else _from_marketplaces(config) | _from_skills_dirs(Path.cwd() / ".claude", config)
    matches = [key for key in known if target in (key, key.rpartition("@")[0])]
    if len(matches) > 1:
        raise UserError(f"Several installed plugins are called {quoted(target)}. Name one of {quoted_list(matches)}.")
    if not matches:
        folder = Path(target).parent
        hint = did_you_mean(target, [*known, *(str(folder / name) for name in entries_of(folder))])
        raise UserError(
            f"The target {quoted(target)} is neither a path nor an installed plugin.{hint} "
            "Give a plugin's folder, or a name from `claude plugin list`."
        )
    if not known[matches[0]].is_dir():
        raise UserError(f"The files of {quoted(matches[0])} are gone from {known[matches[0]]}. Install it again.")
    return real(known[matches[0]])


def _from_marketplaces(config: Path) -> dict[str, Path]:
    registry = real(config / "plugins" / "installed_plugins.json")
    if not registry.exists():
        return {}
    try:
        return {
            key: Path(max(installs, key=_closeness)["installPath"])
            for key, installs in read_json_object(registry, registry.parent)["plugins"].items()
            if installs
        }
    except (UnusableFile, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{registry} is not a list of installed plugins. Give the plugin's folder instead.") from error


def _closeness(install: dict[str, str]) -> int:
    """This project's install comes before the user's, and that before another project's."""
    if "projectPath" not in install:
        return 1
    return 2 if Path.cwd().is_relative_to(install["projectPath"]) else 0


def _from_skills_dirs(*configs: Path) -> dict[str, Path]:
    folders = [Path(entry) for config in configs for entry in entries_of(config / "skills").values()]
    return {f"{_plugin_name(folder)}@skills-dir": folder for folder in folders if layout.is_plugin(folder)}


def _plugin_name(folder: Path) -> str:
    try:
        return str(read_json_object(folder / layout.MANIFEST, real(folder)).get("name", folder.name))
    except UnusableFile:
        return folder.name


def link_boundary(plugin: Path, root: Path) -> Path:
    """How far a plugin's links may lead: the nearest marketplace or repository around it, and at least `root`."""
    # A repository of dotfiles must not put the whole home folder within a plugin's reach.
    home = real(os.path.expanduser("~"))  # noqa: PTH111, Path.home raises for a user without one
    for folder in _upwards(plugin):
        if home.is_relative_to(folder):
            break
        if (folder / layout.MARKETPLACE).is_file() or (folder / ".git").exists():
            return folder if root.is_relative_to(folder) else root
    return root
