"""Tells a scheduled job from a fault: it lowers the hit rate in the same way at the same time of day."""

from collections.abc import Sequence

from cachemeter.alerts.sampling import Slot
from cachemeter.alerts.state import Dip
from cachemeter.economics.rates import PricedCall
from cachemeter.times import DAY, HOUR

LONGEST_DIP = 6 * HOUR
LEEWAY = HOUR  # for a job that starts early or runs late, and for summer time
REMEMBER_FOR = 8 * DAY


def remember(dips: list[Dip], latest: Dip) -> list[Dip]:
    """`latest` may be one of `dips`, which has since gone on."""
    earlier = [dip for dip in dips if latest.end - REMEMBER_FOR < dip.end < latest.start]
    start = min([latest.start, *(dip.start for dip in dips if latest.start <= dip.end and dip.start <= latest.end)])
    return [*earlier, Dip(start, latest.end, latest.release, latest.uncached)]


def without_routine(slots: Sequence[Slot], dips: list[Dip]) -> list[Slot]:
    """The slots, less the calls that earlier dips explain."""
    short = [dip for dip in dips if dip.end - dip.start <= LONGEST_DIP]
    remaining = (slot._replace(calls=[call for call in slot.calls if not _is_routine(call, short)]) for slot in slots)
    return [slot for slot in remaining if slot.calls]


def _is_routine(call: PricedCall, dips: list[Dip]) -> bool:
    """It is if such calls missed at this time yesterday, a week ago, or on any two days of the last week."""
    days_ago = set()
    for dip in dips:
        days, into_dip = divmod(call.at - dip.start + LEEWAY, DAY)
        alike = dip.release in (None, call.release) and dip.uncached == (not call.write)
        if days >= 1 and into_dip <= dip.end - dip.start + 2 * LEEWAY and alike:
            days_ago.add(days)
    return len(days_ago) >= 2 or not days_ago.isdisjoint({1, 7})
