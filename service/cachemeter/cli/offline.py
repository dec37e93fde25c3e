"""Files as a history that can be asked what a service would be asked. Nothing is kept, and nothing is sent."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import typer

from cachemeter import UserError
from cachemeter.cli.file_options import Stretch
from cachemeter.cli.pipeline import pipeline, show_remarks
from cachemeter.config import Settings, load
from cachemeter.files.reader import Reader
from cachemeter.files.row import Row
from cachemeter.store.scratch import History, scratch
from cachemeter.store.snapshot import FOREVER
from cachemeter.usage.call import Call
from cachemeter.words import counted


def settings(config: Path | None) -> Settings:
    """The service's own file will do, without the secrets that it names."""
    return load(config, ignoring=("notify", "database_url", "token", "ingest_token", "read_token"))


@contextmanager
def history(
    reader: Reader,
    settings: Settings,
    stretch: Stretch | None = None,
    wanted: Callable[[Call], bool] = lambda _: True,
) -> Iterator[History]:
    """The calls of the files, each once. With a `stretch`, even an open one, only those whose time is in it."""
    start, end = (stretch.start or 0, stretch.end or FOREVER) if stretch else (0, FOREVER)
    arrivals = count(reader.now, 1e-5)  # keeps the order of the rows
    tally = Counter[str]()

    with scratch(settings) as store:

        def keep(batch: list[Row]) -> Counter[str]:
            calls = [row.call for row in batch if row.call.timed or not stretch]
            untimed = len(batch) - len(calls)
            for call in calls:
                call.at = call.at or next(arrivals)
            calls = [call for call in calls if start <= call.at < end and wanted(call)]
            repeats = store.ledger.append([calls], reader.now)[0].duplicates
            return Counter(rows=len(batch), untimed=untimed, repeats=repeats)

        for more in pipeline(reader, keep):
            tally += more
        _account(reader, tally)
        with store.history() as found:
            yield found


def _account(reader: Reader, tally: Counter[str]) -> None:
    show_remarks(reader)
    if not tally["rows"]:
        raise UserError("no call could be read" if reader.remarks.refused else "the files hold no calls")
    if tally["untimed"] == tally["rows"]:
        raise UserError("no row has a timestamp, so none can be placed in time. `cachemeter report FILE` needs none")
    for number, why in (
        (reader.remarks.refused, "refused"),
        (tally["untimed"], "with no timestamp"),
        (tally["repeats"], "with the route, id and counts of an earlier one"),
    ):
        if number:
            typer.echo(f"Left out: {counted(number, 'row')} {why}.", err=True)
