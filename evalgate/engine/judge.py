"""Asks the judge model for graders, agent mocks and personas: recorded answers first, and never a bad reply."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from evalgate.agent import command
from evalgate.agent.command import init_event
from evalgate.config import MODEL_VARIABLES
from evalgate.digests import digest
from evalgate.engine.ending import rejection_error
from evalgate.engine.services import Services
from evalgate.errors import RetryRun, Unscored
from evalgate.formats.trace import Trace
from evalgate.gateway.budget import Account
from evalgate.gateway.session import Session
from evalgate.ports import loopback_port
from evalgate.providers.faults import NotRecorded
from evalgate.recordings.store import Entry
from evalgate.recordings.turns import TurnCache
from evalgate.tasks import cancel_and_wait, in_thread, run_until
from evalgate.text import one_line

_TRIES = 4
_ROOM_FOR_A_VOTE = 2048


@dataclass(frozen=True)
class Question:
    """A system prompt, and the content blocks of one user message."""

    system: str
    content: list[dict[str, Any]]


@dataclass(frozen=True)
class Reply:
    """The judge's text, or why there is none."""

    text: str = ""
    error: str | None = None


class JudgeClient:
    """Puts one question to the judge through the gateway, with the `anthropic` SDK or else through Claude Code."""

    def __init__(self, services: Services, scratch: Path, variables: Mapping[str, str]) -> None:
        model_variables = {name: value for name, value in variables.items() if MODEL_VARIABLES.fullmatch(name)}
        self._services = services
        self._scratch = scratch
        self._variables = model_variables
        self._chosen = services.settings.judge_model
        self._is_alias = self._chosen.isalpha()
        self.identity = digest(self._chosen, self._is_alias and dict(model_variables))
        self._model: asyncio.Future[str] | None = None

    def warm_up(self) -> asyncio.Future[str]:
        """Starts what is slow the first time. The result is the model's full name."""
        self._model = self._model or asyncio.ensure_future(self._get_ready())
        return self._model

    async def close(self) -> None:
        if self._model:
            await cancel_and_wait(self._model)

    async def ask(self, question: Question, session: Session, max_tokens: int) -> Reply:
        model = await asyncio.shield(self.warm_up())
        if self._services.provider.only_claude_code:
            reply = await _unless_failed(session, self._through_claude(question, session, model))
        else:
            reply = await _unless_failed(session, self._through_sdk(question, session, model, max_tokens))
        for rejection in session.rejections.values():
            if rejection.unknown_model:
                raise rejection_error(rejection)
            return Reply(error=rejection.message)
        return reply

    async def _get_ready(self) -> str:
        if not self._services.provider.only_claude_code:
            # The import takes a second of processor time, so it queues behind the runs that are waiting to start.
            async with self._services.machine.place(needs_memory=False):
                await in_thread(lambda: import_module("anthropic"))
        if not self._is_alias:
            return self._chosen
        # Only Claude Code knows what an alias means in its version and on this provider.
        async with self._services.sandbox.open(digest(str(self._scratch))) as box:
            await command.write_home(box)
            environment = {**command.claude_environment(box, self._services.provider, "none"), **self._variables}
            event = await init_event(box, [f"--model={self._chosen}"], environment)
        return str(event.get("model", self._chosen)).removesuffix("[1m]")

    async def _through_sdk(self, question: Question, session: Session, model: str, max_tokens: int) -> Reply:
        import anthropic
        import httpx2

        transport = httpx2.AsyncHTTPTransport(verify=False)
        try:
            async with (
                loopback_port() as port,
                self._services.gateway.serving(session, port),
                httpx2.AsyncClient(transport=transport, trust_env=False) as http,
            ):
                client = self._services.provider.sdk_client(f"{port.url}/{session.token}", http)
                messages = [{"role": "user", "content": question.content}]
                events = await client.messages.create(
                    model=model, max_tokens=max_tokens, system=question.system, messages=messages, stream=True
                )
                deltas = [event.delta async for event in events if event.type == "content_block_delta"]
                return Reply("".join(delta.text for delta in deltas if delta.type == "text_delta"))
        except anthropic.APIError as error:
            return Reply(error=error.message)

    async def _through_claude(self, question: Question, session: Session, model: str) -> Reply:
        services, printed = self._services, bytearray()
        async with self._services.sandbox.open(session.token) as box, services.gateway.serving(session, box.gateway):
            await command.write_home(box, {"config/judge.md": question.system})
            arguments = command.headless(
                box.layout,
                *("--input-format=stream-json", "--tools=", "--max-turns=1", "--disable-slash-commands"),
                f"--model={model}",
                f"--system-prompt-file={box.layout.config}/judge.md",
            )
            environment = command.claude_environment(box, services.provider, session.token) | {
                "MAX_THINKING_TOKENS": "0"
            }
            stdin = command.user_message(question.content)
            finished = await box.run(arguments, env=environment, stdin=stdin, on_stdout=printed.extend)
        trace = Trace(printed.decode(errors="replace"))
        return (
            Reply(error=trace.last_message or finished.output or "it failed")
            if finished.code
            else Reply(trace.last_message)
        )


