"""A call's tariff is fixed when it arrives. A tariff's rates are looked up when it is read."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from cachemeter.config import Settings
from cachemeter.economics.catalogue import Catalogue
from cachemeter.economics.models import Model
from cachemeter.economics.rates import LIFETIME_HIDDEN, WRITES_HIDDEN, WRITES_SEEN, Rates, Tariff
from cachemeter.times import DAY, HOUR, MINUTE
from cachemeter.usage.call import SHORTEST, UNSTATED, Call

PRICE_STEP = 30 * MINUTE  # listed prices change only on the half hour
# A stated lifetime is rounded up to one of these, so that senders cannot multiply the tariffs.
LIFETIMES = (5 * MINUTE, 10 * MINUTE, 30 * MINUTE, HOUR, 12 * HOUR, DAY)
# Few prompts are this long, so they are told apart on every model, in case its price turns out to have a tier.
USUAL_THRESHOLDS = (200_000, 272_000)

_LONG_AGO = date(2000, 1, 1)
_EPOCH = date(1970, 1, 1)


class Schedule(NamedTuple):
    """The rates of one tariff over time. There is one more of them than there are changes."""

    changes: list[int]
    rates: list[Rates]

    def at(self, moment: float) -> Rates:
        return self.rates[bisect_right(self.changes, moment)]


class PriceBook:
    """The rates of a store's tariffs, by their numbers. Equal rates are one object."""

    def __init__(self, schedules: Mapping[int, Schedule]) -> None:
        self._schedules = schedules
        # The UTC midnights at which any of them changes.
        self.changes = sorted({change for schedule in schedules.values() for change in schedule.changes})

    def rates(self, number: int, at: float) -> Rates:
        return self._schedules[number].at(at)


class _Band(NamedTuple):
    """The tariffs of the calls that are alike but for their counts, and have more than `context` tokens."""

    context: int
    plain: Tariff
    writing: Tariff
    writing_with_lifetime_hidden: Tariff


class Prices:
    def __init__(self, settings: Settings) -> None:
        self._tables = {name.lower(): table for name, table in settings.models.items()}
        self._route = settings.route if any(route.cache_ttl for route in settings.routes.values()) else None
        prices = [price for table in settings.models.values() for price in (table, *table.prices)]
        configured = [route.cache_ttl for route in settings.routes.values() if route.cache_ttl]
        configured += [lifetime for price in prices for lifetime in price.write]
        self._lifetimes = sorted({*LIFETIMES, *map(int, configured)})
        self._shared: WeakValueDictionary[object, Rates] = WeakValueDictionary()
        self._open_catalogue()

    def tariff(self, call: Call, model: str, prompt_tokens: int | None = None) -> Tariff:
        """`model` is the name that the call is counted under."""
        ttl = (
            call.ttl
            or (call.billed_usd and self._billed_lifetime(call, model))
            or (self._route and self._route(call.route).cache_ttl)
            or UNSTATED
        )
        half_hour = call.at % DAY // PRICE_STEP
        size = call.uncached + call.write + call.read if prompt_tokens is None else prompt_tokens
        for band in self._bands(model, call.provider, call.tier, call.geo, ttl, half_hour, call.writes_hidden):
            if size > band.context:
                break
        if not call.write:
            return band.plain
        return band.writing_with_lifetime_hidden if call.lifetime_hidden and not ttl else band.writing

    def book(self, tariffs: Mapping[int, Tariff]) -> PriceBook:
        """Give it all of a store's tariffs: together they show which of the unlisted models write."""
        if self._catalogue.outdated:
            self._open_catalogue()
        writers = {(tariff.model, tariff.provider) for tariff in tariffs.values() if tariff.writes == WRITES_SEEN}
        return PriceBook({n: self._schedule(t, (t.model, t.provider) in writers) for n, t in tariffs.items()})

    def rates_of(self, call: Call, prompt_tokens: int | None = None, has_written: bool | None = None) -> Rates:
        """For a call that is in no store. Unless told otherwise, the call's own counts decide."""
        tariff = self.tariff(call, call.model, prompt_tokens)
        return self._schedule(tariff, call.write > 0 if has_written is None else has_written).at(call.at)

    def _billed_lifetime(self, call: Call, model: str) -> int:
        """The lifetime at whose price the call's input comes to what was billed, if there is one."""
        if not call.write:
            return UNSTATED
        rates = self._schedule(self.tariff(replace(call, billed_usd=0), model), True).at(call.at)
        if not rates.price:
            return UNSTATED
        billed = (call.billed_usd / rates.price - call.uncached - rates.read * call.read) / call.write
        for lifetime, multiplier in rates.writes.items():
            if math.isclose(billed, multiplier, rel_tol=0.02):
                return SHORTEST if lifetime == min(rates.writes) else lifetime
        return UNSTATED

    def _open_catalogue(self) -> None:
        self._catalogue = Catalogue()
        self._model = lru_cache(maxsize=2048)(self._find_model)
        self._bands = lru_cache(maxsize=16_384)(self._find_bands)
        self._schedule = lru_cache(maxsize=32_768)(self._find_schedule)

    def _find_model(self, name: str, provider: str) -> Model:
        return Model(name, provider, self._catalogue, self._tables)

    def _find_bands(
        self, name: str, hint: str, tier: str, geo: str, ttl: int, half_hour: float, writes_hidden: bool
    ) -> list[_Band]:
        """Longest prompts first."""
        provider = self._catalogue.provider_id(hint)
        model = self._model(name, provider)
        thresholds = model.listing.thresholds if model.listing else self._catalogue.thresholds
        alike = [model.listing] if model.listing else self._catalogue.siblings(name)
        off_peak = [rule for listing in alike for rule in listing.off_peak_rules]

        def discounts(time_of_day: float) -> list[bool]:
            return [rule.active(datetime.fromtimestamp(time_of_day, UTC)) for rule in off_peak]

        wanted = discounts(half_hour * PRICE_STEP)
        time_of_day = next(start for start in range(0, DAY, PRICE_STEP) if discounts(start) == wanted)
        bands = []
        for context in sorted({0, *USUAL_THRESHOLDS, *thresholds}, reverse=True):
            writes = WRITES_HIDDEN if writes_hidden else ""
            plain = Tariff(name, provider, tier, geo, self._rounded(ttl), context, time_of_day, writes)
            if writes_hidden:
                bands.append(_Band(context, plain, plain, plain))
            elif model.listing:
                bands.append(_Band(context, plain, plain, plain._replace(writes=LIFETIME_HIDDEN)))
            else:
                seen = plain._replace(writes=WRITES_SEEN)
                bands.append(_Band(context, plain, seen, seen))
        return bands

    def _find_schedule(self, tariff: Tariff, has_written: bool) -> Schedule:
        model, tariff = self._model(tariff.model, tariff.provider), tariff._replace(ttl=self._rounded(tariff.ttl))
        schedule = Schedule([], [self._share(model.rates(tariff, _LONG_AGO, has_written))])
        for day in sorted(model.change_days):
            rates = self._share(model.rates(tariff, day, has_written))
            if rates is not schedule.rates[-1]:
                schedule.changes.append((day - _EPOCH).days * DAY)
                schedule.rates.append(rates)
        return schedule

    def _share(self, rates: Rates) -> Rates:
        return self._shared.setdefault(repr(vars(rates)), rates)

    def _rounded(self, ttl: int) -> int:
        return self._lifetimes[min(bisect_left(self._lifetimes, ttl), len(self._lifetimes) - 1)] if ttl > 0 else 0
