"""One try at one request: the connection to the provider, and reading, metering and timing its reply."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

import aiohttp
import orjson
from yarl import URL

from evalgate.errors import Unscored, UserError
from evalgate.formats.messages import Event, Meter
from evalgate.gateway.prices import Demand
from evalgate.gateway.session import Caller, ReplyClock, Session
from evalgate.providers import faults
from evalgate.providers.base import Decoder, Provider
from evalgate.providers.faults import Outage, RateLimited, Transient, WebPage
from evalgate.providers.variables import secrets_among, tls_context
from evalgate.proxies import proxy_for
from evalgate.recordings.turns import Conversation
from evalgate.secrets import Secrets, credentials_in
from evalgate.tasks import now

_CREDENTIALS = {"api-key", "authorization", "cookie", "proxy-authorization", "set-cookie", "x-api-key"}
_OF_THE_CONNECTION = {"connection", "date", "expect", "host", "keep-alive", "server", "te", "trailer", "upgrade"}
_OF_THE_BYTES = {"accept-encoding", "content-encoding", "content-length", "transfer-encoding"}
_NOT_FORWARDED = _CREDENTIALS | _OF_THE_CONNECTION | _OF_THE_BYTES
# An error in mid-stream means what it would have meant as a status.
_STATUS_OF = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


def forwardable(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _NOT_FORWARDED}


class _RedactingResponse(aiohttp.ClientResponse):
    """An error may quote the request, as AWS's does for a bad signature. Tokens got at run time are known only here."""

    async def text(self, encoding: str | None = None, errors: str = "strict") -> str:
        sent = secrets_among({name.lower(): value for name, value in self.request_info.headers.items()})
        return Secrets(credentials_in({}, sent)).redact(await super().text(encoding, errors))


class Upstream:
    """Sends signed requests to the provider."""

    def __init__(self, provider: Provider, environ: Mapping[str, str]) -> None:
        self._provider = provider
        self._environ = environ
        # A faulty proxy setting should stop the suite before any run starts.
        proxy_for(provider.base_url, environ)
        tls = tls_context(environ) if provider.base_url.startswith("https:") else True
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(sock_connect=15),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=_RedactingResponse,
        )

    @asynccontextmanager
    async def post(self, target: str, headers: Mapping[str, str], body: bytes) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises Transient for whatever the connection does, also while the reply is being read."""
        url = self._provider.url(target)
        proxy = proxy_for(url, self._environ)
        signed = await self._provider.authorize(url, headers, body)
        try:
            async with self._client.post(
                URL(url, encoded=True), headers=signed, data=body, proxy=proxy, allow_redirects=False
            ) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise UserError(
                f"The certificate of {error.host} is not trusted ({error.certificate_error}). "
                "Name your company's CA file in NODE_EXTRA_CA_CERTS."
            ) from error
        except aiohttp.ClientHttpProxyError as error:
            # Its text would show the proxy's address with any login in it.
            if error.status == 407:
                raise UserError("The proxy wants a login (HTTP 407). Check the one in HTTPS_PROXY.") from error
            if error.status == 403:
                message = (
                    f"The proxy forbids connections to {URL(url).host} (HTTP 403). Allow it there, or in NO_PROXY."
                )
                raise Outage("provider_error", message) from error
            raise Transient(f"the proxy answered HTTP {error.status}") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Transient(f"the connection failed: {str(error) or type(error).__name__}") from error

    async def aclose(self) -> None:
        await self._client.close()


@dataclass(frozen=True)
class Call:
    """A request to the model, as the gateway has accepted it."""

    session: Session
    # The path and query.
    target: str
    headers: dict[str, str]
    # Its body has the model in it, also where the provider takes that from the path.
    conversation: Conversation
    model_in_body: bool
    # None for counting tokens, which is free.
    demand: Demand | None

    @property
    def agent(self) -> str | None:
        return self.headers.get("x-claude-code-agent-id")

    @cached_property
    def is_agents_turn(self) -> bool:
        """Hooks and tools, such as WebSearch, call the model too, but offer it none of Claude Code's tools."""
        return any("input_schema" in tool for tool in self.conversation.body.get("tools") or ())

    @property
    def is_main_agents_turn(self) -> bool:
        return self.is_agents_turn and self.agent is None

    @property
    def caller(self) -> Caller:
        return self.agent, self.model, None if self.is_agents_turn else self.conversation.prefixes[-1]

    @property
    def model(self) -> str:
        return str(self.conversation.body["model"])


