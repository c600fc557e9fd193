"""What a script may answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class ToolUse:
    name: str
    input: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Thinking:
    text: str


@dataclass(frozen=True)
class WebSearch:
    """A search at the provider. Its results are `tokens` long, or it fails with a code such as "unavailable"."""

    tokens: int = 0
    error: str | None = None


Block = str | ToolUse | Thinking | WebSearch


class Reply:
    """A successful answer.

    `delay` seconds pass in silence before the response starts. `stall` seconds pass with pings, once
    `stall_after_tokens` have been sent. `hidden_tokens` come first, and take time and money but are never sent, like
    omitted thinking. `server_tool_use` is usage such as {"web_search_requests": 2}.
    """

    def __init__(
        self,
        *blocks: Block,
        delay: float = 0,
        stall: float = 0,
        stall_after_tokens: int = 0,
        hidden_tokens: int = 0,
        server_tool_use: Mapping[str, int] | None = None,
        headers: Mapping[str, str] | None = None,
        stop_reason: str | None = None,
    ) -> None:
        self.blocks = blocks
        self.delay = delay
        self.stall = stall
        self.stall_after_tokens = stall_after_tokens
        self.hidden_tokens = hidden_tokens
        self.server_tool_use = dict(server_tool_use or {})
        self.headers = dict(headers or {})
        calls_a_tool = any(isinstance(block, ToolUse) for block in blocks)
        self.stop_reason = stop_reason or ("tool_use" if calls_a_tool else "end_turn")


@dataclass(frozen=True)
class Fault:
    """`Fault(429, headers={"retry-after": "1"})` is an HTTP error. The class methods make the other kinds."""

    status: int = 500
    error_type: str | None = None
    message: str = "A scripted fault."
    headers: Mapping[str, str] = field(default_factory=dict)
    kind: Literal["error", "drop"] = "error"
    # With a reply, the fault comes in mid-stream: after this many of its tokens, or else just short of its end.
    reply: Reply | None = None
    after_tokens: int = 0
    # HTML that is sent in place of the API's error, as a proxy would.
    page: str | None = None

    @classmethod
    def drop(cls) -> Self:
        """The connection closes before any reply."""
        return cls(kind="drop")

    @classmethod
    def drop_midstream(cls, reply: Reply, after_tokens: int = 1) -> Self:
        return cls(kind="drop", reply=reply, after_tokens=after_tokens)

    @classmethod
    def error_midstream(cls, reply: Reply, after_tokens: int = 1, status: int = 529) -> Self:
        """An `error` event of the type that goes with `status`."""
        return cls(status, reply=reply, after_tokens=after_tokens)

    def body(self) -> dict[str, Any]:
        error_type = self.error_type or _ERROR_TYPES.get(self.status, "api_error")
        return {"type": "error", "error": {"type": error_type, "message": self.message}}


class Failed(Exception):
    """Carries a fault to the HTTP front, which knows how its provider would show it."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault
