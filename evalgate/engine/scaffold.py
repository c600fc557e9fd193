"""Runs scaffold scripts, with the repository around them for only as long as they run.

A script may read anything there, but a run depends only on what it did read and make. That is observed, never guessed
from its text. It lets a run be reused after an edit elsewhere, and spares later runs the copying of a large repository.
"""

import asyncio
import hashlib
import os
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from evalgate.agent.command import proxy_environment, run_files, shell_environment, write_home
from evalgate.digests import digest
from evalgate.engine.ending import with_retries
from evalgate.engine.project_workspace import fill_workspace
from evalgate.engine.scheduler import Place
from evalgate.engine.services import Services
from evalgate.engine.stopwatch import run_timed
from evalgate.errors import UserError
from evalgate.formats.limits import MEGABYTE
from evalgate.plan.jobs import Job
from evalgate.plan.reuse import STILL_NEW_SECONDS
from evalgate.plan.scaffold_reads import scaffold_reads
from evalgate.recordings.checkpoints import ScaffoldReads
from evalgate.recordings.store import Entry
from evalgate.sandbox.archive import Archive, Folder, Item, pack, pack_into
from evalgate.sandbox.box import Box
from evalgate.suite.model import Case
from evalgate.tasks import in_thread
from evalgate.text import one_line

_SECONDS = 120
# Up to here, copying everything is quicker than finding out what is needed.
_FEW_FILES, _FEW_BYTES = 1000, 10 * MEGABYTE
_STARTED = "scaffold-started"


class CommitTime(NamedTuple):
    """The time that a scaffold's commits get, and whether that is too long ago for live turns.

    Their hashes are in the first request. So one time for a suite's runs lets them share the provider's cache, and
    keeping it with the recordings lets them replay. But anything may ask how old a commit is. So commits that have aged
    serve only to repeat a recorded run: once the model is needed, the run starts again with the present time.
    """

    seconds: int
    aged: bool = False

    @classmethod
    def kept(cls, seconds: int, now: int) -> "CommitTime":
        return cls(seconds, aged=not 0 <= now - seconds <= STILL_NEW_SECONDS)


def commit_time(job: Job, services: Services) -> CommitTime:
    """The time that the job's recordings were made with, if it can still serve, and otherwise the present."""
    now = services.started_at
    entry = job.case.scaffold_script and services.store.get(_commit_time_key(job))
    if not entry or entry.recorded_at < job.not_before:
        return CommitTime(now)
    kept = int(entry.value["time"])
    # An edited hook may ask for recent commits and say nothing when it finds none, which no request would show.
    if entry.value["plugins"] != _digest_of_plugins(job, services) and _day(kept) != _day(now):
        return CommitTime(now)
    return CommitTime.kept(kept, now)


def keep_commit_time(job: Job, services: Services, seconds: int) -> None:
    if job.may_record:
        services.store.put(
            _commit_time_key(job), Entry({"time": seconds, "plugins": _digest_of_plugins(job, services)})
        )


def _commit_time_key(job: Job) -> str:
    return digest("commit time", job.replay_scope)


def _digest_of_plugins(job: Job, services: Services) -> str:
    return digest([services.files.plugin(plugin).digest for plugin in job.plugins])


def _day(seconds: int) -> int:
    return datetime.fromtimestamp(seconds, UTC).toordinal()


class NeedsAllFiles(Exception):
    """With only the files that it read before, a script made something else. The run needs a fresh sandbox."""


@dataclass(frozen=True)
class Scaffolded:
    """What one execution of a script did."""

    # A digest of what it made. Empty where nothing needs one.
    made: str = ""
    read: Sequence[str] = ()
    listed: Sequence[str] = field(default=(), compare=False)

    def as_reads(self, job: Job, services: Services) -> ScaffoldReads:
        return scaffold_reads(services.files, job.case, self.read, self.listed, self.made)


