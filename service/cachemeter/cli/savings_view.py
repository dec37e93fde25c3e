"""How `savings` shows its list."""

from collections.abc import Iterator, Sequence

import msgspec
import typer

from cachemeter.cli import tables
from cachemeter.cli.output import explain_command, paragraph, printable, some_of
from cachemeter.cli.source import Source
from cachemeter.reports.savings import Saving, Savings, Unexamined
from cachemeter.words import counted, dollars

MAX_UNEXAMINED = 20  # more would push the savings off the screen

_CSV_FIELDS = (
    "route",
    "change",
    "detail",
    "cause",
    "gain_usd",
    "gain_usd_per_month",
    "gain_tokens",
    "requests",
    "since",
    "at_most",
)


def as_text(found: Savings, source: Source) -> str:
    if not found.routes:
        return "There are no calls to examine. Look further back with --window or --from."
    return "\n\n".join(_sections(found, source))


def show_csv(found: Savings) -> None:
    labels = tables.label_columns((saving.labels for saving in found.savings), _CSV_FIELDS)
    rows = msgspec.to_builtins(found.savings)
    cells = ([*map(row.get, _CSV_FIELDS), *map(row["labels"].get, labels)] for row in rows)
    tables.show_csv([*_CSV_FIELDS, *labels.values()], cells)
    if found.unexamined:
        routes = counted(len(found.unexamined), "route")
        typer.echo(f"Left out: {routes} that could not be examined. --json lists them.", err=True)


def _sections(found: Savings, source: Source) -> Iterator[str]:
    if found.savings:
        header = ("ROUTE", "CAUSE", "A MONTH", "CALLS EXAMINED", "GAIN ON THEM")
        yield _with_details(tables.lay_out(header, [*map(_cells, found.savings)], text_columns=2), found.savings)
    if found.unexamined:
        yield _not_examined(found.unexamined)

    healthy = found.routes - len({*_routes_named(found)})
    summary = []
    if found.savings and found.total_usd_per_month is not None:
        roughly = "up to" if any(saving.at_most for saving in found.savings) else "about"
        summary.append(f"These changes would save {roughly} {dollars(found.total_usd_per_month)} a month.")
    if source.refused:
        summary.append(f"The list may be incomplete: {counted(source.refused, 'row')} could not be read.")
    elif healthy > 0:
        other = "other route" if found.savings or found.unexamined else "route"
        summary.append(f"Found nothing worth changing on {counted(healthy, other)}.")
    if summary:
        yield paragraph(" ".join(summary))
    if found.savings:
        yield f"See the first in full:\n  {explain_command(found.savings[0].route)}{source.arguments}"


def _not_examined(largest_first: list[Unexamined]) -> str:
    shown, rest = largest_first[:MAX_UNEXAMINED], largest_first[MAX_UNEXAMINED:]
    rows = [(row.route, f"{row.requests:,}", dollars(row.input_cost_usd)) for row in shown]
    table = _with_details(tables.lay_out(("CANNOT TELL YET", "CALLS", "INPUT COST"), rows), shown)
    if not rest:
        return table
    costs = [row.input_cost_usd for row in rest if row.input_cost_usd is not None]
    spent = f", with {dollars(sum(costs))} of input" if costs else ""
    return f"{table}\nAnd {counted(len(rest), 'more route')}{spent}. --json lists them all."


def _routes_named(found: Savings) -> Iterator[str]:
    for saving in found.savings:
        yield from (saving.route, *saving.shared_with)
    yield from (row.route for row in found.unexamined)


def _cells(saving: Saving) -> tuple[str, ...]:
    gain = f"{saving.gain_tokens:,.0f} tokens" if saving.gain_usd is None else dollars(saving.gain_usd)
    month = f"{'up to ' if saving.at_most else ''}{dollars(saving.gain_usd_per_month)}"
    return saving.route, saving.cause or "", month, f"{saving.requests:,}", gain


def _with_details(lines: list[str], rows: Sequence[Saving | Unexamined]) -> str:
    header, *lines = lines
    return "\n".join(
        [header, *(f"{line}\n{paragraph(_detail(row), '  ')}" for line, row in zip(lines, rows, strict=True))]
    )


def _detail(row: Saving | Unexamined) -> str:
    sentences = [f"{row.detail.removesuffix('.')}."]
    if isinstance(row, Saving) and row.shared_with:
        sentences.append(f"It shares, or could share, a cache with {some_of(row.shared_with)}.")
    if row.labels:
        sentences.append(f"({', '.join(f'{name}={value}' for name, value in row.labels.items())})")
    return printable(" ".join(sentences))
