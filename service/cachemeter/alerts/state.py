"""What one evaluation leaves for the next. It is stored as JSON, so new fields need defaults."""

from msgspec import Struct


class Dip(Struct):
    """A short fall of a route's hit rate, which may turn out to be a scheduled job."""

    start: float
    end: float
    release: str | None
    uncached: bool  # the calls that missed wrote nothing either


class RouteState(Struct, omit_defaults=True):
    unconfirmed: list[str] = []  # the rules that were about to fire or rise last time
    dips: list[Dip] = []
    # The routes that share its cache entries, and when that was last looked into.
    shared_with: list[str] = []
    shared_at: float = 0
    # Kept only for a route with a `max_silence`.
    last_arrival: float | None = None
    silent_for: float | None = None


class EvaluatorState(Struct):
    evaluated_at: float = 0
    evaluations: int = 0
    routes: dict[str, RouteState] = {}
