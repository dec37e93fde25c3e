"""Why a route's cache missed, and what each fix would have been worth. Pure.

`observations` turns calls into lookups of the cache model, with the help of `by_size` where they carry no fingerprint.
`edits` finds where a prompt differs from an earlier one, and `causes` replays the calls to explain each missed token.
`findings` adds those up, `fixes` proposes a change for each, and `what_if` prices it by another replay.
"""

from cachemeter.diagnosis.analysis import MAX_CALLS, diagnose
from cachemeter.diagnosis.report import Diagnosis

__all__ = ["MAX_CALLS", "Diagnosis", "diagnose"]
