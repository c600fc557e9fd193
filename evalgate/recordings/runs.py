"""What a run did before any grading, its form as a recording, and whether that still holds on a later day."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from evalgate.formats.trace import Trace
from evalgate.recordings.store import Entry, Store
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets

# An entry passes through memory whole. A run that leaves more is replayed from its turns.
_LARGEST_RECORDED_WORKSPACE = 128 << 20
# Dates that are worked out from today's, such as last week's or a deadline, lie this near to it.
_DAYS_BEFORE, _DAYS_AFTER = 31, 92
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTHS = re.findall("[a-z]{3}", _MONTH)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMERIC = re.compile(r"(?<!\d)(?:(\d{1,4})[-/._](\d\d?)[-/._](\d{1,4})|(20\d\d)(\d\d)(\d\d)(?:\d{4}|\d{6})?)(?!\d)")
_NAMED = re.compile(
    rf"(?<![a-z])({_MONTH})[a-z]*\.? +(\d\d?)(?!\d)(?:[a-z]{{0,2}},? +(\d{{4}}))?"
    rf"|(?<!\d)(\d\d?)[a-z]{{0,2}}[ -](?:of )?({_MONTH})[a-z]*(?:\.?,?[ -](\d{{4}}))?"
)
_EPOCH = re.compile(r"(?<![\w.])([12]\d{9})(?:\d{3})?(?!\w)")


@dataclass
class RunFacts:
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
    # What its driver kept of its first request.
    observed: dict[str, Any] | None = None
    # The model and usage of each request, as if the provider's cache had held only this run's prompts.
    requests_alone: list[dict[str, Any]] = field(default_factory=list)
    # What those requests cost, at the prices of that day.
    cost_alone: float | None = None
    # The date on which it ran, and any earlier one that its recorded turns took for today's.
    days: list[str] = field(default_factory=list)
    # Such as "PreToolUse:Bash", for each hook that ran.
    hook_names: list[str] = field(default_factory=list)
    # The `hook_response` events that the trace lacks. `line` in each is the number of the trace's lines before it.
    hooks_left_out: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class FinishedRun:
    """A finished run as graders see it. It is not redacted, so nothing of it may go into an output as it is."""

    facts: RunFacts
    trace: Trace
    workspace: Workspace
    source: Literal["live", "continued", "replayed", "reused", "scripted"]
    recorded_at: float


def save_run(store: Store, key: str, finished: FinishedRun) -> None:
    workspace = finished.workspace
    if len(workspace.archive) <= _LARGEST_RECORDED_WORKSPACE:
        value = {"facts": asdict(finished.facts), "root": workspace.root, "created": workspace.created}
        value["earlier"] = {name: text is not None for name, text in workspace.earlier.items()}
        # As attachments, the texts are searched for secrets in the form that the files had.
        texts = [(text or "").encode() for text in workspace.earlier.values()]
        attachments = [finished.trace.text.encode(), workspace.archive[:], *texts]
        store.put(key, Entry(value, attachments, finished.recorded_at, derived=True))


def load_run(store: Store, key: str, secrets: Secrets) -> FinishedRun | None:
    if (entry := store.get(key)) is None:
        return None
    trace, archive, *texts = entry.attachments
    file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115 - the workspace owns it
    file.write(archive)
    workspace = Workspace(file, entry.value["root"], secrets)
    workspace.created = entry.value["created"]
    earlier = zip(entry.value["earlier"].items(), texts, strict=True)
    workspace.earlier = {name: text.decode() if is_kept else None for (name, is_kept), text in earlier}
    return FinishedRun(RunFacts(**entry.value["facts"]), Trace(trace.decode()), workspace, "reused", entry.recorded_at)


def today(environ: Mapping[str, str], *, contained: bool) -> date:
    """The date in a sandbox. A container has UTC, and a process has the operator's time zone."""
    now = datetime.now(UTC)
    if contained:
        return now.date()
    try:
        return now.astimezone(ZoneInfo(environ.get("TZ", ""))).date()
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return now.astimezone().date()


def is_of_another_day(finished: FinishedRun, present: date, prompt: str) -> bool:
    """Whether the run took another day for today, and left a trace of that in what it wrote.

    An agent that wrote the date was right on that day only. The finding never rests on the run's score.
    """
    days = {date.fromisoformat(day) for day in finished.facts.days} - {present}
    return any(mentions_day(text, day, present, prompt) for day in days for text in _written(finished))


def mentions_day(text: str, day: date, present: date, prompt: str = "") -> bool:
    """Whether the text has that day or one near it, or a weekday, month or year that has passed since."""
    text = text.lower()
    near = {day + timedelta(offset) for offset in range(-_DAYS_BEFORE, _DAYS_AFTER + 1)}
    # A date that the prompt gives stays right.
    near -= set(_dates(prompt.lower(), day)) - {day}
    passed = _periods(day) - _periods(present) - {word for word in _WEEKDAYS if word in prompt.lower()}
    if passed and re.search(rf"(?<![\d])(?:{'|'.join(passed)})(?!\d)", text):
        return True
    return not near.isdisjoint(_dates(text, day))


def _periods(day: date) -> set[str]:
    month = f"{_MONTHS[day.month - 1]}[a-z]* {day.year}"
    return {_WEEKDAYS[day.weekday()], month, f"{day:%Y-%m}(?!-\\d)", f"(?<![\\w.]){day.year}(?![\\w/-])"}


def _dates(text: str, near: date) -> Iterator[date]:
    """Each reading of each date. One without a year is taken to be within a year of `near`."""
    readings: set[tuple[int, int, int]] = set()
    for match in _NUMERIC.finditer(text):
        first, second, third = map(int, filter(None, match.groups()))
        # Two digits with dots, as in 1.2.27, are more often a version than a year.
        last = third + 2000 if third < 100 and "/" in match[0] else third
        readings |= {(first, second, third), (last, first, second), (last, second, first)}
    for match in _NAMED.finditer(text):
        month, day, year = _MONTHS.index(match[1] or match[5]) + 1, int(match[2] or match[4]), match[3] or match[6]
        readings |= {(each, month, day) for each in ([int(year)] if year else range(near.year - 1, near.year + 2))}
    for reading in readings:
        try:
            yield date(*reading)
        except ValueError:
            continue
    yield from (datetime.fromtimestamp(int(seconds), UTC).date() for seconds in _EPOCH.findall(text))


def _written(finished: FinishedRun) -> Iterator[str]:
    blocks = (block for event, block in finished.trace.blocks() if event.get("type") == "assistant")
    yield from (str(block.get("text") or block.get("input") or "") for block in blocks)
    files = ((name, data) for name, data in finished.workspace.contents() if "node_modules/" not in name)
    yield from chain.from_iterable(
        (name, "" if b"\0" in data else data.decode(errors="replace")) for name, data in files
    )
