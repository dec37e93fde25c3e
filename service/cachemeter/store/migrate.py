"""Brings a database to this release's schema."""

import time
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cachemeter import UserError
from cachemeter.store.database import Database, Unavailable

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside `service` in a checkout.
_SCRIPTS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1] / "migrations"


def migrate(database: Database, patience: float = 5) -> bool:
    """Returns whether anything changed. Waits `patience` seconds for a lock that another replica holds."""
    give_up = time.monotonic() + patience
    while True:
        try:
            return _upgrade(database)
        except Unavailable as error:
            if "lock" not in str(error) or time.monotonic() > give_up:
                raise UserError(
                    f"cannot use the database {database.name}: {error}\n"
                    "Check that its server is up, or its folder exists and is writable, or set --database-url."
                ) from None


def _upgrade(database: Database) -> bool:
    config = Config()
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    with database.write() as transaction:
        found = MigrationContext.configure(transaction.connection).get_current_revision()
        if found not in (None, *(script.revision for script in scripts.walk_revisions())):
            raise UserError(
                f"the database {database.name} was written by a newer release of cachemeter, or by another "
                f"program (schema {found!r}), and was left untouched. Upgrade cachemeter, or use another database."
            )
        if behind := found != scripts.get_current_head():
            config.attributes["connection"] = transaction.connection
            command.upgrade(config, "head")
    database.prepare()
    return behind
