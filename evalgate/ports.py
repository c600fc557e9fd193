"""Local ports that exist before anything serves them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

ProtocolFactory = Callable[[], asyncio.Protocol]


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class Port:
    """A port on a sandbox's loopback, or on ours. It hangs up on clients while nothing serves it."""

    def __init__(self) -> None:
        self.url = ""
        self._factory: ProtocolFactory = _HangUp

    def new_protocol(self) -> asyncio.Protocol:
        return self._factory()

    @contextmanager
    def serving(self, factory: ProtocolFactory) -> Iterator[None]:
        self._factory = factory
        try:
            yield
        finally:
            self._factory = _HangUp


@asynccontextmanager
async def loopback_port() -> AsyncIterator[Port]:
    port = Port()
    server = await asyncio.get_running_loop().create_server(port.new_protocol, "127.0.0.1", 0)
    port.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield port
    finally:
        server.close()
