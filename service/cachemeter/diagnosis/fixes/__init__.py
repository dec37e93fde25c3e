"""The changes that could cure each finding."""

from collections.abc import Callable, Iterator

from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.fixes import markers, prompts, traffic
from cachemeter.diagnosis.fixes.fix import Fix
from cachemeter.diagnosis.report import CauseName

_PROPOSERS: dict[CauseName, list[Callable[[CacheFinding, ExaminedCalls], Iterator[Fix]]]] = {
    "prefix_changed": [prompts.for_an_edit, markers.for_wasted_writes],
    "setting_changed": [prompts.for_an_edit],
    "too_short": [markers.for_a_short_prefix],
    "unmarked": [markers.for_a_missing_marker],
    "single_use": [markers.for_wasted_writes, markers.for_large_one_offs],
    "unknown": [markers.for_wasted_writes],
    "beyond_lookback": [markers.for_a_long_turn],
    "marker_ignored": [markers.for_an_ignored_marker],
    "expired": [traffic.for_idle_entries],
    "concurrent": [traffic.for_a_burst],
    "other_cache": [traffic.for_other_caches],
}


def fixes_for(finding: CacheFinding, examined: ExaminedCalls) -> list[Fix]:
    """The likeliest first."""
    return [fix for propose in _PROPOSERS.get(finding.cause, ()) for fix in propose(finding, examined)]
