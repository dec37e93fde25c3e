"""Keeps recent spans, so that a call counts once however many of them show it, and whenever they arrive."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace
from sqlalchemy import func, select

from cachemeter.store.bulk import Step, given, inserting
from cachemeter.store.database import Database
from cachemeter.store.schema import spans
from cachemeter.usage.call import Call
from cachemeter.usage.sightings import merge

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
_INSERT = inserting(spans, _SpansRow)


class Revision(Struct):
    """How new spans change the calls that are stored."""

    superseded: list[Call]
    calls: list[list[Call]]  # to store, for each request; some may be stored already
    step: Step  # keeps the spans. It conflicts if a group has more of them than this revision knew.
    had_spans: bool  # whether any group did


def revise(database: Database, requests: Sequence[Sequence[Call]], now: float, look_first: bool) -> Revision:
    """Unless it is to `look_first`, it takes every group to be new."""
    new = defaultdict[int, list[Call]](list)
    calls: list[list[Call]] = [[] for _ in requests]
    calls_of_group: dict[int, list[Call]] = {}  # those of the last request that has a span of it
    for request, its_calls in zip(requests, calls, strict=True):
        for span in request:
            assert span.sighting is not None
            new[span.sighting.group].append(span)
            calls_of_group[span.sighting.group] = its_calls

    earlier, ends = defaultdict[int, list[Call]](list), defaultdict[int, int](int)
    for row in database.look_up(_SpansRow, _LATEST, [_Group(group) for group in new] if look_first else []):
        kept = _decode(row.spans)
        earlier[row.group] += kept
        ends[row.group] = max(ends[row.group], row.position + len(kept))

    superseded = []
    for group, its_spans in new.items():
        if group not in earlier:
            calls_of_group[group] += merge(its_spans)
            continue
        before = {_facts(call): call for call in merge(earlier[group])}
        after = {_facts(call): call for call in merge(earlier[group] + its_spans)}
        superseded += [call for facts, call in before.items() if facts not in after]
        sent_again = {span.id for span in its_spans}  # such a call may have been deleted since
        calls_of_group[group] += [call for facts, call in after.items() if facts not in before or call.id in sent_again]
    rows = [_SpansRow(group, ends[group], now, _encode(its_spans)) for group, its_spans in new.items()]
    return Revision(superseded, calls, Step(_INSERT, rows), had_spans=bool(earlier))


def _facts(call: Call) -> tuple[object, ...]:
    return astuple(replace(call, index=0))
