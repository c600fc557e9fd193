"""What a request costs, and the most that it could cost before it is sent. Prices come from genai-prices.

That is slow to import, so a run that pays for nothing never does.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import orjson

from evalgate.formats.messages import REGIONAL_SURCHARGE, Json, Meter, Usage
from evalgate.gateway.budget import Quote

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_LONG_PROMPT = Usage(input=1_000_000, output=1_000_000)
# That of current models. Older ones have nearer four.
CHARACTERS_PER_TOKEN = 2.5
_IMAGE_TOKENS = 5000
_TOKENS_PER_SEARCH = 20_000
_SEARCHES_WITHOUT_LIMIT = 20


class Prices:
    """Turns usage into dollars."""

    def __init__(
        self, price_list: str, supplied: Mapping[str, tuple[float, ...]], premium: Callable[[str], float]
    ) -> None:
        """`premium` is the factor on a model's list price at the endpoint in use."""
        # Each unknown model, with the one whose price it was given.
        self.assumed: dict[str, str] = {}
        self._price_list = price_list
        self._supplied = supplied
        self._premium = premium
        self._found: dict[str, ModelPrice | None] = {}

    def load(self) -> None:
        self._listed("claude")

    def cost(self, usage: Usage, requested: str, served: str | None = None, surcharge: float = 1) -> float:
        """`surcharge` is a factor on the price of tokens. Searches cost the same with it."""
        if rates := self._supplied.get(requested) or self._supplied.get(served or requested):
            price, premium = _from_rates(*rates), 1.0
        else:
            price, premium = self._price(requested, served or requested), self._premium(requested)
        searches = _total(price, Usage(web_searches=usage.web_searches)) if usage.web_searches else 0
        return ((_total(price, usage) - searches) * surcharge + searches) * premium

    def _price(self, requested: str, served: str) -> "ModelPrice":
        # The requested name first: on clouds only it tells a regional endpoint from the cheaper global one.
        if price := self._listed(requested) or self._listed(served):
            self.assumed.pop(requested, None)
            return price
        self.assumed[requested], price = _dearest()
        return price

    def _listed(self, model: str) -> "ModelPrice | None":
        import genai_prices

        if model not in self._found:
            try:
                nothing = genai_prices.Usage(input_tokens=0)
                self._found[model] = genai_prices.calc_price(nothing, model, provider_id=self._price_list).model_price
            except LookupError:
                self._found[model] = None
        return self._found[model]


def _total(price: "ModelPrice", usage: Usage) -> float:
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=usage.prompt,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write_5m + usage.cache_write_1h,
        cache_write_1h_tokens=usage.cache_write_1h,
        web_searches=usage.web_searches,
    )
    return float(price.calc_price(counted)["total_price"])


def _from_rates(input: float, output: float, cache_read: float | None = None) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    return ModelPrice(
        input_mtok=Decimal(input),
        output_mtok=Decimal(output),
        cache_read_mtok=Decimal(input / 10 if cache_read is None else cache_read),
        cache_write_mtok=Decimal(input * 1.25),
        cache_write_1h_mtok=Decimal(input * 2),
        web_searches_kcount=Decimal(10),
    )


def _dearest() -> tuple[str, "ModelPrice"]:
    from genai_prices.data import providers

    models = next(provider for provider in providers if provider.id == "anthropic").models
    prices = [(model.id, model.get_prices(datetime.now(UTC))) for model in reversed(models)]
    return max(prices, key=lambda named: _total(named[1], _LONG_PROMPT))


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


def plain_model_name(model: str) -> str:
    """Without what clouds, dated releases and long contexts add to a name."""
    return re.sub(r".*anthropic[./]|(-0|-latest)?([-@]\d{8})?(-v\d+(:\d+)?)?(\[1m\])?$", "", model)
