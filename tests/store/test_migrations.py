import json
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from cachemeter.config import Settings
from cachemeter.store.schema import metadata
from tests.harness import App

RELEASED = sorted(Path(__file__).with_name("released").glob("*.sql"))


def test_the_migrations_make_exactly_the_declared_schema(app):
    with app.service.store.database.read() as transaction:
        context = MigrationContext.configure(transaction.connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []
        # Alembic compares neither keys nor the order of columns, and bulk inserts rely on both.
        found = inspect(transaction.connection)
        for name, table in metadata.tables.items():
            assert [column["name"] for column in found.get_columns(name)] == table.c.keys()
            assert found.get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()


@pytest.mark.parametrize("dump", RELEASED, ids=lambda dump: dump.stem)
def test_a_released_database_still_opens_whole(dump, tmp_path, clock, receiver):
    """Beside each dump is what it must still give. Neither file is ever edited."""
    pinned = json.loads(dump.with_suffix(".json").read_text(encoding="utf-8"))
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript(dump.read_text(encoding="utf-8"))
    clock.now = pinned["now"]
    config = tomllib.loads(pinned["config"].replace("RECEIVER", receiver.url))

    with App(Settings(**config, database_url=f"sqlite:///{tmp_path}/old.db"), clock) as app:
        for question in pinned["answers"]:
            rows = app.get(question["path"]).json()[question["key"]]
            assert len(rows) == len(question["rows"]), question["path"]
            for row, expected in zip(rows, question["rows"], strict=True):
                assert {name: row[name] for name in expected} == pytest.approx(expected), question["path"]
        assert app.ingest(pinned["stored_record"])["duplicates"] == 1
        app.tick(2)  # the page that was still due goes out, and is not raised again
        assert [post.json["commonLabels"]["route"] for post in receiver.taken] == ["contract-qa"]
