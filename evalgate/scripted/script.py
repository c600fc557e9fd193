"""What a script sees of a request, and what it may answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from evalgate.scripted.billing import Usage

Json = dict[str, Any]

_REMINDER = re.compile(r"<system-reminder>.*?</system-reminder>", re.DOTALL)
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
_LISTED_SKILL = re.compile(r"^- ([\w.-]+:[\w.-]+)(?: \(\S+\))?: (.+)$", re.MULTILINE)
_SKILL_OPENING = "Base directory for this skill:"


def as_blocks(content: str | list[Json] | None) -> list[Json]:
    """The API takes a string as short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text_of(content: str | list[Json] | None) -> str:
    texts = (
        _text_of(block.get("content")) if block["type"] == "tool_result" else block["text"]
        for block in as_blocks(content)
        if block["type"] in ("text", "tool_result")
    )
    return "\n".join(texts)


@dataclass(eq=False)
class Request:
    """A request that the scripted model received, with what it was answered and billed."""

    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    path: str = "/v1/messages"
    query: Mapping[str, str] = field(default_factory=dict)
    # The HTTP status it was given; None before that, and for a connection dropped before any reply.
    status: int | None = None
    # What has been billed so far. It grows while the reply streams.
    usage: Usage = field(default_factory=Usage)

    @property
    def cost(self) -> float:
        return self.usage.cost(self.model)

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def messages(self) -> list[Json]:
        return list(self.body.get("messages", ()))

    @property
    def session(self) -> str | None:
        return self.headers.get("x-claude-code-session-id")

    @property
    def system_text(self) -> str:
        return _text_of(self.body.get("system"))

    @property
    def tool_names(self) -> list[str]:
        return [tool.get("name", "") for tool in self.body.get("tools", ())]

    @property
    def is_agent(self) -> bool:
        return bool(self.tool_names)

    @property
    def prompt(self) -> str:
        """The user's own first text, without the reminders that Claude Code adds."""
        texts = (_REMINDER.sub("", block["text"]).strip() for block in self.blocks("user", "text"))
        return next(filter(None, texts), "")

    @property
    def text(self) -> str:
        """The text of every message, tool results included."""
        return "\n".join(_text_of(message["content"]) for message in self.messages)

    @property
    def turn(self) -> int:
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def tool_calls(self) -> list[Json]:
        """The model's earlier tool_use blocks."""
        return self.blocks("assistant", "tool_use")

    @property
    def tool_results(self) -> list[str]:
        return [_text_of(block.get("content")) for block in self.blocks("user", "tool_result")]

    def blocks(self, role: str, kind: str) -> list[Json]:
        contents = (message["content"] for message in self.messages if message["role"] == role)
        return [block for content in contents for block in as_blocks(content) if block["type"] == kind]


@dataclass(frozen=True)
class ToolUse:
    """A block of a reply that calls a tool."""

    name: str
    input: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Thinking:
    """A thinking block of a reply."""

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
    """Carries a fault to the HTTP server, which knows how its provider would show it."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def offered_skills(request: Request) -> dict[str, str]:
    """The description of each plugin skill that the model is told of, by "plugin:skill"."""
    return dict(_LISTED_SKILL.findall(request.text))


def loaded_skill(request: Request) -> str | None:
    """The body of the skill that was loaded last."""
    bodies = [block["text"] for block in request.blocks("user", "text") if block["text"].startswith(_SKILL_OPENING)]
    return bodies[-1].partition("\n")[2].strip() if bodies else None


def verdict(request: Request, passed: bool, reason: str) -> Reply:
    """evalgate asks its judge for a reason and a VERDICT line, and `claude plugin eval` asks for one word."""
    word = "PASS" if passed else "FAIL"
    return Reply(f"{reason}\nVERDICT: {word}" if "VERDICT:" in request.system_text + request.text else word)
