"""GitHub's API through ghapi, wherever evalgate's dependencies are installed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx2
from ghapi.core import GhApi

from evalgate.github.client import TIMEOUT_SECONDS, Api, CallFailed
from evalgate.github.context import Context


class Connection(Api):
    """The client that posts results and reads earlier ones."""

    def __init__(self, context: Context, token: str) -> None:
        super().__init__(context, token)
        # Left to authenticate, ghapi would prefer a GITHUB_JWT_TOKEN from the environment to this token.
        self._api = GhApi(gh_host=self.url, authenticate=False, sync=True)  # type: ignore[no-untyped-call]

    def send(self, verb: str, url: str, body: Mapping[str, Any] | None = None) -> Any:
        try:
            return self._api(url, verb, headers=self.headers, data=body)
        except httpx2.HTTPError as error:
            raise _failure(url, error) from error

    def download(self, path: str, destination: Path) -> None:
        """Streams to the file, since ghapi would hold the whole download in memory."""
        url = self.repository_url + path
        try:
            with httpx2.stream("GET", url, headers=self.headers, follow_redirects=True, timeout=TIMEOUT_SECONDS) as got:
                if got.is_error:
                    raise CallFailed(url, got.status_code, got.read().decode(errors="replace"), got.headers)
                with destination.open("wb") as file:
                    file.writelines(got.iter_bytes())
        except httpx2.HTTPError as error:
            raise _failure(url, error) from error


def _failure(url: str, error: httpx2.HTTPError) -> CallFailed:
    if isinstance(error, httpx2.HTTPStatusError):
        return CallFailed(url, error.response.status_code, error.response.text, error.response.headers)
    return CallFailed(url, None, str(error))
