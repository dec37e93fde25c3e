"""Gives routes, models and tariffs their numbers, and keeps the count of names bounded."""

from collections.abc import Collection

from sqlalchemy import bindparam, func, select

from cachemeter.economics.rates import Tariff
from cachemeter.store.database import Transaction
from cachemeter.store.schema import names, tariffs
from cachemeter.usage.call import NO_MODEL, OTHER

_LOOK_UP = select(names.c.name, names.c.id, names.c.first_seen, names.c.last_seen).where(
    names.c.kind == bindparam("kind"), names.c.name.in_(bindparam("names", expanding=True))
)
_MAX_LOOK_UP = 1000  # beyond this, reading every name is quicker
_TARIFFS = select(tariffs)


class Places:
    """The routes, or the models, that are counted under their own name."""

    def __init__(self, kind: str, limit: int, configured: Collection[str], idle_after: float) -> None:
        self._kind = kind
        self._limit = limit
        self._exempt = {*configured, OTHER, *([NO_MODEL] if kind == "model" else [])}
        self._idle_after = idle_after
        self._ids: dict[str, int] = {}
        self._since = 0.0
        self.overflow: int | None = None  # the number of `OTHER`, while it may hold calls

    def forget(self) -> None:
        self._ids = {}

    def admit(self, transaction: Transaction, wanted: Collection[str], now: float) -> dict[str, int]:
        """Note that these names were seen. A name missing from the answer has no place."""
        # Forgetting each second keeps `last_seen` fresh and the replicas in step, at little cost.
        if not 0 <= now - self._since < 1:
            self._ids, self._since = {}, now
        if new := [name for name in wanted if name not in self._ids]:
            self._place(transaction, new, now)
        return self._ids

    def _place(self, transaction: Transaction, new: list[str], now: float) -> None:
        ours = names.c.kind == self._kind
        if len(new) > _MAX_LOOK_UP:
            rows = transaction.rows(select(*_LOOK_UP.selected_columns).where(ours))
        else:
            rows = transaction.rows(_LOOK_UP, kind=self._kind, names=[*new, OTHER])
        ids = {name: number for name, number, _, _ in rows}
        firsts = {name: first for name, _, first, last in rows if last}
        recent = {name for name, _, _, last in rows if last > now - self._idle_after}
        holders = self._exempt | recent

        placed = [name for name in new if name in holders]
        if waiting := [name for name in new if name not in holders]:
            held = names.c.last_seen > now - self._idle_after
            taken = transaction.scalar(select(func.count()).where(ours, held, names.c.name.not_in(self._exempt)))
            room = max(self._limit - (taken or 0), 0)
            placed += waiting[:room]
            if len(waiting) > room and OTHER not in placed:
                placed.append(OTHER)
        if unnumbered := [name for name in placed if name not in ids]:
            highest = transaction.scalar(select(func.max(names.c.id))) or 0
            ids |= {name: number for number, name in enumerate(unnumbered, highest + 1)}
        transaction.replace(names, [(ids[name], self._kind, name, firsts.get(name, now), now) for name in placed])
        self.overflow = ids[OTHER] if OTHER in recent or OTHER in placed else None
        self._ids |= {name: ids[name] for name in placed}


def all_tariffs(transaction: Transaction) -> dict[int, Tariff]:
    return {number: Tariff(*fields) for number, *fields in transaction.rows(_TARIFFS)}


def number_tariffs(transaction: Transaction, wanted: Tariff) -> dict[int, Tariff]:
    """Every stored tariff, once `wanted` is among them."""
    stored = all_tariffs(transaction)
    if wanted not in stored.values():
        number = max(stored, default=0) + 1
        transaction.insert(tariffs, [(number, *wanted)])
        stored[number] = wanted
    return stored
