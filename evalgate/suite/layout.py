"""What makes a folder a plugin, an eval directory or a case."""

import contextlib
from pathlib import Path
from typing import Any

from evalgate import values
from evalgate.errors import UnusableFile
from evalgate.suite.files import Entries, is_folder, read_json_object, readable_entries

DEFAULT_EVAL_DIR = "evals"
MANIFEST = ".claude-plugin/plugin.json"
MARKETPLACE = ".claude-plugin/marketplace.json"
RULES_FILE = "evalgate.yaml"
ROUTING_FILE = "routing.yaml"
ROUTING_SPELLINGS = (ROUTING_FILE, "routing.yml")
SHARED_GRADERS_FILE = "shared-graders.yaml"
SHARED_GRADERS_SPELLINGS = (SHARED_GRADERS_FILE, "shared-graders.yml", "shared_graders.yaml", "shared_graders.yml")
PROMPT_FILE = "prompt.md"
CASE_FILE = "case.yaml"
NEVER_CASES = frozenset({"results", "node_modules", ".git"})

_SPELLINGS = {PROMPT_FILE: PROMPT_FILE, CASE_FILE: CASE_FILE, "case.yml": CASE_FILE}
_PLUGIN_SIGNS = frozenset({".claude-plugin", "plugin.json", "SKILL.md"})


def case_files(entries: Entries) -> Entries:
    """A folder's case definitions under their proper names, also when saved as Prompt.md or case.yml."""
    found: Entries = {}
    for name, entry in entries.items():
        proper = _SPELLINGS.get(name.lower())
        if proper and (name == proper or proper not in found) and not is_folder(entry):
            found[proper] = entry
    return found


def is_routing_file(name: str) -> bool:
    return name.lower() in ROUTING_SPELLINGS


def is_case(entries: Entries) -> bool:
    # A stray PROMPT.md must not swallow the cases below it, so it counts only beside graders.
    files = case_files(entries)
    return bool(files) and (CASE_FILE in files or PROMPT_FILE in entries or "graders" in entries)


def holds_cases(folder: Path | str) -> bool:
    """Routing queries count too."""
    if any(map(is_routing_file, readable_entries(folder))):
        return True
    pending = [folder]
    while pending:
        entries = readable_entries(pending.pop())
        if is_case(entries):
            return True
        pending += [
            entry.path
            for name, entry in entries.items()
            if name not in NEVER_CASES and entry.is_dir(follow_symlinks=False)
        ]
    return False


def is_virtualenv(entries: Entries) -> bool:
    return "pyvenv.cfg" in entries or "conda-meta" in entries


def may_be_plugin(entries: Entries) -> bool:
    return not _PLUGIN_SIGNS.isdisjoint(entries)


def manifest_of(folder: Path) -> Path | None:
    return next((file for name in (MANIFEST, "plugin.json") if (file := folder / name).is_file()), None)


def is_plugin(folder: Path) -> bool:
    return manifest_of(folder) is not None or (folder / "SKILL.md").is_file()


def is_placeholder(folder: Path) -> bool:
    """An empty SKILL.md with no manifest only marks where a skill will be."""
    file = folder / "SKILL.md"
    return file.is_file() and not file.stat().st_size and not manifest_of(folder)


def eval_dir_setting(manifest: dict[str, Any]) -> str | None:
    """The manifest's `experimental.evals`. Raises ValueError if it is unusable."""
    experimental = manifest.get("experimental")
    named = experimental.get("evals") if isinstance(experimental, dict) else None
    if named is None:
        return None
    return values.plain_folder(named if isinstance(named, str) and "\0" not in named else "")


def eval_dir_name(folder: Path, boundary: Path) -> str:
    """Where a plugin keeps its suite. A faulty manifest is reported when the plugin loads."""
    with contextlib.suppress(UnusableFile, ValueError):
        if manifest := manifest_of(folder):
            return eval_dir_setting(read_json_object(manifest, boundary)) or DEFAULT_EVAL_DIR
    return DEFAULT_EVAL_DIR
