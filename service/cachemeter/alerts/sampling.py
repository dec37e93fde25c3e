"""Reads a route's calls as half-minute slots, at a cost that does not grow with the route's traffic."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise
from statistics import median
from typing import NamedTuple, TypeVar

from cachemeter.alerts.alert import Group
from cachemeter.alerts.rule import CallHistory
from cachemeter.economics.rates import PricedCall
from cachemeter.times import floor

T = TypeVar("T")

SLOT = 30  # seconds
PAGE = 128  # calls; of a slot that has more, only these are read
MIN_SLOTS_FOR_PACE = 6
PACE_PARTS = 5  # the pace is the median over these, so that no one job sets it

# How many slots are read: to screen a route, to test it, and to find a start that lies further back.
SHORT_WINDOW, WINDOW, LONG_WINDOW = 20, 160, 960


class Slot(NamedTuple):
    start: int
    calls: list[PricedCall]  # oldest first
    requests: float  # how many it has in all, which is an estimate where `calls` is a sample


def latest_slots(history: CallHistory, now: float, count: int, start: float = 0) -> list[Slot]:
    """The latest slots that have calls, however long ago that was, oldest first."""
    return list(islice(_slots_backwards(history, start, now + SLOT), count))[::-1]


def _slots_backwards(history: CallHistory, start: float, end: float) -> Iterator[Slot]:
    while page := history.calls(start, end, PAGE):
        runs = [list(run) for _, run in groupby(page, key=lambda call: call.at // SLOT)]
        oldest, *others = (Slot(floor(calls[0].at, SLOT), calls, len(calls)) for calls in runs)
        yield from reversed(others)
        if len(page) < PAGE:
            yield oldest
            return
        if others:
            end = oldest.start + SLOT  # the page holds only a part of that slot
        else:
            sampled, elapsed = page[-1].at - page[0].at, page[-1].at - oldest.start
            yield oldest._replace(requests=PAGE * elapsed / sampled if sampled else PAGE)
            end = oldest.start


def calls_per_second(stretch: Sequence[Slot], slots: Sequence[Slot], incomplete: bool = False) -> float:
    """A few minutes measure a stretch's pace poorly, so it is that of all the slots unless it clearly differs.

    Where the latest slots may be `incomplete`, as records are still on their way, the pace before them is the least.
    """
    parts = split(slots, PACE_PARTS if len(slots) >= PACE_PARTS * MIN_SLOTS_FOR_PACE else 1)
    paces = [_pace(part) for part in parts] or [0]
    overall = max(median(paces), paces[0]) if incomplete else median(paces)
    if len(stretch) < MIN_SLOTS_FOR_PACE:
        return overall
    own, calls = _pace(stretch), sum(slot.requests for slot in stretch)
    expected = calls * overall / own
    clearly_differs = abs(calls - expected) > 3 * math.sqrt(expected)  # standard deviations of a random count
    return own if clearly_differs and not (incomplete and own < overall) else overall


def _pace(slots: Sequence[Slot]) -> float:
    """One long pause, such as an outage, is taken to be only as long as the next longest."""
    gaps = sorted(later.start - earlier.start for earlier, later in pairwise(slots))
    if len(gaps) < 2:
        return sum(slot.requests for slot in slots) / (SLOT + sum(gaps))
    return sum(slot.requests for slot in slots[:-1]) / (sum(gaps[:-1]) + gaps[-2])  # the last slot is still filling


def split(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Into runs of about equal length, none empty."""
    parts = (items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count))
    return [part for part in parts if part]


def prompt_tokens(call: PricedCall) -> int:
    return call.uncached + call.write + call.read


def missed(call: PricedCall) -> bool:
    return call.read < prompt_tokens(call) / 2


def calls_in(slot: Slot, group: Group) -> list[PricedCall]:
    if group.release is not None:
        return [call for call in slot.calls if call.release == group.release]
    if group.min_prompt_tokens:
        return [call for call in slot.calls if prompt_tokens(call) >= group.min_prompt_tokens]
    return slot.calls


def calls_since(slots: Sequence[Slot], group: Group, start: float) -> list[PricedCall]:
    return [call for slot in slots if slot.start >= start for call in calls_in(slot, group)]


def share_of_calls(slots: Sequence[Slot], group: Group) -> float:
    """The group's share of the route's calls, from its first call in the slots up to its last."""
    counts = [len(calls_in(slot, group)) for slot in slots]
    present = [index for index, count in enumerate(counts) if count]
    return sum(counts) / sum(len(slot.calls) for slot in slots[present[0] : present[-1] + 1]) if present else 0


def mean_hit_rate(calls: Sequence[PricedCall]) -> float:
    """Each call counts alike, so that no huge one decides."""
    return sum([call.read / (call.uncached + call.write + call.read) for call in calls if call.read]) / len(calls)
