"""Rows that add up many calls, as providers export them. They are priced here, and never enter a store."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.economics.prices import Prices
from cachemeter.economics.totals import Totals, Usage
from cachemeter.files.exports.base import PeriodTotal
from cachemeter.formats.replies import TIERS
from cachemeter.times import DAY, HOUR, MINUTE, ceil
from cachemeter.usage.call import NO_MODEL, SHORTEST, Call
from cachemeter.usage.records import read_name

_LONGEST_PROMPT = 10**7


class _Dimensions(NamedTuple):
    """What a provider adds calls up by."""

    start: float
    provider: str
    key: str
    model: str
    tier: str
    geo: str
    shortest_prompt: int | None


class ExportedTotals:
    """The totals of all the files. Exports often overlap, so of a period that two files hold, the fuller counts."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.overlapping = 0
        self._earlier: dict[_Dimensions, PeriodTotal] = {}
        self._of_file: dict[_Dimensions, PeriodTotal] = {}
        self._starts_on = DAY  # the longest period that every row starts on

    def add(self, total: PeriodTotal, route: str | None) -> bool:
        """`route` names the rows that have no key. False for a row of zeros."""
        while self._starts_on > MINUTE and total.start % self._starts_on:
            self._starts_on = HOUR if self._starts_on == DAY else MINUTE
        if not prompt_tokens(total.tokens):
            return False
        total.key = read_name(total.key or route or total.provider, "the key")
        total.model = read_name(total.model or NO_MODEL, "the model")
        total.tier = TIERS.get(total.tier.lower().removesuffix("_discount").removesuffix("_on_demand"), "")
        group = _Dimensions(
            total.start, total.provider, total.key, total.model, total.tier, total.geo, total.shortest_prompt
        )
        if same := self._of_file.get(group):
            total.tokens += same.tokens
            total.requests = total.requests and same.requests and total.requests + same.requests
        self._of_file[group] = total
        return True

    def end_file(self, name: str) -> None:
        if self._of_file:
            self.files.append(name)
        for group, total in self._of_file.items():
            earlier = self._earlier.get(group)
            self.overlapping += earlier is not None
            if earlier is None or prompt_tokens(total.tokens) > prompt_tokens(earlier.tokens):
                self._earlier[group] = total
        self._of_file = {}

    def between(self, start: float, end: float) -> Iterator[PeriodTotal]:
        """The rows that start in the stretch, each with its end."""
        for total in self._earlier.values():
            if start <= total.start < end:
                total.end = total.end or ceil(total.start + 1, self._starts_on)
                yield total


def prompt_tokens(tokens: Totals) -> int:
    return tokens.uncached + tokens.write + tokens.read


def usage_by_key(totals: list[PeriodTotal], prices: Prices) -> dict[str, Usage]:
    """A row that does not state its calls counts as one, since the figures take a usage without calls for empty."""
    writers = {total.model for total in totals if total.tokens.write}
    usage = defaultdict[str, Usage](dict)
    for total in totals:
        # The price tier is the one that the file states. The size of a sum says nothing of its calls.
        rates = prices.rates_of(_typical_call(total), total.shortest_prompt or 0, has_written=total.model in writers)
        tokens = replace(total.tokens, plain=total.requests or 1)
        usage[total.key][rates] = usage[total.key].get(rates, Totals()) + tokens
    return dict(usage)


def models_of_unstated_tier(totals: list[PeriodTotal], prices: Prices) -> list[str]:
    """Those whose long prompts cost more, in rows that do not say whether theirs were long."""
    unstated = {total.model: _typical_call(total) for total in totals if total.shortest_prompt is None}
    return sorted(
        model
        for model, call in unstated.items()
        if prices.rates_of(call, 0).price != prices.rates_of(call, _LONGEST_PROMPT).price
    )


def _typical_call(total: PeriodTotal) -> Call:
    call = Call(total.key, total.start, 0, 0, 0, 0, 0, total.model)
    call.provider, call.tier, call.geo, call.ttl = total.provider, total.tier, total.geo, SHORTEST
    return call


def covered(totals: list[PeriodTotal]) -> tuple[float, float]:
    """From the start of the first row to the end of the last."""
    return min(total.start for total in totals), max(total.end or total.start for total in totals)
