"""Undoing edits in a replay. Each call is given the prompt of the earlier call that it repeats, as far as it does.

The earlier call may have been mended itself, so a chain of edits leads back to one version, which all then share.
"""

from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import Layout
from cachemeter.diagnosis.edits import Edit
from cachemeter.diagnosis.findings import ExaminedCalls
from cachemeter.diagnosis.fixes.fix import Rewrite, relaid
from cachemeter.diagnosis.observations import ObservedCall

Edits = dict[ObservedCall, Edit]


def moving_what_varies(edits: Edits, examined: ExaminedCalls, moved: dict[ObservedCall, float]) -> Rewrite:
    """Each prompt keeps its size, but its `moved` tokens go to its end, where they are not cached."""
    return relaid(_Undo(edits, examined, moved).mended)


def restoring_history(edits: Edits, examined: ExaminedCalls) -> Rewrite:
    """Each prompt grows by what its edit had cut. Any edit that is not among these stays."""
    return relaid(_Undo(edits, examined, moved=None).mended)


class _Mended(NamedTuple):
    """A prompt after the fix. `start` and `end` enclose the parts that were replaced, in the prompt as it was sent."""

    layout: Layout
    start: int
    end: int
    moved: float = 0


class _Undo:
    def __init__(self, edits: Edits, examined: ExaminedCalls, moved: dict[ObservedCall, float] | None) -> None:
        self._edits, self._examined, self._moved = edits, examined, moved
        self._mended: dict[ObservedCall, _Mended] = {}

    def mended(self, observed: ObservedCall, layout: Layout) -> Layout:
        edit, fork = self._edits.get(observed), observed.path.fork
        # A call without an edit must go on sharing its fork with the call that first sent it.
        earlier = edit.earlier if edit else self._examined.calls[fork.first]
        length_as_sent = len(earlier.layout.hashes)
        model = self._mended.get(earlier) or _Mended(earlier.layout, length_as_sent, length_as_sent)
        if edit:
            start, end, earlier_end = min(edit.start, model.start), edit.end, edit.earlier_end
        elif fork.depth <= model.start or (self._moved is None and observed in self._examined.edits):
            return layout
        else:
            start, end, earlier_end = model.start, fork.depth, fork.depth
        if earlier_end > model.start or earlier_end == model.end:  # the model's own mending has shifted it
            earlier_end += len(model.layout.hashes) - length_as_sent

        parts, moved = model.layout.parts(start, earlier_end), 0.0
        if self._moved is not None and parts.hashes:
            moved = self._moved.get(observed, 0) if edit else model.moved
            staying = sum(layout.sizes[start:end]) - moved
            parts = parts.resized(0, staying - sum(parts.sizes))
        layout = replace(layout.spliced(start, end, parts), unlisted=layout.unlisted + moved)
        self._mended[observed] = _Mended(layout, start, end if edit else model.end, moved)
        return layout
