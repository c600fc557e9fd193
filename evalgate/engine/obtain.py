"""Gets a job its finished run for as little as can be: reused, replayed in part, or live."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, replace

from evalgate.digests import digest
from evalgate.engine.attempt import RunAttempt
from evalgate.engine.command_grader import runs_a_command
from evalgate.engine.ending import with_retries
from evalgate.engine.follower import LeftRoute, Route
from evalgate.engine.judge import RunJudge
from evalgate.engine.project_workspace import may_read_outside
from evalgate.engine.scaffold import CommitTime, NeedsAllFiles, Scaffolds, commit_time
from evalgate.engine.services import Services
from evalgate.errors import UserError
from evalgate.formats.trace import Trace
from evalgate.plan.jobs import Job
from evalgate.plan.reuse import FRESH_SAMPLE, Match, at_turn, changed_input, choose
from evalgate.providers.faults import NotRecorded
from evalgate.recordings.checkpoints import BilledTurn, Checkpoint, Recording, load_course, save_course, save_recording
from evalgate.recordings.runs import FinishedRun, is_of_another_day, load_run, save_run, today
from evalgate.recordings.store import Entry
from evalgate.recordings.turns import NeedsLiveTurn, TurnCache
from evalgate.results.document import FURTHER_RUN, NOT_RUN_BEFORE, Run
from evalgate.sandbox.process import names_a_path_outside


class Obtainer:
    """Obtains one job's run."""

    def __init__(
        self, job: Job, services: Services, judge: RunJudge, scaffolds: Scaffolds, on_retry: Callable[[str], None]
    ) -> None:
        # Why any turn had to be paid for.
        self.cause = NOT_RUN_BEFORE
        # The run depends on nothing that cannot be seen.
        self.is_reusable = True
        # None if nothing observed the run.
        self._checkpoints: list[Checkpoint] | None = None
        self._job, self._services, self._judge, self._scaffolds = job, services, judge, scaffolds
        self._on_retry = on_retry
        self._turns = TurnCache(job.replay_scope, services.store, may_record=job.may_record, not_before=job.not_before)

    async def finished_run(self) -> FinishedRun:
        job, services = self._job, self._services
        if job.case.steps:
            # It costs nothing, so it is played every time, and nothing of it is recorded.
            return (await self._attempts(services.started_at, None, live=True))[0]
        match = await self._certain_match()
        if match and match.is_whole and (reused := load_run(services.store, match.recording.run, services.secrets)):
            if not self._is_outdated(reused):
                self._checkpoints = match.recording.checkpoints
                return reused
            reused.workspace.close()
        last_run = services.store.get(job.slot)
        if not (match or last_run) and (services.settings.cache == "only" or services.budget.exhausted):
            raise NotRecorded if services.settings.cache == "only" else services.budget.refusal()
        self.cause = self._cause(match, last_run)
        return await self._execute(match)

    def parts_used(self, run: Run, finished: FinishedRun) -> list[str] | None:
        """As `Run.used` has them, for the run that `finished_run` gave."""
        job, used = self._job, list[str]()
        for index, plugin in enumerate(job.plugins):
            own = [read for checkpoint in self._checkpoints or () for read in checkpoint.reads if read.plugin == index]
            reads = None if self._checkpoints is None else own
            parts = self._services.files.parts(plugin)
            found = parts.used(job.mocks, finished.trace, run.skills_fired, finished.facts.hook_names, reads)
            used += (part.id for part in found)
        return used if job.plugins else None

    def _cause(self, match: Match | None, last_run: Entry | None) -> str:
        if match:
            return match.cause or "its recording is not whole"
        if self._services.settings.cache in ("off", "refresh"):
            return f"the cache is set to {self._services.settings.cache}"
        if last_run and last_run.recorded_at < self._job.not_before:
            return FRESH_SAMPLE
        if last_run and (changed := changed_input(self._job, last_run.value["inputs"])):
            return changed
        if last_run and not last_run.value["reusable"]:
            return "it can see outside the sandbox, and a request differed"
        return NOT_RUN_BEFORE if self._job.repeat < self._job.case.runs else FURTHER_RUN

    async def _certain_match(self) -> Match | None:
        matches = self._services.reuse.matches(self._job)
        while (match := choose(matches)) and not match.is_certain:
            matches[matches.index(match)] = await self._checked(match)
        return match

    async def _checked(self, match: Match) -> Match:
        """Finds out what only executing something can tell. That is free."""
        job, recording = self._job, match.recording
        certain = replace(match, tripwires=(), checks_hooks=False, checks_scaffold=False)
        try:
            if (earlier := recording.scaffold) and match.checks_scaffold:
                scaffold = await self._scaffolds.check(job, earlier.commit_time)
                if (scaffold.made, scaffold.reads) != (earlier.made, earlier.reads):
                    return certain.cut(0, "its scaffold made something else")
                recording = replace(recording, scaffold=scaffold)
            if match.needs_replay:
                certain = certain.cut(*await self._replay_to_check(match))
        except UserError:
            # The run itself will show that error, if it is still there.
            return certain.cut(0, "it could not be replayed")
        plugins = list(map(self._services.files.reads, job.plugins))
        named = [plugins[read.plugin].read(*read[:3]) for read in recording.named]
        recording = replace(recording, names=[plugin.names_key for plugin in plugins], named=named)
        if certain.is_whole and recording != match.recording and self._got_listed_files():
            self._save_recording(replace(recording, saved_at=time.time()))
        return certain

    async def _replay_to_check(self, match: Match) -> tuple[int, str]:
        """How many checkpoints hold, and why the next does not."""
        scaffold = match.recording.scaffold
        if not (course := load_course(self._services.store, match.recording)):
            return 0, "its recording is not whole"
        route = Route(match, course, match.valid - 1, only_checks=True)
        try:
            await self._attempts((scaffold and scaffold.commit_time) or self._services.started_at, route, live=False)
        except LeftRoute as left:
            return left.valid, at_turn(left.cause, left.valid)
        raise AssertionError("An attempt that only checks ends by leaving its route.")

    async def _execute(self, match: Match | None) -> FinishedRun:
        now, commits = self._services.started_at, commit_time(self._job, self._services)
        if match and match.recording.scaffold and (kept := match.recording.scaffold.commit_time):
            commits = CommitTime.kept(kept, now) if match.is_whole else commits
            match = match if commits.seconds == kept else None
        course = match and match.last_resumable(now) is not None and load_course(self._services.store, match.recording)
        while True:
            last = match.last_resumable(now) if match and course else None
            route = Route(match, course, last) if match and course and last is not None else None
            try:
                finished, attempt = await self._attempts(commits.seconds, route, live=not commits.aged)
            except LeftRoute as left:
                assert route
                match = route.match.cut(min(left.valid, route.last), left.cause)
            except NeedsLiveTurn:
                match, commits = None, CommitTime(now)
            else:
                if self._turns.todays_only or not self._is_outdated(finished):
                    self._checkpoints = attempt.recorder.checkpoints if attempt.recorder else None
                    self._save(finished, attempt)
                    return finished
                finished.workspace.close()
                self._turns.todays_only, match, commits = True, None, CommitTime(now)
                self.cause = "it wrote the date of an earlier day"

    async def _attempts(self, commits_at: int, route: Route | None, *, live: bool) -> tuple[FinishedRun, RunAttempt]:
        self._judge.account.active = True

        async def once(alone: bool) -> tuple[FinishedRun, RunAttempt]:
            self._turns.rewind()
            self._turns.replay_only = not live
            self._judge.used.clear()
            attempt = RunAttempt(self._job, self._services, self._judge, self._turns, self._scaffolds)
            try:
                return await attempt.run(commits_at, route, alone=alone), attempt
            except NeedsAllFiles:
                return await once(alone)

        return await with_retries(once, self._on_retry)

    def _is_outdated(self, finished: FinishedRun) -> bool:
        """Whether the run wrote an earlier day's date, and code that knows today's has met it or is about to."""
        job, services = self._job, self._services
        present = today(services.environ, contained=services.sandbox.contained)
        if finished.facts.days == [present.isoformat()]:
            return False
        ran_code = finished.source != "reused" and job.runs_code
        meets_the_clock = ran_code or runs_a_command(job, finished, services)
        return meets_the_clock and is_of_another_day(finished, present, job.case.prompt)

    def _got_listed_files(self) -> bool:
        """People edit while a suite runs."""
        files = self._services.files
        return all(map(files.staged_as_listed, self._job.plugins)) and all(
            inputs.is_unchanged() for inputs in self._job.plan.read_late
        )

    def _save(self, finished: FinishedRun, attempt: RunAttempt) -> None:
        job, files, store, recorder = self._job, self._services.files, self._services.store, attempt.recorder
        scripts = recorder.scripts() if recorder else []
        self.is_reusable = job.hermetic and not self._names_a_path_outside(finished.trace, scripts)
        if not (self.is_reusable and store.writes and self._got_listed_files()):
            return
        if attempt.scaffold and not files.for_scaffolds.is_unchanged(attempt.scaffolded.read):
            return
        plugins = list(map(files.reads, job.plugins))
        checkpoints = recorder.checkpoints if recorder else [Checkpoint([], finished.recorded_at) for _ in range(2)]
        recording = Recording(
            run=digest("run", job.key, finished.facts.started_at, finished.facts.sample),
            checkpoints=checkpoints,
            names=[plugin.names_key for plugin in plugins],
            named=recorder.named_files() if recorder else [],
            inspected=recorder.inspected if recorder else {},
            scaffold=attempt.scaffold,
            stopped_by=repr(job.driver) if attempt.was_stopped_by_driver else None,
            turns=[
                BilledTurn(turn.recorded_at, turn.model or "", asdict(turn.usage), self._turns.prompt_shares[key])
                for key, turn in self._turns.played.items()
            ],
            recorded_at=finished.recorded_at,
            saved_at=time.time(),
        )
        save_run(store, recording.run, finished)
        if recorder:
            save_course(store, recording, recorder.course)
        self._save_recording(recording)

    def _names_a_path_outside(self, trace: Trace, scripts: list[str]) -> bool:
        """Without a container, the shell can read most of the machine."""
        if self._services.sandbox.contained or "Bash" not in self._job.plan.grants.tools:
            return False
        if any(call.name == "Bash" for call in trace.tool_calls) and any(
            map(may_read_outside, self._job.workspace_files)
        ):
            return True
        inputs = (call.input.values() for call in trace.tool_calls if isinstance(call.input, dict))
        return names_a_path_outside(" ".join([*scripts, *(str(value) for values in inputs for value in values)]))

    def _save_recording(self, recording: Recording) -> None:
        store = self._services.store
        for plugin in map(self._services.files.reads, self._job.plugins):
            if not store.has_written(plugin.names_key):
                store.put(plugin.names_key, Entry({}, [json.dumps(plugin.files.shape).encode()]))
        self._services.samples.keep_name(self._job.case)
        save_recording(store, self._job.key, recording)
