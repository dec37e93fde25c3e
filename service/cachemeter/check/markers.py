"""The markers for which Claude refuses a request."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cachemeter.check.requests import CheckedRequest
from cachemeter.formats.requests import Json, lifetime_seconds
from cachemeter.times import format_duration

MARKER_TYPES = ("ephemeral", "default")  # Anthropic's, and Bedrock's


class RefusedMarker(NamedTuple):
    block: str
    problem: str
    fix: str


def refused_markers(request: CheckedRequest) -> Iterator[RefusedMarker]:
    rates, prompt = request.rates, request.prompt
    most = rates.cache.max_markers
    if most is None or rates.cache.best_effort:
        return
    markers = [(block.name, marker) for block in prompt.blocks for marker in block.markers]
    if prompt.automatic_marker:
        last = prompt.blocks[-1]
        if not last.markers:
            markers.append((last.name, prompt.automatic_marker))
        elif _lifetime(last.markers[-1], rates.ttl) != _lifetime(prompt.automatic_marker, rates.ttl):
            problem = "its marker and the request's own cache_control have different lifetimes"
            yield RefusedMarker(last.name, problem, "Give them one lifetime, or remove one")
    if len(markers) > most:
        problem = f"the request has {len(markers)} markers, and at most {most} are allowed"
        yield RefusedMarker(markers[most][0], problem, "Keep only the last marker of each stretch that changes as one")

    offered = " or ".join(map(format_duration, rates.writes))
    for name, marker in markers:
        if marker.get("type") not in MARKER_TYPES:
            yield RefusedMarker(name, "its marker has an unknown type", 'Use {"type": "ephemeral"}')
        if _lifetime(marker, rates.ttl) not in rates.writes:
            yield RefusedMarker(name, "its marker asks for a lifetime that is not on offer", f"Use a ttl of {offered}")
    for (_, before), (name, marker) in pairwise(markers):
        if _lifetime(marker, rates.ttl) > _lifetime(before, rates.ttl) > 0:
            yield RefusedMarker(name, "its marker outlives one in front of it", "Put the longer lifetime first")
    for block in prompt.blocks:
        if block.markers and (block.kind == "thinking" or block.value == ""):
            problem = f"{'a thinking block' if block.value else 'an empty text'} cannot have a marker"
            yield RefusedMarker(block.name, problem, "Move the marker to another block")


def _lifetime(marker: Json, default: int) -> int:
    return default if marker.get("ttl") is None else lifetime_seconds(marker["ttl"])
