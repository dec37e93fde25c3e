"""All that differs between SQLite and PostgreSQL."""

from cachemeter.store.dialects.base import LOCK_WAIT, Dialect
from cachemeter.store.dialects.postgresql import PostgreSQL
from cachemeter.store.dialects.sqlite import SQLite

__all__ = ["BY_SCHEME", "LOCK_WAIT", "POSTGRESQL", "SQLITE", "Dialect"]

SQLITE, POSTGRESQL = SQLite(), PostgreSQL()
BY_SCHEME: dict[str, Dialect] = {"sqlite": SQLITE, "postgresql": POSTGRESQL, "postgres": POSTGRESQL}
