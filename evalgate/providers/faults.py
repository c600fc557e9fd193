"""Sorts a provider's errors by what can be done about them."""

import html
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from evalgate.errors import Unscored
from evalgate.text import one_line

# Most are error codes of the Messages API, which come with 400 or 429.
_ACCOUNT_IS_BLOCKED = re.compile(
    r"billing_error|credit balance|usage limits|spend(ing)?[ _]limit|budget[ _](has been )?exceeded"
    r"|organization_(on_hold|disabled)|organization has been disabled|key_creator_not_member"
    r"|cmek_(key_disabled|key_network_blocked|not_approved)|(inference_geo|user_profile)_required"
    r"|claude_code_version_too_old|unsupported countries",
    re.IGNORECASE,
)
# In the words of Bedrock, Vertex AI, Foundry and gateways, none of which need come with 404.
_UNKNOWN_MODEL = re.compile(
    r"model identifier is invalid|on-demand throughput isn.{1,6}t supported|not servable in region"
    r"|DeploymentNotFound|(unknown|unavailable)[ _]model|model_not_found|invalid model name|not a valid model",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(r"(prompt|input) is too long|exceeds? (the )?context", re.IGNORECASE)
_NAMED_LIMIT = re.compile(r"(input|output) tokens per minute|requests per")
# The lowest limit that any provider sets on a request, in bytes. It is Bedrock's.
_LOWEST_REQUEST_LIMIT = 20_000_000
# Not implemented, wrong HTTP version, a misconfigured server, a login page and a bad certificate behind a CDN.
_PERMANENT_SERVER_ERRORS = (501, 505, 506, 508, 510, 511, 526)


class Transient(Exception):
    """A failure that is worth another try."""

    def __init__(
        self, message: str, *, overloaded: bool = False, retry_after: float | None = None, most_tries: float = math.inf
    ) -> None:
        super().__init__(message)
        # The provider wants fewer requests, from every run.
        self.overloaded = overloaded
        self.retry_after = retry_after
        self.most_tries = most_tries


class RateLimited(Transient):
    """The account has used up a rate limit or a quota of the model."""

    def __init__(self, status: int, body: str, headers: Mapping[str, str]) -> None:
        wait = retry_after(headers)
        self.of_subscription = headers.get("anthropic-ratelimit-unified-status") == "rejected"
        if self.of_subscription and wait is None:
            with suppress(KeyError, ValueError):
                wait = float(headers["anthropic-ratelimit-unified-reset"]) - time.time()
        # A subscription's limit lasts for hours, unless the provider says otherwise.
        tries = 1 if self.of_subscription and wait is None else math.inf
        super().__init__(describe(status, body), overloaded=True, retry_after=wait, most_tries=tries)
        self._body = body
        self._headers = headers

    def outgrown_limit(self, input_tokens: int, output_tokens: int) -> str | None:
        """The limit that refused a request of at most this size while none of it was used. No wait helps then."""
        named = _NAMED_LIMIT.search(self._body)
        kind = named[1] if named else None if "error_code" in self._body else "input"
        with suppress(KeyError, ValueError):
            limit, left = (int(self._headers[f"anthropic-ratelimit-{kind}-tokens-{n}"]) for n in ("limit", "remaining"))
            if left >= limit and limit < (input_tokens if kind == "input" else output_tokens):
                return f"{limit:,} {kind} tokens a minute"
        return None


class WebPage(Transient):
    """A page came with status 200 in place of a reply, as from a proxy's login or a wrong base URL."""

    def __init__(self, body: str) -> None:
        super().__init__(f"a proxy or the base URL answered with a web page and not a reply: {describe(200, body)}")


class Outage(Unscored):
    """Nothing can be had from the provider, so the whole suite should stop."""


class NotRecorded(Unscored):
    """A run needs a turn that has no recording, and may not ask the provider."""

    def __init__(self) -> None:
        super().__init__("not_recorded", "It needs the model, but there is no credential or `cache` is `only`.")


def describe(status: int, body: str) -> str:
    """The provider's own words, or the text of a page."""
    error = _error_in(body)
    if isinstance(message := error.get("message") or error.get("Message"), str):
        body = message
    elif body.lstrip().startswith("<"):
        body = html.unescape(re.sub(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>", " ", body[:100_000]))
    return f"HTTP {status}: {one_line(body, 400)}"


def _error_in(body: str) -> dict[str, Any]:
    """Bedrock's fields are at the top, and Vertex AI wraps a stream's error in a list."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        parsed = orjson.loads(body)
        parsed = parsed[0] if isinstance(parsed, list) else parsed
        return dict(parsed["error"] if isinstance(parsed.get("error"), dict) else parsed)
    return {}


def refuses_credential(status: int, body: str) -> bool:
    return status in (401, 402, 403) or (status in (400, 429) and bool(_ACCOUNT_IS_BLOCKED.search(body)))


def is_rate_limit(status: int, headers: Mapping[str, str]) -> bool:
    """Bedrock reports a used-up quota with 400."""
    return status == 429 or headers.get("x-amzn-errortype", "").startswith("ServiceQuotaExceeded")


def is_transient(status: int) -> bool:
    return status in (408, 409, 424, 425, 499) or (status >= 500 and status not in _PERMANENT_SERVER_ERRORS)


def explain_proxy_error(status: int, body: str, headers: Mapping[str, str]) -> str | None:
    """The cause and the fix, for a final answer that comes from something on the way to the provider."""
    said = describe(status, body)
    if 300 <= status < 400:
        # The query of a login page can hold a token.
        place = one_line(re.split(r"[?#]", headers.get("location", "nowhere"))[0], 200)
        return (
            f"The request was redirected to {place} (HTTP {status}), where the credential is not sent. "
            "Set the base URL to the final address, or log in to the proxy."
        )
    if status in (407, 511):
        return f"A proxy wants a login ({said}). Check the one in HTTPS_PROXY or HTTP_PROXY."
    from_provider = "x-amzn-errortype" in headers or _error_in(body).keys() & {"type", "code", "status"}
    if status == 403 and not from_provider:
        return f"A proxy or firewall blocked the request ({said}). Have it let requests to the model through."
    if status in _PERMANENT_SERVER_ERRORS:
        return f"The server cannot serve this request ({said}). Check the base URL and the gateway behind it."
    return None


def outgrew_context(status: int, body: str, request_bytes: int) -> bool:
    """A proxy refuses large requests with 413 too, but far below any provider's limit."""
    return request_bytes >= _LOWEST_REQUEST_LIMIT if status == 413 else bool(_TOO_LONG.search(body))


def is_unknown_model(status: int, body: str) -> bool:
    return status == 404 or bool(_UNKNOWN_MODEL.search(body))


def retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
