"""The most that a request could cost, before it is sent."""

from dataclasses import dataclass, replace
from typing import Any

import orjson

from evalgate.gateway.budget import Quote
from evalgate.gateway.conversation import Json
from evalgate.gateway.meter import REGIONAL_SURCHARGE, Meter, Usage
from evalgate.gateway.prices import Prices

# That of current models. Older ones have nearer four.
CHARACTERS_PER_TOKEN = 2.5
_IMAGE_TOKENS = 5000
_TOKENS_PER_SEARCH = 20_000
_SEARCHES_WITHOUT_LIMIT = 20


@dataclass(frozen=True)
class Demand:
    """What in a request decides its cost."""

    model: str
    # Of all but images, with text beyond ASCII weighed for its density: a token for each two or three bytes.
    text_bytes: float
    images: int
    searches: int
    caches_for_an_hour: bool
    names_a_region: bool
    max_tokens: int
    thinking_tokens: int

    @classmethod
    def of(cls, body: Json) -> "Demand":
        """Raises ValueError, TypeError, KeyError or AttributeError for a body of another shape."""
        text, images = orjson.dumps(body), _image_sizes(body["messages"])
        if body["max_tokens"] < 1:
            raise ValueError("max_tokens must be positive")
        return cls(
            model=body["model"],
            text_bytes=len(text) - sum(images) + 0.75 * (len(text) - len(text.decode())),
            images=len(images),
            searches=_searches(body),
            caches_for_an_hour=b'"ttl":"1h"' in text,
            names_a_region=body.get("inference_geo") not in (None, "global"),
            max_tokens=int(body["max_tokens"]),
            thinking_tokens=int((body.get("thinking") or {}).get("budget_tokens", 0)),
        )


class Quoter:
    """Quotes worst cases, and makes them worse if a reply ever exceeds them."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._tokens_per_byte = 1 / CHARACTERS_PER_TOKEN
        self._tokens_per_search: float = _TOKENS_PER_SEARCH
        self._surcharges: dict[str, float] = {}

    def prompt_tokens(self, demand: Demand) -> int:
        return int(demand.text_bytes * self._tokens_per_byte) + demand.images * _IMAGE_TOKENS

    def quote(self, demand: Demand) -> Quote:
        # After each search the model reads the prompt again, with all results so far.
        results = int(_results_read(demand.searches) * self._tokens_per_search)
        tokens = (demand.searches + 1) * self.prompt_tokens(demand) + results
        prompt = Usage(cache_write_1h=tokens) if demand.caches_for_an_hour else Usage(cache_write_5m=tokens)
        prompt += Usage(web_searches=demand.searches)
        # Only a reply shows whether the workspace keeps inference in one region.
        surcharge = self._surcharges.get(demand.model, REGIONAL_SURCHARGE)
        surcharge = max(surcharge, REGIONAL_SURCHARGE if demand.names_a_region else 1)
        input_cost, whole_cost = (
            self._prices.cost(usage, demand.model, surcharge=surcharge)
            for usage in (prompt, prompt + Usage(output=demand.max_tokens))
        )
        return Quote(input_cost, (whole_cost - input_cost) / demand.max_tokens, demand.max_tokens)

    def with_searches_for(self, demand: Demand, dollars: float) -> Demand:
        """The demand with as many of its searches as the money covers, and at least one."""
        searches = min(1, demand.searches)
        while searches < min(demand.searches, _SEARCHES_WITHOUT_LIMIT):
            if self.quote(replace(demand, searches=searches + 1)).input_cost > dollars:
                break
            searches += 1
        return replace(demand, searches=searches)

    def learn(self, model: str, request_bytes: int, meter: Meter) -> None:
        usage = meter.usage
        self._surcharges[model] = max(self._surcharges.get(model, 1), meter.surcharge)
        if usage.web_searches:
            self._tokens_per_search = max(self._tokens_per_search, usage.prompt / _results_read(usage.web_searches))
        else:
            # A small request is mostly fixed overhead, which says nothing about density.
            self._tokens_per_byte = max(self._tokens_per_byte, usage.prompt / max(request_bytes, 20_000))


def with_search_limit(tools: list[Json], searches: int) -> list[Json]:
    """The tools, with no more than this many searches allowed. The API takes one search tool in a request."""
    return [tool | {"max_uses": searches} if _is_search(tool) else tool for tool in tools]


def _results_read(searches: int) -> int:
    return searches * (searches + 1) // 2


def _is_search(tool: Json) -> bool:
    return str(tool.get("type")).startswith("web_search")


def _searches(body: Json) -> int:
    tools = filter(_is_search, body.get("tools") or ())
    return sum(max(1, int(tool.get("max_uses") or _SEARCHES_WITHOUT_LIMIT)) for tool in tools)


def _image_sizes(blocks: Any) -> list[int]:
    sizes = []
    for block in blocks if isinstance(blocks, list) else ():
        if block.get("type") == "image":
            sizes.append(len(block["source"].get("data", "")))
        sizes += _image_sizes(block.get("content"))
    return sizes
