"""What the operator sees while a suite runs, on stderr."""

import sys
from collections.abc import Callable

from evalgate.reports.figures import money
from evalgate.runner.plan import Job
from evalgate.text import inert, one_line
from evalgate.withholding import WITHHELD, is_withheld, withhold_run


class Progress:
    """Prints a line for each finished run, and retries and warnings. `traces` is the setting of that name."""

    def __init__(self, *, quiet: bool, verbose: bool, traces: str = "all") -> None:
        self._traces = traces
        # A retry's cause may quote a run, so it is left out while this is true.
        self.runs_are_private: Callable[[], bool] = lambda: False
        self._quiet = quiet
        self._verbose = verbose
        self._expected = self._finished = self._retries = 0

    def warn(self, text: str) -> None:
        print(inert(text.rstrip("\n")), file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        if not self._quiet:
            self.warn(text)

    def retrying(self, fault: str) -> None:
        self._retries += 1
        # Powers of two keep a long outage visible without flooding the log.
        if self._verbose or self._retries.bit_count() == 1:
            self.say(f"Retry {self._retries}: {WITHHELD if self.runs_are_private() else one_line(fault)}")

    def expect(self, runs: int) -> None:
        self._expected += runs

    def finished(self, job: Job) -> None:
        run = job.run
        assert run
        # A CI log has the same readers as the results.
        if is_withheld(self._traces, reaches_outside=job.plan.grants.reach_outside):
            withhold_run(run := run.model_copy(deep=True))
        self._finished += 1
        if job.plan.skipped:
            result = "skipped by --free-only"
        elif run.status == "graded":
            result = f"{run.score:.2f}  {money(run.cost_usd)}  {run.source}"
        else:
            result = run.status.replace("_", " ")
        note = run.error or (run.aborted and f"aborted: {run.aborted.reason}")
        counter = f"[{self._finished:>{len(str(self._expected))}}/{self._expected}]"
        self.say(
            f"{counter} {one_line(job.case.name, 80)} {job.label}: {result}{f'  ({one_line(note)})' if note else ''}"
        )
        for grader in run.graders if self._verbose else ():
            self.say(f"    {'✓' if grader.passed else '✗'} {one_line(grader.name, 80)}: {one_line(grader.explanation)}")
