"""Why a route's cache missed, and what each change would have been worth. Pure.

Calls become lookups in a tree of cache entries (`by_prefix`, `by_size`). `causes` follows that tree through
time to explain each miss, and `what_if` replays it with one thing changed.
"""

from cachemeter.diagnosis.analysis import MAX_CALLS, diagnose
from cachemeter.diagnosis.report import Diagnosis

__all__ = ["MAX_CALLS", "Diagnosis", "diagnose"]
