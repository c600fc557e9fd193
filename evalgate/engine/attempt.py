"""One attempt at a run: Claude Code in a fresh sandbox, until it ends or has to be stopped."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict
from functools import partial
from typing import Any
from urllib.parse import unquote

from evalgate.agent import command
from evalgate.agent.driver_watch import DriverWatch
from evalgate.agent.live_trace import LiveTrace
from evalgate.agent.plugin_faults import hook_faults, server_faults, skill_faults
from evalgate.agent.step_player import StepPlayer
from evalgate.agent.user_side import UserSide
from evalgate.digests import digest
from evalgate.engine import ending
from evalgate.engine.activity import agent_activity
from evalgate.engine.follower import LeftRoute, Route
from evalgate.engine.judge import RunJudge
from evalgate.engine.project_workspace import fill_workspace, restore_settings
from evalgate.engine.recorder import Recorder
from evalgate.engine.run_use import cost_alone, requests_alone
from evalgate.engine.scaffold import Scaffolded, Scaffolds, keep_commit_time
from evalgate.engine.scheduler import Place
from evalgate.engine.services import Services
from evalgate.engine.stopwatch import Stopwatch
from evalgate.errors import RetryRun, UserError
from evalgate.formats.messages import Json, Usage
from evalgate.formats.trace import Trace
from evalgate.gateway.playback import SCRIPTED_PROVIDER
from evalgate.gateway.session import RunClock, Session
from evalgate.mocks.commands import install_commands
from evalgate.mocks.session import MockSession
from evalgate.plan.jobs import Job
from evalgate.recordings.checkpoints import ScaffoldReads
from evalgate.recordings.runs import FinishedRun, RunFacts, today
from evalgate.recordings.turns import NeedsLiveTurn, TurnCache
from evalgate.results.document import PluginFault
from evalgate.sandbox.box import Box, Finished, SandboxFailed
from evalgate.sandbox.egress import Egress
from evalgate.sandbox.starting_files import StartingFiles
from evalgate.sandbox.workspace import TooLarge, collect, list_files
from evalgate.suite.model import MockServer
from evalgate.tasks import cancel_and_wait
from evalgate.text import timestamp

_CHECK_SECONDS = 0.25
# After the answer, a server that stays idle for this long is no part of a test that is still running.
_IDLE_SECONDS = 10
_SECONDS_FOR_LAST_HOOKS = 5


class RunAttempt:
    """One attempt at a job's run. `run` may be called once."""

    def __init__(self, job: Job, services: Services, judge: RunJudge, turns: TurnCache, scaffolds: Scaffolds) -> None:
        # What `run` has seen the run depend on.
        self.recorder: Recorder | None = None
        self.scaffolded = Scaffolded()
        self.scaffold: ScaffoldReads | None = None
        self._scaffolds = scaffolds
        self._job = job
        self._services = services
        self._judge = judge
        self._mocks = MockSession(job.mocks, judge)
        self._egress = Egress(job.plan.grants.hosts, services.environ)
        self._stop: ending.Stop | None = None
        self._player: StepPlayer | None = None
        self._session = Session(
            judge.account,
            turns,
            RunClock(job.case.timeout_seconds),
            model_chosen_by="operator" if job.variant.model == services.settings.model else "case",
            server_tools=("web_search_",) if "WebSearch" in job.plan.grants.tools else (),
            mcp=self._answer_mock,
            runs_code=job.runs_code,
        )

    @property
    def was_stopped_by_driver(self) -> bool:
        return self._session.was_decided

    async def run(self, commit_time: int, route: Route | None, *, alone: bool) -> FinishedRun:
        """Raises as ending.py describes, for a run that must not be graded, and LeftRoute."""
        job, services, turns = self._job, self._services, self._session.turns
        async with (
            services.machine.place(None if job.case.steps else self._session.account, alone=alone) as place,
            self._open_sandbox(route) as box,
            self._egress.serving(box.proxy),
            StartingFiles() as start,
        ):
            started_at, day = timestamp(), today(services.environ, contained=services.sandbox.contained)
            if job.plugins and job.hermetic and not job.case.steps and (services.store.writes or route):
                self._session.listener = self.recorder = Recorder(job, services, box, turns, route)
                await self.recorder.watch_plugins()
            before = await self._set_up(box, place, commit_time, route)
            await start.keep(box, before)
            try:
                async with services.gateway.serving(self._session, box.gateway):
                    finished, output = await self._converse(box, place)
                trace = await self.recorder.finish(output.take_text()) if self.recorder else Trace(output.take_text())
            except NeedsLiveTurn:
                if self.recorder and (follower := self.recorder.follower) and not follower.has_arrived:
                    raise LeftRoute(follower.answered) from None
                raise
            finally:
                self._session.detach()
                if self.recorder:
                    await self.recorder.close()
                # Also if it was cut short, so that the next run can go on from the turns that it paid for.
                if turns.played and self.scaffold and self.scaffold.commit_time:
                    keep_commit_time(job, services, commit_time)
            ending.check_limits(
                await box.usage(),
                services.machine,
                lambda: not self._stop and ending.trace_mentions_a_kill(trace, finished),
            )
            facts = self._facts(started_at, trace, finished, await self._plugin_faults(box, output, trace, finished))
            facts.hook_names = sorted(set(output.hook_names))
            try:
                workspace = await collect(box, before, services.secrets)
                await start.compare(workspace)
            except TooLarge as error:
                raise UserError(f"The run cannot be graded: {error}. Have it leave less behind.") from error
        facts.hooks_left_out = output.hooks_left_out
        facts.days = sorted({day.isoformat(), *turns.other_days})
        oldest = min((turn.recorded_at for turn in turns.played.values()), default=time.time())
        if job.case.steps:
            return FinishedRun(facts, trace, workspace, "scripted", oldest)
        if turns.live_turns == len(turns.played):
            return FinishedRun(facts, trace, workspace, "live", oldest)
        return FinishedRun(facts, trace, workspace, "continued" if turns.live_turns else "replayed", oldest)

    def _open_sandbox(self, route: Route | None) -> AbstractAsyncContextManager[Box]:
        job, sandbox = self._job, self._services.sandbox
        plugins = list(map(self._services.files.staged, job.plugins))
        writable = tuple(name for names in route.tripwires for name in names) if route else ()
        # A repository's files can make the git that Claude Code runs start programs.
        if writable or job.runs_code or job.case.scaffold_script or job.workspace_files or job.plan.grants.real_servers:
            return sandbox.open(job.replay_scope, plugins, writable)
        return sandbox.open_for_claude_alone(job.replay_scope, plugins)

    async def _set_up(self, box: Box, place: Place, commit_time: int, route: Route | None) -> set[str]:
        """Returns the files that the workspace starts with."""
        job, services = self._job, self._services
        files = command.run_files(job, box, services.sandbox, self._session.token)
        await command.write_home(box, files, [f"inputs/{name}" for name in job.plan.input_files])
        await fill_workspace(job, box, services)
        if not job.case.scaffold_script:
            return await list_files(box) if job.workspace_files else set()
        self.scaffolded = await self._scaffolds.run(job, box, place, commit_time)
        await restore_settings(job, box, services)
        before, self.scaffold = await list_files(box), self.scaffolded.as_reads(job, services)
        if any(".git" in name.split("/") for name in before):
            self.scaffold.commit_time = commit_time
        recorded = route and route.match.recording.scaffold
        if route and recorded and recorded.made != self.scaffold.made and not route.only_checks:
            raise LeftRoute(0)
        return before

    async def _converse(self, box: Box, place: Place) -> tuple[Finished, LiveTrace]:
        job, services, session = self._job, self._services, self._session
        session.processors, stopwatch = place, Stopwatch(box, place, session.clock)
        output = LiveTrace(lambda: stopwatch.is_starved, ending.timer_fired, keeps_hooks=job.case.shows_hooks)
        place.activity = partial(agent_activity, session.clock, output.tail)
        self._watch = DriverWatch(job.driver, output)
        session.is_decided = self._watch.is_decided
        if self.recorder:
            await self.recorder.begin(output)
        if job.case.steps:
            self._player = StepPlayer(job.case.steps, box.layout)
            session.script = self._player.reply
        provider = SCRIPTED_PROVIDER if job.case.steps else services.provider
        environment = command.claude_environment(box, provider, session.token)
        environment |= (
            command.proxy_environment(box, services.sandbox) | command.project_environment(job) | job.plan.env
        )
        environment |= await install_commands(box, job.mocks, f"{box.gateway.url}/{session.token}")
        arguments = command.run_arguments(job, box.layout, contained=services.sandbox.contained)
        user = UserSide(job.driver, output, session, self._judge) if job.driver.converses else None
        talking = [asyncio.create_task(user.talk(job.case.prompt))] if user else []
        stdin = user.stdin() if user else job.case.prompt.encode()
        claude = asyncio.create_task(box.run(arguments, env=environment, stdin=stdin, on_stdout=output.feed))
        timing = asyncio.create_task(stopwatch.run())
        events: list[asyncio.Future[Any]] = [claude, timing, session.failure]
        try:
            while not (claude.done() or self._stop):
                await asyncio.wait(events, timeout=_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                await self._raise_if_broken(timing, output)
                self._stop = None if claude.done() else await self._reason_to_stop(box, output, stopwatch)
            if self._stop == "answered":
                box.terminate()
                await asyncio.wait([claude], timeout=_SECONDS_FOR_LAST_HOOKS)
            if not claude.done():
                box.interrupt()
            return await claude, output
        finally:
            await cancel_and_wait(claude, timing, *talking)

    async def _raise_if_broken(self, timing: asyncio.Task[None], output: LiveTrace) -> None:
        session = self._session
        if timing.done() and isinstance(error := timing.exception(), Exception):
            session.fail(error)
        if output.timer_fired_while_starved:
            session.fail(ending.starved_timer())
        mocks = command.mock_names(self._job)
        if any(server.get("name") in mocks and server.get("status") != "connected" for server in output.servers):
            session.fail(SandboxFailed("Claude Code could not connect to a mock."))
        if session.failure.done():
            await session.finish_streams()
            raise session.failure.result()

    async def _reason_to_stop(self, box: Box, output: LiveTrace, stopwatch: Stopwatch) -> ending.Stop | None:
        clock = self._session.clock
        if self._mocks.aborted:
            return "aborted"
        if self._session.was_decided:
            return "decided"
        if output.is_too_large:
            return "output"
        commands = output.commands_left
        if clock.is_up:
            # Commands that were still at work when the time ran out might have changed the answer.
            return "answered" if commands and stopwatch.idle_seconds >= 1 else "timeout"
        # Any other idle command may be sleeping or polling, and wake the agent when it ends.
        only_servers = commands and stopwatch.idle_seconds >= _IDLE_SECONDS and await box.count_servers() >= commands
        return "answered" if only_servers else None

    async def _plugin_faults(self, box: Box, output: LiveTrace, trace: Trace, finished: Finished) -> list[PluginFault]:
        contained = self._services.sandbox.contained
        own = [*box.layout.plugins, *([box.layout.workspace / ".claude"] if self._job.project else [])]
        faults = hook_faults(output.hook_errors, finished.output, own, contained=contained)
        return [*faults, *skill_faults(trace), *await server_faults(box, output.servers, trace)]

    async def _answer_mock(self, server: str, message: Json) -> Json | None:
        with self._session.clock.paused():
            try:
                answer = await self._mocks.handle(unquote(server), message)
            except asyncio.CancelledError:
                self._session.fail(RetryRun("Claude Code stopped waiting for an agent mock"))
                raise
        if self._mocks.aborted:
            # With an answer, the agent would start a turn that has to be paid for.
            await asyncio.Future()
        return answer

    def _facts(self, started_at: str, trace: Trace, finished: Finished, faults: list[PluginFault]) -> RunFacts:
        session, mocks = self._session, self._mocks
        turns, alone, prices = session.turns.played.values(), requests_alone(session.turns), self._services.prices
        ended = ending.explain_ending(self._job.case, session, self._stop, trace, finished)
        return RunFacts(
            started_at=started_at,
            seconds=session.clock.elapsed,
            sample=digest(sorted(turn.reply.hex() for turn in turns))[:16] if turns else None,
            usage=asdict(sum((turn.usage for turn in turns), Usage())),
            agent_cost=sum(turn.cost for turn in turns),
            requests_alone=alone,
            cost_alone=0 if self._job.case.steps else cost_alone(alone, self._job.variant.model, prices),
            mock_cost=self._judge.live_cost,
            models=sorted({turn.model for turn in turns if turn.model}),
            error=ended.error or (self._player.unplayed if self._player and not mocks.aborted else None),
            limit_hit=ended.limit_hit,
            aborted=mocks.aborted.model_dump() if mocks.aborted else None,
            mock_calls=mocks.calls if self._job.mocks else None,
            mock_summary=mocks.summary(trace, self._withheld_servers()) if self._job.mocks else None,
            mock_recordings=[] if ended.error or mocks.aborted else mocks.recordings,
            refused_hosts=list(self._egress.refused),
            plugin_faults=[fault.model_dump() for fault in faults],
            observed=self._watch.observed,
        )

    def _withheld_servers(self) -> list[str]:
        job = self._job
        servers = (MockServer(name, (), (), plugin.name) for plugin in job.plugins for name in plugin.mcp_servers)
        declared = [server.registered_name for server in servers]
        mocked = {server.registered_name for server in job.mocks}
        return [] if job.plan.grants.real_servers else [name for name in declared if name not in mocked]
