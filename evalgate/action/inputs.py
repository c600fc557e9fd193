"""Turns the action's inputs into the settings and the environment of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalgate.action.plan import CLAUDE_VARIABLE, DEFAULTS, INPUTS_VARIABLE, Inputs, Plan, source
from evalgate.config import OPTIONS, Settings, dashed, parse_text
from evalgate.errors import UserError
from evalgate.github.context import Context
from evalgate.providers.registry import registrations

CREDENTIALS = {
    "anthropic-api-key": "ANTHROPIC_API_KEY",
    "anthropic-auth-token": "ANTHROPIC_AUTH_TOKEN",
    "anthropic-base-url": "ANTHROPIC_BASE_URL",
    "claude-code-oauth-token": "CLAUDE_CODE_OAUTH_TOKEN",
    "github-token": "GITHUB_TOKEN",
}


def run_environment(inputs: Inputs, environ: Mapping[str, str]) -> dict[str, str]:
    """An input wins over the variable of the same name."""
    given = {variable: inputs[name] for name, variable in CREDENTIALS.items() if inputs[name]}
    return {name: value for name, value in environ.items() if value and name != INPUTS_VARIABLE} | given


def is_keyless(context: Context, environ: Mapping[str, str]) -> bool:
    """GitHub withheld the key. A key that is missing anywhere else is a mistake, and fails the run."""
    credentials = (name for provider in registrations() for name in provider.credentials)
    return context.secrets_withheld and not any(map(environ.get, credentials))


def read_settings(inputs: Inputs, plan: Plan, context: Context, environ: Mapping[str, str]) -> Settings:
    chosen: dict[str, Any] = {"cache": "refresh"} if context.event_name == "schedule" else {}
    for name in (name for name, option in OPTIONS.items() if option.in_action):
        if text := inputs[dashed(name)] or DEFAULTS.get(dashed(name)):
            chosen[name] = parse_text(name, text, source(dashed(name)))
            if isinstance(chosen[name], Path):
                require_mounted(chosen[name], dashed(name), environ)
    if is_keyless(context, environ):
        chosen["cache"] = "only"
    target = inputs["path"] or "."
    require_mounted(Path(target), "path", environ)
    return Settings(
        target=target,
        sandbox="docker",
        cache_dir=plan.recordings,
        cache_public=True,
        output_dir=plan.results,
        claude=Path(environ[CLAUDE_VARIABLE]) if CLAUDE_VARIABLE in environ else None,
        **chosen,
    )


def require_mounted(path: Path, name: str, environ: Mapping[str, str]) -> None:
    """A file anywhere else would be read from the container's own disk, or be lost with it."""
    workspace, temp = Path(environ["GITHUB_WORKSPACE"]), Path(environ["RUNNER_TEMP"])
    if not any((workspace / path).resolve().is_relative_to(root.resolve()) for root in (workspace, temp)):
        raise UserError(f"{source(name)}: the action cannot see {path}. Give a path in the workspace or RUNNER_TEMP.")
