"""evalgate's end of the one channel to a sandbox. guest.py is the other end, and defines the frames."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evalgate.ports import Port
from evalgate.sandbox.guest import ACK, CHUNK, CLOSE, DATA, FRAME, OPEN, WINDOW


@dataclass(frozen=True)
class Pipe:
    """The guest's standard output and input, however a sandbox reaches them."""

    # Returns the next bytes, or none at the end.
    read: Callable[[], Awaitable[bytes]]
    write: Callable[[bytes], object]


class Channel:
    """Splits a pipe into streams. Frames that belong to no stream go to `on_frame`."""

    def __init__(self, pipe: Pipe, ports: Mapping[str, Port], on_frame: Callable[[bytes, bytes], None]) -> None:
        self.streams: dict[int, Stream] = {}
        self._pipe = pipe
        self._ports = ports
        self._on_frame = on_frame
        self._ended = False

    def send(self, kind: bytes, data: bytes = b"", number: int = 0) -> None:
        if not self._ended:
            self._pipe.write(FRAME.pack(kind, number, len(data)) + data)

    async def listen(self) -> None:
        """Returns when the guest has gone. Every stream is closed by then."""
        buffer = bytearray()
        try:
            while received := await self._pipe.read():
                buffer += received
                while len(buffer) >= FRAME.size:
                    kind, number, length = FRAME.unpack_from(buffer)
                    if length > CHUNK:
                        return
                    if len(buffer) < (end := FRAME.size + length):
                        break
                    self._deliver(kind, number, bytes(buffer[FRAME.size : end]))
                    del buffer[:end]
        finally:
            self._ended = True
            for stream in list(self.streams.values()):
                stream.abort()

    def _deliver(self, kind: bytes, number: int, data: bytes) -> None:
        if kind == OPEN:
            Stream(self, number, self._ports[data.decode()].new_protocol())
        elif kind not in (DATA, ACK, CLOSE):
            self._on_frame(kind, data)
        elif stream := self.streams.get(number):
            stream.receive(kind, data)


class Stream(asyncio.Transport):
    """A connection from inside the sandbox, or a command's input, as a transport that any asyncio protocol can use."""

    def __init__(self, channel: Channel, number: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._channel = channel
        self._number = number
        self._protocol = protocol
        self._window = WINDOW
        self._unsent: deque[bytes] = deque()
        self._unread: deque[bytes] = deque()
        self._reading = True
        self._writing_paused = self._closing = False
        channel.streams[number] = self
        protocol.connection_made(self)

    def receive(self, kind: bytes, data: bytes) -> None:
        if kind == CLOSE:
            self.abort()
        elif kind == ACK:
            self._window += 1
            self._flush()
        else:
            self._unread.append(data)
            self._hand_over()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._closing:
            self._unsent.extend(bytes(data[start : start + CHUNK]) for start in range(0, len(data), CHUNK))
            self._flush()

    def write_eof(self) -> None:
        if not self._closing:
            self._unsent.append(b"")
            self._flush()

    def can_write_eof(self) -> bool:
        return True

    def get_write_buffer_size(self) -> int:
        return sum(map(len, self._unsent))

    def get_protocol(self) -> Any:
        return self._protocol

    def is_reading(self) -> bool:
        return self._reading

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        asyncio.get_running_loop().call_soon(self._hand_over)

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        self._closing = True
        self._flush()

    def abort(self) -> None:
        self._unsent.clear()
        self.close()

    def _hand_over(self) -> None:
        while self._unread and self._reading and not self._closing:
            if data := self._unread.popleft():
                self._channel.send(ACK, b"", self._number)
                self._protocol.data_received(data)
            elif not self._protocol.eof_received():
                self.close()

    def _flush(self) -> None:
        while self._unsent and self._window:
            self._window -= 1
            self._channel.send(DATA, self._unsent.popleft(), self._number)
        if self._closing:
            if not self._unsent and self._number in self._channel.streams:
                del self._channel.streams[self._number]
                self._channel.send(CLOSE, b"", self._number)
                asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)
        elif self._writing_paused != bool(self._unsent):
            self._writing_paused = bool(self._unsent)
            self._protocol.pause_writing() if self._writing_paused else self._protocol.resume_writing()
