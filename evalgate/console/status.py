"""How far a running suite has come: its runs, scores, money and time left."""

from collections import Counter
from dataclasses import dataclass

from evalgate.engine.events import RunFinished, Working
from evalgate.reports import figures
from evalgate.text import count


@dataclass
class _Mean:
    total: float = 0
    number: int = 0

    def add(self, value: float) -> None:
        self.total, self.number = self.total + value, self.number + 1

    @property
    def value(self) -> float:
        return self.total / (self.number or 1)


class Status:
    """Sums up the engine's events. It prints nothing and reads no clock."""

    def __init__(self) -> None:
        # What goes on while no run is in flight.
        self.phase = "Working"
        self.expected = self.finished = 0
        self.working = Working((), 0, None)
        self._scores = {"with": _Mean(), "without": _Mean(), "base": _Mean(), "routing": _Mean()}
        self._not_graded = 0
        # Of the runs that took long enough to be seen in flight. The others were reused.
        self._seconds = _Mean()

    def add(self, event: RunFinished) -> None:
        self.finished += 1
        working = self.working
        if seen := next((run for run in working.runs if (run.case, run.label) == (event.case, event.label)), None):
            self._seconds.add(seen.seconds)
            self.working = Working([run for run in working.runs if run is not seen], working.spent, working.cap)
        side = event.label.rpartition("-")[0].partition("@")[0]
        side = "routing" if side == "with" and event.case.startswith("routing/") else side
        if event.run.status != "graded":
            self._not_graded += not event.skipped
        elif side in self._scores:
            self._scores[side].add(event.run.score or 0)

    @property
    def counter(self) -> str:
        return f"{self.finished:>{len(str(self.expected))}}/{self.expected}"

    @property
    def scores(self) -> str:
        """Means over the runs that have finished. They may be of different cases, so there is no Δ yet."""
        parts = [f"{side} {figures.score(mean.value)}" for side, mean in self._scores.items() if mean.number]
        return ", ".join(parts + [f"{self._not_graded:,} not graded"] * bool(self._not_graded))

    @property
    def money(self) -> str:
        spent, cap = figures.money(self.working.spent), self.working.cap
        return f"{spent} spent" if cap is None else f"{spent} of {figures.money(cap)}"

    @property
    def time_left(self) -> str:
        """For the runs that are known so far, by those that have finished. Empty until one has."""
        runs, usual = self.working.runs, self._seconds.value
        if not (runs and usual):
            return ""
        # A run that is overdue will not end at once either.
        rest = [max(usual - run.seconds, usual / 4) for run in runs]
        queued = max(0, self.expected - self.finished - len(runs)) * self._seconds.number / self.finished
        return f"about {figures.duration(max(*rest, (sum(rest) + queued * usual) / len(runs), 1))} left"

    def line(self, seconds: float) -> str:
        """All of it, for a log. It names no tool call, since a log is kept."""
        if not self.working.runs:
            return f"{self.phase}, after {figures.duration(seconds)}."
        states = Counter(run.activity.state for run in self.working.runs)
        doing = ", ".join(f"{number} {state}" for state, number in states.most_common())
        facts = "; ".join(filter(None, [doing, self.scores and f"so far {self.scores}", self.money, self.time_left]))
        return f"After {figures.duration(seconds)}, {self.finished:,} of {count(self.expected, 'run')} done: {facts}."
