"""What every reader produces."""

from msgspec import Struct

OTHER = "__other__"  # the route, or model, of calls beyond `max_routes` or `max_models`
NO_MODEL = "unknown"

UNSTATED = 0  # a lifetime that the reply does not give
SHORTEST = -1  # the reply splits its writes by lifetime, so the rest have the model's shortest


class Refused(Exception):
    """A record that cannot be counted. The reason names the field and the cure, never a value."""


class Call(Struct, gc=False):
    """One LLM call. `uncached`, `write` and `read` are disjoint; the long-lived writes are part of `write`."""

    route: str
    at: float
    uncached: int
    write: int
    write_1h: int
    write_12h: int
    read: int
    model: str = NO_MODEL
    id: str | None = None
    timed: bool = True  # False where `at` is only the time of arrival
    index: int = 0  # its place in the request

    # What selects its rates.
    provider: str = ""
    tier: str = ""
    geo: str = ""
    ttl: int = UNSTATED
    writes_hidden: bool = False  # its source cannot show writes, so `uncached` may hold some

    # Evidence for diagnosis.
    session: str | None = None
    release: str | None = None
    region: str | None = None
    ttft_ms: int | None = None
    prefix: str | None = None  # see `prefix.pack`
    miss_reason: str | None = None
    account: str | None = None  # whose cache it used


class Note(Struct):
    """What the sender is told about one record."""

    index: int
    reason: str


class Batch(Struct):
    """What one request held."""

    calls: list[Call] = []
    rejected: list[Note] = []
    warnings: list[Note] = []
    skipped: int = 0  # records that rightly count nothing, such as a gateway's own cache hits