async def _unless_failed(session: Session, asking: Awaitable[Reply]) -> Reply:
    task = await run_until(asking, session.failure)
    if not session.failure.done():
        return task.result()
    if isinstance(error := session.failure.result(), RetryRun):
        return Reply(error=str(error))
    raise error


class RunJudge:
    """The judge as one run sees it. Calling it gives a recorded answer, or pays for one from the run's account."""

    def __init__(
        self, replay_scope: str, account: Account, client: JudgeClient, services: Services, *, may_record: bool
    ) -> None:
        self.account = account
        self.max_tokens = _ROOM_FOR_A_VOTE
        # What the answers that were used cost when they were live, by key.
        self.used: dict[str, float] = {}
        self._replay_scope = replay_scope
        self._may_record = may_record
        self._client = client
        self._services = services
        # A run that is tried again must get the same answers from its mocks, whatever the cache setting.
        self._answers: dict[str, Entry] = {}

    @property
    def live_cost(self) -> float:
        return sum(self.used.values())

    async def __call__(
        self, system: str, content: list[dict[str, Any]], *, sample: str, accept: Callable[[str], bool]
    ) -> str:
        key = digest("answer", self._replay_scope, self._client.identity, sample, system, content)
        entry = self._answers.get(key) or self._services.store.get(key)
        if entry is None or not accept(entry.value["text"]):
            entry = self._answers[key] = await self._ask_live(Question(system, content), accept)
            if self._may_record:
                self._services.store.put(key, entry)
        self.used[key] = entry.value["cost"]
        return str(entry.value["text"])

    async def _ask_live(self, question: Question, accept: Callable[[str], bool]) -> Entry:
        if self._services.settings.cache == "only":
            raise NotRecorded
        max_tokens, cost, fault = self.max_tokens, 0.0, ""
        for _ in range(_TRIES):
            turns = TurnCache(self._replay_scope, self._services.store, may_record=False)
            session = Session(self.account, turns, for_judge=True)
            reply = await self._client.ask(question, session, max_tokens)
            cost += sum(turn.cost for turn in turns.played.values())
            if any(turn.stop_reason == "refusal" for turn in turns.played.values()):
                model = self._services.settings.judge_model
                raise Unscored(
                    "judge_refused",
                    f"{model} refused to answer as a judge, an agent mock or a persona. "
                    "Reword the criteria, the mock or the persona, or choose another --judge-model.",
                )
            if reply.error:
                fault = reply.error
            elif any(turn.stop_reason == "max_tokens" for turn in turns.played.values()):
                max_tokens, fault = min(4 * max_tokens, 32_000), "its reply was too long"
            elif accept(reply.text):
                return Entry({"text": reply.text, "cost": cost})
            else:
                fault = f"it replied {one_line(reply.text, 100)!r}"
        raise Unscored(
            "provider_error", f"{self._services.settings.judge_model} gave no usable answer in {_TRIES} tries: {fault}."
        )
