"""Gives each call's route, tariff and release their numbers, within the limits."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from cachemeter.config import Settings
from cachemeter.economics.prices import Prices
from cachemeter.economics.rates import Tariff
from cachemeter.store.bulk import Step
from cachemeter.store.calls import CallKey, CallRow, key_of
from cachemeter.store.database import Database
from cachemeter.store.names import UNSCOPED, NameRegistry, NameRow, marking_seen
from cachemeter.store.tariffs import OVERFLOW, TariffRegistry
from cachemeter.times import DAY
from cachemeter.usage.call import NO_MODEL, OTHER, Call

MAX_RELEASES = 50  # of one route within a day, by the calls' own clock


class Entry(Struct, gc=False):
    """A call on its way into the store."""

    call: Call
    row: CallRow
    tariff: Tariff
    beyond: tuple[str, ...] = ()  # the limits because of which it counts under `OTHER`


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

    def number(self, entries: Sequence[Entry], now: float) -> None:
        """Fills the numbers into the entries' rows."""
        routes = _admit(self.routes, [entry.call.route for entry in entries], now)
        for entry in entries:
            route = routes[entry.call.route]
            entry.row.route = route.id
            entry.beyond = () if route.name == entry.call.route else ("max_routes",)
        self._number_tariffs(entries, now)
        self._number_releases(entries, now)

    def other_keys(self, entries: Sequence[Entry], now: float) -> dict[CallKey, int]:
        """Where the entries' calls may be stored, if not under their own routes, each with its entry's key."""
        keys = {}
        if overflow := self.routes.overflow(now):  # a call may have come before its route was admitted
            keys = {CallKey(overflow, entry.row.key): entry.row.key for entry in entries}
        if self._uncomposed_routes:
            for entry in entries:
                for route in self._uncomposed_routes.get(entry.call.route, ()):
                    keys[CallKey(route.id, key_of(replace(entry.call, route=route.name)))] = entry.row.key
        return keys

    def route_numbers(self, calls: Sequence[Call], now: float) -> list[int]:
        routes = _admit(self.routes, [call.route for call in calls], now)
        return [routes[call.route].id for call in calls]

    def marking_seen(self) -> Step:
        """For the commit that stores the rows. Call `saved` if it goes through."""
        return marking_seen(self._dialect, self.routes.unsaved() + self.models.unsaved() + self.releases.unsaved())

    def saved(self) -> None:
        for registry in (self.routes, self.models, self.releases):
            registry.saved()

    @cached_property
    def _uncomposed_routes(self) -> dict[str, list[NameRow]]:
        return self.routes.uncomposed()

    def _number_tariffs(self, entries: Sequence[Entry], now: float) -> None:
        tariffs = [entry.tariff for entry in entries]
        distinct = dict.fromkeys(tariffs)
        models = _admit(self.models, [tariff.model for tariff in distinct], now)
        if refused := {name for name, row in models.items() if row.name != name}:
            for place, entry in enumerate(entries):
                if entry.tariff.model in refused:
                    tariffs[place] = self._prices.tariff(entry.call, OTHER)
                    entry.beyond += ("max_models",)
            distinct = dict.fromkeys(tariffs)
        numbers = self.tariffs.admit(distinct)
        for entry, number in zip(entries, map(numbers.get, tariffs), strict=True):
            if number is None:
                number = numbers[OVERFLOW]
                entry.beyond += ("tariffs",)
            entry.row.tariff = number

    def _number_releases(self, entries: Sequence[Entry], now: float) -> None:
        named = [(entry, (entry.row.route, entry.call.release)) for entry in entries if entry.call.release]
        releases = self.releases.admit({key: entry.call.at for entry, key in named}, now)
        for entry, key in named:
            entry.row.release = releases[key].id
            if releases[key].name != entry.call.release:
                entry.beyond += ("releases",)


def _admit(registry: NameRegistry, names: list[str], now: float) -> dict[str, NameRow]:
    admitted = registry.admit({(UNSCOPED, name): now for name in dict.fromkeys(names)}, now)
    return {name: row for (_, name), row in admitted.items()}
