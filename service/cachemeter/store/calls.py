"""The rows of the `calls` table, and the steps that add and remove them."""

from collections.abc import Iterable, Sequence
from random import getrandbits

from msgspec import Struct
from sqlalchemy import delete, insert, select, tuple_
from xxhash import xxh3_64_intdigest

from cachemeter.store.bulk import Step, given
from cachemeter.store.database import Database
from cachemeter.store.dialects import Dialect
from cachemeter.store.schema import calls
from cachemeter.usage.call import Call

_SIGNED = 2**63


class CallRow(Struct, gc=False):
    route: int
    at: float
    key: int
    tariff: int
    release: int
    uncached: int
    write: int
    write_1h: int
    write_12h: int
    read: int
    timed: bool
    session: int | None
    account: int | None
    region: str | None
    ttft_ms: int | None
    miss_reason: str | None
    prefix: bytes | None


class CallKey(Struct, frozen=True, gc=False):
    route: int
    key: int


class CountedCall(Struct, gc=False):
    """All of a stored call that its totals depend on."""

    route: int
    key: int
    at: float
    tariff: int
    release: int
    uncached: int
    write: int
    write_1h: int
    write_12h: int
    read: int


COUNTED = select(*calls.c[CountedCall.__struct_fields__])

_rows, _keys, _counted = given(CallRow), given(CallKey), given(CountedCall)
_INSERT = insert(calls).from_select(_rows.c.keys(), select(_rows))
_INSERT_IN_ORDER = insert(calls).from_select(_rows.c.keys(), select(_rows).order_by(_rows.c.route, _rows.c.key))
_FIND = COUNTED.join_from(_keys, calls, (calls.c.route == _keys.c.route) & (calls.c.key == _keys.c.key))
_DELETE = delete(calls).where(tuple_(*COUNTED.selected_columns).in_(select(_counted)))


def key_of(call: Call) -> int:
    """Apps reuse ids, so other counts make another call. Calls without an id are never taken for each other."""
    if call.id is None:
        return getrandbits(64) - _SIGNED
    identity = f"{call.route}\n{call.id}\n{call.uncached} {call.write} {call.read}"
    return xxh3_64_intdigest(identity.encode()) - _SIGNED


def row_of(call: Call, route: int, tariff: int, release: int) -> CallRow:
    at = int(call.at * 1e5 + 0.5) / 1e5  # SQLite's JSON keeps 15 digits
    session = _short_hash(call.session) if call.session else None
    account = _short_hash(call.account) if call.account else None
    return CallRow(  # by position, since so many keywords would double the time that this takes
        route,
        at,
        key_of(call),
        tariff,
        release,
        call.uncached,
        call.write,
        call.write_1h,
        call.write_12h,
        call.read,
        call.timed,
        session,
        account,
        call.region,
        call.ttft_ms,
        call.miss_reason,
        call.prefix,
    )


def _short_hash(text: str) -> int:
    """47 bits, which SQLite keeps in six bytes."""
    return xxh3_64_intdigest(text.encode()) >> 17


def find(database: Database, keys: Iterable[CallKey]) -> list[CountedCall]:
    """Those that are stored."""
    return database.look_up(CountedCall, _FIND, list(set(keys)))


def adding(dialect: Dialect, rows: Sequence[CallRow]) -> Step:
    """It conflicts if any of them is stored already. Writers that were sent the same calls must not deadlock."""
    return Step(_INSERT_IN_ORDER if dialect.writers > 1 else _INSERT, rows)


def removing(rows: Sequence[CountedCall]) -> Step:
    """It conflicts unless each of them is still stored as it was read."""
    return Step(_DELETE, rows, exact=True)
