"""What asyncio lacks for running and awaiting work."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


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
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def until_any(*futures: asyncio.Future[Any]) -> None:
    """Returns once one of them is done. It cancels none and raises none of their errors."""
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
