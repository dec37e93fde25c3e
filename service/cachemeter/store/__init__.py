"""The tables, the writer and the window reads. The only SQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import update

from cachemeter.config import Settings
from cachemeter.economics.prices import Prices
from cachemeter.store import schema
from cachemeter.store.database import Database, Unavailable
from cachemeter.store.ledger import Ledger
from cachemeter.store.migrate import migrate
from cachemeter.store.snapshot import Snapshot

__all__ = ["Snapshot", "Store", "Unavailable"]


class Store:
    """An open database, brought up to this release's schema."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.database_url.get_secret_value())
        self.migrated = migrate(self.database)
        self.prices = Prices(settings)
        self.ledger = Ledger(self.database, self.prices, settings)

    @contextmanager
    def snapshot(self, now: float) -> Iterator[Snapshot]:
        with self.database.read() as transaction:
            yield Snapshot(transaction, self.prices, now)

    def probe(self, now: float) -> None:
        """Raises `Unavailable` unless a commit goes through."""
        with self.database.write() as transaction:
            transaction.execute(update(schema.state).values(probed_at=now))

    def close(self) -> None:
        self.database.close()
