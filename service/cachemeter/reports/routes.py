"""The figures of a window for each route, model or label, and their total."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from cachemeter import UserError
from cachemeter.config import Settings
from cachemeter.economics.figures import Figures
from cachemeter.economics.totals import Usage, combined
from cachemeter.reports.labels import LabelFilter, having_labels, known_labels, label_values
from cachemeter.reports.verdicts import Judge, WindowJudge, judge_finished
from cachemeter.store import Snapshot

_BEHIND = ("losing", "too_early")


class RouteFigures(Figures, kw_only=True):
    """The calls of a route, of one of its models, or of the `routes` that share the value of a label."""

    route: str | UnsetType = UNSET
    model: str | UnsetType = UNSET
    labels: dict[str, str]
    routes: list[str] | UnsetType = UNSET


class Total(Figures, kw_only=True):
    """All the calls. Whatever the routes' verdicts, `saved_usd` less `lost_usd` is `net_saving_usd`."""

    routes: int
    saved_usd: float | None
    routes_saving: int
    lost_usd: float | None
    routes_losing: int
    routes_losing_unpriced: int  # behind on calls that have no price, so that `lost_usd` leaves them out


class RouteTable(Struct):
    routes: list[RouteFigures]
    total: Total


def routes(
    snapshot: Snapshot,
    start: float,
    end: float,
    *,
    route: str | None = None,
    by: str = "route",
    labels: LabelFilter | None = None,
    finished: bool = False,
) -> RouteTable:
    judge = WindowJudge(snapshot, start, end, route, finished)
    return table(snapshot.usage(start, end, route), snapshot.settings, by, labels, judge)


def table(
    usage: Mapping[str, Usage],
    settings: Settings,
    by: str = "route",
    labels: LabelFilter | None = None,
    judge: Judge | None = None,
) -> RouteTable:
    """`by` is `route`, `model` or a label. The rows that are behind come first, worst first, then the rest by cost."""
    judge = judge or judge_finished(settings)
    chosen = {route: usage[route] for route in having_labels(usage, settings, labels)}
    each_route = [
        RouteFigures(**asdict(judge(own, [route])), route=route, labels=settings.route(route).labels)
        for route, own in chosen.items()
    ]
    if by == "route":
        rows = each_route
    elif by == "model":
        rows = list(_by_model(chosen, settings, judge))
    else:
        rows = list(_by_label(chosen, settings, judge, by))
    return RouteTable(sorted(rows, key=_worst_first), _total(judge(combined(chosen.values()), chosen), each_route))


def as_json(table: RouteTable, by: str) -> dict[str, Any]:
    """Rows that add up a label carry it as a key, which is null for the routes without it."""
    document: dict[str, Any] = msgspec.to_builtins(table)
    if by not in ("route", "model"):
        document["routes"] = [{by: row["labels"].get(by), **row} for row in document["routes"]]
    return document


def _by_model(usage: Mapping[str, Usage], settings: Settings, judge: Judge) -> Iterator[RouteFigures]:
    for route, own in usage.items():
        models = defaultdict[str, Usage](dict)
        for rates, totals in own.items():
            models[rates.model][rates] = totals
        for model, part in models.items():
            yield RouteFigures(
                **asdict(judge(part, [route])), route=route, model=model, labels=settings.route(route).labels
            )


def _by_label(usage: Mapping[str, Usage], settings: Settings, judge: Judge, label: str) -> Iterator[RouteFigures]:
    if label not in label_values(settings):
        raise UserError(f"by must be route, model or a label: {known_labels(settings)}")
    if label in RouteFigures.__struct_fields__:
        raise UserError(f"by cannot be {label}, which is also the name of a figure; rename that label")
    members = defaultdict[str | None, list[str]](list)
    for route in sorted(usage):
        members[settings.route(route).labels.get(label)].append(route)
    for value, names in members.items():
        shown = judge(combined(usage[route] for route in names), names)
        yield RouteFigures(**asdict(shown), labels={} if value is None else {label: value}, routes=names)


def _total(whole: Figures, each_route: list[RouteFigures]) -> Total:
    nets = [row.net_saving_usd for row in each_route if row.net_saving_usd is not None]
    savings, losses = [net for net in nets if net > 0], [-net for net in nets if net < 0]
    return Total(
        **asdict(whole),
        routes=len(each_route),
        saved_usd=round(sum(savings), 12) if nets else None,
        routes_saving=len(savings),
        lost_usd=round(sum(losses), 12) if nets else None,
        routes_losing=len(losses),
        routes_losing_unpriced=sum(row.verdict in _BEHIND and (row.net_saving_usd or 0) >= 0 for row in each_route),
    )


def _worst_first(row: RouteFigures) -> tuple[int, float, float, str]:
    name = row.route or "".join(row.labels.values())
    if row.verdict in _BEHIND:
        return 0, min(row.net_saving_usd or 0, 0), row.net_saving_tokens, name
    return 1, -(row.input_cost_usd or 0), -row.effective_tokens, name
