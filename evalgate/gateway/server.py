"""The gateway's front. It serves one port for each session, for as long as that session lasts."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from secrets import compare_digest
from typing import Any

import orjson
from aiohttp import web

from evalgate.errors import UserError
from evalgate.formats.messages import Json
from evalgate.gateway.attempt import Call, Refused, forwardable
from evalgate.gateway.playback import SCRIPTED_PROVIDER, play
from evalgate.gateway.prices import Demand
from evalgate.gateway.relay import Relay
from evalgate.gateway.session import Session
from evalgate.ports import Port
from evalgate.providers.base import Provider
from evalgate.providers.faults import NotRecorded, Outage
from evalgate.recordings.turns import Conversation, Turn, in_order_of_calls

# These run in Claude Code, or only look through the request's own tools.
_HARMLESS_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "tool_search_")
# The provider's own limit.
_LARGEST_REQUEST = 32 * 1024 * 1024


def _why_refused(body: Json, granted: Collection[str]) -> str | None:
    """No request may have the provider act outside the sandbox, or bill outside the price table."""
    for tool in body.get("tools") or ():
        kind = tool.get("type") or "custom"
        if not kind.startswith((*_HARMLESS_TOOLS, *granted)):
            return f"the provider-side tool {kind} was not granted"
    for field in ("mcp_servers", "container"):
        if body.get(field):
            return f"{field} would run at the provider, outside the sandbox"
    if body.get("speed") not in (None, "standard"):
        return "fast mode has a price that the cap cannot follow"
    if _has_outside_source([body.get("system"), body["messages"]]):
        return "content must be sent in the request, not by URL or file id"
    return None


def _has_outside_source(node: Any) -> bool:
    if isinstance(node, list):
        return any(map(_has_outside_source, node))
    if not isinstance(node, dict):
        return False
    source = node.get("source")
    if isinstance(source, dict) and source.get("type") in ("url", "file"):
        return True
    return _has_outside_source([node.get("content"), source])


class Gateway:
    """Answers a run's model calls from its recorded turns or from the provider, and its calls to mocks."""

    def __init__(self, provider: Provider, relay: Relay | None, stop: Callable[[Exception], None]) -> None:
        """Without a relay, only recordings are served. `stop` is told of a failure that no run can get past."""
        self._provider = provider
        self._relay = relay
        self.stop = stop

    @asynccontextmanager
    async def serving(self, session: Session, port: Port) -> AsyncIterator[None]:
        handlers: set[asyncio.Task[object]] = set()

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            if task := asyncio.current_task():
                handlers.add(task)
            try:
                return await self._route(session, request.clone(client_max_size=_LARGEST_REQUEST))
            except (web.HTTPException, ConnectionError):
                raise
            except Exception as error:
                if isinstance(error, Outage | UserError):
                    self.stop(error)
                session.fail(error)
                # Any answer would set the client retrying or carrying on. Its owner is about to end it.
                return await asyncio.Future()
            finally:
                handlers.discard(task)

        protocol = web.Server(handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        try:
            with port.serving(protocol):
                yield
        finally:
            for connection in protocol.connections:
                connection.force_close()
            for task in handlers:
                task.cancel()
            # Cut streams are charged as their handlers end.
            await asyncio.gather(*handlers, return_exceptions=True)

    async def _route(self, session: Session, request: web.BaseRequest) -> web.StreamResponse:
        token, _, target = request.raw_path[1:].partition("/")
        if not compare_digest(token.encode(errors="replace"), session.token.encode()):
            return _error(401, "authentication_error", "this is not the run's token")
        if request.method != "POST":
            return _error(405, "not_found_error", "only the model endpoints are served")
        try:
            body = orjson.loads(await request.read())
        except orjson.JSONDecodeError:
            body = None
        if not isinstance(body, dict):
            return _error(400, "invalid_request_error", "the body is not a JSON object")
        if session.mcp and target.startswith("mcp/"):
            answer = await session.mcp(target.removeprefix("mcp/"), body)
            return web.Response(status=202) if answer is None else web.json_response(answer)
        try:
            call = self._call(session, request, "/" + target, body)
        except (KeyError, TypeError, AttributeError, ValueError):
            return _error(400, "invalid_request_error", "the body is not a Messages API request")
        if not isinstance(call, Call):
            return call
        with session.clock.paused():
            if session.processors:
                session.processors.use(0)
            if session.amend:
                body = call.conversation.body
                call = replace(
                    call, conversation=Conversation(body | {"messages": await session.amend(body["messages"])})
                )
            return await (play(call, session.script) if session.script else self._answer(call))

    def _call(self, session: Session, request: web.BaseRequest, target: str, body: Json) -> Call | web.Response:
        endpoint = (SCRIPTED_PROVIDER if session.script else self._provider).endpoint(
            target.partition("?")[0], {"model": ""} | body
        )
        if endpoint is None:
            return _error(404, "not_found_error", "only the model endpoints are served")
        if not endpoint.model.strip():
            raise ValueError
        if reason := _why_refused(body, session.server_tools):
            return _error(400, "invalid_request_error", reason)
        conversation = Conversation(body | {"model": endpoint.model, "messages": in_order_of_calls(body["messages"])})
        headers, demand = forwardable(request.headers), Demand.of(conversation.body) if endpoint.billed else None
        return Call(session, target, headers, conversation, "model" in body, demand)

    async def _answer(self, call: Call) -> web.Response:
        session = call.session
        if call.is_agents_turn and call.demand and session.is_decided and not session.was_decided:
            decided = await session.is_decided(call.conversation.body["messages"], call.agent is None)
            session.was_decided |= decided
        if session.was_decided:
            await asyncio.Future()
        if listener := session.listener if call.demand else None:
            call = replace(call, conversation=listener.rewrite(call))
            await listener.before_turn(call)
        try:
            turn = await self._turn(call)
        except Refused as refusal:
            return web.Response(status=refusal.status, body=refusal.body.encode(), headers=refusal.headers)
        if listener:
            await listener.after_turn(call, turn)
        if call.demand:
            session.clock.add_turn(call.agent, turn.seconds)
            session.rejections.pop(call.caller, None)
        if session.clock.is_up:
            # The run is about to be stopped, and must not get a reply that came too late.
            await asyncio.Future()
        if session.processors and session.runs_code and call.is_agents_turn:
            await session.processors.wait_for_processor()
        session.agent_got_a_reply |= call.is_agents_turn
        return web.Response(body=turn.reply, headers={"content-type": turn.content_type})

    async def _turn(self, call: Call) -> Turn:
        turns = call.session.turns
        # Which credential pays is no part of what is asked.
        betas = (beta for beta in call.headers.get("anthropic-beta", "").split(",") if not beta.startswith("oauth-"))
        key = turns.claim(call.conversation, call.target, *sorted(betas))
        try:
            turn = turns.find(key)
            if turn is None:
                if self._relay is None:
                    raise NotRecorded
                turn = await self._relay.live(call, key)
            turns.play(key, call.conversation, turn)
            return turn
        finally:
            turns.release(key)


def _error(status: int, kind: str, message: str) -> web.Response:
    body = {"type": "error", "error": {"type": kind, "message": f"evalgate: {message}"}}
    return web.json_response(body, status=status, headers={"x-should-retry": "false"})
