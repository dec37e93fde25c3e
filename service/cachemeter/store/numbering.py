"""Turns calls into rows: each name and tariff becomes its number, within the limits."""

from base64 import b64decode
from collections.abc import Sequence

from cachemeter.config import Settings
from cachemeter.economics.prices import Prices
from cachemeter.store.bulk import Step
from cachemeter.store.calls import CallRow, key_of, short_hash
from cachemeter.store.database import Database
from cachemeter.store.names import UNSCOPED, NameRegistry, NameRow, ScopedName, marking_seen
from cachemeter.store.schema import NO_RELEASE
from cachemeter.store.tariffs import OVERFLOW, TariffRegistry
from cachemeter.times import DAY
from cachemeter.usage.call import NO_MODEL, Call

MAX_RELEASES = 50  # of one route within a day, by the calls' own clock

# The `index` of the calls that were counted under `OTHER`, by the limit that they were beyond.
Overflow = dict[str, list[int]]


class Numbering:
    def __init__(self, database: Database, prices: Prices, settings: Settings) -> None:
        self._dialect = database.dialect
        self._prices = prices
        self.routes = NameRegistry(database, "route", settings.max_routes, settings.keep_calls, settings.named_routes)
        self.models = NameRegistry(
            database, "model", settings.max_models, settings.keep_calls, [*settings.models, NO_MODEL]
        )
        self.releases = NameRegistry(database, "release", MAX_RELEASES, DAY)
        self.tariffs = TariffRegistry(database, prices)

    def rows(self, calls: Sequence[Call], overflows: Sequence[Overflow], now: float) -> list[CallRow]:
        """One for each call. A call that is beyond a limit is noted in its own item of `overflows`."""
        routes = _admit(self.routes, [call.route for call in calls], now)
        models = _admit(self.models, [call.model for call in calls], now)
        releases = self._admit_releases(calls, routes, now)
        tariff_of = self._prices.tariff
        tariffs = [tariff_of(call, models[call.model].name) for call in calls]
        tariff_numbers = self.tariffs.admit(set(tariffs))

        rows = []
        for call, tariff, overflow in zip(calls, tariffs, overflows, strict=True):
            route = routes[call.route]
            if route.name != call.route:
                overflow.setdefault("max_routes", []).append(call.index)
            if tariff.model != call.model:
                overflow.setdefault("max_models", []).append(call.index)
            if (tariff_number := tariff_numbers.get(tariff)) is None:
                overflow.setdefault("tariffs", []).append(call.index)
                tariff_number = tariff_numbers[OVERFLOW]
            release = releases[route.id, call.release] if call.release else None
            if release and release.name != call.release:
                overflow.setdefault("releases", []).append(call.index)
            rows.append(
                CallRow(
                    route=route.id,
                    at=int(call.at * 1e5 + 0.5) / 1e5,  # SQLite's JSON keeps 15 digits
                    key=key_of(call),
                    tariff=tariff_number,
                    release=release.id if release else NO_RELEASE,
                    uncached=call.uncached,
                    write=call.write,
                    write_1h=call.write_1h,
                    write_12h=call.write_12h,
                    read=call.read,
                    timed=call.timed,
                    session=short_hash(call.session) if call.session else None,
                    account=short_hash(call.account) if call.account else None,
                    region=call.region,
                    ttft_ms=call.ttft_ms,
                    miss_reason=call.miss_reason,
                    prefix=b"\0" + b64decode(call.prefix) if isinstance(call.prefix, str) else call.prefix,
                )
            )
        return rows

    def route_numbers(self, calls: Sequence[Call], now: float) -> list[int]:
        routes = _admit(self.routes, [call.route for call in calls], now)
        return [routes[call.route].id for call in calls]

    def marking_seen(self) -> Step:
        """For the commit that stores the rows. Call `saved` if it goes through."""
        return marking_seen(self._dialect, self.routes.unsaved() + self.models.unsaved() + self.releases.unsaved())

    def saved(self) -> None:
        for registry in (self.routes, self.models, self.releases):
            registry.saved()

    def _admit_releases(
        self, calls: Sequence[Call], routes: dict[str, NameRow], now: float
    ) -> dict[ScopedName, NameRow]:
        last_used = {(routes[call.route].id, call.release): call.at for call in calls if call.release}
        return self.releases.admit(last_used, now)


def _admit(registry: NameRegistry, names: list[str], now: float) -> dict[str, NameRow]:
    admitted = registry.admit({(UNSCOPED, name): now for name in dict.fromkeys(names)}, now)
    return {name: row for (_, name), row in admitted.items()}
