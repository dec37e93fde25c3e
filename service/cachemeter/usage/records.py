"""A record (a provider's reply or its usage, plus a route) becomes a `Call`. Every way in ends here."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from cachemeter.times import DAY, HOUR, MINUTE, ceil, format_duration, parse_duration, parse_time
from cachemeter.usage import litellm, prefix
from cachemeter.usage.call import NO_MODEL, SHORTEST, Batch, Call, Note, Refused
from cachemeter.usage.counts import read_counts
from cachemeter.usage.paths import Json, dig, finder, narrow, roots

MAX_NAME = 200
MAX_ID = 512
MAX_WARNINGS = 100

# Where whole replies keep each field. The record's own field comes first, so it wins.
_USAGE = (
    "metadata.usage_object | providerMetadata.anthropic.usage | usage | usageMetadata | usage_metadata"
    " | message.usage | response.usage | metadata.usage"
)
_MODEL = (
    "model | modelVersion | model_version | model_name | response_metadata.model_name"
    " | response_metadata.model | response.modelId | response.model | message.model"
)
_ID = (
    "id | responseId | response_id | provider_response_id | response_metadata.id | response.id"
    " | message.id | ResponseMetadata.RequestId"
)
_TIME = "timestamp | created | created_at | createTime | create_time | response.timestamp | response.created_at"
_PROVIDER = "provider | provider_name | response_metadata.model_provider"
_TIER = "service_tier | response_metadata.service_tier | response.service_tier"
_TTL = "cache_ttl | prompt_cache_options.ttl | response.prompt_cache_options.ttl"
_MISS_REASON = (
    "diagnostics.cache_miss_reason.type | message.diagnostics.cache_miss_reason.type"
    " | prompt_cache_diagnostics.reason | response.prompt_cache_diagnostics.reason"
)
_EVIDENCE = "session | release | region | ttft_ms | prefix"
_HINTS = "format | providerMetadata | request_timestamp"
_KEYS = litellm.MARKERS | roots(_USAGE, _MODEL, _ID, _TIME, _PROVIDER, _TIER, _TTL, _MISS_REASON, _EVIDENCE, _HINTS)

_PRICE_KEYS = frozenset({"service_tier", "serviceTier", "speed", "inference_geo", "is_byok", "cost_details"})
_JOINERS = re.compile("[\u200c\u200d\xa0\u3000]")  # not "printable", yet emoji and many scripts need them
_TIERS = ("batch", "flex", "priority", "fast", "ultrafast")


def read_records(records: Iterable[Any], route: str | None, now: float, max_age: float = math.inf) -> Batch:
    """Read each record on its own, so that a bad one costs no other. `route` serves those without one."""
    batch = Batch()
    warnings: list[str] = []
    for index, record in enumerate(records):
        try:
            call = read_record(record, route, warnings)
            if call is None:
                batch.skipped += 1
            else:
                call.index = index
                if not call.timed:
                    call.at = now + index * 1e-5  # keeps the order of the request
                elif call.at > now + HOUR:
                    raise Refused("timestamp is more than an hour ahead; check the sender's clock and zone")
                elif call.at > now:
                    call.at = now
                elif call.at < now - max_age:
                    raise Refused(
                        f"timestamp is too old: keep_calls is {format_duration(max_age)}; raise it to go back further"
                    )
                batch.calls.append(call)
        except Refused as refusal:
            batch.rejected.append(Note(index, str(refusal)))
        if warnings:
            if len(batch.warnings) < MAX_WARNINGS:
                batch.warnings += [Note(index, warning) for warning in warnings]
            warnings.clear()
    return batch


class _Layout:
    """Where the records that have one set of keys keep each field."""

    def __init__(self, keys: frozenset[str]) -> None:
        self.is_litellm = litellm.is_entry(keys)
        self.usage = narrow(_USAGE, keys)
        self.model = finder(_MODEL, keys)
        self.id = finder(_ID, keys)
        self.time = finder(_TIME, keys)
        self.provider = finder(_PROVIDER, keys)
        self.tier = finder(_TIER, keys)
        self.ttl = finder(_TTL, keys)
        self.miss_reason = finder(_MISS_REASON, keys)
        self.has_hints = bool(roots(_PROVIDER, _TIER, _TTL, _HINTS) & keys)
        self.has_evidence = bool(roots(_EVIDENCE, _MISS_REASON) & keys)


_layout = lru_cache(maxsize=1024)(_Layout)


def read_record(record: Any, route: str | None, warnings: list[str]) -> Call | None:
    """None is a record that rightly counts nothing. A call without a time has `timed` False and `at` 0."""
    if type(record) is not dict:
        raise record if isinstance(record, Refused) else Refused("a record must be a JSON object")
    layout = _layout(_KEYS.intersection(record))
    if layout.is_litellm:
        plain = litellm.as_record(record, route)
        return None if plain is None else read_record(plain, route, warnings)

    own_route = record.get("route")
    route = read_name(route if own_route is None else own_route, "route")
    model = layout.model(record)
    model = "" if model is None or model == "" else read_name(model, "model")
    provider = _provider(record, layout) if layout.has_hints else ""

    for path in layout.usage:
        if (usage := dig(record, path)) is not None:
            if type(usage) is not dict:
                raise Refused(f"{'.'.join(path)} must be an object of token counts")
            break
    else:
        usage = record
    uncached, write, write_1h, write_12h, read, split = read_counts(
        usage, record.get("format"), provider or model, warnings
    )

    call_id = layout.id(record)
    if type(call_id) is not str or len(call_id) > MAX_ID or not call_id.isprintable():
        call_id = _odd_id(call_id)
    elif "response_metadata" in record and call_id.startswith(("lc_run-", "run-")):
        call_id = _odd_id(dig(record, ["response_metadata", "id"])) or call_id  # that was LangChain's own

    at = _time(sent) if (sent := layout.time(record)) else 0
    call = Call(route, at, uncached, write, write_1h, write_12h, read, model or NO_MODEL, call_id or None, at > 0)
    if layout.has_hints or not _PRICE_KEYS.isdisjoint(usage):
        _add_hints(call, record, usage, layout, provider)
    if split:
        call.ttl = SHORTEST
    if layout.has_evidence:
        _add_evidence(call, record, layout, warnings)
    return call


def read_name(value: object, field: str) -> str:
    name = value.strip() if type(value) is str else ""
    if 0 < len(name) <= MAX_NAME and (name.isprintable() or _JOINERS.sub("", name).isprintable()):
        return name
    if value is None:
        raise Refused(f"{field} is missing: put it in the record, or add ?{field}=NAME to the URL")
    raise Refused(f"{field} must be printable text of 1 to {MAX_NAME} characters")


def _odd_id(value: object) -> str | None:
    if value is None:
        return None
    text = str(value) if type(value) is str or type(value) is int else "\0"
    if len(text) <= MAX_ID and text.isprintable():
        return text
    raise Refused(f"id must be printable text of at most {MAX_ID} characters")


def _time(value: object) -> float:
    try:
        return parse_time(value)
    except ValueError as error:
        raise Refused(f"timestamp {error}") from None


def _provider(record: Json, layout: _Layout) -> str:
    provider = layout.provider(record)
    if provider is None or provider == "":
        metadata = record.get("providerMetadata")  # Vercel keys it by provider
        return next(iter(metadata), "")[:MAX_NAME] if type(metadata) is dict else ""
    return read_name(provider, "provider")


def _add_hints(call: Call, record: Json, usage: Json, layout: _Layout, provider: str) -> None:
    # OpenRouter's `provider` names the upstream, but the prices are its own.
    call.provider = "openrouter" if "is_byok" in usage or "cost_details" in usage else provider
    for tier in (
        usage.get("speed"),
        usage.get("service_tier"),
        usage.get("serviceTier"),
        layout.tier(record),
    ):
        if type(tier) is str and tier.lower() in _TIERS:
            call.tier = tier.lower()
            break
    if usage.get("inference_geo") == "us":
        call.geo = "us"
    if (ttl := layout.ttl(record)) is not None and ttl != "":
        call.ttl = _lifetime(str(ttl)[:40])
    # pydantic-ai's `timestamp` is that of the reply.
    if (started := record.get("request_timestamp")) and 0 < call.at - _time(started) < 15 * MINUTE:
        call.at = _time(started)


@lru_cache(maxsize=256)
def _lifetime(text: str) -> int:
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= DAY:
        raise Refused("cache_ttl must be a lifetime of at most 24h, such as 5m or 1h")
    return ceil(seconds, MINUTE)


def _add_evidence(call: Call, record: Json, layout: _Layout, warnings: list[str]) -> None:
    """A bad diagnosis field is dropped with a warning: the counts matter more."""
    for field in ("session", "release", "region"):
        if (value := record.get(field)) is not None and value != "":
            try:
                setattr(call, field, read_name(str(value) if type(value) is int else value, field))
            except Refused as refusal:
                warnings.append(f"{refusal}, so it was dropped")
    if (ttft := record.get("ttft_ms")) is not None:
        try:
            if type(ttft) is bool or not 0 <= float(ttft) <= DAY * 1000:
                raise ValueError
            call.ttft_ms = round(float(ttft))
        except (ValueError, TypeError, OverflowError):
            warnings.append("ttft_ms must be a number of milliseconds, so it was dropped")
    if (blocks := record.get("prefix")) not in (None, []):
        try:
            call.prefix = prefix.pack(blocks)
        except ValueError:
            warnings.append(
                f"prefix must be a list of at most {prefix.MAX_BLOCKS} {{name, hash, bytes}}, so it was dropped"
            )
    reason = layout.miss_reason(record)
    if type(reason) is str and re.fullmatch(r"[a-z_]{1,30}_changed|context_compacted", reason):
        call.miss_reason = reason
