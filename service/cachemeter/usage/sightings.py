"""One call may be seen by several spans: the SDK's own, and one for each library around it. This counts it once.

Those spans need not share a trace, and some have no response id. What they do share is the size of the prompt,
and they end within moments of each other. So spans are put in groups by that size and a slot of time, and `merge`
tells apart the calls of one group. It depends only on the set of spans, never on the order of their arrival.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.usage.call import NO_MODEL, SHORTEST, Call, Sighting

SLOT_NS = 127 * 10**9  # not whole minutes, at which scheduled jobs would all lie on an edge
MARGIN_NS = 5 * 10**9  # a span that ends this near to another slot is in that slot's group too

_SIZE_BITS = 36  # of a group's number; the slot is above them
# No real call comes near these. They keep the time that a group takes in step with its size.
_MAX_LIBRARIES = 8
_MAX_CANDIDATES = 32
_OPTIONAL_FIELDS = ("provider", "tier", "geo", "ttl", "session", "release", "region", "ttft_ms", "account")


def grouped(call: Call, sighting: Sighting) -> list[Call]:
    """The call as a member of its group and, near the edge of its slot, a copy for the neighbouring group."""
    size = (call.uncached + call.write + call.read - sighting.compaction) % (1 << _SIZE_BITS)
    first, last = (sighting.end_ns - MARGIN_NS) // SLOT_NS, (sighting.end_ns + MARGIN_NS) // SLOT_NS
    sighting.group = first << _SIZE_BITS | size
    call.sighting = sighting
    if first == last:
        return [call]
    return [call, replace(call, sighting=replace(sighting, group=last << _SIZE_BITS | size))]


def merge(spans: list[Call]) -> list[Call]:
    """The distinct calls that one group counts, given all its spans so far.

    A call near the edge of a slot is in two groups, and counts in the one where its first span to end belongs.
    So it can move to the other group when another span arrives.
    """
    first = _sighting(spans[0])
    slot = first.group >> _SIZE_BITS
    if len(spans) == 1:
        return [replace(spans[0], sighting=None)] if first.end_ns // SLOT_NS == slot else []

    distinct = {_identity(span): span for span in sorted(spans, key=_fullness)}
    clusters = _join_by_time(_join_by_parent(_join_by_id(distinct[identity] for identity in sorted(distinct))))
    calls = (cluster.as_call() for cluster in clusters if cluster.first_end_ns // SLOT_NS == slot)
    return list({(call.route, call.id, call.write, call.read): call for call in calls}.values())


class _Cluster:
    """The spans that are known so far to show one call."""

    def __init__(self, span: Call) -> None:
        sighting = _sighting(span)
        self.spans = [span]
        self.scopes = frozenset({sighting.scope})
        self.response_id = span.id if sighting.has_response_id else None
        self.start_ns = sighting.start_ns
        self.end_ns = self.first_end_ns = sighting.end_ns

    def absorb(self, other: "_Cluster") -> None:
        self.spans += other.spans
        if len(self.scopes) < _MAX_LIBRARIES:
            self.scopes |= other.scopes
        self.response_id = self.response_id or other.response_id
        self.start_ns = min(self.start_ns, other.start_ns)
        self.end_ns = max(self.end_ns, other.end_ns)
        self.first_end_ns = min(self.first_end_ns, other.first_end_ns)

    def as_call(self) -> Call:
        """The fullest counts, the most specific route and model, and whatever else any of the spans says."""
        spans = sorted(self.spans, key=_fullness, reverse=True)
        innermost = max(spans, key=lambda span: _sighting(span).start_ns)
        call = replace(spans[0], sighting=None, id=self.response_id or innermost.id, at=innermost.at)
        call.route = min(spans, key=lambda span: (_sighting(span).route_rank, span.route)).route
        call.model = max((span.model for span in spans), key=lambda model: (model != NO_MODEL, len(model)))
        for field in _OPTIONAL_FIELDS:
            if value := next(filter(None, (getattr(span, field) for span in spans)), None):
                setattr(call, field, value)
        return call


def _join_by_id(spans: Iterable[Call]) -> list[_Cluster]:
    """Spans with one response id are one call, unless the app itself gave them different routes."""
    clusters: list[_Cluster] = []
    by_id: dict[str, dict[str | None, _Cluster]] = {}
    for span in spans:
        cluster = _Cluster(span)
        if cluster.response_id is None:
            clusters.append(cluster)
            continue
        named_route = span.route if _sighting(span).route_rank == 0 else None
        known = by_id.setdefault(cluster.response_id, {}).setdefault(named_route, cluster)
        if known is not cluster:
            known.absorb(cluster)
    for by_route in by_id.values():
        if len(by_route) > 1 and None in by_route:
            unnamed = by_route.pop(None)
            next(iter(by_route.values())).absorb(unnamed)
        clusters += by_route.values()
    return clusters


def _join_by_parent(clusters: list[_Cluster]) -> list[_Cluster]:
    """A span is the same call as a parent of its size that another library made."""
    by_span = {(seen.trace, seen.span): cluster for cluster in clusters for seen in map(_sighting, cluster.spans)}
    absorbed = set()
    for child in clusters:
        for seen in map(_sighting, child.spans if len(child.spans) < _MAX_LIBRARIES else ()):
            parent = by_span.get((seen.trace, seen.parent))
            if parent and parent is not child and _may_wrap(parent, child):
                parent.absorb(child)
                absorbed.add(child)
                by_span.update({(moved.trace, moved.span): parent for moved in map(_sighting, child.spans)})
                break
    return [cluster for cluster in clusters if cluster not in absorbed]


def _may_wrap(parent: _Cluster, child: _Cluster) -> bool:
    if parent.response_id and child.response_id:
        return parent.response_id == child.response_id
    # A library that leaves its span current makes its next call a child of the last.
    return parent.scopes.isdisjoint(child.scopes)


def _join_by_time(clusters: list[_Cluster]) -> list[_Cluster]:
    """A span is the same call as one that another library made within it, in the same service.

    One library never sees a call twice, which keeps parallel calls with equal counts apart. Taking the spans as
    they end, each with the earliest that fits inside it, pairs as many as can be paired.
    """
    # What has ended so far, by its libraries and whether it has an id. Each list is in the order of the starts.
    ended: dict[tuple[frozenset[str], bool], list[_Cluster]] = {}
    for outer in sorted(clusters, key=lambda cluster: (cluster.end_ns, -cluster.start_ns)):
        matches = [
            match
            for (scopes, has_id), pool in islice(ended.items(), 2 * _MAX_LIBRARIES)
            if scopes.isdisjoint(outer.scopes) and not (has_id and outer.response_id)
            if (match := _best_within(outer, pool))
        ]
        if matches:
            best = min(matches, key=lambda match: (match.other_reads, match.start_ns))
            outer.absorb(best.pool.pop(best.position))
        insort(ended.setdefault((outer.scopes, bool(outer.response_id)), []), outer, key=_start)
    return [cluster for pool in ended.values() for cluster in pool]


class _Match(NamedTuple):
    pool: list[_Cluster]
    position: int
    start_ns: int
    other_reads: bool  # one of the two shows no cache counts, so a better match may exist


def _best_within(outer: _Cluster, pool: list[_Cluster]) -> _Match | None:
    first = bisect_left(pool, outer.start_ns, key=_start)
    fallback = None
    for index, inner in enumerate(pool[first : first + _MAX_CANDIDATES], first):
        if _may_be_one_call(outer.spans[0], inner.spans[0]):
            match = _Match(pool, index, inner.start_ns, inner.spans[0].read != outer.spans[0].read)
            if not match.other_reads:
                return match
            fallback = fallback or match
    return fallback


def _may_be_one_call(one: Call, other: Call) -> bool:
    seen, also_seen = _sighting(one), _sighting(other)
    return (
        seen.service == also_seen.service
        and (one.route == other.route or seen.route_rank != also_seen.route_rank)
        and (one.model in other.model or other.model in one.model or NO_MODEL in (one.model, other.model))
        and (one.read == other.read or _shows_no_cache(one) or _shows_no_cache(other))
    )


def _shows_no_cache(span: Call) -> bool:
    return not span.read and not span.write


def _fullness(span: Call) -> tuple[object, ...]:
    """Orders the spans of one call by how much their counts say. The identity settles ties."""
    tokens = span.uncached + span.write + span.read
    return tokens, span.write + span.read, not span.writes_hidden, span.write_1h, span.ttl == SHORTEST, _identity(span)


def _identity(span: Call) -> tuple[str, ...]:
    """Equal for a span that was sent twice."""
    sighting = _sighting(span)
    return sighting.trace, sighting.span, sighting.scope, span.route, span.id or ""


def _start(cluster: _Cluster) -> int:
    return cluster.start_ns


def _sighting(span: Call) -> Sighting:
    assert span.sighting is not None
    return span.sighting
