"""What the GITHUB_* variables and the event say about this run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalgate.errors import UserError

_DEPENDABOT = "dependabot[bot]"


@dataclass(frozen=True)
class Context:
    """The repository, event and commit of the workflow run that evalgate is part of."""

    repository: str
    api_url: str
    server_url: str
    event_name: str
    event: Mapping[str, Any]
    actor: str
    ref: str
    sha: str
    run_id: str

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Context:
        repository = environ.get("GITHUB_REPOSITORY", "")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise UserError("GITHUB_REPOSITORY does not name a repository. Set it to OWNER/NAME.")
        return cls(
            repository=repository,
            api_url=(environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
            server_url=(environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/"),
            event_name=environ.get("GITHUB_EVENT_NAME", ""),
            event=_read_event(environ.get("GITHUB_EVENT_PATH")),
            actor=environ.get("GITHUB_ACTOR", ""),
            ref=environ.get("GITHUB_REF", ""),
            sha=environ.get("GITHUB_SHA", ""),
            run_id=environ.get("GITHUB_RUN_ID", ""),
        )

    def field(self, path: str) -> Any:
        """The event's value at a dotted path, or None."""
        value: Any = self.event
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    @property
    def pull_request(self) -> int | None:
        number: int | None = self.field("pull_request.number")
        return number

    @property
    def pushed_commit(self) -> str | None:
        """The commit that was pushed to the pull request. GITHUB_SHA is its merge with the base."""
        commit: str | None = self.field("pull_request.head.sha")
        return commit

    @property
    def default_branch(self) -> str:
        # A scheduled run is on the default branch, and its event need not name it.
        return str(self.field("repository.default_branch") or self.ref.removeprefix("refs/heads/"))

    @property
    def base_branch(self) -> str:
        named = self.field("pull_request.base.ref") or self.field("merge_group.base_ref")
        return str(named).removeprefix("refs/heads/") if named else self.default_branch

    @property
    def on_default_branch(self) -> bool:
        return self.pull_request is None and self.ref == f"refs/heads/{self.default_branch}"

    @property
    def runs_default_branch_code(self) -> bool:
        """Other events on the default branch, such as `workflow_run`, are often used to run a pull request's code."""
        return self.on_default_branch and self.event_name in ("push", "schedule", "workflow_dispatch")

    @property
    def from_fork(self) -> bool:
        source = self.field("pull_request.head.repo.full_name") or ""
        return self.pull_request is not None and source.lower() != self.repository.lower()

    @property
    def secrets_withheld(self) -> bool:
        """Runs for forks and for Dependabot get no secrets and a read-only token."""
        return self.from_fork or self.actor == _DEPENDABOT

    @property
    def is_enterprise_server(self) -> bool:
        # The test by which actions/upload-artifact refuses to run.
        host = urlsplit(self.server_url).hostname or ""
        return host != "github.com" and not host.endswith((".ghe.com", ".localhost"))

    @property
    def repository_url(self) -> str:
        return f"{self.server_url}/{self.repository}"

    @property
    def run_url(self) -> str | None:
        return f"{self.repository_url}/actions/runs/{self.run_id}" if self.run_id else None


def _read_event(path: str | None) -> Mapping[str, Any]:
    try:
        event: Mapping[str, Any] = json.loads(Path(path).read_bytes()) if path else {}
    except (OSError, ValueError) as error:
        raise UserError(f"GITHUB_EVENT_PATH: cannot read {path} ({error}). Point it at the event's JSON.") from error
    return event
