"""Keeps recent spans, so that a call counts once however many of them show it, and whenever they arrive."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import func, select

from cachemeter.store.bulk import Step, given, inserting
from cachemeter.store.database import Database
from cachemeter.store.schema import spans
from cachemeter.usage.call import Call, Stage
from cachemeter.usage.clusters import sighting_of
from cachemeter.usage.sightings import facts, merge, signs_of_a_match, unidentified_group, withdrawn

MAX_COMPARED = 3000  # of a group's earlier spans, the latest; without a limit, equal calls would take quadratic time

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Call]).decode


class _SpansRow(Struct, gc=False):
    group: int
    position: int
    arrived_at: float
    spans: bytes


class _Group(Struct, gc=False):
    group: int


_groups = given(_Group)
_of_groups = (
    select(spans, func.max(spans.c.position).over(partition_by=spans.c.group).label("last"))
    .join_from(_groups, spans, spans.c.group == _groups.c.group)
    .subquery()
)
_LATEST = select(*_of_groups.c[_SpansRow.__struct_fields__]).where(
    _of_groups.c.position >= _of_groups.c.last - MAX_COMPARED
)
_ends = (
    select(spans.c.group, func.max(spans.c.position).label("position"))
    .join_from(_groups, spans, spans.c.group == _groups.c.group)
    .group_by(spans.c.group)
    .subquery()
)
_EXISTING = select(_ends.c.group)
_LAST = select(spans).join_from(_ends, spans, (spans.c.group == _ends.c.group) & (spans.c.position == _ends.c.position))
_INSERT = inserting(spans, _SpansRow)


class Revision(Struct):
    """How new spans change the calls that are stored."""

    superseded: list[Call]
    calls: list[list[Call]]  # to store, for each request; some may be stored already
    step: Step  # keeps the spans. It conflicts if a group has more of them than this revision knew.
    had_spans: bool  # whether any group did


def revise(database: Database, requests: Sequence[Sequence[Call]], now: float, look_first: bool) -> Revision:
    """Unless it is to `look_first`, it takes every group to be new."""
    calls = [list(request) for request in requests]
    superseded: list[Call] = []
    rows: list[_SpansRow] = []
    had_spans = False
    for stage in Stage:
        new = defaultdict[int, list[Call]](list)
        calls_of_group: dict[int, list[Call]] = {}  # those of the last request that has a span of it
        for span in _take(superseded, stage):
            new[sighting_of(span).group].append(withdrawn(span))
        for its_calls in calls:
            for span in _take(its_calls, stage):
                new[group := sighting_of(span).group].append(span)
                calls_of_group[group] = its_calls

        unmatched = _unmatched(database, new) if look_first and stage is Stage.SIZE else set()
        earlier, ends = _kept(database, new.keys() - unmatched if look_first else ())
        ends |= _ends_of(database, unmatched)
        had_spans |= bool(ends)
        for group, its_spans in new.items():
            its_calls = calls_of_group.get(group, calls[-1])
            rows.append(_SpansRow(group, ends.get(group, 0), now, _encode(its_spans)))
            if stage is Stage.SIZE and not all(sighting_of(span).has_response_id for span in its_spans):
                rows.append(_SpansRow(unidentified_group(group), ends.get(group, 0), now, _encode([])))
            if group not in earlier:
                its_calls += merge(its_spans)
                continue
            before = {facts(call): call for call in merge(earlier[group])}
            after = {facts(call): call for call in merge(earlier[group] + its_spans)}
            superseded += [call for key, call in before.items() if key not in after]
            sent_again = {span.id for span in its_spans}  # such a call may have been deleted since
            its_calls += [call for key, call in after.items() if key not in before or call.id in sent_again]
    return Revision(superseded, calls, Step(_INSERT, rows), had_spans)


def _take(calls: list[Call], stage: Stage) -> list[Call]:
    """Remove those that are at this stage, and return them."""
    taken = [call for call in calls if call.sighting and call.sighting.stage is stage]
    if taken:
        calls[:] = [call for call in calls if not call.sighting or call.sighting.stage is not stage]
    return taken


def _unmatched(database: Database, new: Mapping[int, list[Call]]) -> set[int]:
    """The groups in which no earlier span can show the call of a new one."""
    signs = {}
    for group, its_spans in new.items():
        of_each = [signs_of_a_match(span) for span in its_spans]
        if None not in of_each:
            signs[group] = {sign for of_one in of_each for sign in of_one or ()}
    wanted = [_Group(sign) for sign in set().union(*signs.values())]
    existing = {row.group for row in database.look_up(_Group, _EXISTING, wanted)}
    return {group for group, its_signs in signs.items() if existing.isdisjoint(its_signs)}


def _ends_of(database: Database, groups: Iterable[int]) -> dict[int, int]:
    """The position after the spans of each known group."""
    rows = database.look_up(_SpansRow, _LAST, [_Group(group) for group in groups])
    return {row.group: row.position + len(_decode(row.spans)) for row in rows}


def _kept(database: Database, groups: Iterable[int]) -> tuple[dict[int, list[Call]], dict[int, int]]:
    """The latest spans of each known group, in the order of their arrival, and the position after them."""
    earlier, ends = defaultdict[int, list[Call]](list), {}
    rows = database.look_up(_SpansRow, _LATEST, [_Group(group) for group in groups])
    for row in sorted(rows, key=lambda row: row.position):
        kept = _decode(row.spans)
        earlier[row.group] += kept
        ends[row.group] = row.position + len(kept)
    return earlier, ends
