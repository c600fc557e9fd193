"""Takes a checkpoint before each of the main agent's turns: what the run has read, and how its files have changed."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

import orjson

from evalgate.agent.live_trace import LiveTrace
from evalgate.digests import digest
from evalgate.engine.follower import Follower, LeftRoute, Route, previous_reply
from evalgate.engine.services import Services
from evalgate.formats.messages import Json
from evalgate.formats.trace import Trace
from evalgate.gateway.attempt import Call
from evalgate.plan.jobs import Job
from evalgate.plan.read_tracker import ReadTracker
from evalgate.plan.reuse import HOOK_DIFFERED
from evalgate.recordings.checkpoints import Checkpoint, Course, Read, Request
from evalgate.recordings.turns import Conversation, Turn, TurnCache
from evalgate.sandbox.box import Box
from evalgate.tasks import cancel_and_wait

# Claude Code starts short-lived programs of its own, such as git.
_CALM_TRIES, _CALM_SECONDS = 5, 0.05
# Hooks set variables for the shell through files in this folder.
_SHELL_VARIABLES = "session-env"
_TRIPWIRE_VERBS = {"tripped": "looked for", "unguarded": "may have looked for"}
_CHANGES_FOLDER = re.compile(r"\b(cd|pushd)\b")


class Recorder:
    """Observes one attempt. With a route, it also has the attempt follow that, and its methods raise LeftRoute."""

    def __init__(self, job: Job, services: Services, box: Box, turns: TurnCache, route: Route | None) -> None:
        self.checkpoints: list[Checkpoint] = []
        self.course = Course()
        self.follower = route and Follower(route)
        self._job, self._services, self._box, self._turns = job, services, box, turns
        self._plugins = list(map(services.files.reads, job.plugins))
        self._trackers = [
            ReadTracker(index, files, path, services.files.staged(plugin), runs_code=job.runs_code)
            for index, (plugin, files, path) in enumerate(
                zip(job.plugins, self._plugins, box.layout.plugins, strict=True)
            )
        ]
        # As in `Recording.inspected`.
        self.inspected: dict[str, int] = {}
        self._may_go_live = not turns.replay_only
        turns.replay_only |= route is not None
        self._asked = 0
        self._next = Checkpoint([], 0)
        self._next_changes: Json = {}
        self._read: set[Read] = set()
        self._places: dict[str, int] = {}
        self._calls: list[str] = []
        self._looking: asyncio.Task[None] | None = None
        self._hooks_seen = 0
        self._lags = False
        # The main agent's latest messages. Once they are rewritten, they name the recorded run's background tasks.
        self._as_sent: list[Json] = []
        self._was_calm = self._knows_files = True

    async def watch_plugins(self) -> None:
        """Call it before anything else runs in the sandbox."""
        tripwires = self.follower.route.tripwires if self.follower else ()
        plugins = [
            {"path": str(path), "counted": sorted(plugin.counted), "tripwires": tripwires[index] if tripwires else ()}
            for index, (path, plugin) in enumerate(zip(self._box.layout.plugins, self._plugins, strict=True))
        ]
        await self._box.observe("watch", plugins=plugins)

    async def begin(self, output: LiveTrace) -> None:
        """Call it just before Claude Code starts."""
        layout, self._output = self._box.layout, output
        # The last holds the whole of any output that was too long to show.
        results = layout.config / "projects" / re.sub("[^A-Za-z0-9]", "-", str(layout.workspace))
        roots = [
            layout.home,
            layout.tmp,
            layout.config / "plugins/data",
            layout.config / _SHELL_VARIABLES,
            results / self._job.session_id / "tool-results",
        ]
        roots += [PurePosixPath("/tmp")] if self._services.sandbox.contained else []
        await self._box.observe("begin", roots=list(map(str, roots)), workspace=str(layout.workspace))

    async def close(self) -> None:
        if self._looking:
            await cancel_and_wait(self._looking)

    def rewrite(self, call: Call) -> Conversation:
        if call.is_main_agents_turn:
            self._as_sent = call.conversation.body["messages"]
        return self.follower.rewrite(call) if self.follower else call.conversation

    async def before_turn(self, call: Call) -> None:
        self._note_messages(call.conversation)
        if not call.is_main_agents_turn:
            return
        if self._looking:
            await self._looking
        self._asked += 1
        if self.follower and not self.follower.has_arrived:
            await self._catch_up()
            await self._look_on_route(self.follower)
            self.follower.release_subagents()
        else:
            # While the model answers, so that it takes no time.
            self._looking = asyncio.create_task(self._catch_up_and_look())

    async def after_turn(self, call: Call, turn: Turn) -> None:
        if self.follower:
            await self.follower.check_reply(call, turn)
            self._turns.replay_only = not (self._may_go_live and self.follower.has_arrived)
        if not call.is_agents_turn:
            return
        if call.is_main_agents_turn:
            if self._looking:
                await self._looking
            self._close_checkpoint(turn.recorded_at)
        conversation = call.conversation
        self.course.day = self.course.day or conversation.day
        place, follows = self._places[conversation.prefixes[-1]], previous_reply(conversation)
        self.course.requests.append(Request(call.is_main_agents_turn, self._asked, place, follows, turn.recorded_at))

    async def finish(self, trace: str) -> Trace:
        """Takes the last checkpoint, and returns the run's trace."""
        if self._looking:
            await self._looking
        # Claude Code has ended, so all of its output has come.
        self._lags = False
        follower = self.follower
        # What the last turn loaded or called is in no request.
        self._note_prompts(trace)
        for call in Trace(trace).tool_calls[len(self._calls) :]:
            self._note_call(call.input)
        if follower and follower.route.only_checks and len(self.checkpoints) == follower.route.last:
            await self._look_on_route(follower)
        if follower and not follower.has_arrived:
            raise LeftRoute(follower.answered)
        await self._look()
        self._close_checkpoint(self.checkpoints[-1].replied_at if self.checkpoints else 0)
        self.course.trace = follower.splice(trace) if follower else trace
        return Trace(self.course.trace)

    def named_files(self) -> list[Read]:
        return [read for tracker in self._trackers for read in tracker.named_files()]

    def scripts(self) -> list[str]:
        """The text of each of the plugins' scripts and settings that the run opened."""
        return [text for tracker in self._trackers for text in tracker.scripts.values()]

    async def _catch_up(self) -> None:
        """Only the trace tells of hooks and background tasks. A first request's results are from a history file."""
        self._lags = self._asked > 1 and not await self._output.catch_up(self._as_sent)

    async def _catch_up_and_look(self) -> None:
        await self._catch_up()
        await self._look()

    async def _look_on_route(self, follower: Follower) -> None:
        index, route = len(self.checkpoints), follower.route
        recorded = route.match.recording.checkpoints[index]
        is_calm = recorded.resumable and await self._is_calm()
        restored = await follower.restore(self._box, index, now=is_calm)
        await self._look()
        if route.only_checks and route.match.checks_hooks:
            # Commits and temporary files differ by chance. Anything else may be what a hook found on the machine.
            lasting = (path for path in restored or () if not path.startswith(str(self._box.layout.tmp)))
            differs = restored is None or any("/.git/" not in path for path in lasting)
            if differs or self._next.hook_output != recorded.hook_output:
                raise LeftRoute(index, HOOK_DIFFERED)
        if route.only_checks and index == route.last:
            raise LeftRoute(index + 1)
        is_needed = not route.only_checks and (recorded.resumable or index == route.last)
        if is_needed and (restored is None or any(map(self._may_be_remembered, restored))):
            raise LeftRoute(index)
        # The recorded run may have read more by chance, and it is that one's turns which are kept.
        self._add_reads(recorded.reads)
        self._next.has_commit = recorded.has_commit

    def _may_be_remembered(self, path: str) -> bool:
        """Claude Code keeps the shell's variables and working directory, and no file can put those back."""
        is_folder = path.endswith("/") and path.startswith(str(self._box.layout.workspace)) and "/.git/" not in path
        return f"/{_SHELL_VARIABLES}/" in path or (is_folder and any(map(_CHANGES_FOLDER.search, self._calls)))

    async def _look(self) -> None:
        is_calm, seen = await self._is_calm(), await self._box.observe("look")
        for _, name, use, _ in seen["seen"]:
            if verb := _TRIPWIRE_VERBS.get(use):
                raise LeftRoute(len(self.checkpoints), f"{verb} {name.encode(errors='replace').decode()}")
        for index, tracker in enumerate(self._trackers):
            uses = {(name, use): times for owner, name, use, times in seen["seen"] if owner == index}
            self._add_reads(tracker.observed(uses, is_calm=is_calm))
            self.inspected = dict.fromkeys(tracker.inspected_words(), len(self.checkpoints)) | self.inspected
        self._knows_files = seen["files"] is not None
        if self._knows_files:
            self._next_changes |= seen["files"]["delta"]
            self.course.contents |= {key: b64decode(text) for key, text in seen["files"]["contents"].items()}
        hooks, self._hooks_seen = self._output.hook_outputs[self._hooks_seen :], len(self._output.hook_outputs)
        self._next = replace(
            self._next,
            resumable=is_calm and self._knows_files,
            has_commit=any("/.git/logs/" in path or "/.git/refs/heads/" in path for path in self._next_changes),
            hook_output=digest(self._next.hook_output, sorted(hooks))[:16] if hooks else self._next.hook_output,
        )

    async def _is_calm(self) -> bool:
        for tries_left in reversed(range(_CALM_TRIES if self._was_calm else 1)):
            self._was_calm = not await self._box.is_busy()
            if self._was_calm or not tries_left:
                break
            await asyncio.sleep(_CALM_SECONDS)
        return self._was_calm and not (self._lags or self._output.has_background_tasks or self._output.has_planned)

    def _close_checkpoint(self, replied_at: float) -> None:
        self.checkpoints.append(replace(self._next, replied_at=replied_at))
        self.course.file_changes += [self._next_changes] if self._knows_files else []
        self._next, self._next_changes = Checkpoint([], 0), {}

    def _note_messages(self, conversation: Conversation) -> None:
        if conversation.prefixes[1] not in self._places:
            self._places[conversation.prefixes[1]] = -1
            self._note_prompts(orjson.dumps(conversation.body.get("system")).decode())
        place = -1
        for prefix, message in zip(conversation.prefixes[2:], conversation.plain_messages, strict=True):
            if prefix not in self._places:
                self._places[prefix] = len(self.course.messages)
                self.course.messages.append((place, text := orjson.dumps(message).decode()))
                self._note_prompts(text)
                for block in message["content"]:
                    if block.get("type") == "tool_use":
                        self._note_call(block["input"])
            place = self._places[prefix]

    def _note_prompts(self, text: str) -> None:
        self._add_reads(read for tracker in self._trackers for read in tracker.sent(text))

    def _note_call(self, given: object) -> None:
        self._calls.append(text := " ".join(map(str, given.values())) if isinstance(given, dict) else "")
        self._add_reads(read for tracker in self._trackers for read in tracker.called(text))

    def _add_reads(self, reads: Iterable[Read]) -> None:
        new = [read for read in dict.fromkeys(reads) if read not in self._read]
        self._read.update(new)
        self._next.reads += new
