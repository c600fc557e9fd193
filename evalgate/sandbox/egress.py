"""A container's way to granted hosts: an HTTP proxy, spoken by pproxy, that refuses and names all others."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote, urlsplit

from evalgate.ports import Port
from evalgate.proxies import proxy_for
from evalgate.text import shorten

_WEB_PORTS = (80, 443)
_MOST_NAMED = 20


class Egress:
    def __init__(self, granted: Collection[str], environ: Mapping[str, str]) -> None:
        """A grant is a host, `*.` and a domain, or either with a port. Without one it is for ports 80 and 443."""
        self.refused: list[str] = []
        self._granted = granted
        self._environ = environ
        self._connections: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self, port: Port) -> AsyncIterator[None]:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            connection = asyncio.create_task(self._serve(reader, writer))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)

        try:
            with port.serving(lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)):
                yield
        finally:
            for connection in self._connections:
                connection.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        import pproxy

        http = pproxy.proto.HTTP(None)
        # pproxy raises plain Exceptions for a request that it cannot read.
        with suppress(Exception):
            _, host, port, begin = await http.accept(reader, None, writer, authtable=None, users=None)
            try:
                remote_reader, remote_writer = await self._connect(http, host.lower().rstrip("."), port)
            except OSError as error:
                status = "403 Forbidden" if isinstance(error, PermissionError) else "502 Bad Gateway"
                writer.write(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\nevalgate: {error}\n".encode())
            else:
                send = http.http_channel if await begin(remote_writer) else http.channel
                await asyncio.gather(
                    send(reader, remote_writer, _ignore, _ignore), http.channel(remote_reader, writer, _ignore, _ignore)
                )
        writer.close()

    async def _connect(self, http: Any, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        names = [f"{host}:{port}", *([host] if port in _WEB_PORTS else [])]
        grants = [grant for grant in self._granted if any(fnmatchcase(name, grant) for name in names)]
        if not grants:
            raise self._refusal(names[-1])
        if proxy := proxy_for(f"https://{host}:{port}", self._environ):
            parts = urlsplit(proxy)
            login = unquote(f"{parts.username}:{parts.password or ''}").encode() if parts.username else b""
            streams = await asyncio.open_connection(parts.hostname, parts.port or 80)
            await http.connect(*streams, login, host, port)
            return streams
        if any("*" not in grant for grant in grants):
            return await asyncio.open_connection(host, port)
        # Anyone may own a name under a wildcard, and point it at the runner's own network.
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        address = str(found[0][4][0])
        if not ipaddress.ip_address(address).is_global:
            raise self._refusal(names[-1])
        return await asyncio.open_connection(address, port)

    def _refusal(self, name: str) -> PermissionError:
        name = shorten(name, 260)
        if name not in self.refused and len(self.refused) < _MOST_NAMED:
            self.refused.append(name)
        return PermissionError(f"{name} is not a granted host")


def _ignore(_: int) -> None:
    """pproxy reports traffic to a callback."""
