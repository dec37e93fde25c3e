"""What every reader produces."""

from enum import IntEnum, StrEnum

from msgspec import Struct

OTHER = "__other__"  # the route, or model, of calls beyond `max_routes` or `max_models`
NO_MODEL = "unknown"

UNSTATED = 0  # a lifetime that the reply does not give
SHORTEST = -1  # the reply splits its writes by lifetime, so the rest have the model's shortest


class Code(StrEnum):
    """Why a record was refused or warned about. Programs act on this; the reason is for people."""

    UNREADABLE = "unreadable"
    NO_ROUTE = "no_route"
    NO_INPUT_COUNT = "no_input_count"
    BAD_COUNT = "bad_count"
    UNKNOWN_CACHE_COUNT = "unknown_cache_count"
    AMBIGUOUS_COUNTS = "ambiguous_counts"
    BAD_FIELD = "bad_field"
    TOO_OLD = "too_old"
    IN_THE_FUTURE = "in_the_future"

    # Warnings: the call is counted.
    FIELD_DROPPED = "field_dropped"
    COUNTS_ADJUSTED = "counts_adjusted"
    WRITES_HIDDEN = "writes_hidden"
    OVER_LIMIT = "over_limit"


class Refused(Exception):
    """A record that cannot be counted. The reason names the field and the cure, never a value."""

    def __init__(self, reason: str, code: Code = Code.UNREADABLE) -> None:
        super().__init__(reason)
        self.code = code


class Caveat(Struct, frozen=True):
    """A warning about a record."""

    reason: str
    code: Code


class Stage(IntEnum):
    """What a group of spans has in common. A call goes through them in this order: see `sightings`."""

    SIZE = 0
    TRACE = 1
    RESPONSE = 2


class Sighting(Struct, array_like=True, gc=False):
    """The span that a call was read from, or a summary of several. Other spans may show the same call."""

    trace: str
    span: str
    parent: str
    scopes: tuple[str, ...]  # the instrumentation libraries that made it
    service: str
    start_ns: int
    end_ns: int
    has_response_id: bool  # the call's id is the provider's, not the span's
    route_rank: int  # how the route was found; lower is more specific
    compaction: int = 0  # the part of its input that compacted the history, which most libraries leave out
    takes_parents_route: bool = False  # its library names the route only on a span above it
    is_call: bool = True  # False for such a span above, which counts nothing
    stage: Stage = Stage.SIZE
    group: int = 0  # shared, at this stage, by all the spans that may show one call
    withdrawn: bool = False  # it takes back what an earlier stage passed on


class Call(Struct, gc=False, omit_defaults=True):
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
    index: int = 0  # its record's place in the request

    # What selects its rates.
    provider: str = ""
    tier: str = ""
    geo: str = ""
    ttl: int = UNSTATED
    writes_hidden: bool = False  # its source cannot show writes, so `uncached` may hold some
    lifetime_hidden: bool = False  # its source drops lifetimes, so an unstated one need not be the shortest
    billed_usd: float = 0  # what a gateway charged for its input, which shows the lifetime of its writes

    # Evidence for diagnosis.
    session: str | None = None
    release: str | None = None
    region: str | None = None
    ttft_ms: int | None = None
    prefix: bytes | None = None  # see `packing`
    miss_reason: str | None = None
    account: str | None = None  # whose cache it used

    sighting: Sighting | None = None  # a call that has one counts only through `sightings.merge`


class Note(Struct):
    """What the sender is told about one record."""

    index: int
    reason: str
    code: Code


class Batch(Struct):
    """What one request held."""

    calls: list[Call] = []
    rejected: list[Note] = []
    warnings: list[Note] = []
    skipped: int = 0  # records that rightly count nothing, such as a gateway's own cache hits
