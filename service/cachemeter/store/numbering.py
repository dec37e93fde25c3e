"""Turns calls into rows, in which the route, tariff and release are numbers, and keeps those within their limits.

The writer's thread is what limits ingest. So any thread drafts a request's rows, with the numbers that its labels had
last time. The writer then admits only the distinct labels, and drafts the rows again if a number has changed.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from cachemeter.config import Settings
from cachemeter.economics.prices import Prices
from cachemeter.economics.rates import Tariff
from cachemeter.store.bulk import Step
from cachemeter.store.calls import CallKey, CallRow, key_of, row_of
from cachemeter.store.database import Database
from cachemeter.store.names import UNSCOPED, NameRegistry, NameRow, marking_seen
from cachemeter.store.schema import NO_RELEASE
from cachemeter.store.tally import Bucket, add_up
from cachemeter.store.tariffs import OVERFLOW, TariffRegistry
from cachemeter.times import DAY
from cachemeter.usage.call import NO_MODEL, OTHER, Call

MAX_RELEASES = 50  # of one route within a day, by the calls' own clock
_MAX_REMEMBERED = 50_000  # labels

Labels = tuple[str, str, Tariff, str | None]  # a call's route, model, tariff and release


class _Numbers(Struct, gc=False):
    route: int
    tariff: int
    release: int
    beyond: tuple[str, ...] = ()  # the limits because of which the call counts under `OTHER`


_UNKNOWN = _Numbers(route=0, tariff=0, release=NO_RELEASE)


class Draft(Struct, gc=False):
    """Some calls as they would be stored, if all are new."""

    calls: Sequence[Call]
    rows: list[CallRow]  # one for each call
    keys: set[int]
    buckets: list[Bucket]
    beyond: dict[int, tuple[str, ...]]  # by key, the limits that a call is beyond
    labels: dict[Labels, float]  # each with the time of its last call
    version: int  # of the numbers that it was made with


class Numbering:
    """Any thread may `draft`. The rest is for one thread at a time."""

    def __init__(self, database: Database, prices: Prices, settings: Settings) -> None:
        self._dialect = database.dialect
        self._prices = prices
        self.routes = NameRegistry(database, "route", settings.max_routes, settings.keep_calls, settings.named_routes)
        self.models = NameRegistry(
            database, "model", settings.max_models, settings.keep_calls, [*settings.models, NO_MODEL]
        )
        self.releases = NameRegistry(database, "release", MAX_RELEASES, DAY)
        self.tariffs = TariffRegistry(database, prices)
        self._counted_models: dict[str, str] = {}  # the name that each model was last counted under
        self._numbers: dict[Labels, _Numbers] = {}
        self._version = 0  # rises with each change to those two

    def draft(self, calls: Sequence[Call]) -> Draft:
        """A model is `OTHER` until it is admitted, since finding its prices is slow and senders can make up any."""
        version, tariff_of = self._version, self._prices.tariff
        counted_model, numbers_of = self._counted_models.get, self._numbers.get
        rows, beyond, last_calls = [], {}, {}
        for call in calls:
            labels = call.route, call.model, tariff_of(call, counted_model(call.model, OTHER)), call.release
            last_calls[labels] = call.at
            numbers = numbers_of(labels, _UNKNOWN)
            rows.append(row := row_of(call, numbers.route, numbers.tariff, numbers.release))
            if numbers.beyond:
                beyond[row.key] = numbers.beyond
        return Draft(calls, rows, {row.key for row in rows}, add_up(rows), beyond, last_calls, version)

    def confirm(self, drafts: list[Draft], now: float) -> list[Draft]:
        """Admits the drafts' labels, and returns drafts whose numbers are right."""
        if len(self._numbers) > _MAX_REMEMBERED:
            self._counted_models, self._numbers = {}, {}
            self._version += 1
        for admit in (self._admit_models, self._admit_labels):  # in turn, as a tariff depends on the counted model
            labels: dict[Labels, float] = {}
            for draft in drafts:
                labels |= draft.labels
            admit(labels, now)
            drafts = [draft if draft.version == self._version else self.draft(draft.calls) for draft in drafts]
        return drafts

    def other_keys(self, drafts: Sequence[Draft], now: float) -> dict[CallKey, int]:
        """Where the calls may be stored, if not under their own routes, each with the key of its row."""
        keys = {}
        if overflow := self.routes.overflow(now):  # a call may have come before its route was admitted
            keys = {CallKey(overflow, key): key for draft in drafts for key in draft.keys}
        for draft in drafts if self._uncomposed_routes else ():
            for call, row in zip(draft.calls, draft.rows, strict=True):
                for route in self._uncomposed_routes.get(call.route, ()):
                    keys[CallKey(route.id, key_of(replace(call, route=route.name)))] = row.key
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

    def _admit_models(self, wanted: dict[Labels, float], now: float) -> None:
        for model, counted_as in _admit(self.models, [model for _, model, _, _ in wanted], now).items():
            if self._counted_models.get(model, OTHER) != counted_as.name:
                self._counted_models[model] = counted_as.name
                self._version += 1

    def _admit_labels(self, wanted: dict[Labels, float], now: float) -> None:
        routes = _admit(self.routes, [route for route, _, _, _ in wanted], now)
        tariffs = self.tariffs.admit(dict.fromkeys([tariff for _, _, tariff, _ in wanted]))
        uses = {(routes[route].id, release): at for (route, _, _, release), at in wanted.items() if release}
        releases = self.releases.admit(uses, now)
        for labels in wanted:
            route, model, tariff, release = labels
            numbers = _Numbers(routes[route].id, tariffs.get(tariff) or tariffs[OVERFLOW], NO_RELEASE)
            if routes[route].name != route:
                numbers.beyond += ("max_routes",)
            if tariff.model != model:
                numbers.beyond += ("max_models",)
            if tariff not in tariffs:
                numbers.beyond += ("tariffs",)
            if release:
                numbers.release = releases[numbers.route, release].id
                if releases[numbers.route, release].name != release:
                    numbers.beyond += ("releases",)
            if self._numbers.get(labels) != numbers:
                self._numbers[labels] = numbers
                self._version += 1


def _admit(registry: NameRegistry, names: Iterable[str], now: float) -> dict[str, NameRow]:
    admitted = registry.admit({(UNSCOPED, name): now for name in dict.fromkeys(names)}, now)
    return {name: row for (_, name), row in admitted.items()}
