"""An event loop whose clock jumps ahead whenever all of its tasks are waiting for time to pass."""

import asyncio
import selectors


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "Every task waits for another, and no timer is set."
                loop.now += timeout
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


def run_in_virtual_time(coroutine, within=1_000_000):
    """For code that uses no threads, processes or sockets. A hang fails once `within` seconds have passed."""
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(asyncio.wait_for(coroutine, within))


def suspend(seconds):
    """Time passes while nothing runs, as after Ctrl-Z."""
    asyncio.get_running_loop().now += seconds
