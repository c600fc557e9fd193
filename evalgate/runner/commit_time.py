"""The time that a scaffold's commits get.

Their hashes are in the first request. So one time for a suite's runs lets them share the provider's cache, and keeping
it with the recordings lets them replay. But anything may ask how old a commit is. So commits that have aged serve only
to repeat a recorded run, which saw them new: once the model is needed, the run starts again with the present time.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from evalgate.recordings.digests import digest
from evalgate.recordings.store import Entry
from evalgate.runner.plan import Job
from evalgate.runner.services import Services

# Commits get this old during an ordinary suite too, since all of its runs get the time of its start.
_STILL_NEW_SECONDS = 10 * 60


class CommitTime(NamedTuple):
    """Seconds since the epoch, and whether that is too long ago for live turns."""

    seconds: int
    aged: bool = False


def commit_time(job: Job, services: Services) -> CommitTime:
    """The time that the job's recordings were made with, if it can still serve, and otherwise the present."""
    now = services.started_at
    if not (job.case.scaffold_script and (entry := services.store.get(_key(job)))):
        return CommitTime(now)
    kept = int(entry.value["time"])
    # An edited hook may ask for recent commits and say nothing when it finds none, which no request would show.
    if entry.value["plugins"] != _plugins(job, services) and _day(kept) != _day(now):
        return CommitTime(now)
    return CommitTime(kept, aged=not 0 <= now - kept <= _STILL_NEW_SECONDS)


def keep_commit_time(job: Job, services: Services, seconds: int) -> None:
    if job.persists:
        services.store.put(_key(job), Entry({"time": seconds, "plugins": _plugins(job, services)}))


def _key(job: Job) -> str:
    return digest("commit time", job.lineage)


def _plugins(job: Job, services: Services) -> str:
    return digest([services.files.plugin(plugin).digest for plugin in job.plugins])


def _day(seconds: int) -> int:
    return datetime.fromtimestamp(seconds, UTC).toordinal()
