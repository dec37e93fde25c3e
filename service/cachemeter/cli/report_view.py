"""How `report` shows its rows."""

from collections.abc import Iterator

from cachemeter.cli import tables
from cachemeter.cli.output import WIDTH, explain_command, paragraph, printable, some_of
from cachemeter.cli.source import RouteReport, Source
from cachemeter.economics.figures import Figures
from cachemeter.reports.routes import RouteFigures
from cachemeter.times import format_time
from cachemeter.words import counted, dollars, percent

_FIGURES = ("VERDICT", "CALLS", "TOKEN HIT", "PREFIX HIT", "BREAK-EVEN", "INPUT COST", "NET SAVING")
_CSV_FIGURES = (
    "verdict",
    "requests",
    "input_cost_usd",
    "net_saving_usd",
    "miss_cost_usd",
    "uncached_tokens",
    "cache_creation_tokens",
    "cache_read_tokens",
    "effective_tokens",
    "net_saving_tokens",
    "token_hit_rate",
    "prefix_hit_rate",
    "break_even_hit_rate",
    "request_hit_rate",
    "cost_ratio",
    "unpriced_requests",
    "assumed_models",
)
MAX_REASONS = 10
ROOM_FOR_MODELS = 32


def as_text(report: RouteReport, source: Source) -> str:
    rows, total = report.table.routes, report.table.total
    if not rows:
        return paragraph(f"There are no calls {report.window}".strip() + ". Look further back with --window or --from.")
    cells = [_cells(_name(row), row, report) for row in rows] + [_cells("Total", total, report)]
    width = WIDTH + ROOM_FOR_MODELS if report.by == "model" else WIDTH
    table = "\n".join(tables.lay_out((_row_noun(report).upper(), *_FIGURES), cells, text_columns=2, width=width))
    notes = "\n".join(map(paragraph, _notes(report)))
    return f"{table}\n\n{notes}\n\n{_next_step(report, source)}"


def show_csv(report: RouteReport) -> None:
    rows = report.as_json()["routes"]
    names = [report.by, "routes"] if _is_by_label(report) else ["route", "model"] if report.by == "model" else ["route"]
    columns = [*names, *_CSV_FIGURES, "verdict_reason"]
    edges = {"from": report.window.start, "to": report.window.end}
    labelled = [] if _is_by_label(report) else [row["labels"] for row in rows]
    labels = tables.label_columns(labelled, [*columns, *edges])
    times = [format_time(at) if at else "" for at in edges.values()]
    tables.show_csv(
        [*columns, *labels.values(), *edges],
        ([*map(row.get, columns), *map(row["labels"].get, labels), *times] for row in rows),
    )


def _is_by_label(report: RouteReport) -> bool:
    return report.by not in ("route", "model")


def _row_noun(report: RouteReport) -> str:
    if _is_by_label(report):
        return report.by
    return "key" if report.of_totals else "route"


def _name(row: RouteFigures) -> str:
    if row.route:
        return f"{row.route} ({row.model})" if row.model else row.route
    return printable("".join(row.labels.values())) or "(none)"


def _cells(name: str, row: Figures, report: RouteReport) -> list[str]:
    is_total = row is report.table.total
    return [
        name,
        "" if is_total else row.verdict,
        f"{row.requests:,}" if report.counts_calls else "n/a",
        percent(row.token_hit_rate),
        *("" if is_total else percent(rate) for rate in (row.prefix_hit_rate, row.break_even_hit_rate)),
        dollars(row.input_cost_usd),
        dollars(row.net_saving_usd),
    ]


def _notes(report: RouteReport) -> Iterator[str]:
    total = report.table.total
    if not report.window.is_open:
        yield f"{'Totals' if report.of_totals else 'Calls'} {report.window}."
    yield (
        f"Input tokens: {total.uncached_tokens:,} uncached, {total.cache_creation_tokens:,} written, "
        f"{total.cache_read_tokens:,} read; {total.effective_tokens:,.0f} effective."
    )
    if total.unpriced_requests:
        unpriced = counted(total.unpriced_requests, "call" if report.counts_calls else "row")
        yield f"The dollars leave out {unpriced} whose model has no known price."
    if total.assumed_models:
        models = some_of(total.assumed_models)
        yield f"Cache rates were assumed for the models: {models}. Set them under [models] in the configuration."
    unknown = [row for row in report.table.routes if row.verdict_reason]
    yield from (f"{_name(row)} is unknown. {row.verdict_reason}" for row in unknown[:MAX_REASONS])
    if len(unknown) > MAX_REASONS:
        yield f"For why {len(unknown) - MAX_REASONS:,} more are unknown, see --json or --csv."
    yield from report.notes


def _next_step(report: RouteReport, source: Source) -> str:
    noun = _row_noun(report)

    def having(verdict: str) -> list[str]:
        return list(dict.fromkeys(row.route or _name(row) for row in report.table.routes if row.verdict == verdict))

    if report.regressions:  # a fresh fall hardly moves the window's figures, so it comes before them
        route, since = next(iter(report.regressions.items()))
        finding = paragraph(f"The hit rate has fallen on {some_of([*report.regressions])}. See why:")
        return f"{finding}\n  {explain_command(route, '--from', since)}"
    if names := having("losing"):
        finding, offer = f"Caching loses money on {counted(len(names), noun)}.", "See why"
    elif source.refused:
        return (
            f"Do not rely on these verdicts: {counted(source.refused, 'row')} could not be read, and may hold a loss."
        )
    elif names := having("unknown"):
        return f"Caching may or may not pay on {counted(len(names), noun)}; the reasons are above."
    elif names := having("too_early"):
        finding, offer = f"Caching is behind on {counted(len(names), noun)}, but it is too early to judge.", "See why"
    elif names := having("paying"):
        finding, offer = f"No {noun} loses money.", "See what the misses still cost"
    else:
        finding, offer = "No call wrote to a cache or read from one.", "See what caching would save"

    if report.of_totals:
        return paragraph(f"{finding} Totals cannot show why a cache misses; `cachemeter explain` needs single calls.")
    if names and not _is_by_label(report):
        return f"{finding} {offer}:\n  {explain_command(names[0])}{source.arguments}"
    return f"{finding} {offer}:\n  cachemeter savings{source.arguments}"
