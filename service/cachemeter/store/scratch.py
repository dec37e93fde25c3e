"""A throwaway database, so that files get the service's own de-duplication, prices and figures in flat memory."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory, gettempdir

from pydantic import SecretStr
from sqlalchemy import func, select

from cachemeter import UserError
from cachemeter.config import Settings
from cachemeter.store import Snapshot, Store, Unavailable
from cachemeter.store.schema import totals
from cachemeter.times import BUCKET, DAY

_ROOM = {"max_routes": 100_000, "max_models": 10_000}


class FileHistory(Snapshot):
    """Finished history, of which nothing was pruned."""

    def grain_at(self, moment: float) -> int:
        return BUCKET


class Scratch(Store):
    @contextmanager
    def history(self) -> Iterator[FileHistory]:
        """Its `now` is the time of the last call."""
        with self.database.read() as transaction:
            last = transaction.scalar(select(func.max(totals.c.newest)).where(totals.c.grain == DAY))
            yield FileHistory(transaction, self.prices, self.settings, last or 0)


@contextmanager
def scratch(settings: Settings) -> Iterator[Scratch]:
    """It has the prices of `settings`, and never opens their database."""
    with TemporaryDirectory(prefix="cachemeter-", ignore_cleanup_errors=True) as folder:
        own = settings.model_copy(update={"database_url": SecretStr(f"sqlite:///{folder}/calls.db"), **_ROOM})
        try:
            with closing(Scratch(own)) as store:
                yield store
        except Unavailable as error:
            raise UserError(f"cannot work in {gettempdir()}: {error}; set TMPDIR to a folder with room") from None
