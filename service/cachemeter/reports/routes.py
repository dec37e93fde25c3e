"""The figures of each route, and their history."""

from collections import defaultdict
from functools import partial, reduce

from msgspec import UNSET, UnsetType
from msgspec.structs import astuple

from cachemeter import UserError
from cachemeter.config import AlertSettings
from cachemeter.economics.figures import Figures, judge
from cachemeter.economics.totals import Usage, plus
from cachemeter.store import Snapshot
from cachemeter.store.schema import GRAINS
from cachemeter.times import DAY, HOUR, WEEK, ceil, floor, format_duration, format_time

MAX_STEPS = 2500


class RouteFigures(Figures):
    route: str
    model: str | UnsetType = UNSET


class StepFigures(Figures):
    start: str
    end: str


def routes(
    snapshot: Snapshot,
    settings: AlertSettings,
    start: float,
    end: float,
    route: str | None = None,
    by_model: bool = False,
) -> list[RouteFigures]:
    """Losing routes first, worst first, then the rest by cost."""
    rows = []
    for name, usage in snapshot.usage(start, end, route).items():
        within = partial(_young, snapshot, route, name, start, end)
        parts: dict[str | UnsetType, Usage] = {UNSET: usage}
        if by_model:
            parts = defaultdict(dict)
            for rates, totals in usage.items():
                parts[rates.model][rates] = totals
        for model, part in parts.items():
            rows.append(RouteFigures(*astuple(judge(part, within, settings)), name, model))  # type: ignore[call-arg]
    return sorted(rows, key=_worst_first)


def _worst_first(row: RouteFigures) -> tuple[int, float, float, str]:
    if row.verdict == "losing":
        return 0, row.net_saving_usd or 0, row.net_saving_tokens, row.route
    return 1, -(row.input_cost_usd or 0), -row.effective_tokens, row.route


def history(
    snapshot: Snapshot,
    settings: AlertSettings,
    route: str | None,
    start: float,
    end: float,
    step: float | None,
) -> list[StepFigures]:
    last, finest = ceil(end, snapshot.grain_at(end)), snapshot.grain_at(start)
    end = min(end, snapshot.now + 1)
    if step is None:
        choices = [*GRAINS, 6 * HOUR, WEEK]
        step = min((s for s in choices if s >= finest and end - start <= 300 * s), default=30 * DAY)
    if step > 366 * DAY:
        raise UserError("step must be at most 366d")
    if step % finest:
        raise UserError(f"step must be a multiple of {format_duration(finest)} for a window that goes back so far")
    if (end - start) / step > MAX_STEPS:
        raise UserError(f"that is more than {MAX_STEPS:,} steps; use a longer step or a shorter window")
    step = int(step)
    first = floor(start, min(step, DAY) if DAY % step == 0 or step % DAY == 0 else finest)
    usage, steps = snapshot.steps(route, first, last, step), []
    for begin in range(first, ceil(end, 1), step):
        until = min(begin + step, last)
        shown = judge(usage.get(begin, {}), partial(_young, snapshot, route, route, begin, until), settings)
        steps.append(StepFigures(*astuple(shown), format_time(begin), format_time(until)))  # type: ignore[call-arg]
    return steps


def _young(snapshot: Snapshot, asked: str | None, route: str | None, start: float, end: float, age: float) -> Usage:
    """The part of a window that is younger than `age`, of one route or of all. `asked` narrows the query."""
    since = max(snapshot.now - age, start)
    usage = snapshot.usage(since, end, asked) if since < end else {}
    return usage.get(route, {}) if route else reduce(plus, usage.values(), {})
