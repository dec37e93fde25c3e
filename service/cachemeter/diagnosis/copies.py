"""What a provider's caches held, and when."""

from dataclasses import dataclass

from cachemeter.diagnosis.entries import Entry, Lookup
from cachemeter.times import HOUR


@dataclass(slots=True)
class Copy:
    """An entry in one cache."""

    writer: Lookup
    lifetime: int
    ready: float
    expires: float


Cache = dict[Entry, Copy]


def keep(cache: Cache, lookup: Lookup, read: int, ready: float, lifetime: int | None = None) -> None:
    """Renew what the call read and store what it wrote, for its own lifetime unless given another."""
    call = lookup.call
    at, covered = call.at, read + lookup.slack if read else 0
    for entry in lookup.path:
        was_read = entry.tokens <= covered or lookup.tokens <= covered
        copy = cache.get(entry)
        if copy is None or copy.expires < at:
            # Where one call mixes lifetimes, the longer one comes first in the prompt.
            in_front = call.write_1h and entry.tokens <= call.read + call.write_1h
            lasts = lifetime or (HOUR if in_front else lookup.lifetime)
            cache[entry] = Copy(lookup, lasts, at if was_read else ready, at + lasts)
            continue
        if not was_read:
            copy.lifetime = lifetime or max(copy.lifetime, lookup.lifetime)
        if copy.ready > at:
            copy.ready = at if was_read else min(copy.ready, ready)
        copy.expires = at + copy.lifetime
