"""What evalgate itself takes, with a model that answers at once."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.programs import EVALGATE, Failure, build_image, clean_environment, run_evalgate, timed
from benchmarks.stand_in import write_stand_in
from benchmarks.suites import LARGE, REFERENCE
from benchmarks.table import Table
from evalgate.sandbox.base import GUEST
from evalgate.scripted import ScriptedApi

_MEGABYTE = 1_000_000
# Ten times the cases, and a fifth more for noise.
_LINEAR_GROWTH = 12


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    most: float | None = None


def measure(parts: Sequence[str], folder: Path) -> Table:
    table = Table("Overhead", ("Measure", "Figure", "Target"))
    for part in parts:
        print(f"Overhead: {part}", file=sys.stderr)
        for name, value, unit, most in PARTS[part](folder / part):
            shown = f"{value:.{0 if value >= 100 else 2}f} {unit}"
            table.add(name, shown, f"{most:g} {unit}" if most else "", met=value <= most if most else None)
    return table


def _median_seconds(repeats: int, *arguments: str | Path) -> float:
    return median(timed([*EVALGATE, *arguments], clean_environment()) for _ in range(repeats))


def _help(folder: Path) -> Iterator[Figure]:
    yield Figure("`evalgate --help`", _median_seconds(11, "--help"), "s", 0.2)
    yield Figure("`evalgate run --help`", _median_seconds(11, "run", "--help"), "s", 0.2)


def _validate(folder: Path) -> Iterator[Figure]:
    plugin = REFERENCE.write(folder, cases=1000)
    yield Figure("`evalgate validate`, 1,000 cases", _median_seconds(3, "validate", plugin), "s", 2)


def _container(folder: Path) -> Iterator[Figure]:
    for workload, which in ((REFERENCE, ""), (LARGE, ", 200 MB plugin")):
        plugin = workload.write(folder / workload.title, cases=14)
        with ScriptedApi(workload.script) as api:
            build_image(plugin, api)
            before = _busy_seconds_of_others()
            outcome = run_evalgate(plugin, api, "docker", folder / f"{workload.title} recordings")
            busy = _busy_seconds_of_others() - before
        runs = len(outcome.scores) * 6
        yield Figure(f"Processor time of the whole machine per container run{which}", busy / runs, "s", 0.7)
        yield Figure(f"Elapsed time per container run{which}", outcome.seconds / runs, "s")


def _busy_seconds_of_others() -> float:
    """The whole machine's, since the Docker engine does much of the work, less this process: the scripted API."""
    times = psutil.cpu_times()._asdict()
    busy = sum(times.get(state, 0.0) for state in ("user", "nice", "system", "irq", "softirq"))
    return float(busy) - time.process_time()


def _memory(folder: Path) -> Iterator[Figure]:
    seconds, megabytes = _with_stand_in(folder, cases=50, runs=50, trace_bytes=_MEGABYTE)
    yield Figure("Own memory, 5,000 runs with 1 MB traces (stand-in)", megabytes, "MB", 400)
    yield Figure("Time of those runs (stand-in)", seconds, "s")


def _growth(folder: Path) -> Iterator[Figure]:
    small, large = (_with_stand_in(folder / str(cases), cases, runs=3, trace_bytes=20_000) for cases in (70, 700))
    for name, unit, few, many in zip(("Time", "Own memory"), ("s", "MB"), small, large, strict=True):
        change = f"{name} from 70 to 700 cases, {few:.0f} {unit} to {many:.0f} {unit} (stand-in)"
        yield Figure(change, many / few, "times", _LINEAR_GROWTH)


def _with_stand_in(folder: Path, cases: int, runs: int, trace_bytes: int) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    plugin = REFERENCE.write(folder / "plugin", cases)
    flags = ("--claude", str(write_stand_in(folder / "stand-in", trace_bytes)), "--runs", str(runs))
    samples: list[int] = []
    with ScriptedApi(REFERENCE.script) as api:
        outcome = run_evalgate(
            plugin, api, "process", folder / "recordings", *flags, watch=lambda run: samples.extend(_own_memory(run))
        )
    if len(outcome.scores) != cases:
        raise Failure(f"Only {len(outcome.scores)} of {cases} cases ran.")
    return outcome.seconds, max(samples) / _MEGABYTE


def _own_memory(run: subprocess.Popen[bytes]) -> Iterator[int]:
    """Resident bytes of evalgate and its Python workers, ten times a second until it ends."""
    main = psutil.Process(run.pid)
    while run.poll() is None:
        yield main.memory_info().rss + sum(_resident_if_worker(child, main) for child in main.children())
        time.sleep(0.1)


def _resident_if_worker(child: psutil.Process, main: psutil.Process) -> int:
    with suppress(psutil.Error):
        command = child.cmdline()
        # A child that has not yet started its program shows its parent's memory, and the launcher inside a sandbox
        # belongs to its run, as Claude Code does.
        if command != main.cmdline() and str(GUEST) not in command and child.exe() == main.exe():
            return int(child.memory_info().rss)
    return 0


PARTS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    "help": _help,
    "validate": _validate,
    "container": _container,
    "memory": _memory,
    "growth": _growth,
}
