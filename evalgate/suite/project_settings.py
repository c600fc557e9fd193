"""What runs get of a project's settings and agents. Only known keys pass, so a new one cannot widen a grant."""

import json
from typing import Any

from evalgate.errors import UnusableFile
from evalgate.formats.skill_frontmatter import read_frontmatter
from evalgate.suite.files import parse_json

SETTINGS = ".claude/settings.json"
KEPT_SETTINGS = (
    *("hooks", "outputStyle", "language", "attribution", "includeCoAuthoredBy", "includeGitInstructions"),
    *("claudeMdExcludes", "respectGitignore", "skillOverrides", "$schema"),
)
# These can only refuse a call. Nobody is there to answer `ask`.
_KEPT_PERMISSIONS = ("deny", "ask")
# Unlike a plugin's agent, a project's may choose its own permission mode and start servers.
_KEPT_AGENT_KEYS = (
    *("name", "description", "tools", "disallowedTools", "model", "effort", "maxTurns", "skills", "hooks"),
    *("background", "isolation", "color"),
)


def kept_settings(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if key in KEPT_SETTINGS}
    if settings.get("disableAllHooks") is True:
        kept.pop("hooks", None)
    if permissions := {key: rules for key, rules in _permissions(settings).items() if key in _KEPT_PERMISSIONS}:
        kept["permissions"] = permissions
    return kept


def dropped_settings(settings: dict[str, Any]) -> list[str]:
    dropped = [key for key in settings if key not in (*KEPT_SETTINGS, "permissions", "disableAllHooks")]
    return dropped + [f"permissions.{key}" for key in _permissions(settings) if key not in _KEPT_PERMISSIONS]


def _permissions(settings: dict[str, Any]) -> dict[str, Any]:
    permissions = settings.get("permissions")
    return permissions if isinstance(permissions, dict) else {}


def settings_for_runs(content: bytes) -> str:
    try:
        settings = parse_json(content.decode("utf-8-sig", errors="replace"))
    except UnusableFile:
        settings = None
    return json.dumps(kept_settings(settings) if isinstance(settings, dict) else {}, indent=2) + "\n"


def dropped_agent_keys(header: dict[str, Any]) -> list[str]:
    return [key for key in header if key not in _KEPT_AGENT_KEYS]


def agent_for_runs(content: bytes) -> str:
    text = content.decode("utf-8-sig", errors="replace")
    try:
        header = read_frontmatter(content)
    except UnusableFile:
        # Claude Code might yet find keys in what cannot be read here.
        return ""
    if not (dropped := dropped_agent_keys(header)):
        return text
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in header.items() if key not in dropped)
    _, written, body = text.split("---", 2)
    # The body keeps its line numbers, which the audit reports.
    padding = "\n" * (written.count("\n") - 1 - lines.count("\n"))
    return f"---\n{lines}{padding}---{body}"
