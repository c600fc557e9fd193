"""A container's way to granted hosts: an HTTP proxy that refuses and names all others."""

import asyncio
import base64
import ipaddress
import socket
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from fnmatch import fnmatchcase

import h11
from yarl import URL

from evalgate.errors import RetryRun, Unscored, UserError
from evalgate.ports import Port
from evalgate.providers.variables import tls_context
from evalgate.proxies import proxy_for
from evalgate.tasks import together
from evalgate.text import shorten

_WEB_PORTS = (80, 443)
_MOST_NAMED = 20
_CONNECT_SECONDS = 30
_CHUNK = 65536
_FOR_THE_PROXY = (b"proxy-authorization", b"proxy-connection", b"host")

Headers = list[tuple[bytes, bytes]]


class _Peer:
    """One end of an HTTP/1.1 connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, http: h11.Connection) -> None:
        self.reader, self.writer, self.http = reader, writer, http

    async def receive(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            self.http.receive_data(await self.reader.read(_CHUNK))
        return event

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def pass_message_to(self, other: "_Peer") -> None:
        while not isinstance(event := await self.receive(), h11.EndOfMessage):
            await other.send(event)
        await other.send(event)

    async def tunnel_to(self, other: "_Peer") -> None:
        other.writer.write(self.http.trailing_data[0])
        while data := await self.reader.read(_CHUNK):
            other.writer.write(data)
            await other.writer.drain()
        other.writer.write_eof() if other.writer.can_write_eof() else other.writer.close()


class Egress:
    """The proxy of one sandbox. Each request is checked and routed by itself, also on a kept-alive connection."""

    def __init__(self, granted: Collection[str], environ: Mapping[str, str]) -> None:
        """A grant is a host, `*.` and a domain, or either with a port. Without one it is for ports 80 and 443."""
        self.refused: list[str] = []
        self._granted = granted
        self._environ = environ
        self._connections: set[asyncio.Task[None]] = set()
        self._fault: Exception | None = None

    @asynccontextmanager
    async def serving(self, port: Port) -> AsyncIterator[None]:
        """On leaving, raises RetryRun or Unscored if the operator's own proxy kept the run from a granted host."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            connection = asyncio.create_task(self._serve(_Peer(reader, writer, h11.Connection(h11.SERVER))))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)

        try:
            with port.serving(lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)):
                yield
        except UserError:
            # A scaffold that could not download something is not at fault.
            if not self._fault:
                raise
        finally:
            for connection in self._connections:
                connection.cancel()
        if self._fault:
            raise self._fault

    async def _serve(self, client: _Peer) -> None:
        try:
            while isinstance(request := await client.receive(), h11.Request):
                await self._answer(client, request)
                client.http.start_next_cycle()
        except (OSError, ValueError, UserError, h11.ProtocolError) as error:
            status = 403 if isinstance(error, PermissionError) else 502
            # Once an answer has begun, all that can be done is to hang up.
            with suppress(OSError, h11.ProtocolError):
                await client.send(h11.Response(status_code=status, headers=[("connection", "close")]))
                await client.send(h11.Data(f"evalgate: {error}\n".encode(errors="replace")))
                await client.send(h11.EndOfMessage())
        finally:
            client.writer.close()

    async def _answer(self, client: _Peer, request: h11.Request) -> None:
        is_tunnel, target = request.method == b"CONNECT", request.target.decode()
        url = URL(f"https://{target}" if is_tunnel else target, encoded=True)
        if not (url.raw_host and url.port and (is_tunnel or url.scheme == "http")):
            raise ValueError("this is a proxy, and needs CONNECT or a whole http:// address")
        host = url.raw_host.lower().rstrip(".")
        by_wildcard = self._check_grant(host, url.port)
        named = proxy_for(str(url), self._environ) or proxy_for(str(url.with_scheme("https")), self._environ)
        proxy = URL(named) if named else None
        headers = [(b"host", (target if is_tunnel else str(url.host_port_subcomponent)).encode()), *_login(proxy)]
        async with AsyncExitStack() as stack:
            server = await (self._connect_proxy(proxy) if proxy else self._connect(host, url.port, by_wildcard))
            stack.callback(server.writer.close)
            if is_tunnel:
                if proxy:
                    await self._open_tunnel(server, target, headers, by_wildcard)
                await client.receive()
                await client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
                await together([client.tunnel_to(server), server.tunnel_to(client)])
            else:
                headers += [item for item in request.headers.raw_items() if item[0].lower() not in _FOR_THE_PROXY]
                path = target if proxy else url.raw_path_qs
                await server.send(h11.Request(method=request.method, target=path, headers=headers))
                await together([client.pass_message_to(server), self._pass_response(server, client, url, proxy)])

    async def _pass_response(self, server: _Peer, client: _Peer, url: URL, proxy: URL | None) -> None:
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            await client.send(head)
        if not isinstance(head, h11.Response):
            raise ConnectionError("the host hung up")
        if proxy and (head.status_code == 407 or (head.status_code == 403 and await self._forbids(proxy, url))):
            raise self._refused_by_proxy(head.status_code, str(url.raw_host))
        # The host may speak HTTP/1.0, which h11 reads but does not write.
        await client.send(h11.Response(status_code=head.status_code, headers=head.headers, reason=head.reason))
        await server.pass_message_to(client)

    async def _forbids(self, proxy: URL, url: URL) -> bool:
        """A 403 may be the host's own, but not one to CONNECT. Proxies allow that for port 443 alone."""
        if not url.is_default_port():
            return False
        server, target = await self._connect_proxy(proxy), f"{url.host_subcomponent}:443"
        with closing(server.writer):
            return await self._ask_for_tunnel(server, target, [(b"host", target.encode()), *_login(proxy)]) == 403

    async def _open_tunnel(self, proxy: _Peer, target: str, headers: Headers, by_wildcard: bool) -> None:
        status = await self._ask_for_tunnel(proxy, target, headers)
        if status in (403, 407):
            raise self._refused_by_proxy(status, target)
        if status // 100 != 2:
            message = f"the proxy could not reach {target} (HTTP {status})"
            # Under a wildcard, the agent may have made the name up.
            if not by_wildcard:
                self._fault = self._fault or RetryRun(message, "sandbox_error")
            raise ConnectionError(message)

    async def _ask_for_tunnel(self, proxy: _Peer, target: str, headers: Headers) -> int:
        try:
            await proxy.send(h11.Request(method="CONNECT", target=target, headers=headers))
            await proxy.send(h11.EndOfMessage())
            answer = await asyncio.wait_for(proxy.receive(), 2 * _CONNECT_SECONDS)
        except (OSError, h11.ProtocolError) as error:
            raise self._proxy_is_down(error) from error
        return answer.status_code if isinstance(answer, h11.Response) else 502

    def _check_grant(self, host: str, port: int) -> bool:
        """Returns whether only a wildcard grants the host. Raises PermissionError if nothing does."""
        names = [f"{host}:{port}", *([host] if port in _WEB_PORTS else [])]
        grants = [grant for grant in self._granted if any(fnmatchcase(name, grant) for name in names)]
        if not grants:
            raise self._refusal(host, port)
        return all("*" in grant for grant in grants)

    async def _connect(self, host: str, port: int, by_wildcard: bool) -> _Peer:
        address = host
        if by_wildcard:
            # Anyone may own a name under a wildcard, and point it at the runner's own network.
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            address = str(found[0][4][0])
            if not ipaddress.ip_address(address).is_global:
                raise self._refusal(host, port)
        streams = await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
        return _Peer(*streams, h11.Connection(h11.CLIENT))

    async def _connect_proxy(self, proxy: URL) -> _Peer:
        tls = tls_context(self._environ) if proxy.scheme == "https" else None
        try:
            streams = await asyncio.wait_for(asyncio.open_connection(proxy.host, proxy.port, ssl=tls), _CONNECT_SECONDS)
        except OSError as error:
            raise self._proxy_is_down(error) from error
        return _Peer(*streams, h11.Connection(h11.CLIENT))

    def _proxy_is_down(self, error: Exception) -> ConnectionError:
        message = f"the proxy in HTTPS_PROXY or HTTP_PROXY did not answer ({type(error).__name__})"
        self._fault = self._fault or RetryRun(message, "sandbox_error")
        return ConnectionError(message)

    def _refused_by_proxy(self, status: int, target: str) -> ConnectionError:
        fix = "Check the login in HTTPS_PROXY and HTTP_PROXY" if status == 407 else "Allow it there, or drop the grant"
        self._fault = Unscored("sandbox_error", f"Your proxy refused to connect to {target} (HTTP {status}). {fix}.")
        return ConnectionError(f"the proxy answered HTTP {status}")

    def _refusal(self, host: str, port: int) -> PermissionError:
        name = shorten(host if port in _WEB_PORTS else f"{host}:{port}", 260)
        if name not in self.refused and len(self.refused) < _MOST_NAMED:
            self.refused.append(name)
        return PermissionError(f"{name} is not a granted host")


def _login(proxy: URL | None) -> Headers:
    if not (proxy and proxy.user):
        return []
    return [(b"proxy-authorization", b"Basic " + base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()))]
