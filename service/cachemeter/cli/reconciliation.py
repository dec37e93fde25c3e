"""What a provider billed, beside what a service saw, by day and model."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from msgspec import Struct
from msgspec.structs import astuple

from cachemeter.cli import tables
from cachemeter.cli.output import paragraph, some_of
from cachemeter.config import Settings
from cachemeter.economics.catalogue import Catalogue
from cachemeter.economics.models import Model
from cachemeter.economics.totals import Totals
from cachemeter.files.exports.base import PeriodTotal
from cachemeter.files.totals import covered, prompt_tokens
from cachemeter.reports.routes import RouteFigures
from cachemeter.reports.window import Window
from cachemeter.times import DAY, floor, format_time
from cachemeter.usage.call import NO_MODEL
from cachemeter.words import counted, percent

TOLERANCE = 0.01  # calls near midnight fall on either side of it, since the two clocks differ

_DATE_SUFFIX = re.compile(r"-20[0-9]{2}-?[0-9]{2}-?[0-9]{2}$")


class DayAndModel(Struct):
    day: str
    model: str
    billed_tokens: int
    seen_tokens: int
    seen_share: float | None
    billed_uncached_tokens: int
    seen_uncached_tokens: int
    billed_cache_creation_tokens: int
    seen_cache_creation_tokens: int
    billed_cache_read_tokens: int
    seen_cache_read_tokens: int


class Reconciliation(Struct):
    """All counts are of input tokens."""

    summary: str
    billed_tokens: int
    seen_tokens: int
    seen_share: float
    rows: list[DayAndModel]
    other_models: list[str]  # those that the service saw and the export does not have, which are left out


def compare(
    totals: list[PeriodTotal], settings: Settings, ask: Callable[[Window], list[RouteFigures]]
) -> Reconciliation:
    """`ask` gives the service's rows by route and model."""
    models = _BilledModels(totals, settings)
    billed, seen = defaultdict[tuple[int, str], Totals](Totals), defaultdict[tuple[int, str], Totals](Totals)
    for total in totals:
        billed[floor(total.start, DAY), models.billed_as(total.model, total.provider) or total.model] += total.tokens

    start, end = covered(totals)
    others = set()
    for day in range(floor(start, DAY), int(end), DAY):
        for row in ask(Window(max(day, start), min(day + DAY, end))):
            if model := models.billed_as(str(row.model), ""):
                tokens = Totals(
                    uncached=row.uncached_tokens, write=row.cache_creation_tokens, read=row.cache_read_tokens
                )
                seen[day, model] += tokens
            else:
                others.add(str(row.model))

    rows = [_row(day, model, billed[day, model], seen[day, model]) for day, model in sorted({*billed, *seen})]
    billed_tokens, seen_tokens = sum(row.billed_tokens for row in rows), sum(row.seen_tokens for row in rows)
    share = seen_tokens / billed_tokens
    summary = f"cachemeter saw {percent(share)} of the billed tokens"
    return Reconciliation(summary, billed_tokens, seen_tokens, share, rows, sorted(others))


class _BilledModels:
    """Matches names that are one model at one seller, such as an alias and its dated form.

    The same model on Bedrock or OpenRouter is on another bill, so it does not match.
    """

    def __init__(self, totals: list[PeriodTotal], settings: Settings) -> None:
        self._catalogue = Catalogue()
        self._tables = {name.lower(): table for name, table in settings.models.items()}
        self._identity = cache(self._find_identity)
        names = sorted({(total.model, total.provider) for total in totals}, reverse=True)
        self._names = {self._identity(model, provider): model for model, provider in names if model != NO_MODEL}
        self._ungrouped_sellers = {provider for model, provider in names if model == NO_MODEL}

    def billed_as(self, model: str, provider: str) -> str | None:
        seller, _ = identity = self._identity(model, provider)
        return self._names.get(identity) or (NO_MODEL if seller in self._ungrouped_sellers else None)

    def _find_identity(self, model: str, provider: str) -> tuple[str, str]:
        listing = Model(model, provider, self._catalogue, self._tables).listing
        return (listing.provider, listing.id) if listing else ("", _DATE_SUFFIX.sub("", model.lower()))


def _row(day: int, model: str, billed: Totals, seen: Totals) -> DayAndModel:
    return DayAndModel(
        day=format_time(day)[:10],
        model=model,
        billed_tokens=prompt_tokens(billed),
        seen_tokens=prompt_tokens(seen),
        seen_share=prompt_tokens(seen) / prompt_tokens(billed) if prompt_tokens(billed) else None,
        billed_uncached_tokens=billed.uncached,
        seen_uncached_tokens=seen.uncached,
        billed_cache_creation_tokens=billed.write,
        seen_cache_creation_tokens=seen.write,
        billed_cache_read_tokens=billed.read,
        seen_cache_read_tokens=seen.read,
    )


def show_csv(found: Reconciliation) -> None:
    tables.show_csv(DayAndModel.__struct_fields__, map(astuple, found.rows))


def as_text(found: Reconciliation) -> str:
    header = ("MODEL", "DAY", "BILLED TOKENS", "SEEN TOKENS", "SEEN", "OF WRITES", "OF READS")
    rows = [
        (
            row.model,
            row.day,
            f"{row.billed_tokens:,}",
            f"{row.seen_tokens:,}",
            percent(row.seen_share),
            _share(row.seen_cache_creation_tokens, row.billed_cache_creation_tokens),
            _share(row.seen_cache_read_tokens, row.billed_cache_read_tokens),
        )
        for row in found.rows
    ]
    rows.append(("Total", "", f"{found.billed_tokens:,}", f"{found.seen_tokens:,}", percent(found.seen_share), "", ""))
    table = "\n".join(tables.lay_out(header, rows, text_columns=2))
    return "\n".join([table, "", f"{found.summary}.", *map(paragraph, _findings(found))])


def _share(seen: int, billed: int) -> str:
    return percent(seen / billed if billed else None)


def _findings(found: Reconciliation) -> Iterator[str]:
    if short := sum(row.seen_tokens < (1 - TOLERANCE) * row.billed_tokens for row in found.rows):
        yield (
            f"It saw less than was billed in {counted(short, 'row')}. "
            "Some caller does not report to it, or reports under another model's name."
        )
    if over := sum(row.seen_tokens > (1 + TOLERANCE) * row.billed_tokens for row in found.rows):
        yield (
            f"It saw more than was billed in {counted(over, 'row')}. Either calls reach it twice, under two routes "
            "or ids, or the export leaves out some keys or hours."
        )
    if found.other_models:
        yield f"Left out, since the export does not have them: {some_of(found.other_models)}."
