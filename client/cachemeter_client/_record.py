"""Turns a reply into a line for the service. Only what is listed here can leave the process.

Fields stay where the reply had them, for the service to interpret.
"""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from numbers import Number
from typing import Any
from uuid import UUID

Record = dict[str, Any]
Path = tuple[str, str]  # a key, and the key inside it if there is one
Keep = Callable[[Any], Any]  # the part of a value that may be sent, or None

# The only text in a usage block that is sent: each of these selects a price.
USAGE_WORDS = frozenset({"inference_geo", "modality", "model", "serviceTier", "service_tier", "speed", "ttl", "type"})
WORD = re.compile(r"[\w.:/@-]{1,100}")
NUMERAL = re.compile(r"[\d.,+-]{1,24}")
USAGE_KEY = re.compile(r"token|cache|^(iterations|raw|speed|inference_geo|is_byok)$", re.IGNORECASE)
MAX_LABEL = 512

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def encode_record(reply: object, tags: Mapping[str, object]) -> bytes:
    """One line of JSON, with an id and a time, so that a late or repeated send counts once and on time."""
    record = sendable(reply)
    if reply_id := _first_at(record, ID_PATHS):
        record["id"] = reply_id
    record.update(_own_fields(tags))
    if not record.get("id"):
        record["id"] = os.urandom(16).hex()
    if not _first_at(record, TIME_PATHS):
        record["timestamp"] = time.time()
    return _to_json(record).encode() + b"\n"


def sendable(reply: object) -> Record:
    """A copy of the allowed fields of a whole reply, a bare usage block or a flat record."""
    fields = _fields(reply)
    record = _reply(fields)
    if _first_at(record, USAGE_PATHS):
        return record
    return counts({key: value for key, value in fields.items() if USAGE_KEY.search(key)}) | record


def counts(usage: object) -> Record:
    """A copy of a usage block's numbers, whatever their keys, as providers keep adding new ones."""
    kept = {}
    for key, value in _fields(usage).items():
        if value is None:
            continue
        if type(value) is int or (value := _count(key, value)) is not None:
            kept[key] = value
    return kept


def _count(key: str, value: Any) -> Any:
    if isinstance(value, str):
        if (WORD if key in USAGE_WORDS else NUMERAL).fullmatch(value):
            return value
        return "?" if USAGE_KEY.search(key) else None  # a garbled count must be refused, not read as zero
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [kept for item in value if (kept := counts(item))]
    return counts(value) if _fields(value) else _number(value)


def _number(value: Any) -> float | None:
    """A Decimal, or one of NumPy's numbers."""
    return float(value) if isinstance(value, Number) else None  # type: ignore[arg-type]


def _label(value: object) -> object:
    if isinstance(value, str):
        return value[:MAX_LABEL]
    if isinstance(value, int | float) or value is None:
        return value
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, UUID) else _number(value)


def _fields(value: Any) -> Mapping[str, Any]:
    """The fields of a dict, a pydantic model (with those that its class does not know) or a dataclass."""
    if type(value) is dict:
        return value
    fields: Mapping[str, Any] = getattr(value, "__dict__", {})
    if extra := getattr(value, "__pydantic_extra__", None):
        return {**fields, **extra}
    return value if hasattr(type(value), "keys") else fields


def _only(*labels: str, **parts: Keep) -> Callable[[Any], Record]:
    allowed = dict.fromkeys(labels, _label) | parts

    def keep(value: object) -> Record:
        fields = _fields(value)
        return {
            key: kept
            for key, field in fields.items()
            if key in allowed and field is not None and (kept := allowed[key](field)) not in (None, {})
        }

    return keep


def _first_at(record: Record, paths: list[Path]) -> Any:
    for key, inner in paths:
        if key in record and (found := record[key].get(inner) if inner else record[key]):
            return found
    return None


def _prefix(blocks: object) -> list[Record] | None:
    return [_block(block) for block in blocks] if isinstance(blocks, list | tuple) else None


_block = _only("name", "hash", "bytes")

OWN_LABELS = ("route", "id", "model", "timestamp", "provider", "format", "cache_ttl")
DIAGNOSIS_LABELS = ("session", "release", "region", "ttft_ms")
_own_fields = _only(*OWN_LABELS, *DIAGNOSIS_LABELS, prefix=_prefix)

_CACHE_NOTES = {
    "prompt_cache_options": _only("ttl"),
    "prompt_cache_diagnostics": _only("type", "reason", "cache_missed_tokens", "comparison_reusable_tokens"),
    "diagnostics": _only(cache_miss_reason=_only("type", "cache_missed_input_tokens")),
}
_inner_reply = _only("id", "model", "modelId", "timestamp", "created_at", "service_tier", usage=counts, **_CACHE_NOTES)
_reply = _only(
    *OWN_LABELS,
    *DIAGNOSIS_LABELS,
    *("object", "type", "created", "created_at", "service_tier"),  # Anthropic, OpenAI
    *("modelVersion", "responseId", "createTime", "model_version", "response_id", "create_time"),  # Gemini
    *("model_name", "provider_name", "provider_response_id", "request_timestamp"),  # pydantic-ai
    *("call_type", "status", "cache_hit", "custom_llm_provider", "model_group", "startTime"),  # LiteLLM's log
    prefix=_prefix,
    usage=counts,
    usageMetadata=counts,
    usage_metadata=counts,
    message=_inner_reply,
    response=_inner_reply,
    metadata=_only(usage_object=counts, usage=counts),
    providerMetadata=_only(anthropic=_only(usage=counts)),
    response_metadata=_only("id", "model", "model_name", "model_provider", "service_tier"),
    ResponseMetadata=_only("RequestId"),
    **_CACHE_NOTES,
)


def _paths(spec: str) -> list[Path]:
    return [(key, inner) for key, _, inner in (path.partition(".") for path in spec.split())]


# Where replies keep things. The first that is set wins: LangChain's own `id` is made up.
USAGE_PATHS = _paths(
    "usage usageMetadata usage_metadata message.usage response.usage metadata.usage_object metadata.usage"
)
ID_PATHS = _paths(
    "response_metadata.id id responseId response_id provider_response_id ResponseMetadata.RequestId"
    " message.id response.id"
)
TIME_PATHS = _paths(
    "timestamp created created_at createTime create_time startTime response.timestamp response.created_at"
)
