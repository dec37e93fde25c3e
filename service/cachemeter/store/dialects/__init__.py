"""All that differs between SQLite and PostgreSQL."""

from functools import cache

from cachemeter.store.dialects.base import LOCK_WAIT, Dialect
from cachemeter.store.dialects.sqlite import SQLite

__all__ = ["LOCK_WAIT", "SQLITE", "Dialect", "dialect_for"]

SQLITE = SQLite()


@cache
def dialect_for(scheme: str) -> Dialect:
    """Raises ValueError for the scheme of any other database."""
    if scheme == "sqlite":
        return SQLITE
    if scheme not in ("postgresql", "postgres"):
        raise ValueError(scheme)
    from cachemeter.store.dialects.postgresql import PostgreSQL  # slow to load, and commands on files never need it

    return PostgreSQL()
