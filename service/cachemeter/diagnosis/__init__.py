"""Why a route's cache missed, and what each fix would have been worth. Pure. docs/diagnosis.md follows an example.

1. `observations` turns calls into lookups of the cache model. `by_fingerprint` lays out the prompts that have a
   fingerprint, `hidden_history` adds what a plain list leaves out, and `by_size` guesses at the others.
2. `edits` finds where a prompt differs from an earlier one.
3. `causes` replays the calls beside their real usage, and gives each missed token a cause.
4. `findings` adds those up by cause and place. `timeline` tells which have ended, and `doubts` what cannot be known.
5. `fixes` proposes changes for each finding that goes on, and `what_if` prices each by another replay.
6. `analysis` runs all this, and `advice` puts it into words.

The words that these modules share:

- A *part* is a block of a prompt, or a piece of a long text. A *depth* is a number of parts from the front.
- A call's *fork* is the longest prefix that an earlier call sent too.
- Its *offered* tokens are those that the cache read or wrote, or all of them where caching is automatic.
- The *head* is what stands in front of the messages, and an *opening* is the first call of a conversation.
- A *plain list* is a fingerprint of only names, hashes and perhaps sizes, which ends at the last marker.
"""

from cachemeter.diagnosis.analysis import MAX_CALLS, diagnose
from cachemeter.diagnosis.report import Diagnosis

__all__ = ["MAX_CALLS", "Diagnosis", "diagnose"]
