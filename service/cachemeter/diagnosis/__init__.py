"""Why a route's cache missed, and what each fix would have been worth. Pure. docs/diagnosis.md follows an example.

1. `observations` turns calls into lookups of the cache model. `by_fingerprint` lays out the prompts that have a
   fingerprint, and `by_size` guesses at the others.
2. `edits` finds where a prompt differs from an earlier one.
3. `causes` replays the calls beside their real usage, and gives each missed token a cause.
4. `findings` adds those up by cause and place, and `doubts` lists what the calls cannot show.
5. `fixes` proposes changes for each finding, and `what_if` prices each by another replay.
6. `analysis` runs all this, and `advice` puts it into words.
"""

from cachemeter.diagnosis.analysis import MAX_CALLS, diagnose
from cachemeter.diagnosis.report import Diagnosis

__all__ = ["MAX_CALLS", "Diagnosis", "diagnose"]
