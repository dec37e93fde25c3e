"""Calls that files may hold more than once: a reply that a transcript logs again, and a call seen by several spans.

They are held back until every file has been read, since a fork copies the replies of its parent.
"""

import math
from collections.abc import Iterator

import msgspec

from cachemeter.files.row import FileRow
from cachemeter.store.staging import Staging
from cachemeter.usage.sightings import merge

_pack = msgspec.msgpack.Encoder().encode
_unpack_row = msgspec.msgpack.Decoder(FileRow).decode
_unpack_rows = msgspec.msgpack.Decoder(list[FileRow]).decode


def hold_reply(staging: Staging, rows: list[FileRow], rank: float) -> None:
    """`rows` are the passes of one reply, of which the first has its id."""
    call = rows[0].call
    staging.fold(str(call.id), call.at or math.inf, call.route, rank, _pack(rows))


def hold_span(staging: Staging, row: FileRow, group: int) -> None:
    staging.add_span(group, _pack(row))


def each_once(staging: Staging) -> Iterator[FileRow]:
    for at, route, packed in staging.replies():
        for row in _unpack_rows(packed):
            row.call.route = route
            if at < math.inf:
                row.call.at, row.call.timed = at, True
            yield row
    for group in staging.span_groups():
        rows = [_unpack_row(packed) for packed in group]
        yield from (FileRow(call, rows[0].file, rows[0].line) for call in merge([row.call for row in rows]))
