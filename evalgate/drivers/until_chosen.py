"""The driver of routing queries."""

from dataclasses import dataclass

from evalgate.drivers.base import Driver
from evalgate.formats.messages import Json
from evalgate.formats.skill_choices import has_chosen, listed_descriptions
from evalgate.formats.trace import Trace


@dataclass(frozen=True)
class UntilChosen(Driver):
    """Ends the run as soon as the agent has chosen a skill, command or agent, before that gets a turn."""

    stops_early = True

    async def is_decided(self, trace: Trace) -> bool:
        return has_chosen(trace)

    def observe(self, messages: list[Json]) -> Json:
        return listed_descriptions(messages)
