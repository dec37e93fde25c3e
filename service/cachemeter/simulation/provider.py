"""A provider's prompt cache: prefixes, breakpoints and lifetimes, and a usage record for each request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from cachemeter.times import HOUR, MINUTE
from cachemeter.usage.prefix import MAX_BLOCKS

LOOK_BACK = 20  # blocks in front of a breakpoint in which an older entry is still found
MIN_TOKENS = 1024  # a shorter prefix is not cached
READ_STEP = 128  # an automatic cache reads in multiples of this

Record = dict[str, Any]


class Block(NamedTuple):
    name: str
    text: str  # stands for its content
    tokens: int
    bytes: int
    breakpoint: bool = False


@dataclass(slots=True)
class Request:
    route: str
    at: float
    model: str
    blocks: list[Block]  # up to the last breakpoint
    other_tokens: int
    session: str
    release: str | None = None
    region: str | None = None
    ttl: int = 5 * MINUTE

    @property
    def automatic(self) -> bool:
        """Such a cache needs no breakpoints, and its writes are free and unreported."""
        return not self.model.startswith("claude")


class Reply(NamedTuple):
    uncached: int
    write: int
    read: int
    wait: float  # seconds to the first token


@dataclass(slots=True)
class _Entry:
    readable: float
    expires: float


class Provider:
    def __init__(self, seed: int = 0) -> None:
        self._random = Random(seed)
        self._entries: dict[int, _Entry] = {}
        self._next_sweep = 0.0

    def send(self, request: Request) -> Reply:
        """Requests must come in time order."""
        at, automatic = request.at, request.automatic
        if at >= self._next_sweep:
            self._entries = {key: entry for key, entry in self._entries.items() if entry.expires >= at}
            self._next_sweep = at + HOUR

        key, tokens = hash((request.model, request.region)), 0
        found: tuple[int, int, _Entry] | None = None
        read, marked, hit = 0, [], None
        for place, block in enumerate(request.blocks):
            key, tokens = hash((key, block.text)), tokens + block.tokens
            if (entry := self._entries.get(key)) and entry.readable <= at <= entry.expires:
                found = place, tokens, entry
            if (block.breakpoint or automatic) and tokens >= MIN_TOKENS:
                marked.append((key, tokens))
                if found and place - found[0] <= LOOK_BACK:
                    _, read, hit = found
        if hit:
            hit.expires = at + request.ttl

        prompt = tokens + request.other_tokens
        wait = (0.45 + (prompt - 0.93 * read) / 22_000) * (0.8 + 0.6 * self._random.random() ** 2)
        for key, size in marked:
            readable = at if size <= read else at + wait
            if (entry := self._entries.get(key)) and entry.expires >= at:
                readable = min(readable, entry.readable)
            self._entries[key] = _Entry(readable, at + request.ttl)

        if automatic:
            read -= read % READ_STEP
        write = marked[-1][1] - read if marked and not automatic else 0
        return Reply(prompt - write - read, write, read, wait)


def records(requests: Iterable[Request], seed: int = 0) -> Iterator[Record]:
    provider = Provider(seed)
    return (record(request, provider.send(request)) for request in requests)


def record(request: Request, reply: Reply) -> Record:
    """What the app would post."""
    blocks = request.blocks
    if len(blocks) > MAX_BLOCKS:
        blocks = [*blocks[: MAX_BLOCKS - 1], _folded(blocks[MAX_BLOCKS - 1 :])]
    return {
        "route": request.route,
        "timestamp": request.at,
        "model": request.model,
        "session": request.session,
        "release": request.release,
        "region": request.region,
        "ttft_ms": round(reply.wait * 1000),
        "prefix": [{"name": block.name, "hash": block.text, "bytes": block.bytes} for block in blocks],
        "usage": _usage(request, reply),
    }


def _folded(blocks: list[Block]) -> Block:
    text = str(hash(tuple(block.text for block in blocks)))
    return Block(f"{blocks[0].name}+", text, sum(b.tokens for b in blocks), sum(b.bytes for b in blocks))


def _usage(request: Request, reply: Reply) -> Record:
    if request.automatic:
        return {"prompt_tokens": reply.uncached + reply.read, "prompt_tokens_details": {"cached_tokens": reply.read}}
    long_lived = reply.write if request.ttl == HOUR else 0
    return {
        "input_tokens": reply.uncached,
        "cache_creation_input_tokens": reply.write,
        "cache_read_input_tokens": reply.read,
        "cache_creation": {
            "ephemeral_5m_input_tokens": reply.write - long_lived,
            "ephemeral_1h_input_tokens": long_lived,
        },
    }
