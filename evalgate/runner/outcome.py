"""What a run did, before any grading, and its form as a recording."""

import tempfile
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from evalgate.graders.trace import Trace
from evalgate.recordings.store import Entry, Store
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets

# An entry passes through memory whole. A run that leaves more is replayed from its turns.
_LARGEST_RECORDED_WORKSPACE = 128 << 20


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
    # The date on which it ran, and any earlier one that its recorded turns took for today's.
    days: list[str] = field(default_factory=list)


@dataclass
class Outcome:
    """A finished run as graders see it. It is not redacted, so nothing of it may go into an output as it is."""

    facts: Facts
    trace: Trace
    workspace: Workspace
    source: Literal["live", "continued", "replayed", "reused"]
    recorded_at: float


def save_outcome(store: Store, key: str, outcome: Outcome) -> None:
    workspace = outcome.workspace
    if len(workspace.archive) <= _LARGEST_RECORDED_WORKSPACE:
        value = {"facts": asdict(outcome.facts), "root": workspace.root, "created": workspace.created}
        attachments = [outcome.trace.text.encode(), workspace.archive[:]]
        store.put(key, Entry(value, attachments, outcome.recorded_at, derived=True))


def load_outcome(store: Store, key: str, secrets: Secrets) -> Outcome | None:
    if (entry := store.get(key)) is None:
        return None
    trace, archive = entry.attachments
    file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115 - the workspace owns it
    file.write(archive)
    workspace = Workspace(file, entry.value["root"], secrets)
    workspace.created = entry.value["created"]
    return Outcome(Facts(**entry.value["facts"]), Trace(trace.decode()), workspace, "reused", entry.recorded_at)
