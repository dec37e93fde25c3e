"""A call's tariff, and a tariff's rates: the user's overrides, then the catalogue, then the model's family."""

import re
import tomllib
from functools import lru_cache
from importlib.resources import files
from typing import Any

from cachemeter.config import ModelSettings, Settings
from cachemeter.economics import catalogue
from cachemeter.economics.rates import Rates, Tariff
from cachemeter.times import HOUR, parse_duration
from cachemeter.usage.call import UNSTATED, Call

_DATA = tomllib.loads(files(__package__).joinpath("families.toml").read_text(encoding="utf-8"))


class Prices:
    def __init__(self, settings: Settings) -> None:
        self._models = {name.lower(): model for name, model in settings.models.items()}
        self._route_ttls = {name: route.cache_ttl for name, route in settings.routes.items() if route.cache_ttl}
        self._tariffs = lru_cache(maxsize=8192)(self._look_up_tariffs)
        self._rates: dict[Tariff, Rates] = {}

    def tariff(self, call: Call, model: str) -> Tariff:
        """`model` is the name that the call is counted under."""
        ttl = call.ttl or self._route_ttls.get(call.route, UNSTATED)
        tariffs = self._tariffs(model, call.provider, call.tier, call.geo, ttl, call.at // catalogue.PRICE_STEP)
        for tariff in tariffs:
            if call.uncached + call.write + call.read > tariff.context:
                break
        return tariff

    def rates(self, tariff: Tariff) -> Rates:
        return self._rates.get(tariff) or self._rates.setdefault(tariff, self._look_up_rates(tariff))

    def _look_up_tariffs(self, model: str, hint: str, tier: str, geo: str, ttl: int, step: float) -> list[Tariff]:
        """One tariff for each context tier, longest prompts first."""
        listing = catalogue.find(model, hint)
        if ttl <= UNSTATED:
            ttl = min(_writes(_family(model, listing)))
        if listing is None:
            return [Tariff(model, "", tier, geo, ttl, 0, 0)]
        at = step * catalogue.PRICE_STEP
        contexts, dated = [0, *listing.thresholds(at, tier)], listing.dated(at)
        return [Tariff(model, listing.provider, tier, geo, ttl, context, dated) for context in contexts[::-1]]

    def _look_up_rates(self, tariff: Tariff) -> Rates:
        listing = catalogue.find(tariff.model, tariff.provider)
        family = _family(tariff.model, listing)
        writes = _writes(family)
        own = self._models.get(tariff.model.lower()) or self._models.get(listing.id if listing else "default")
        own = own or ModelSettings()

        price = read = None
        scale = _DATA["factors"].get(tariff.geo, 1)  # of this tariff against the model's standard price
        if listing and (standard := listing.prices(tariff.dated)[0]):
            price = standard
            listed, listed_read, *listed_writes = listing.prices(tariff.dated, tariff.tier, tariff.context)
            listed = listed or standard
            scale *= listed / standard
            if listed == listing.prices(tariff.dated, "", tariff.context)[0]:
                scale *= _DATA["factors"].get(tariff.tier, 1)
            if listed_read is not None:
                read = min(round(listed_read / listed, 9), 1)
            for lifetime, listed_write in zip((min(writes), HOUR), listed_writes, strict=True):
                if listed_write is not None:
                    writes[lifetime] = max(round(listed_write / listed, 9), 1)  # below 1 is a storage fee
        else:
            scale *= _DATA["factors"].get(tariff.tier, 1)

        price = price if own.input_usd_per_mtok is None else own.input_usd_per_mtok
        read = read if own.read is None else own.read
        return Rates(
            tariff.model,
            usd_per_mtok=None if price is None else price * scale,
            read=_DATA["read"] if read is None else read,
            writes=writes | {int(lifetime): write for lifetime, write in own.write.items()},
            ttl=tariff.ttl,
            automatic=family.get("automatic", family is _DATA["unknown"]),
            assumed=read is None,
        )


def _family(model: str, listing: catalogue.Listing | None) -> dict[str, Any]:
    names = f"{model} {listing.id if listing else ''}".lower()
    fallback = _DATA["other" if listing else "unknown"]
    family: dict[str, Any] = next((f for f in _DATA["family"] if re.search(f["match"], names)), fallback)
    return family


def _writes(family: dict[str, Any]) -> dict[int, float]:
    return {int(parse_duration(lifetime)): write for lifetime, write in family["write"].items()}
