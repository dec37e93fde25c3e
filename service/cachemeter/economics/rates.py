"""What a call's tokens cost, relative to plain input."""

from typing import NamedTuple

from msgspec import Struct

from cachemeter.economics.caches import CacheRules, rules_for
from cachemeter.times import HOUR

WRITES_SEEN = "seen"  # the call wrote; noted only for a model that the catalogue lacks
WRITES_HIDDEN = "hidden"  # the call's source cannot show writes
LIFETIME_HIDDEN = "lifetime hidden"  # the call wrote, and nothing shows for how long


class Tariff(NamedTuple):
    """The facts about a call that, with its day, select its rates."""

    model: str
    provider: str
    tier: str
    geo: str
    ttl: int  # the lifetime of writes that are not marked 1h or 12h; 0 for the model's shortest
    context: int  # the highest long-context threshold that the prompt is above, or 0
    time_of_day: int  # a second of the UTC day that has the same off-peak prices as the call's own
    writes: str = ""


class Rates:
    """What a tariff costs on some day. `Prices` gives equal rates as one object, so they key a dict by identity."""

    def __init__(
        self,
        model: str,
        usd_per_mtok: float | None,
        read: float,
        writes: dict[int, float],
        ttl: int,
        automatic: bool = False,
        assumed: bool = False,
        writes_hidden: bool = False,
        lifetime_hidden: bool = False,
        cache: CacheRules | None = None,
    ) -> None:
        self.model = model
        self.price = None if usd_per_mtok is None else usd_per_mtok / 1e6  # dollars a token
        self.read = read
        self.writes = dict(sorted(writes.items()))  # the multiplier of each lifetime on offer
        self.ttl = ttl
        self.write = self.write_for(ttl)
        self.write_1h = self.write_for(HOUR)
        self.write_12h = self.write_for(12 * HOUR)
        self.automatic = automatic  # every token is offered to the cache, for free
        self.assumed = assumed
        self.cache = cache or rules_for(model)
        self.writes_hidden = writes_hidden  # writes cost extra, and may be among the uncached tokens
        self.lifetime_hidden = lifetime_hidden  # writes are priced as the shortest, and may have been for an hour

    def write_for(self, ttl: float) -> float:
        """The multiplier of the shortest lifetime on offer that lasts `ttl`."""
        return next((w for lifetime, w in self.writes.items() if lifetime >= ttl), max(self.writes.values()))

    def missed(self, uncached: int, write: int) -> int:
        """The tokens that were offered to the cache and not found there."""
        return write + uncached if self.automatic else write

    def premium(self, write: float, write_1h: float, write_12h: float) -> float:
        """What these writes cost above plain input, in tokens."""
        return (
            (self.write - 1) * (write - write_1h - write_12h)
            + (self.write_1h - 1) * write_1h
            + (self.write_12h - 1) * write_12h
        )


class PricedCall(Struct, gc=False):
    """A stored call with its rates. The other fields are those of `Call`."""

    rates: Rates
    at: float
    uncached: int
    write: int
    write_1h: int
    write_12h: int
    read: int
    timed: bool = True
    session: int | None = None  # a hash
    release: str | None = None
    region: str | None = None
    ttft_ms: int | None = None
    prefix: bytes | None = None
    miss_reason: str | None = None
    account: int | None = None  # a hash

    @property
    def prompt(self) -> int:
        return self.uncached + self.write + self.read

    @property
    def missed(self) -> int:
        return self.rates.missed(self.uncached, self.write)

    @property
    def offered(self) -> int:
        """The tokens that the cache read or missed."""
        return self.read + self.write + self.uncached * self.rates.automatic


def break_even_hit_rate(premium: float, saving: float) -> float | None:
    """Where what a missed token costs extra balances what a read token saves."""
    return premium / (premium + saving) if premium + saving else None