class Scaffolds:
    """Runs a suite's scaffold scripts."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._everything: asyncio.Future[Archive] | None = None
        self._first_run: defaultdict[tuple[Case, int], asyncio.Lock] = defaultdict(asyncio.Lock)
        # By case and commit time, what the script did with all files there.
        self._known: dict[tuple[Case, int], Scaffolded] = {}
        self._need_everything: set[Case] = set()
        self._checking: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked: dict[object, ScaffoldReads] = {}

    def close(self) -> None:
        if self._everything and self._everything.done() and not self._everything.exception():
            self._everything.result().close()

    async def check(self, job: Job, commit_time: int | None) -> ScaffoldReads:
        """Runs the script alone, to see what it makes today. Raises UserError if it fails."""
        services = self._services

        async def attempt(alone: bool) -> ScaffoldReads:
            async with (
                services.machine.place(alone=alone) as place,
                services.sandbox.open(job.replay_scope, list(map(services.files.staged, job.plugins))) as box,
            ):
                await write_home(box, run_files(job, box, services.sandbox, "none"))
                await fill_workspace(job, box, services)
                seconds, files = commit_time or services.started_at, await self._packed()
                scaffolded = await self._run_script(job, box, place, seconds, files, observe=True)
                return replace(scaffolded.as_reads(job, services), commit_time=commit_time)

        # Without a container, each run has paths of its own.
        key = job.case, job.variant, commit_time, services.sandbox.contained or job.repeat
        async with self._checking[key]:
            if key not in self._checked:
                self._checked[key] = await with_retries(attempt, services.on_retry)
        return self._checked[key]

    async def run(self, job: Job, box: Box, place: Place, commit_time: int) -> Scaffolded:
        """Raises UserError if the script fails, and NeedsAllFiles."""
        files, key = self._services.files.for_scaffolds, (job.case, commit_time)
        run = partial(self._run_script, job, box, place, commit_time)
        if job.case in self._need_everything or (len(files.files) <= _FEW_FILES and files.size <= _FEW_BYTES):
            return await run(await self._packed(), observe=job.hermetic)
        async with self._first_run[key]:
            if key not in self._known:
                self._known[key] = await run(await self._packed(), observe=True)
                return self._known[key]
        known = self._known[key]
        try:
            again = await run(await in_thread(partial(pack, self._few_files(job.case, known))), observe=True)
        except UserError:
            again = None
        # A script can depend on a file without reading it, by asking whether it is there.
        if again != known:
            self._need_everything.add(job.case)
            raise NeedsAllFiles
        return known

    def _few_files(self, case: Case, known: Scaffolded) -> dict[str, str | Item]:
        files, read = self._services.files, set(known.read)
        own = f"{files.scaffold_name(case.path)}/"
        items = files.for_scaffolds.files.items()
        return {f"suite/{name}": item for name, item in items if name in read or name.startswith(own)}

    async def _packed(self) -> Archive:
        files = self._services.files
        self._everything = self._everything or in_thread(
            partial(_pack_on_disk, files.for_scaffolds.under("suite"), files.scratch)
        )
        return await asyncio.shield(self._everything)

    async def _run_script(
        self, job: Job, box: Box, place: Place, commit_time: int, files: bytes | Archive, *, observe: bool
    ) -> Scaffolded:
        services, script, root = self._services, job.case.scaffold_script, box.layout.root
        assert script
        name = services.files.scaffold_name(script)
        # As an editor on Windows may have saved it.
        text = script.read_text(encoding="utf-8-sig", errors="surrogateescape")
        await box.unpack(files, root)
        await box.unpack(pack({f"suite/{name}": text}), root)
        if observe:
            # The pause outlasts a tick of the clock that stamps files.
            await box.run(["sh", "-c", f": > {_STARTED}; sleep 0.02"], cwd=root, alone=False)
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{commit_time} +0000")
        env = shell_environment(box.layout) | proxy_environment(box, services.sandbox) | dates | {"TERM": "dumb"}
        code, output = await run_timed(box, place, _SECONDS, ["bash", str(root / "suite" / name)], env)
        if code != 0:
            ending = f"it ran longer than {_SECONDS} s" if code is None else f"exit {code}"
            raise UserError(f"scaffold failed ({ending}): {one_line(services.secrets.redact(output)[-400:], 400)}")
        scaffolded = await self._observe(box, name) if observe else Scaffolded()
        await box.run(["rm", "-rf", "suite", _STARTED], cwd=root, alone=False)
        return scaffolded

    async def _observe(self, box: Box, script: str) -> Scaffolded:
        files, listing = self._services.files.for_scaffolds, bytearray()
        find = ["find", "suite", "-anewer", _STARTED, "-print0"]
        await box.run(find, cwd=box.layout.root, on_stdout=listing.extend, alone=False)
        opened = {os.fsdecode(name).partition("/")[2] or "." for name in bytes(listing).split(b"\0") if name}
        # Bash has read the script. If that does not show, this file system keeps no times of access.
        opened = opened if script in opened else {".", *files.files}
        listed = sorted(name for name in opened if name == "." or isinstance(files.files.get(name), Folder))
        read = sorted(opened.intersection(files.files).difference(listed))
        with tempfile.TemporaryFile(dir=self._services.files.scratch) as made:
            writable = ["home", "tmp", *(["/tmp"] if self._services.sandbox.contained else [])]
            await box.run(["tar", "-c", "-f", "-", *writable], cwd=box.layout.root, on_stdout=made.write, alone=False)
            contents = await in_thread(partial(_digest_of_archive, made))
        return Scaffolded(contents, read, listed)


def _pack_on_disk(contents: Mapping[str, str | Item], folder: Path) -> Archive:
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - the archive owns it
    pack_into(file, contents)
    return Archive(file)


def _digest_of_archive(file: IO[bytes]) -> str:
    """Blind to times and order. Git's index holds both times and inodes, so only its size counts."""
    found = {}
    file.seek(0)
    with closing(tarfile.TarFile(fileobj=file)) as archive:
        for member in archive:
            is_index = member.name.endswith("/.git/index")
            content = archive.extractfile(member) if member.isfile() and not is_index else None
            summed = content and hashlib.sha256(content.read()).hexdigest()
            found[member.name] = member.type.decode(), member.mode, member.size, member.linkname, summed
    return digest(found)
