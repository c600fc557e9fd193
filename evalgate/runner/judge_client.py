"""Puts one question to the judge model through the gateway, with the `anthropic` SDK or else through Claude Code."""

import asyncio
import json
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from evalgate.errors import RetryRun
from evalgate.gateway.session import Session
from evalgate.graders.trace import Trace
from evalgate.ports import loopback_port
from evalgate.recordings.digests import digest
from evalgate.runner import invocation
from evalgate.runner.ending import rejection_error
from evalgate.runner.services import Services
from evalgate.runner.startup import init_event
from evalgate.tasks import in_thread, until_any


@dataclass(frozen=True)
class Question:
    system: str
    content: list[dict[str, Any]]


@dataclass(frozen=True)
class Reply:
    text: str = ""
    error: str | None = None


class JudgeClient:
    def __init__(self, services: Services, scratch: Path, model_variables: Mapping[str, str]) -> None:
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
        # A warm-up that is still to come finds this, and starts nothing.
        self._model = self._model or asyncio.Future()
        self._model.cancel()
        await asyncio.gather(self._model, return_exceptions=True)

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
            await invocation.furnish(box)
            environment = {**invocation.claude_environment(box, self._services, "none"), **self._variables}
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
        message = {"type": "user", "message": {"role": "user", "content": question.content}}
        async with self._services.sandbox.open(session.token) as box, services.gateway.serving(session, box.gateway):
            await invocation.furnish(box, {"config/judge.md": question.system})
            arguments = invocation.headless(
                box.layout,
                *("--input-format=stream-json", "--tools=", "--max-turns=1", "--disable-slash-commands"),
                f"--model={model}",
                f"--system-prompt-file={box.layout.config}/judge.md",
            )
            environment = invocation.claude_environment(box, services, session.token) | {"MAX_THINKING_TOKENS": "0"}
            stdin = json.dumps(message).encode() + b"\n"
            finished = await box.run(arguments, env=environment, stdin=stdin, on_stdout=printed.extend)
        trace = Trace(printed.decode(errors="replace"))
        return (
            Reply(error=trace.last_message or finished.output or "it failed")
            if finished.code
            else Reply(trace.last_message)
        )


async def _unless_failed(session: Session, asking: Awaitable[Reply]) -> Reply:
    task = asyncio.ensure_future(asking)
    try:
        await until_any(task, session.failure)
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not session.failure.done():
        return task.result()
    if isinstance(error := session.failure.result(), RetryRun):
        return Reply(error=str(error))
    raise error
