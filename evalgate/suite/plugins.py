"""Loads plugins from their manifests, and decides which ones a case tests."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evalgate.config import STDOUT, Settings
from evalgate.errors import UnusableFile
from evalgate.suite import layout
from evalgate.suite.components import ComponentFinder
from evalgate.suite.files import entries_of, is_folder, read_json_object, real
from evalgate.suite.model import Plugin, UserOption
from evalgate.suite.problems import Place, Problems
from evalgate.suite.project import CLAUDE_MD, has_claude_md, has_set_up, read_project
from evalgate.suite.rules import RuleLoader
from evalgate.suite.targets import EvalDir, Target, link_boundary
from evalgate.text import quoted


class PluginLoader:
    """Finds and loads plugins. Each is read once, and its problems are reported once.

    No sandbox gets the files that `outputs` names, or those in `also_withheld`.
    """

    def __init__(
        self, target: Target, outputs: Settings, problems: Problems, also_withheld: Iterable[Path | None] = ()
    ) -> None:
        self.target, self.problems = target, problems
        self.loaded: dict[Path, Plugin | None] = {}
        # The loader that gives cases their gates reports the faults of the rules.
        self._rules = RuleLoader(target, outputs, Problems())
        self._detected: dict[EvalDir, list[Path]] = {}
        json = None if outputs.json == STDOUT else outputs.json
        written = (outputs.junit, outputs.report, outputs.output_dir, outputs.history, json, target.results_dir)
        self._withheld = [real(path) for path in (*written, *also_withheld) if path]
        # A skill or a source package may be called evals too.
        found = [real(eval_dir.path) for eval_dir in target.eval_dirs]
        self._suites = [path for path in found if path.is_relative_to(target.root) and layout.holds_cases(path)]

    def load(self, folder: Path) -> Plugin | None:
        """None if it has an error. One folder can be both, so FOLDER is a plugin and FOLDER/CLAUDE.md a project."""
        if folder not in self.loaded:
            errors = self.problems.errors
            is_project = folder.name == CLAUDE_MD and not folder.is_dir()
            plugin = self._read_project(folder.parent) if is_project else self._read(folder)
            self.loaded[folder] = plugin if self.problems.errors == errors else None
        return self.loaded[folder]

    def detect(self, eval_dir: EvalDir) -> list[Path]:
        """The nearest folder with a manifest, else the nearest that is a skill or holds skills, else the project."""
        if eval_dir not in self._detected:
            owner, root = eval_dir.owner, self.target.root
            around = [folder for folder in (owner, *owner.parents) if folder.is_relative_to(root)]
            nearest = (
                [folder for folder in around if layout.manifest_of(folder)]
                or [folder for folder in around if layout.is_plugin(folder)]
                or [folder for folder in around if _skill_folders(folder / "skills")]
            )
            found = nearest[:1] or self._loose_skills(owner)
            self._detected[eval_dir] = [owner / CLAUDE_MD] if self._tests_project(eval_dir, found) else found
        return self._detected[eval_dir]

    def _tests_project(self, eval_dir: EvalDir, plugins: Sequence[Path]) -> bool:
        if subject := self._rules.subject_of(eval_dir):
            return subject == "project"
        owner = eval_dir.owner
        # The skills in .claude/ are the project's own, wherever their links lead.
        own = set(map(real, _skill_folders(owner / ".claude" / "skills")))
        is_project = has_claude_md(owner) and owner.name != ".claude" and not (owner / layout.MARKETPLACE).exists()
        return is_project and own.issuperset(plugins)

    def _read_project(self, folder: Path) -> Plugin:
        if folder.name == ".claude" or not has_set_up(folder):
            message = f"`subject: project` has nothing to test: {folder} is not a project with a CLAUDE.md or .claude/."
            fix = "Give the project's folder as the target. If the suite is not its evals/, name it with --eval-dir."
            self.problems.error(Place(), message, fix)
        suites = [path for path in self._suites if folder in path.parents]
        return read_project(folder, suites, [path for path in self._withheld if folder in path.parents], self.problems)

    def _loose_skills(self, owner: Path) -> list[Path]:
        """Skills that belong to no plugin. Claude Code loads each of them as a plugin of its own."""
        if (owner / layout.MARKETPLACE).exists():
            return []
        folders = _skill_folders(owner) or _skill_folders(owner / ".claude" / "skills")
        return [folder for folder in map(real, folders) if folder.is_relative_to(self.target.root)]

    def _read(self, folder: Path) -> Plugin:
        boundary = link_boundary(folder, self.target.root)
        manifest = self._manifest(folder, boundary)
        components = ComponentFinder(folder, manifest, boundary, self.problems)
        return Plugin(
            name=manifest.get("name") or folder.name,
            path=folder,
            version=manifest.get("version"),
            eval_dirs=tuple(path for path in self._suites if path.is_relative_to(folder) and path != folder),
            components=tuple(components.found),
            mcp_servers=components.mcp_servers(),
            user_config=_user_options(manifest.get("userConfig")),
            runs_code=components.runs_code,
            has_closing_hooks=components.has_closing_hooks(),
            dependencies=_dependencies(manifest.get("dependencies")),
            boundary=boundary,
            withheld=tuple(
                path for path in self._withheld if path.is_relative_to(boundary) and not folder.is_relative_to(path)
            ),
        )

    def _manifest(self, folder: Path, boundary: Path) -> dict[str, Any]:
        file = layout.manifest_of(folder)
        if file is None:
            return {}
        if file.parent == folder:
            message = f"Claude Code ignores a manifest here, so the plugin is named {quoted(folder.name)}."
            self.problems.warning(Place(file), message, f"Move it to {layout.MANIFEST}.")
            return {}
        try:
            manifest = read_json_object(file, boundary)
        except UnusableFile as error:
            self.problems.error(Place(file, error.line), f"The plugin does not load. {error}", error.fix)
            return {}
        self._check(manifest, file)
        return manifest

    def _check(self, manifest: dict[str, Any], file: Path) -> None:
        name = manifest.get("name")
        if not (isinstance(name, str) and re.fullmatch("[^ ]+", name)):
            fix = 'Give it a name without spaces, such as "name": "my-plugin".'
            self.problems.error(_key_place(file, "name"), "The plugin does not load: it has no usable `name`.", fix)
        if not isinstance(manifest.get("version", ""), str):
            fix = 'Write it in quotes, such as "version": "1.0.0".'
            self.problems.error(_key_place(file, "version"), "The plugin does not load: `version` is not text.", fix)
        try:
            layout.eval_dir_setting(manifest)
        except ValueError as error:
            message = f"`experimental.evals` is unusable, so the suite is taken from {layout.DEFAULT_EVAL_DIR}/."
            self.problems.warning(_key_place(file, "evals"), message, f"Give {error}.")


def _key_place(file: Path, key: str) -> Place:
    """Where a key first appears in a JSON file that has been read before."""
    before, found, _ = file.read_bytes().partition(f'"{key}"'.encode())
    return Place(file, before.count(b"\n") + 1 if found else 1)


def load_together(plugins: Sequence[Plugin], problems: Problems, listed_at: Place | None = None) -> bool:
    """Whether these plugins meet one another's dependencies, as they must: a run loads only the case's own."""
    names = [plugin.name for plugin in plugins]
    unmet = [(plugin, needed) for plugin in plugins for needed in plugin.dependencies if needed not in names]
    for plugin, needed in unmet:
        message = f"The plugin {quoted(plugin.name)} does not load without its dependency {quoted(needed)}."
        fix = "List the folders of both under each case's `plugins`, and give a target that holds both."
        problems.error(listed_at or _key_place(plugin.path / layout.MANIFEST, "dependencies"), message, fix)
    for name in dict.fromkeys(name for name in names if names.count(name) > 1):
        message = f"Two plugins are called {quoted(name)}, and only one loads."
        problems.warning(listed_at or Place(), message, "Rename one, or list only one under `plugins`.")
    return not unmet


def _skill_folders(folder: Path) -> list[Path]:
    return [
        Path(entry) for entry in entries_of(folder).values() if is_folder(entry) and Path(entry, "SKILL.md").is_file()
    ]


def _dependencies(declared: Any) -> tuple[str, ...]:
    items = declared if isinstance(declared, list) else []
    names = [item.get("name") if isinstance(item, dict) else item for item in items]
    return tuple(name.partition("@")[0] for name in names if isinstance(name, str))


def _user_options(declared: Any) -> dict[str, UserOption]:
    return {
        key: UserOption(
            type=str(option.get("type", "string")),
            required=bool(option.get("required")),
            sensitive=bool(option.get("sensitive")),
            default=option.get("default"),
            multiple=bool(option.get("multiple")),
        )
        for key, option in (declared.items() if isinstance(declared, dict) else ())
        if isinstance(option, dict)
    }
