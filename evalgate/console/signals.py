"""Lets a signal stop a command that works with an evaluator of its own, as `audit` and `tune` do."""

import asyncio
import signal
from typing import TYPE_CHECKING

from evalgate.errors import Unscored
from evalgate.results.exit_code import PARTIAL_CODE

if TYPE_CHECKING:
    from evalgate.engine.evaluator import Evaluator


class SignalWatch:
    """Stops an evaluator on SIGINT or SIGTERM, and remembers which of them came."""

    def __init__(self) -> None:
        self._received: signal.Signals | None = None

    @property
    def exit_code(self) -> int:
        """For a command that stopped early, whether or not a signal was the cause."""
        return 128 + self._received if self._received else PARTIAL_CODE

    def watch(self, evaluator: "Evaluator") -> None:
        def interrupted(number: signal.Signals) -> None:
            self._received, evaluator.in_a_hurry = number, True
            evaluator.stop(Unscored("interrupted", f"Stopped by {number.name}."))

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupted, number)
