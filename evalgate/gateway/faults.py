"""Sorts a provider's errors by what can be done about them."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

import orjson

from evalgate.errors import Unscored
from evalgate.text import one_line

_OUT_OF_MONEY = re.compile(r"billing_error|credit balance|usage limits|spend(ing)? limit", re.IGNORECASE)
_TOO_LONG = re.compile(r"(prompt|input) is too long|exceeds? (the )?context", re.IGNORECASE)
# That of Bedrock.
_LOWEST_REQUEST_LIMIT = 20_000_000


class Transient(Exception):
    """Worth another try."""

    def __init__(self, message: str, *, crowded: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        # The provider wants fewer requests, from every run.
        self.crowded = crowded
        self.retry_after = retry_after


class Outage(Unscored):
    """Nothing can be had from the provider, so the whole suite should stop."""


class NotRecorded(Unscored):
    def __init__(self) -> None:
        super().__init__("not_recorded", "It needs the model, and only recordings are allowed (cache: only).")


def describe(status: int, body: str) -> str:
    """The provider's own words."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        parsed = orjson.loads(body)
        body = parsed.get("message") or parsed["error"]["message"]
    return f"HTTP {status}: {one_line(body, 400)}"


def refuses_credential(status: int, body: str) -> bool:
    return status in (401, 402, 403) or (status in (400, 429) and bool(_OUT_OF_MONEY.search(body)))


def is_transient(status: int) -> bool:
    return status in (408, 409, 424, 425, 429, 499) or status >= 500


def outgrew_context(status: int, body: str, request_bytes: int) -> bool:
    """A proxy refuses large requests with 413 too, but far below any provider's limit."""
    return request_bytes >= _LOWEST_REQUEST_LIMIT if status == 413 else bool(_TOO_LONG.search(body))


def is_unknown_model(status: int, body: str) -> bool:
    return status == 404


def retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
