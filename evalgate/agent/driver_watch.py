"""Shows a run to its driver before each turn, so that the driver can end it there."""

from evalgate.agent.live_trace import LiveTrace
from evalgate.drivers.base import Driver
from evalgate.formats.messages import Json
from evalgate.formats.trace import Trace


class DriverWatch:
    """Joins the requests that the gateway sees to the trace that a driver reads."""

    def __init__(self, driver: Driver, output: LiveTrace) -> None:
        # What the driver kept of the main agent's first request.
        self.observed: Json | None = None
        self._driver = driver
        self._output = output
        self._has_started = False

    async def is_decided(self, messages: list[Json], is_main_agent: bool) -> bool:
        """Whether the turn with these messages is not to be taken. The first always is."""
        if not self._has_started:
            self._has_started, self.observed = True, self._driver.observe(messages)
            return False
        if not self._driver.stops_early:
            return False
        if is_main_agent:
            # If the trace lags for too long, the run only takes a turn more than it needs.
            await self._output.catch_up(messages)
        return await self._driver.is_decided(Trace(self._output.text))
