"""Starts Claude Code only far enough to hear what it loaded. Nothing serves the gateway, so it is free."""

import asyncio
from collections.abc import Mapping, Sequence

from evalgate.graders.trace import Event, is_init, parse_event
from evalgate.runner import invocation
from evalgate.sandbox.box import Box

_SECONDS = 60


async def init_event(box: Box, arguments: Sequence[str], environment: Mapping[str, str]) -> Event:
    """Empty if it never got that far."""
    printed = bytearray()
    found: Event = {}

    def look(data: bytes) -> None:
        *lines, printed[:] = (printed + data).split(b"\n")
        for line in lines:
            if is_init(line.decode(errors="replace")):
                found.update(parse_event(bytes(line)) or {})
                box.interrupt()

    deadline = asyncio.get_running_loop().call_later(_SECONDS, box.interrupt)
    try:
        argv = invocation.headless(box.layout, "--strict-mcp-config", *arguments)
        await box.run(argv, env=environment, stdin=b"Hello", on_stdout=look)
    finally:
        deadline.cancel()
    return found
