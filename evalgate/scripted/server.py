"""The Messages API's HTTP server, on loopback and on a thread of its own."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

import orjson
from aiohttp import web

from evalgate.scripted.events import assemble, new_id
from evalgate.scripted.model import Answer, Script, ScriptedModel
from evalgate.scripted.script import Failed, Fault, Json, Request

_LARGEST_REQUEST_BYTES = 32 * 1024 * 1024


class ScriptedApi(ScriptedModel):
    """Serves at `url` inside a `with` block. If the script raised, leaving the block raises that error."""

    def __init__(
        self,
        script: Script,
        *,
        first_token_seconds: float = 0,
        tokens_per_second: float | None = None,
        api_key: str | None = None,
        port: int = 0,
    ) -> None:
        super().__init__(script, first_token_seconds, tokens_per_second)
        self.api_key = api_key
        self.port = port

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def routes(self) -> list[web.RouteDef]:
        # A company gateway may serve the API below a path of its own.
        return [web.post("/{base:(.*/)?}v1/messages{count:(/count_tokens)?}", self._handle)]

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted-api", daemon=True)
        self._thread.start()
        try:
            self._on_thread(self._start())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._on_thread(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self.script_errors:
            raise self.script_errors[0]

    def _on_thread(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        app = web.Application(client_max_size=_LARGEST_REQUEST_BYTES)
        app.add_routes(self.routes())
        # Cancelling the handler is what ends the billing when a client hangs up.
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        request = Request(await _json_object(http), http.headers, http.path, dict(http.query))
        with self.serving(request):
            try:
                return await self._respond(http, request)
            except Failed as failure:
                fault = failure.fault
                if fault.kind == "drop":
                    return _hang_up(http)
                request.status = fault.status
                if fault.page is not None:
                    return web.Response(
                        text=fault.page, content_type="text/html", status=fault.status, headers=fault.headers
                    )
                return web.json_response(fault.body(), status=fault.status, headers=fault.headers)

    async def _respond(self, http: web.Request, request: Request) -> web.StreamResponse:
        offered = (http.headers.get("x-api-key"), http.headers.get("authorization", "").removeprefix("Bearer "))
        if self.api_key is not None and self.api_key not in offered:
            raise Failed(Fault(401, message="invalid x-api-key"))
        if http.match_info["count"]:
            request.status = 200
            return web.json_response({"input_tokens": self.count_tokens(request)})
        answer = await self.answer(request)
        headers = {"request-id": new_id("req"), **answer.headers}
        if request.body.get("stream"):
            request.status = 200
            return await _stream(http, answer, headers)
        message = assemble([event async for event in answer.events])
        request.status = 200
        return web.json_response(message, headers=headers)


async def _json_object(http: web.Request) -> Json:
    """Anything else counts as an empty object, which the model refuses with a 400."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(body := orjson.loads(await http.read()), dict):
            return body
    return {}


async def _stream(http: web.Request, answer: Answer, headers: dict[str, str]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8", **headers})
    with suppress(ConnectionError):
        await response.prepare(http)
        try:
            async for event in answer.events:
                await response.write(_server_sent(event))
        except Failed as failure:
            if failure.fault.kind == "drop":
                _hang_up(http)
            else:
                await response.write(_server_sent(failure.fault.body()))
    return response


def _server_sent(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), orjson.dumps(event))


def _hang_up(http: web.Request) -> web.Response:
    """aiohttp wants a response from every handler, though this one can no longer be sent."""
    if http.transport:
        http.transport.close()
    return web.Response()
