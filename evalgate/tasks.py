"""What asyncio lacks for running and awaiting work."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


def now() -> float:
    """Seconds on the event loop's clock, which tests replace."""
    return asyncio.get_running_loop().time()


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but the thread cannot hold up an exit, which a signal must get within seconds."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(outcome)


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like a TaskGroup, it leaves nothing running after a failure; unlike one, it raises that failure bare."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(*tasks)


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Returns once all of them have ended, and raises none of their errors."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def both(first: Awaitable[T], second: Awaitable[U]) -> tuple[T, U]:
    """`together` for two results of different types."""
    work: list[Awaitable[Any]] = [first, second]
    one, other = await together(work)
    return one, other


async def until_any(*futures: asyncio.Future[Any]) -> None:
    """Returns once one of them is done. It cancels none and raises none of their errors."""
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


async def run_until(work: Awaitable[T], stop: asyncio.Future[Any]) -> asyncio.Future[T]:
    """The work's ended task, which was cancelled if `stop` was done first."""
    task = asyncio.ensure_future(work)
    try:
        await until_any(task, stop)
    finally:
        task.cancel()
        await asyncio.wait([task])
    return task


class Changes:
    """Like asyncio.Condition without its lock, so that code which is being cancelled can still announce."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self._event.wait()
