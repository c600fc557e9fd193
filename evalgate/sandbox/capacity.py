"""The processors and memory that runs can have."""

import math
import os
import resource
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# Its channel, and connections to the provider for its subagents and judges.
_FILES_PER_RUN = 32
# The most that macOS allows.
_WANTED_FILES = 10_240
MEMORY_PER_RUN = 350 << 20
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


@dataclass(frozen=True)
class Capacity:
    """The size of the machine that sandboxes run on."""

    processors: int
    # Returns the bytes that are free at this moment.
    free_memory: Callable[[], int]


def own_capacity(root: Path = Path("/")) -> Capacity:
    """That of this process and its children, within the limits of their cgroups, version 1 or 2."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (quota for group in _cgroups(root, "cpu") for quota in _cpu_quota(group))
    groups = list(_cgroups(root, "memory"))

    def free_memory() -> int:
        return min([psutil.virtual_memory().available, *(free for group in groups for free in _free_memory(group))])

    return Capacity(min([visible, *quotas]), free_memory)


def engine_capacity(processors: int, memory: int, shares_kernel: bool, open_runs: Callable[[], int]) -> Capacity:
    """That of a container engine. Containers are outside this process's cgroups, so those do not count."""
    if shares_kernel:
        return Capacity(processors, lambda: psutil.virtual_memory().available)
    # An engine does not tell what it has free. A fifth is left for its own system.
    return Capacity(processors, lambda: memory * 4 // 5 - open_runs() * MEMORY_PER_RUN)


def raise_file_limit() -> None:
    """Many systems allow a process few open files until it asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_WANTED_FILES if hard < 0 else min(_WANTED_FILES, hard), hard))


def runs_within_file_limit(wanted: int) -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted if limit < 0 else max(1, min(wanted, limit // _FILES_PER_RUN - 2))


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it. In a container, only the topmost may exist."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def _cpu_quota(group: Path) -> Iterator[int]:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        # A group without a quota has "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (group / name).read_text().split())
            if quota > 0:
                yield math.ceil(quota / period)


def _free_memory(group: Path) -> Iterator[int]:
    for limit, used, file_cache in _MEMORY_FILES:
        with suppress(OSError, ValueError):
            free = int((group / limit).read_text()) - int((group / used).read_text())
            statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            yield free + sum(int(statistics.get(name, 0)) for name in file_cache)
