"""Runs a snapshot's queries: none after its deadline, and none that gives a row which it cannot name."""

import time
from functools import cache, cached_property
from typing import Any

from sqlalchemy import ColumnElement, Integer, Table, bindparam, func, select

from cachemeter.store.database import Query, Transaction
from cachemeter.store.errors import Unavailable
from cachemeter.store.schema import names, tariffs

_HIGHEST_NUMBERS = select(
    select(func.max(names.c.id)).label("highest_name"), select(func.max(tariffs.c.id)).label("highest_tariff")
)
_HIGHEST_NAME = bindparam("highest_name", type_=Integer)
_HIGHEST_TARIFF = bindparam("highest_tariff", type_=Integer)


class QueryRunner:
    def __init__(self, transaction: Transaction, deadline: float) -> None:
        self._transaction = transaction
        self._deadline = deadline

    def check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise Unavailable("the read took too long")

    def rows(self, query: Query, **parameters: object) -> list[Any]:
        """The query may use `has_known_facts` and `has_known_route`."""
        self.check_deadline()
        return self._transaction.rows(query, **parameters, **self._highest_numbers)

    @cached_property
    def _highest_numbers(self) -> dict[str, int]:
        highest = self._transaction.execute(_HIGHEST_NUMBERS).mappings().one()
        return {key: number or 0 for key, number in highest.items()}


@cache
def has_known_facts(table: Table) -> ColumnElement[bool]:
    """Citus's workers are read after its coordinator, so they may hold a release or tariff that a snapshot lacks."""
    return (table.c.release <= _HIGHEST_NAME) & (table.c.tariff <= _HIGHEST_TARIFF)


def has_known_route(table: Table) -> ColumnElement[bool]:
    """The same, for a query that does not name its routes."""
    return table.c.route <= _HIGHEST_NAME
