"""Calls to GitHub's API, with their retries and errors. The runner's steps use it too, so it needs no library."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import sleep, time
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from evalgate.github.context import Context
from evalgate.text import one_line

T = TypeVar("T")

PAGE_SIZE = 100
TIMEOUT_SECONDS = 60
_ATTEMPTS = 4
_LONGEST_WAIT_SECONDS = 120
# GitHub asks for a minute's pause after a secondary rate limit that names no time.
_UNNAMED_LIMIT_SECONDS = 60


class GitHubFailed(Exception):
    """A call failed, and no retry helped. The message says why and what to do. It never changes a verdict."""

    def __init__(self, message: str, *, forbidden: bool = False) -> None:
        super().__init__(message)
        self.forbidden = forbidden


class CallFailed(Exception):
    """One request got an error for an answer, or no answer. Without an answer, `status` is None."""

    def __init__(self, url: str, status: int | None, text: str, headers: Mapping[str, str] | None = None) -> None:
        try:
            self.message = one_line(json.loads(text)["message"])
        except (ValueError, LookupError, TypeError):
            self.message = one_line(text)
        what = f"answered {status} to {urlsplit(url).path}" if status else "could not be reached"
        super().__init__(f"GitHub {what} ({self.message})")
        self.status = status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}


class Api(ABC):
    """One repository's part of GitHub's API. A subclass supplies the HTTP client."""

    def __init__(self, context: Context, token: str) -> None:
        self.url = context.api_url
        self.repository_url = f"{context.api_url}/repos/{context.repository}"
        self.headers = {"Accept": "application/vnd.github+json", "Authorization": f"Bearer {token}"}

    @abstractmethod
    def send(self, verb: str, url: str, body: Mapping[str, Any] | None = None) -> Any:
        """Returns the answer's JSON, or None if it is empty. Raises CallFailed."""

    @abstractmethod
    def download(self, path: str, destination: Path) -> None:
        """Writes the answer to the file. Raises CallFailed."""

    def get(self, path: str, **query: Any) -> Any:
        return self.send("GET", self.repository_url + path + (f"?{urlencode(query)}" if query else ""))

    def write(self, verb: str, path: str, **body: Any) -> Any:
        return self.send(verb, self.repository_url + path, body or None)

    def pages(self, path: str, field: str | None = None, **query: Any) -> Iterator[list[Any]]:
        """Each page of a listing. `field` holds the items, where the answer is not a plain list."""
        for number in itertools.count(1):
            answer = self.get(path, per_page=PAGE_SIZE, page=number, **query)
            items = list(answer[field] if field else answer)
            yield items
            if len(items) < PAGE_SIZE:
                return


def with_retries(work: Callable[[], T], permission: str) -> T:
    """Does the work, and starts it over after a transient failure, so that a write whose answer was lost is seen."""
    attempt = 1
    while True:
        try:
            return work()
        except CallFailed as error:
            wait = _wait(error, attempt)
            if wait is None or wait > _LONGEST_WAIT_SECONDS or attempt == _ATTEMPTS:
                raise _explained(error, permission) from error
            print(f"{error}; trying again in {wait:.0f} s.", flush=True)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise GitHubFailed("The answer was not that of GitHub's API. Check GITHUB_API_URL and proxies.") from error
        sleep(wait)
        attempt += 1


def is_refusal(error: CallFailed) -> bool:
    """The token may not do this. GitHub hides what a token may not see behind a 404."""
    return error.status in (403, 404) and _rate_limit_wait(error) is None


def _wait(error: CallFailed, attempt: int) -> float | None:
    if (wait := _rate_limit_wait(error)) is not None:
        return wait
    transient = error.status is None or error.status >= 500 or error.status in (408, 409)
    return 2.0 ** (attempt - 1) if transient else None


def _rate_limit_wait(error: CallFailed) -> float | None:
    if error.status not in (403, 429):
        return None
    headers = error.headers
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(1.0, float(headers["x-ratelimit-reset"]) - time())
    return _UNNAMED_LIMIT_SECONDS if error.status == 429 or "rate limit" in error.message.lower() else None


def _explained(error: CallFailed, permission: str) -> GitHubFailed:
    if (wait := _rate_limit_wait(error)) is not None:
        advice = f"That is a rate limit; run the job again in {wait / 60 + 1:.0f} min."
    elif error.status == 401:
        advice = "Give a token that is valid and has not expired."
    elif error.status == 404:
        advice = f"Check the repository and GITHUB_API_URL, and that the job's `permissions` has `{permission}`."
    elif error.status == 403:
        advice = f"Add `{permission}` to the job's `permissions`."
    else:
        advice = "Run the job again."
    return GitHubFailed(f"{error}. {advice}", forbidden=is_refusal(error))
