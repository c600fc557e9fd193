"""Keeps the containers in which nothing ran but Claude Code, for further runs of that kind.

Starting and removing a container takes a third of a short run's processor time.
"""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from evalgate.sandbox.box import Box, SandboxFailed

_MOST_SPARES = 8


@dataclass(eq=False)
class _Spare:
    key: Hashable
    box: Box
    closing: AsyncExitStack


class Spares:
    """Idle containers, oldest first. One whose run ended in an error is not kept."""

    def __init__(self) -> None:
        self._idle: list[_Spare] = []

    def __len__(self) -> int:
        return len(self._idle)

    @asynccontextmanager
    async def lend(self, key: Hashable, start: Callable[[], AbstractAsyncContextManager[Box]]) -> AsyncIterator[Box]:
        """An emptied container that was started for an equal key, or else a new one."""
        async with AsyncExitStack() as stack:
            box = await self._take(key, stack) or await stack.enter_async_context(start())
            yield box
            self._idle.append(_Spare(key, box, stack.pop_all()))
        await self.close(keep=_MOST_SPARES)

    async def close(self, keep: int = 0) -> None:
        while len(self._idle) > keep:
            await self._idle.pop(0).closing.aclose()

    async def _take(self, key: Hashable, stack: AsyncExitStack) -> Box | None:
        if spare := next((spare for spare in self._idle if spare.key == key), None):
            self._idle.remove(spare)
            async with spare.closing:
                with suppress(SandboxFailed):
                    await spare.box.empty()
                    stack.push_async_exit(spare.closing.pop_all())
                    return spare.box
        return None
