"""What a run did, before any grading, and its form as a recording."""

import io
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from evalgate.graders.trace import Trace
from evalgate.recordings.store import Entry, Store
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets

_LARGEST_RECORDED_WORKSPACE = 32 << 20


@dataclass
class Facts:
    """Plain JSON values."""

    started_at: str
    seconds: float
    sample: str | None
    usage: dict[str, int]
    agent_cost: float
    mock_cost: float
    models: list[str]
    error: str | None = None
    limit_hit: Literal["timeout", "max_turns"] | None = None
    aborted: dict[str, str] | None = None
    mock_calls: list[dict[str, Any]] | None = None
    mock_summary: dict[str, Any] | None = None
    mock_recordings: list[dict[str, Any]] = field(default_factory=list)
    refused_hosts: list[str] = field(default_factory=list)
    plugin_faults: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Outcome:
    facts: Facts
    trace: Trace
    workspace: Workspace
    source: Literal["live", "continued", "replayed", "reused"]
    recorded_at: float


def save_outcome(store: Store, key: str, outcome: Outcome) -> None:
    workspace = outcome.workspace
    if len(workspace.archive) <= _LARGEST_RECORDED_WORKSPACE:
        value = {"facts": asdict(outcome.facts), "root": workspace.root, "created": workspace.created}
        store.put(key, Entry(value, [outcome.trace.text.encode(), workspace.archive[:]], outcome.recorded_at))


def load_outcome(store: Store, key: str, secrets: Secrets) -> Outcome | None:
    if (entry := store.get(key)) is None:
        return None
    trace, archive = entry.attachments
    workspace = Workspace(io.BytesIO(archive), entry.value["root"], secrets)
    workspace.created = entry.value["created"]
    return Outcome(Facts(**entry.value["facts"]), Trace(trace.decode()), workspace, "reused", entry.recorded_at)
