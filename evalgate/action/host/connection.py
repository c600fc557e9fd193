"""GitHub's API through urllib, since the runner has none of evalgate's dependencies."""

import json
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any

from evalgate.github.client import TIMEOUT_SECONDS, Api, CallFailed


class UrllibConnection(Api):
    """The client of the steps that run outside the container."""

    def send(self, verb: str, url: str, body: Mapping[str, Any] | None = None) -> Any:
        with self._open(verb, url, body) as answer:
            return json.loads(answer.read() or "null")

    def download(self, path: str, destination: Path) -> None:
        with destination.open("wb") as file, self._open("GET", self.repository_url + path) as answer:
            shutil.copyfileobj(answer, file)

    @contextmanager
    def _open(self, verb: str, url: str, body: Mapping[str, Any] | None = None) -> Iterator[IO[bytes]]:
        request = urllib.request.Request(url, json.dumps(body).encode() if body else None, method=verb)
        # A download is redirected to a storage service, which must not get the token.
        for name, value in {**self.headers, "Content-Type": "application/json"}.items():
            request.add_unredirected_header(name, value)
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as answer:
                yield answer
        except urllib.error.HTTPError as error:
            raise CallFailed(url, error.code, error.read().decode(errors="replace"), dict(error.headers)) from error
        except (OSError, HTTPException) as error:
            raise CallFailed(url, None, str(error)) from error
