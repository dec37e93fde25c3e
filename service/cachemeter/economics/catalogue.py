"""Finding a model in genai-prices, however a cloud or a gateway spells it."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ModelInfo, Provider, StartDateConstraint, TieredPrices

from cachemeter.times import DAY

PRICE_STEP = 1800  # listed prices change only on the half hour

_KEYS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_VARIANTS = {"batch": {"processing": "batch"}, "fast": {"speed": "fast", "service_tier": "fast"}}


class Listing:
    """One model's prices at one provider."""

    def __init__(self, provider: Provider, model: ModelInfo) -> None:
        self.provider = provider.id
        self.id = model.id
        self._model = model
        conditions: list[Any] = [*(model.prices if isinstance(model.prices, list) else ())]
        conditions += model.price_variants or ()
        self._constraints = [condition.constraint for condition in conditions if condition.constraint]

    def dated(self, at: float) -> int:
        """The first moment with the same prices as `at`, so that all such calls share a tariff."""
        starts = [
            int(datetime.combine(constraint.start_date, datetime.min.time(), UTC).timestamp())
            for constraint in self._constraints
            if isinstance(constraint, StartDateConstraint)
        ]
        day, wanted = max((start for start in starts if start <= at), default=0), self._active(at)
        return next((t for t in range(day, day + DAY, PRICE_STEP) if self._active(t) == wanted), int(at))

    def thresholds(self, at: float, tier: str) -> list[int]:
        """The prompt sizes above which the whole call is repriced."""
        tiered = [price for price in self._listed(at, tier) if isinstance(price, TieredPrices)]
        return sorted({step.start for price in tiered for step in price.tiers})

    def prices(self, at: float, tier: str = "", context: int = 0) -> list[float | None]:
        """Dollars a million tokens of input, reads, writes and 1-hour writes."""
        prices = []
        for price in self._listed(at, tier):
            if isinstance(price, TieredPrices):
                price = [price.base, *(step.price for step in price.tiers if step.start <= context)][-1]
            prices.append(None if price is None else float(price))
        return prices

    def _listed(self, at: float, tier: str) -> list[Any]:
        variant = _VARIANTS.get(tier, {"service_tier": tier}) if tier else None
        prices = self._model.get_prices(datetime.fromtimestamp(at, UTC), variant)
        return [getattr(prices, key) for key in _KEYS]

    def _active(self, at: float) -> list[bool]:
        return [constraint.active(datetime.fromtimestamp(at, UTC)) for constraint in self._constraints]


# The library's own look-up remembers every name that it is ever asked for, so this one goes around it.
@lru_cache(maxsize=2048)
def find(model: str, provider_hint: str = "") -> Listing | None:
    for provider, name in _candidates(model.lower().replace(" ", "-"), provider_hint):
        if provider and (found := provider.find_model(name, all_providers=providers)):
            return Listing(provider, found)
    return None


def _candidates(model: str, hint: str) -> Iterator[tuple[Provider | None, str]]:
    head, _, rest = model.partition("/")
    bare = model.rpartition("/")[2]
    if hint:
        yield from ((find_provider_by_id(providers, hint), name) for name in (model, rest or model, bare))
    if re.match(r"([a-z-]+\.)?[a-z]+\.[a-z]", bare) and head != "openrouter":  # us.anthropic.claude-...
        yield find_provider_by_id(providers, "aws"), bare
    if rest:
        yield find_provider_by_id(providers, head), rest
        yield find_provider_by_id(providers, "openrouter"), model
    yield from ((p, bare) for p in providers if p.model_match and p.model_match.is_match(bare))
