"""Chooses the recorded run that a job reuses or goes on from. The choice rests on what runs read, never on scores."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from evalgate.plan.filesets import folders_above
from evalgate.plan.jobs import Job
from evalgate.plan.listing import LINKED_FOLDER
from evalgate.plan.reads import PluginFiles
from evalgate.plan.scaffold_reads import changed_for_scaffold, surroundings
from evalgate.plan.staging import SuiteFiles
from evalgate.recordings.checkpoints import Read, Recording, load_recordings
from evalgate.recordings.store import Store

# Commits get this old during an ordinary suite too, since all of its runs get the time of its start.
STILL_NEW_SECONDS = 10 * 60
FRESH_SAMPLE = "a fresh sample was due"
HOOK_DIFFERED = "a hook may have seen something else outside the sandbox"
_VERBS = {"content": "read", "header": "read the header of", "names": "listed", "sizes": "listed", "size": "looked for"}


@dataclass(frozen=True)
class Match:
    """How far a recorded run holds for today's files."""

    recording: Recording
    # So many of its checkpoints hold, from the first on.
    valid: int
    # Why the next one does not.
    cause: str | None = None
    changed: Read | None = None
    # For each plugin, changed names that the run may have asked for without opening them. Only a replay can tell.
    tripwires: Sequence[Sequence[str]] = field(default_factory=tuple)
    # Its hooks or its scaffold could have seen something else today, and have to run again to show that they do not.
    checks_hooks: bool = False
    checks_scaffold: bool = False

    @property
    def is_whole(self) -> bool:
        return self.valid == len(self.recording.checkpoints)

    @property
    def needs_replay(self) -> bool:
        return self.valid > 0 and (self.checks_hooks or any(self.tripwires))

    @property
    def is_certain(self) -> bool:
        return not (self.needs_replay or self.checks_scaffold)

    def cut(self, valid: int, cause: str) -> "Match":
        return replace(self, valid=valid, cause=cause) if valid < self.valid else self

    def last_resumable(self, now: float) -> int | None:
        """The last checkpoint from which a run can go on live. Anything may ask how old a commit is."""
        found = None
        for index, checkpoint in enumerate(self.recording.checkpoints[:-1][: self.valid]):
            if checkpoint.has_commit and not self.is_whole and now - checkpoint.replied_at > STILL_NEW_SECONDS:
                break
            found = index if checkpoint.resumable else found
        return found


def at_turn(what: str, checkpoint: int) -> str:
    """Turns count from 1, and the one that is named is the first to be paid for."""
    return f"{what} at turn {checkpoint + 1}"


class Reuse:
    """Compares the recordings of jobs with today's files. It starts nothing, and writes nothing."""

    def __init__(self, store: Store, files: SuiteFiles, *, contained: bool) -> None:
        self._store = store
        self._files = files
        self._contained = contained
        self._changed_names: dict[tuple[PluginFiles, str], list[str] | None] = {}

    def matches(self, job: Job) -> list[Match]:
        found = load_recordings(self._store, job.key) if job.hermetic else []
        return [self._match(job, one) for one in found if one.checkpoints[0].replied_at >= job.not_before]

    def best(self, job: Job) -> Match | None:
        return choose(self.matches(job))

    def _match(self, job: Job, recording: Recording) -> Match:
        plugins = list(map(self._files.reads, job.plugins))
        match = Match(recording, len(recording.checkpoints))
        if recording.stopped_by not in (None, repr(job.driver)):
            match = match.cut(match.valid - 1, "its graders now need more of the run")
        for index, read in _reads_in_order(recording):
            if plugins[read.plugin].read(*read[:3]) != read:
                cause = at_turn(f"{_VERBS[read.aspect]} {_shown(job, read.plugin, read.name)}", index)
                match = replace(match.cut(index, cause), changed=read)
                break
        match = self._with_names(job, match, plugins)
        if recording.scaffold:
            if name := changed_for_scaffold(self._files, job.case, recording.scaffold):
                return match.cut(0, f"its scaffold read {name}")
            same = recording.scaffold.surroundings == surroundings(self._files, recording.scaffold.sized)
            match = replace(match, checks_scaffold=match.valid > 0 and not (same and self._contained))
        return replace(match, checks_hooks=not self._contained and any(plugin.runs_code for plugin in job.plugins))

    def _with_names(self, job: Job, match: Match, plugins: Sequence[PluginFiles]) -> Match:
        tripwires = []
        for index, (plugin, key) in enumerate(zip(plugins, match.recording.names, strict=True)):
            if (changed := self._names_changed_since(plugin, key)) is None:
                return match.cut(0, "its recording is not whole")
            if sought := next(filter(plugin.is_sought_at_start, changed), None):
                return match.cut(0, at_turn(f"looked for {_shown(job, index, sought)}", 0))
            named = (read for read in match.recording.named if read.plugin == index)
            names = {*changed, *(read.name for read in named if plugin.read(*read[:3]) != read)}
            tripwires.append(sorted(name for name in names if names.isdisjoint(folders_above(name))))
            for name in tripwires[-1]:
                if (since := match.recording.inspected.get(name.rpartition("/")[2])) is not None:
                    match = match.cut(since, at_turn(f"may have looked for {_shown(job, index, name)}", since))
        return replace(match, tripwires=tripwires)

    def _names_changed_since(self, plugin: PluginFiles, key: str) -> list[str] | None:
        if key == plugin.names_key:
            return []
        if (plugin, key) not in self._changed_names:
            entry = self._store.get(key)
            self._changed_names[plugin, key] = plugin.changed_names(json.loads(entry.attachments[0])) if entry else None
        return self._changed_names[plugin, key]


def choose(matches: Sequence[Match]) -> Match | None:
    """Follows the newest reply at each turn, as a replay would.

    Taking any run that still holds would favour those that never came to the edited file, such as a skill's misses.
    """
    if not matches:
        return None
    best, rivals = max(matches, key=lambda match: match.recording.saved_at), matches
    for index in range(max(match.valid for match in matches)):
        if not (rivals := [match for match in rivals if match.valid > index]):
            break
        if ended := [match for match in rivals if len(match.recording.checkpoints) == index + 1]:
            return max(ended, key=lambda match: (match.is_certain, match.recording.saved_at))
        newest = max(match.recording.checkpoints[index].replied_at for match in rivals)
        rivals = [match for match in rivals if match.recording.checkpoints[index].replied_at == newest]
        best = max(rivals, key=lambda match: (match.is_certain, match.recording.saved_at))
    # As when a pull request is merged after a night: an older run has already been paid for on this very change.
    tried = [match for match in matches if match.is_whole and best.changed and _has_read(match, best.changed)]
    return choose(tried) or best


def _has_read(match: Match, other: Read) -> bool:
    return any(read[:3] == other[:3] for _, read in _reads_in_order(match.recording))


def _reads_in_order(recording: Recording) -> Iterator[tuple[int, Read]]:
    return ((index, read) for index, checkpoint in enumerate(recording.checkpoints) for read in checkpoint.reads)


def _shown(job: Job, plugin: int, name: str) -> str:
    own = "the plugin's folder" if name == "." else name.encode(errors="replace").decode()
    # The user knows a linked file by its path in the repository.
    own = own.removeprefix(f"{LINKED_FOLDER}/")
    return f"{own} of {job.plugins[plugin].name}" if len(job.plugins) > 1 else own


def changed_input(job: Job, earlier: Mapping[str, str]) -> str | None:
    """`earlier` is the `inputs` of the job's last run."""
    return next((f"{name} changed" for name, value in job.inputs.items() if earlier.get(name) != value), None)
