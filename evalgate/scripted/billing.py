"""Token counts and list prices. The table is kept apart from the gateway's, so that each checks the other."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

CHARACTERS_PER_TOKEN = 4
DOLLARS_PER_WEB_SEARCH = 0.01


class Tariff(NamedTuple):
    """Dollars per million tokens, and the shortest prefix that the model caches."""

    input: float
    output: float
    cache_read: float
    minimum_prefix: int
    # Past this many prompt tokens, the whole request's input and output prices are multiplied.
    long_prompt: float = inf
    long_input_factor: float = 1
    long_output_factor: float = 1


_TARIFFS = {
    "claude-fable-5-1": Tariff(10, 50, 0.25, 512),
    "claude-haiku-4-5": Tariff(1, 5, 0.1, 4096),
    "claude-haiku-5-5": Tariff(0.1, 0.5, 0.01, 512, 100_000, 5, 5),
    "claude-opus-4-5": Tariff(5, 25, 0.5, 4096),
    "claude-opus-5": Tariff(5, 25, 0.5, 512),
    "claude-opus-5-5": Tariff(4, 20, 0.2, 512),
    "claude-opus-5-6": Tariff(4, 20, 0.2, 512),
    "claude-sonnet-4-5": Tariff(3, 15, 0.3, 1024, 200_000, 2, 1.5),
    "claude-sonnet-5": Tariff(2, 10, 0.2, 1024),
    "claude-sonnet-5-5": Tariff(2, 10, 0.1, 1024),
    "claude-sonnet-5-6": Tariff(2, 10, 0.1, 1024),
}
PRICED_MODELS = tuple(_TARIFFS)


def tariff(model: str) -> Tariff:
    """The longest listed name inside `model` decides. Any other model is billed as claude-sonnet-5."""
    return _TARIFFS[max((name for name in _TARIFFS if name in model), key=len, default="claude-sonnet-5")]


def count_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


@dataclass
class Usage:
    """What one request is billed for."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0
    server_tool_use: dict[str, int] = field(default_factory=dict)
    inference_geo: str = "global"
    speed: str = "standard"

    @property
    def cache_write_tokens(self) -> int:
        return self.cache_write_5m_tokens + self.cache_write_1h_tokens

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    def cost(self, model: str) -> float:
        prices = tariff(model)
        at_input_price = self.input_tokens + 1.25 * self.cache_write_5m_tokens + 2 * self.cache_write_1h_tokens
        prompt = at_input_price * prices.input + self.cache_read_tokens * prices.cache_read
        output = self.output_tokens * prices.output
        if self.prompt_tokens > prices.long_prompt:
            prompt, output = prompt * prices.long_input_factor, output * prices.long_output_factor
        factor = (1.1 if self.inference_geo == "us" else 1) * (6 if self.speed == "fast" else 1)
        return (
            factor * (prompt + output) / 1e6
            + self.server_tool_use.get("web_search_requests", 0) * DOLLARS_PER_WEB_SEARCH
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "input_tokens": self.input_tokens,
            "cache_creation_input_tokens": self.cache_write_tokens,
            "cache_read_input_tokens": self.cache_read_tokens,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.cache_write_5m_tokens,
                "ephemeral_1h_input_tokens": self.cache_write_1h_tokens,
            },
            "output_tokens": self.output_tokens,
            "inference_geo": self.inference_geo,
            "speed": self.speed,
            **({"server_tool_use": dict(self.server_tool_use)} if self.server_tool_use else {}),
        }
