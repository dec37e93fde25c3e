"""The figures of a window, step by step. The steps hold exactly the window's calls."""

from functools import cache, partial

from msgspec.structs import asdict, replace

from cachemeter import UserError
from cachemeter.economics.figures import Figures, judge
from cachemeter.economics.totals import Usage, combined
from cachemeter.reports.verdicts import WindowJudge
from cachemeter.store import Snapshot
from cachemeter.times import BUCKET, DAY, HOUR, MINUTE, WEEK, ceil, floor, format_duration, format_time

MAX_STEPS = 2500
USUAL_STEPS = 300
ROUND_STEPS = (BUCKET, 30 * MINUTE, HOUR, 6 * HOUR, DAY, WEEK, 30 * DAY)


class StepFigures(Figures, kw_only=True):
    start: str
    end: str


def steps(
    snapshot: Snapshot,
    route: str | None,
    start: float,
    end: float,
    step: float | None = None,
    most: int = USUAL_STEPS,
) -> list[StepFigures]:
    """Steps end on round times, so the first and the last may be short. Without `step` there are at most `most`."""
    finest = snapshot.grain_at(start)
    opening, closing = floor(start, finest), ceil(end, snapshot.grain_at(end))
    latest = min(end, snapshot.now + 1)
    length = _step_length(step, latest - start, finest, most)
    first = floor(start, min(length, DAY) if DAY % length == 0 or length % DAY == 0 else finest)

    # The first and the last step may be cut by the window, so they are read by themselves.
    usage = snapshot.steps(route, first + length, closing, length) if first + length < closing else {}
    usage[first] = combined(snapshot.usage(start, min(first + length, end), route).values())
    if end < closing and (last := first + floor(closing - 1 - first, length)) > first:
        usage[last] = combined(snapshot.usage(last, end, route).values())

    @cache
    def buckets_within(age: float) -> dict[int, Usage]:
        since = max(floor(snapshot.now - age, BUCKET), opening)
        return snapshot.steps(route, since, closing, BUCKET) if since < closing else {}

    def younger_than(begin: int, age: float) -> Usage:
        return combined(part for at, part in buckets_within(age).items() if begin <= at < begin + length)

    rows, first_edge, last_edge = [], snapshot.opening(start), snapshot.closing(end)
    break_even = _first_break_even(snapshot, route, start, end, usage)
    for begin in range(first, ceil(latest, 1), length):
        snapshot.check_deadline()
        shown = judge(usage.get(begin, {}), cache(partial(younger_than, begin)), snapshot.settings.alerts)
        if shown.cache_creation_tokens:
            break_even = shown.break_even_hit_rate
        elif shown.prefix_hit_rate == 1 and break_even is not None:  # reads do not say which lifetime was bought
            shown = replace(shown, break_even_hit_rate=break_even)
        since, until = format_time(max(begin, first_edge)), format_time(min(begin + length, last_edge))
        rows.append(StepFigures(**asdict(shown), start=since, end=until))
    return rows


def _step_length(asked: float | None, window: float, finest: int, most: int) -> int:
    if asked is None:
        fitting = (step for step in ROUND_STEPS if step >= finest and window <= most * step)
        asked = next(fitting, ROUND_STEPS[-1])
    if asked > 366 * DAY:
        raise UserError("step must be at most 366d")
    if asked % finest:
        raise UserError(f"step must be a multiple of {format_duration(finest)} for a window that goes back so far")
    if window / asked > MAX_STEPS:
        raise UserError(f"that is more than {MAX_STEPS:,} steps; use a longer step or a shorter window")
    return int(asked)


def _first_break_even(
    snapshot: Snapshot, route: str | None, start: float, end: float, usage: dict[int, Usage]
) -> float | None:
    """The break-even of the steps in front of the first write: the whole window's."""
    routes = [route] if route else snapshot.routes
    return WindowJudge(snapshot, start, end, route)(combined(usage.values()), routes).break_even_hit_rate
