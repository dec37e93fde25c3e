"""Keeps recent spans, so that a call counts once however many of them show it, and whenever they arrive."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct
from sqlalchemy import func, select

from cachemeter.store.bulk import Step, given, inserting
from cachemeter.store.database import Database
from cachemeter.store.schema import spans
from cachemeter.usage.call import Call, Stage
from cachemeter.usage.clusters import sighting_of
from cachemeter.usage.sightings import facts, has_unidentified, merge, signs_of_a_match, unidentified_group, withdrawn

MAX_COMPARED = 3000  # of a group's earlier spans, the latest; without a limit, equal calls would take quadratic time

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Call]).decode


class _SpansRow(Struct, gc=False):
    group: int
    position: int  # among its group's rows
    span_count: int
    arrived_at: float
    spans: bytes


class _SpanGroup(Struct, gc=False):
    group: int
    row_count: int = 0


_wanted = given(_SpanGroup)
_of_wanted = _wanted.join(spans, spans.c.group == _wanted.c.group)
_row_count = (func.max(spans.c.position) + 1).label("row_count")
_ROW_COUNTS = select(spans.c.group, _row_count).select_from(_of_wanted).group_by(spans.c.group)
_from_here_on = func.sum(spans.c.span_count).over(partition_by=spans.c.group, order_by=spans.c.position.desc())
_rows = select(spans, (_from_here_on - spans.c.span_count).label("later_spans")).select_from(_of_wanted).subquery()
_LATEST = select(*_rows.c[_SpansRow.__struct_fields__]).where(_rows.c.later_spans < MAX_COMPARED)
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

        row_counts, earlier = _look_up(database, new) if look_first else ({}, {})
        had_spans |= bool(row_counts)
        signs = {unidentified_group(group) for group, its_spans in new.items() if has_unidentified(its_spans)}
        signs -= _row_counts(database, signs if look_first else ()).keys()
        rows += [_SpansRow(sign, position=0, span_count=0, arrived_at=now, spans=_encode([])) for sign in signs]
        for group, its_spans in new.items():
            its_calls = calls_of_group.get(group, calls[-1])
            rows.append(_SpansRow(group, row_counts.get(group, 0), len(its_spans), now, _encode(its_spans)))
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


def _look_up(database: Database, new: Mapping[int, list[Call]]) -> tuple[dict[int, int], dict[int, list[Call]]]:
    """The number of rows of each known group, and the latest spans of those in which a new one may have a match."""
    row_counts = _row_counts(database, new)
    signs = {group: signs_of_a_match(new[group]) for group in row_counts}
    existing = _row_counts(database, {sign for its_signs in signs.values() for sign in its_signs or ()}).keys()
    wanted = [_SpanGroup(group) for group, its_signs in signs.items() if its_signs is None or existing & its_signs]
    earlier = defaultdict[int, list[Call]](list)
    for row in sorted(database.look_up(_SpansRow, _LATEST, wanted), key=attrgetter("position")):
        earlier[row.group] += _decode(row.spans)
    return row_counts, earlier


def _row_counts(database: Database, groups: Iterable[int]) -> dict[int, int]:
    found = database.look_up(_SpanGroup, _ROW_COUNTS, [_SpanGroup(group) for group in groups])
    return {row.group: row.row_count for row in found}
