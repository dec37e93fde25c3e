"""The rows of `/v1/routes` as a table for a terminal, and as CSV for a spreadsheet."""

import csv
import io
import re
import shlex
from collections.abc import Iterator
from unicodedata import combining, east_asian_width

from cachemeter.cli.file_options import Stretch
from cachemeter.cli.output import WIDTH, paragraph
from cachemeter.times import format_time
from cachemeter.usage.paths import Json
from cachemeter.words import counted, dollars, percent

_HEADER = ("ROUTE", "VERDICT", "CALLS", "TOKEN HIT", "PREFIX HIT", "BREAK-EVEN", "INPUT COST", "NET SAVING")
_RATES = ("token_hit_rate", "prefix_hit_rate", "break_even_hit_rate")
_MONEY = ("input_cost_usd", "net_saving_usd")
_TOKENS = ("uncached_tokens", "cache_creation_tokens", "cache_read_tokens")
_CSV_FIELDS = (
    *("verdict", "requests", *_MONEY, "miss_cost_usd", *_TOKENS, "effective_tokens", "net_saving_tokens"),
    *(*_RATES, "request_hit_rate", "cost_ratio", "unpriced_requests", "assumed_models"),
)
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@])")
MAX_MODELS_NAMED = 5


def as_text(rows: list[Json], stretch: Stretch, from_files: bool, refused: int) -> str:
    if not rows:
        return paragraph(f"There are no calls {stretch}. Look further back with --window or --from.")
    total = _total(rows)
    table = "\n".join(_aligned([_HEADER, *map(_cells, rows), _cells(total)]))
    notes = "\n".join(map(paragraph, _notes(rows, total, stretch)))
    return f"{table}\n\n{notes}\n\n{_next_step(rows, from_files, refused)}"


def _total(rows: list[Json]) -> Json:
    total: Json = {"route": "Total", "verdict": ""}
    for field in ("requests", "unpriced_requests", "effective_tokens", *_TOKENS, *_MONEY):
        known = [row[field] for row in rows if row[field] is not None]
        total[field] = sum(known) if known else None
    prompt = sum(total[field] for field in _TOKENS)
    return total | {"token_hit_rate": total["cache_read_tokens"] / prompt if prompt else None}


def _cells(row: Json) -> tuple[str, ...]:
    return (
        f"{row['route']} ({row['model']})" if "model" in row else row["route"],
        row["verdict"],
        f"{row['requests']:,}",
        *(percent(row[field]) if field in row else "" for field in _RATES),
        *(dollars(row[field]) for field in _MONEY),
    )


def _aligned(table: list[tuple[str, ...]]) -> Iterator[str]:
    _, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    room = WIDTH - sum(widths) - 2 * len(widths)
    room = max(_width(name) for name in ["ROUTE", *(cells[0] for cells in table)] if _width(name) <= max(room, 5))
    for name, verdict, *numbers in table:
        if _width(name) > room:  # on a line of its own, since a name that is cut cannot be typed into `explain`
            yield paragraph(name)
            name = ""
        figures = (number.rjust(width) for number, width in zip(numbers, widths[1:], strict=True))
        yield "  ".join([name + " " * (room - _width(name)), verdict.ljust(widths[0]), *figures])


def _width(text: str) -> int:
    return sum(0 if combining(letter) else 2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def _notes(rows: list[Json], total: Json, stretch: Stretch) -> Iterator[str]:
    if any(stretch):
        yield f"Calls {stretch}."
    uncached, written, read = (total[field] for field in _TOKENS)
    effective = total["effective_tokens"]
    yield f"Input tokens: {uncached:,} uncached, {written:,} written, {read:,} read; {effective:,.0f} effective."
    if total["unpriced_requests"]:
        yield f"The dollars leave out {counted(total['unpriced_requests'], 'call')} whose model has no known price."
    if assumed := sorted({model for row in rows for model in row["assumed_models"]}):
        names = ", ".join(assumed[:MAX_MODELS_NAMED]) + " and others" * (len(assumed) > MAX_MODELS_NAMED)
        yield f"Cache rates were assumed for the models: {names}. Set them under [models] in the configuration."


def _next_step(rows: list[Json], from_files: bool, refused: int) -> str:
    def having(verdict: str) -> list[str]:
        return list(dict.fromkeys(row["route"] for row in rows if row["verdict"] == verdict))

    if routes := having("losing"):
        finding = f"Caching loses money on {counted(len(routes), 'route')}. See why"
    elif refused:
        return f"Do not rely on these verdicts: {counted(refused, 'row')} could not be read, and may hold a loss."
    elif routes := having("too_early"):
        finding = f"Caching is behind on {counted(len(routes), 'route')}, but it is too early to judge. See why"
    elif routes := having("paying"):
        finding = "No route loses money. See what the misses still cost"
    else:
        return "No call wrote to a cache or read from one. See what caching would save:\n  cachemeter plan route --help"
    dashes = "-- " * routes[0].startswith("-")
    return f"{finding}:\n  cachemeter explain {dashes}{shlex.quote(routes[0])}{' FILE...' * from_files}"


def as_csv(rows: list[Json], stretch: Stretch, by_model: bool) -> str:
    fields = ["route", *["model"] * by_model, *_CSV_FIELDS]
    edges = [format_time(at) if at else "" for at in stretch]
    text = io.StringIO()
    csv.writer(text).writerows([[*fields, "from", "to"], *([*(_cell(row[f]) for f in fields), *edges] for row in rows)])
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str):
        # A spreadsheet would run it as a formula, and one that splits on semicolons would run what follows one.
        return _FORMULA.sub("'", value)
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
