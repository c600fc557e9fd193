"""List prices, from genai-prices. It is slow to import, so a run that pays for nothing never does."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from evalgate.gateway.meter import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_LONG_PROMPT = Usage(input=1_000_000, output=1_000_000)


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
