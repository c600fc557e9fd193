"""The connection to a container engine: Docker or Podman, on this machine, in a VM or on another machine."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import docker
import psutil
from docker.utils import kwargs_from_env
from requests.adapters import HTTPAdapter

from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.channel import Pipe
from evalgate.text import one_line

# The SDK's own errors and those of requests, which are OSErrors.
ENGINE_ERRORS = (docker.errors.DockerException, OSError)
_TIMEOUT_SECONDS = 120
_MOST_CONNECTIONS = 64


class Engine:
    """A container engine. Nothing may assume that it sees this machine's files."""

    def __init__(self, address: str, tls: docker.TLSConfig | None = None) -> None:
        self._address = address
        self._tls = _Tls(tls) if tls else None
        self.api: docker.APIClient = _Client(
            address, "auto", _TIMEOUT_SECONDS, self._tls or False, max_pool_size=_MOST_CONNECTIONS
        )
        info = self.api.info()
        if info["OSType"] != "linux":
            raise SandboxUnavailable(f"The engine at {address} does not run Linux containers. Switch it to those.")
        self.processors: int = info["NCPU"]
        self.memory: int = info["MemTotal"]
        # Its containers then take their memory from what this machine has free.
        self.shares_kernel = (info["KernelVersion"], self.memory) == (os.uname().release, psutil.virtual_memory().total)

    def close(self) -> None:
        self.api.close()

    @asynccontextmanager
    async def attach(self, container: str) -> AsyncIterator[Pipe]:
        """A container's input and output. The SDK's own attach gives a TLS socket that asyncio cannot take over."""
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            reader, writer = await self._open_connection()
        try:
            # Unless detachKeys is empty, Podman looks for them in the input.
            writer.write(
                f"POST /v{self.api.api_version}/containers/{container}/attach?stream=1&stdin=1&stdout=1&detachKeys= "
                "HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n".encode()
            )
            try:
                head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _TIMEOUT_SECONDS)
            except asyncio.IncompleteReadError as error:
                raise ConnectionError("it closed the connection") from error
            if not re.match(rb"HTTP/\S+ (101|200)", head):
                said = await asyncio.wait_for(reader.read(1000), _TIMEOUT_SECONDS)
                raise ConnectionError(said.decode(errors="replace"))
            yield Pipe(partial(_read_output, reader), writer.write)
        finally:
            writer.transport.abort()

    async def _open_connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self.api.base_url.startswith("http+docker:"):
            return await asyncio.open_unix_connection(self._address.partition("://")[2] or "/var/run/docker.sock")
        url = urlsplit(self.api.base_url)
        return await asyncio.open_connection(url.hostname, url.port, ssl=self._tls.context if self._tls else None)


def connect(environ: Mapping[str, str]) -> Engine:
    """The engine that the `docker` command would use. Raises SandboxUnavailable."""
    address = environ.get("DOCKER_HOST") or "the current Docker context"
    try:
        found = kwargs_from_env(dict(environ)) if environ.get("DOCKER_HOST") else _context(environ)
        address = found["base_url"]
        if address.startswith("ssh://"):
            raise SandboxUnavailable(
                "An engine cannot be used at an ssh:// address. Forward its socket with `ssh -L`, and set DOCKER_HOST."
            )
        return Engine(address, found.get("tls"))
    except ENGINE_ERRORS as error:
        raise SandboxUnavailable(
            f"No Docker engine answers at {address} ({reason(error)}). "
            "Start Docker, set DOCKER_HOST, or use --sandbox process."
        ) from error


def reason(error: BaseException) -> str:
    """What the engine or the system said. The errors around that quote the request, which can hold a proxy's login."""
    while not isinstance(error, docker.errors.APIError) and (cause := error.__cause__ or error.__context__):
        error = cause
    said = error.explanation or error.status_code if isinstance(error, docker.errors.APIError) else error
    return one_line(str(said), 400).rstrip(".") or "it did not answer in time"


def _context(environ: Mapping[str, str]) -> dict[str, Any]:
    context = docker.ContextAPI.get_context(environ.get("DOCKER_CONTEXT"))
    if context is None or not context.Host:
        raise SandboxUnavailable("The chosen Docker context does not exist. Choose one from `docker context ls`.")
    return {"base_url": context.Host.replace("http+unix://", "unix://"), "tls": context.TLSConfig}


async def _read_output(attached: asyncio.StreamReader) -> bytes:
    """The engine puts a header before each piece of output: the stream's number, and the length in its last half."""
    try:
        while True:
            header = await attached.readexactly(8)
            piece = await attached.readexactly(int.from_bytes(header[4:]))
            if piece and header[0] == 1:
                return piece
    except asyncio.IncompleteReadError:
        return b""


class _Client(docker.APIClient):
    # HTTP_PROXY and REQUESTS_CA_BUNDLE are meant for the internet. requests would apply them to the engine too.
    trust_env = property(lambda _: False, lambda _, value: None)


class _Tls(docker.TLSConfig):
    """Gives the SDK's requests and our attached streams the same TLS settings."""

    def __init__(self, given: docker.TLSConfig) -> None:
        super().__init__(given.cert, given.ca_cert, given.verify)
        self.context = ssl.create_default_context(cafile=given.ca_cert if given.verify else None)
        # Python 3.13 would refuse an authority without a key usage, which is what `openssl req -x509` makes.
        self.context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not given.verify:
            self.context.check_hostname = False
            self.context.verify_mode = ssl.CERT_NONE
        if given.cert:
            self.context.load_cert_chain(*given.cert)

    def configure_client(self, client: docker.APIClient) -> None:
        super().configure_client(client)
        adapter = HTTPAdapter()
        adapter.init_poolmanager(1, _MOST_CONNECTIONS, ssl_context=self.context)
        client.mount("https://", adapter)
