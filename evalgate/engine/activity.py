"""Tells the engine's caller, at short intervals, what each run in flight is doing or waiting for."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from evalgate.engine.events import Activity, Listener, RunInFlight, Working
from evalgate.engine.scheduler import WAITING_FOR_MONEY
from evalgate.engine.services import Services
from evalgate.formats.trace import blocks_of, parse_event
from evalgate.gateway.budget import Account
from evalgate.gateway.session import RunClock
from evalgate.plan.jobs import Job
from evalgate.suite import routing
from evalgate.tasks import now
from evalgate.text import one_line

_INTERVAL_SECONDS = 0.5
# The input that says most about a call, for the built-in tools.
_TELLING_INPUTS = ("command", "file_path", "skill", "subagent_type", "pattern", "url", "query")


class ActivityReporter:
    """Emits `Working` events for as long as any run is in flight."""

    def __init__(self, services: Services, emit: Listener) -> None:
        self._services, self._emit = services, emit
        self._in_flight: dict[Job, tuple[Account, float]] = {}
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def in_flight(self, job: Job, account: Account) -> Iterator[None]:
        self._in_flight[job] = account, now()
        if self._timer is None:
            self._schedule()
        try:
            yield
        finally:
            del self._in_flight[job]

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_INTERVAL_SECONDS, self._report)

    def _report(self) -> None:
        self._timer = None
        if not self._in_flight:
            return
        self._schedule()
        activities, budget = self._services.machine.activities(), self._services.budget
        runs = [
            RunInFlight(
                shown_name(job),
                job.label,
                now() - since,
                self._activity(job, account, activities.get(account)),
                job.plan.grants.reach_outside,
            )
            for job, (account, since) in self._in_flight.items()
        ]
        self._emit(Working(runs, budget.spent, budget.cap))

    def _activity(self, job: Job, account: Account, in_sandbox: Activity | None) -> Activity:
        if account.waiting:
            return Activity(WAITING_FOR_MONEY)
        if job.run:
            return Activity("being graded")
        activity = in_sandbox or Activity("setting up")
        return replace(activity, tool=self._services.secrets.redact_excerpts(activity.tool))


def shown_name(job: Job) -> str:
    """A routing query's name is only a digest, so the start of its prompt goes with it."""
    case = job.case
    return f'{case.name} "{one_line(case.prompt, 50)}"' if case.name.startswith(f"{routing.NAME}/") else case.name


def agent_activity(clock: RunClock, tail: Callable[[], bytes]) -> Activity:
    """`tail` gives the end of the trace so far."""
    if clock.is_paused:
        return Activity("waiting for the model", clock.turns + 1)
    if not clock.turns:
        return Activity("starting Claude Code")
    answered = set()
    for line in reversed(tail().split(b"\n")):
        for block in reversed(blocks_of(parse_event(line) or {})):
            answered.add(block.get("tool_use_id"))
            if block.get("type") == "tool_use" and block.get("id") not in answered:
                return Activity("running a tool", clock.turns, _call(block))
    return Activity("working", clock.turns)


def _call(block: dict[str, Any]) -> str:
    given = block["input"] if isinstance(block.get("input"), dict) else {}
    return f"{block.get('name')} {next((given[key] for key in _TELLING_INPUTS if key in given), '')}".rstrip()