class Refused(Exception):
    """The provider answered with an error that another try would not change."""

    def __init__(self, status: int, body: str, headers: dict[str, str]) -> None:
        super().__init__(faults.describe(status, body))
        self.status = status
        self.body = body
        self.headers = headers


class Attempt:
    """One request at the provider. `deadline` is put off by `patience` seconds whenever the reply makes progress."""

    def __init__(self, on_start: Callable[[], None], patience: float) -> None:
        self.meter = Meter()
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        # Set once the attempt has been charged for.
        self.cost = 0.0
        # We hung up, so the provider may have gone on working.
        self.abandoned = False
        self.deadline = asyncio.timeout(patience)
        self._sent_at = now()
        self.clock = ReplyClock(self.meter, self._sent_at)
        self._on_start = on_start
        self.patience = patience

    @property
    def seconds(self) -> float:
        return now() - self._sent_at

    async def when_stalled(self, seconds: float, act: Callable[[], None]) -> None:
        """Acts once the reply has gone without progress for so long."""
        while (left := self.clock.progressed_at + seconds - now()) > 0:
            await asyncio.sleep(left)
        act()

    async def receive(self, response: aiohttp.ClientResponse, decoder: Decoder) -> None:
        self.headers = forwardable(response.headers)
        if response.status != 200:
            raise _error(response.status, await response.text(errors="replace"), self.headers)
        while not self.meter.finished:
            chunk = await response.content.readany()
            self.chunks.append(chunk)
            was_started = self.meter.started
            self._read(decoder, chunk)
            if self.meter.started and not was_started:
                self._on_start()
        # Reading to the end lets the connection be used again.
        response.content.read_nowait()

    def _read(self, decoder: Decoder, chunk: bytes) -> None:
        try:
            events = [event for event in decoder.feed(chunk) if event.get("type") != "ping"]
            for event in events:
                self.meter.read(event)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if (body := b"".join(self.chunks).lstrip()).startswith(b"<"):
                raise WebPage(body.decode(errors="replace")) from error
            raise Transient("the reply is not in the Messages API's format") from error
        if events:
            self.clock.progressed(now())
            self.deadline.reschedule(now() + self.patience)
        if self.meter.error is not None:
            fault = _error_in_stream(self.meter.error)
            if isinstance(fault, Refused) and fault.status == 400 and self.meter.started:
                # Claude Code would send it again in other forms, and each would be paid for.
                raise Unscored("provider_error", f"The provider refused to go on ({fault}).")
            raise fault
        if not chunk and not self.meter.finished:
            raise Transient("the reply ended early")


def _error(status: int, body: str, headers: dict[str, str]) -> Exception:
    if faults.is_rate_limit(status, headers):
        limited = RateLimited(status, body, headers)
        if limited.of_subscription or not faults.refuses_credential(status, body):
            return limited
    elif faults.is_transient(status) and not faults.is_unknown_model(status, body):
        overloaded = status in (503, 529)
        return Transient(faults.describe(status, body), overloaded=overloaded, retry_after=faults.retry_after(headers))
    return Refused(status, body, headers)


def _error_in_stream(event: Event) -> Exception:
    reported = event.get("error")
    status = _STATUS_OF.get(str(reported.get("type")), 500) if isinstance(reported, dict) else 500
    return _error(status, orjson.dumps(event).decode(), {"content-type": "application/json"})
