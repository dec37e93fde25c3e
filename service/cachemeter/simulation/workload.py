"""The shape of an app's traffic, and the requests that it sends."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Literal

from cachemeter.simulation.provider import Block, Request
from cachemeter.times import MINUTE

Span = tuple[int, int]  # drawn evenly from the first to the second


@dataclass(frozen=True)
class Workload:
    """A prompt is a head, a timestamp, a document, a trailer and the messages so far. Each may be left out.

    The layout never affects what is drawn at random, so one seed gives the same traffic under any layout.
    """

    route: str = "route"
    release: str | None = None
    models: tuple[str, ...] = ("claude-sonnet-4-6",)  # each call takes one at random, and a region likewise
    regions: tuple[str | None, ...] = (None,)

    head: int = 0  # the tokens of instructions that every session shares
    document: Span = (0, 0)
    library: int = 0  # how many documents the sessions choose from; 0 gives each its own
    trailer: int = 0  # shared instructions, behind the document
    message: Span = (50, 400)
    conversation: bool = False  # the messages pile up, and are cached too

    turns: tuple[int, ...] = (1,)  # a session takes one of these at random
    gap: Span = (20, 90)  # seconds between turns
    fan_out: int = 1  # calls a turn

    timestamp: Literal["front", "behind"] | None = None
    breakpoints: Literal["end", "head", "both", "none"] = "end"
    ttl: int = 5 * MINUTE
    stagger: float = 0  # seconds that the rest of a burst waits for its first call

    def session(self, name: str, at: float, random: Random) -> Iterator[Request]:
        parts = [_part(f"{self.route} head", self.head, 4.2)] if self.head else []
        if self.document[1]:
            text = f"{self.route} document {random.randrange(self.library) if self.library else name}"
            source = Random(text) if self.library else random
            parts.append(_part(text, source.randint(*self.document), source.uniform(3.9, 4.5)))
        if self.trailer:
            parts.append(_part(f"{self.route} trailer", self.trailer, 4.1))

        messages: list[Block] = []
        for turn in range(random.choice(self.turns)):
            other = asked = random.randint(*self.message)
            if self.conversation:
                for tokens in (random.randint(*self.message), asked) if turn else (asked,):
                    place = len(messages)
                    part = _part(f"{name} message {place}", tokens, random.uniform(3.2, 4.8))
                    messages.append(Block(f"messages[{place}].content[0]", *part))
                other = 3
            for call in range(self.fan_out):
                sent = at + call * 0.02 + (self.stagger if call else 0)
                system = list(parts)
                if self.timestamp == "front":
                    system.insert(bool(self.head), _part(f"{name} time {turn} {call}", 18, 2.0))
                blocks = [Block(f"system[{place}]", *part) for place, part in enumerate(system)] + messages
                cached = self._mark(blocks)
                rest = other + sum(block.tokens for block in blocks[len(cached) :]) + 18 * (self.timestamp == "behind")
                model, region = random.choice(self.models), random.choice(self.regions)
                yield Request(self.route, sent, model, cached, rest, name, self.release, region, self.ttl)
            at += random.uniform(*self.gap)

    def _mark(self, blocks: list[Block]) -> list[Block]:
        """The blocks up to the last breakpoint."""
        cached = {"none": [], "head": blocks[:1]}.get(self.breakpoints, blocks)
        if cached:
            for place in (0, -1) if self.breakpoints == "both" else (-1,):
                cached[place] = Block(*cached[place][:4], breakpoint=True)
        return cached


def _part(text: str, tokens: int, bytes_per_token: float) -> tuple[str, int, int]:
    return text, tokens, round(tokens * bytes_per_token)


def arrivals(
    per_second: Callable[[float], float], start: float, random: Random, end: float = math.inf
) -> Iterator[float]:
    """Random moments, at a rate that changes slowly."""
    while (start := start + random.expovariate(per_second(start))) < end:
        yield start


def requests(sessions: Iterable[tuple[float, Workload]], random: Random) -> Iterator[Request]:
    """The requests of sessions that start in time order, and may overlap, in time order."""
    waiting: list[tuple[float, int, Request]] = []
    order = count()
    for at, workload in sessions:
        while waiting and waiting[0][0] <= at:
            yield heapq.heappop(waiting)[2]
        for request in workload.session(f"{random.getrandbits(48):012x}", at, random):
            heapq.heappush(waiting, (request.at, next(order), request))
    yield from (request for _, _, request in sorted(waiting))
