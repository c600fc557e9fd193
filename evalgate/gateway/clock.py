"""The time that counts against a run's timeout: what it would have taken on an idle machine with a healthy provider."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalgate.gateway.meter import Meter

# A model that is writing is never quiet for longer than this, or slower than this.
_LONGEST_GAP_SECONDS = 3
_SLOWEST_TOKENS_PER_SECOND = 20
# Thinking can be billed without being streamed. It is known to have taken at least the time that this speed gives.
_FASTEST_TOKENS_PER_SECOND = 100


class RunClock:
    """The sum of a run's time in its sandbox and of its turns' times, live or replayed. Waiting adds nothing."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.sandbox_seconds = 0.0
        self.turns = 0
        self._pauses = 0
        self._was_up = False
        # By agent, where None is the main one. Subagents work side by side, so their times do not add up.
        self._model_seconds: dict[str | None, float] = {None: 0.0}
        self._in_progress: dict[Callable[[], float], str | None] = {}

    @property
    def elapsed(self) -> float:
        unfinished = (self._start_of(agent) + seconds() for seconds, agent in self._in_progress.items())
        return self.sandbox_seconds + max([*self._model_seconds.values(), *unfinished])

    @property
    def is_up(self) -> bool:
        # A reply that breaks off takes its time back, but by then the run is being stopped.
        self._was_up = self._was_up or self.elapsed >= self.limit
        return self._was_up

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the run waits for the gateway, time in its sandbox does not count."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    @contextmanager
    def turn_in_progress(self, agent: str | None, seconds: Callable[[], float]) -> Iterator[None]:
        """Counts a reply while it streams. One that breaks off leaves no time behind."""
        self._in_progress[seconds] = agent
        try:
            yield
        finally:
            del self._in_progress[seconds]

    def add_turn(self, agent: str | None, seconds: float) -> None:
        self.turns += 1
        self._model_seconds[agent] = self._start_of(agent) + seconds

    def _start_of(self, agent: str | None) -> float:
        """The main agent waits for its slowest subagent."""
        times = self._model_seconds
        return max(times.values()) if agent is None else times.get(agent, times[None])


class ReplyClock:
    """The part of a reply's time in which the model was seen to work. Silence, pings and a trickle are left out."""

    def __init__(self, meter: Meter, sent_at: float) -> None:
        self._meter = meter
        self._sent_at = self.progressed_at = sent_at
        self._flowing = 0.0

    def progressed(self, now: float) -> None:
        if (gap := now - self.progressed_at) <= _LONGEST_GAP_SECONDS:
            self._flowing += gap
        self.progressed_at = now

    def seconds(self) -> float:
        tokens = self._meter.usage.output
        streamed = min(self._flowing, _LONGEST_GAP_SECONDS + tokens / _SLOWEST_TOKENS_PER_SECOND)
        return min(self.progressed_at - self._sent_at, max(streamed, tokens / _FASTEST_TOKENS_PER_SECOND))
