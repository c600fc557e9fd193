"""What the gateway needs from a provider. The defaults are those of the Messages API."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import orjson

from evalgate.errors import UserError
from evalgate.formats.messages import Event, Json

if TYPE_CHECKING:
    import httpx2

# What a sandbox gets in place of a credential. The run's token, in the URL, is what the gateway checks.
PLACEHOLDER = "held-by-the-gateway"
# The judge asks in the version that Claude Code does. The SDK's own is newer than some gateways and models take.
_API_VERSION = "2023-06-01"
_NO_CREDENTIAL = (
    "There is no credential for the model. Set ANTHROPIC_API_KEY (in the action, anthropic-api-key), "
    "or see docs/providers.md for the others. `evalgate validate` and `evalgate demo` need none."
)


@dataclass(frozen=True)
class Endpoint:
    """What a request's path asks for: which model, and whether it costs money."""

    # False for counting tokens.
    billed: bool
    model: str


class Decoder(Protocol):
    """Turns the bytes of a provider's reply into Messages API events."""

    def feed(self, chunk: bytes) -> list[Event]:
        """The Messages API events that this chunk completes. An empty chunk ends the reply."""


class ServerSentEvents:
    """The decoder of a streamed reply."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, chunk: bytes) -> list[Event]:
        *lines, self._unfinished = (self._unfinished + (chunk or b"\n")).split(b"\n")
        return [orjson.loads(line[5:]) for line in lines if line.startswith((b"data: {", b"data:{"))]


class JsonBody:
    """The decoder of a reply that is one JSON object."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Event]:
        self._chunks.append(chunk)
        return [] if chunk else [orjson.loads(b"".join(self._chunks))]


class Provider(ABC):
    """A service that serves the model: where requests go, how they are signed, and how replies are read."""

    name: str
    # For people: which credential is in use. None when there is none.
    credential: str | None
    # Part of every recording's key, so it must not depend on a credential.
    base_url: str
    # The provider's id in genai-prices.
    price_list: str = "anthropic"
    # Values beyond those that their variable's name gives away.
    secrets: tuple[str, ...] = ()
    # Subscription tokens may be used by Claude Code alone, so it has to play the judge too.
    only_claude_code = False
    # What else to look at when the provider does not know a model.
    model_advice = ""

    async def check(self, judge_model: str | None) -> None:
        """Raises UserError for a set-up that could not succeed. The model is None for a suite that needs no judge."""
        if not self.credential:
            raise UserError(_NO_CREDENTIAL)

    def premium(self, model: str) -> float:
        """What the listed price is multiplied by."""
        return 1

    def endpoint(self, path: str, body: Json) -> Endpoint | None:
        """None for a path that is not a model endpoint."""
        if path not in ("/v1/messages", "/v1/messages/count_tokens"):
            return None
        return Endpoint(billed=path == "/v1/messages", model=body["model"])

    def url(self, target: str) -> str:
        """Where a request goes whose path `endpoint` has accepted."""
        return self.base_url + target

    def decoder(self, content_type: str) -> Decoder:
        return ServerSentEvents() if content_type.startswith("text/event-stream") else JsonBody()

    @abstractmethod
    def claude_environment(self, url: str) -> dict[str, str]:
        """The variables that point Claude Code at the gateway. They hold no secret."""

    @abstractmethod
    async def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        """The headers to send upstream. Raises Outage or Transient when no token can be had."""

    def sdk_client(self, url: str, http_client: "httpx2.AsyncClient") -> Any:
        """An `anthropic` client that reaches the gateway at `url`."""
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(base_url=url, api_key=PLACEHOLDER, **sdk_options(http_client))


def sdk_options(http_client: "httpx2.AsyncClient", **body: str) -> dict[str, Any]:
    """The gateway retries, waits and adds headers, so the SDK must take none of that from this process's variables."""
    from anthropic import omit

    async def extend_body(request: Any, call_next: Any) -> Any:
        return await call_next(request.copy(body={**request.json, **body}))

    inherited = (line.partition(":")[0].strip() for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n"))
    return {
        "http_client": http_client,
        "max_retries": 0,
        "timeout": None,
        "open_telemetry": False,
        "default_headers": dict.fromkeys(filter(None, inherited), omit) | {"anthropic-version": _API_VERSION},
        "middleware": [extend_body],
    }
