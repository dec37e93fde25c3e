"""A record (a provider's reply or its usage, plus a route) becomes calls. Every way in ends here."""

import math
from collections.abc import Iterable
from typing import Any

from cachemeter.formats.replies import USAGE_FIELDS, first_at
from cachemeter.times import HOUR, format_duration
from cachemeter.usage import fields, litellm, sightings
from cachemeter.usage.call import NO_MODEL, Batch, Call, Caveat, Code, Note, Refused, Sighting
from cachemeter.usage.counts import reader_for
from cachemeter.usage.fields import CLOUD_IDS, RECORD_LAYOUTS
from cachemeter.usage.passes import with_passes
from cachemeter.usage.values import read_id, read_name

__all__ = ["read_calls", "read_name", "read_records"]

MAX_WARNINGS = 100


def read_records(records: Iterable[Any], route: str | None, now: float, max_age: float = math.inf) -> Batch:
    """Read each record on its own, so that a bad one costs no other. `route` serves those without one."""
    batch = Batch()
    warnings: list[Caveat] = []
    oldest = now - max_age
    for index, record in enumerate(records):
        try:
            calls = read_calls(record, route, warnings)
            for call in calls:
                call.index = index
                if not call.timed:
                    call.at = now + index * 1e-5  # keeps the order of the request
                elif not oldest <= call.at <= now:
                    call.at = _now_or_refuse(call.at, now, max_age)
                batch.calls.append(call)
            if not calls:
                batch.skipped += 1
        except Refused as refusal:
            batch.rejected.append(Note(index, str(refusal), refusal.code))
        if warnings:
            if len(batch.warnings) < MAX_WARNINGS:
                batch.warnings += [Note(index, caveat.reason, caveat.code) for caveat in dict.fromkeys(warnings)]
            warnings.clear()
    return batch


def _now_or_refuse(at: float, now: float, max_age: float) -> float:
    """For a time that is too old or ahead. One that is only a little ahead counts as now."""
    if at < now:
        reason = f"timestamp is too old: keep_calls is {format_duration(max_age)}; raise it to go back further"
        raise Refused(reason, Code.TOO_OLD)
    if at > now + HOUR:
        raise Refused("timestamp is more than an hour ahead; check the sender's clock and zone", Code.IN_THE_FUTURE)
    return now


def read_calls(record: Any, route: str | None, warnings: list[Caveat]) -> list[Call]:
    """The record's call, then any of its advisor's; none for a record that rightly counts nothing.

    A call without a time has `timed` False and `at` 0. A decoder may put a `Refused` or a `Caveat` in a record's place.
    """
    if type(record) is not dict:
        if isinstance(record, Caveat):
            warnings.append(record)
            return []
        raise record if isinstance(record, Refused) else Refused("a record must be a JSON object")
    layout = RECORD_LAYOUTS[tuple(record)]
    if layout.is_litellm:
        plain = litellm.as_record(record, route)
        return [] if plain is None else read_calls(plain, route, warnings)

    if (own_route := record.get("route")) is None and route is None:
        raise Refused("route is missing: put it in the record, or add ?route=NAME to the URL", Code.NO_ROUTE)
    route = read_name(route if own_route is None else own_route, "route")
    model = read_name(model, "model") if layout.model and (model := layout.model(record)) else NO_MODEL
    call_id = read_id(layout.id(record)) if layout.id else None
    at = fields.find_time(record, layout) if layout.time else 0
    call = Call(route, at, 0, 0, 0, 0, 0, model, call_id, at > 0)
    if layout.has_details:
        fields.add_details(call, record, layout, warnings)

    usage = record.get("usage") if layout.usage_is_plain else None
    if type(usage) is not dict:
        usage = fields.find_usage(record, layout)
    format_hint = record.get("format")
    reader = reader_for(usage, format_hint)
    reader.read(usage, call, warnings, bool(format_hint))
    if layout.has_fingerprint:
        fields.add_fingerprint(call, record, warnings)
    if (call_id := call.id) and call_id.startswith(CLOUD_IDS):
        fields.add_cloud(call, call_id)

    calls = [call]
    if reader.has_more_fields:
        fields.add_usage_fields(call, usage)
        if type(iterations := first_at(usage, USAGE_FIELDS["iterations"])) is list:
            calls = with_passes(call, iterations, reader.shape.name == "anthropic", warnings)
    if call.model == NO_MODEL and not call.provider:
        call.provider = reader.shape.provider
    if "sighting" in record and type(sighting := record["sighting"]) is Sighting:  # not JSON, so only spans have one
        calls[:1] = sightings.grouped(call, sighting)
    return calls
