"""Prints the engine's events on stderr: a line for each, and between them a live display or a line now and then."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING

from evalgate.console.status import Status
from evalgate.engine.events import BatchStarted, Event, Notice, ProblemsFound, Retrying, RunFinished, Working
from evalgate.reports.figures import money
from evalgate.reports.problems import render_problems
from evalgate.results.document import ProblemInfo
from evalgate.text import inert, one_line

if TYPE_CHECKING:
    from evalgate.console.display import Display

_LONGEST_SILENCE_SECONDS = 10
_TICK_SECONDS = 0.25
_MOST_UNSCORED_ALIKE = 5


class Progress:
    """A listener for the engine. When it is quiet, it prints only warnings and errors."""

    def __init__(
        self,
        *,
        quiet: bool = False,
        verbose: bool = False,
        lists_runs: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._quiet, self._verbose, self._lists_runs, self._clock = quiet, verbose, lists_runs, clock
        self._started = self._printed_at = clock()
        self._status = Status()
        self._retries = 0
        self._unscored = Counter[str | None]()
        self._display: Display | None = None
        # Lines wait for the display's next tick, since a thousand reused runs would otherwise redraw it as often.
        self._waiting: list[str] = []
        self._lock = threading.RLock()
        self.problems_shown: list[ProblemInfo] = []

    def __call__(self, event: Event) -> None:
        with self._lock:
            self._note(event)

    @contextmanager
    def ticking(self, *, live: bool = False) -> Iterator[None]:
        """Ticks from a thread, so that it goes on while the engine loads a suite or writes a large report."""
        if self._quiet:
            yield
            return
        if live:
            from evalgate.console.display import Display

            self._display = Display()
        ended = threading.Event()

        def keep_ticking() -> None:
            while not ended.wait(_TICK_SECONDS):
                self.tick()

        thread = threading.Thread(target=keep_ticking, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self.end_display()

    @asynccontextmanager
    async def waiting(self, phase: str) -> AsyncIterator[None]:
        """For work that has no runs to report on."""
        self.begin(phase, logged=False)
        with self.ticking():
            yield

    def end_display(self) -> None:
        with self.paused():
            self._display = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Frees the terminal for a question or for other output."""
        with self._lock:
            if self._display:
                self._display.clear()
            self._print(self._take_waiting())
            yield
            self._printed_at = self._clock()

    def tick(self) -> None:
        with self._lock:
            now = self._clock()
            if self._display and _is_in_the_foreground():
                self._display.draw(self._status, now - self._started, self._take_waiting())
            elif self._display:
                self._print(self._take_waiting())
            elif now - self._printed_at >= _LONGEST_SILENCE_SECONDS:
                self.say(self._status.line(now - self._started))

    def begin(self, phase: str, *, logged: bool = True) -> None:
        """Says what goes on while no run is in flight."""
        with self._lock:
            self._status.phase, self._status.working = phase, Working((), 0, None)
            if self._display:
                self.tick()
            elif logged:
                self.say(f"{phase}.")

    def warn(self, text: str) -> None:
        with self._lock:
            self._waiting.append(inert(text.rstrip("\n")))
            if not self._display:
                self._print(self._take_waiting())

    def say(self, text: str) -> None:
        if not self._quiet:
            self.warn(text)

    def _take_waiting(self) -> list[str]:
        lines, self._waiting = self._waiting, []
        return lines

    def _print(self, lines: list[str]) -> None:
        if lines:
            print("\n".join(lines), file=sys.stderr, flush=True)
            self._printed_at = self._clock()

    def _note(self, event: Event) -> None:
        match event:
            case Notice():
                (self.warn if event.is_warning else self.say)(event.text)
            case ProblemsFound():
                if shown := [problem for problem in event.problems if problem.severity != "note" or not self._quiet]:
                    self.warn(render_problems(shown, event.root))
                    self.problems_shown += shown
            case BatchStarted():
                self._status.expected += event.runs
                self._status.phase = "Running the suite"
            case Retrying():
                self._retries += 1
                # Powers of two keep a long outage visible without flooding the log.
                if self._verbose or self._retries.bit_count() == 1:
                    self.say(f"Retry {self._retries}: {one_line(event.cause)}")
            case RunFinished():
                self._status.add(event)
                self._show_run(event)
            case Working():
                self._status.working = event
                if not self._display:
                    self.tick()

    def _show_run(self, event: RunFinished) -> None:
        if not self._lists_runs:
            return
        run = event.run
        if run.status == "unscored":
            # A cap or a signal ends all the runs that are left, and their lines would bury the others.
            self._unscored[run.error] += 1
            if self._unscored[run.error] == _MOST_UNSCORED_ALIKE + 1:
                self.say("Further runs that are unscored for the same reason are not listed.")
            if self._unscored[run.error] > _MOST_UNSCORED_ALIKE:
                return
        if event.skipped:
            result = "skipped by --free-only"
        elif run.status == "graded":
            result = f"{run.score:.2f}  {money(run.cost_usd)}  {run.source}"
            result += f": {one_line(run.paid_because)}" if run.paid_because else ""
        else:
            result = run.status.replace("_", " ")
        note = run.error or (run.aborted and f"aborted: {run.aborted.reason}")
        result += f"  ({one_line(note)})" if note else ""
        self.say(f"[{self._status.counter}] {one_line(event.case, 80)} {event.label}: {result}")
        for grader in run.graders if self._verbose else ():
            self.say(f"    {'✓' if grader.passed else '✗'} {one_line(grader.name, 80)}: {one_line(grader.explanation)}")


def has_a_screen(environ: Mapping[str, str]) -> bool:
    """Some CI systems give a job a terminal, and keep every frame of it in the log."""
    return sys.stderr.isatty() and environ.get("TERM") not in ("dumb", "unknown") and not environ.get("CI")


def _is_in_the_foreground() -> bool:
    """A job in the background would draw over what the user types."""
    with suppress(OSError):
        return os.tcgetpgrp(2) == os.getpgrp()
    return True
