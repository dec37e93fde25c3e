"""What is posted: 100 routes, nine hits in ten, and a random id on every call."""

import itertools
import json
import os
import random
import time

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

ID = "@" * 16
ROUTES = 100


def plain(draw, routes=ROUTES):
    hit, size = draw.random() < 0.9, draw.randrange(2000, 90_000)
    usage = {
        "input_tokens": draw.randrange(10, 900),
        "cache_creation_input_tokens": 0 if hit else size,
        "cache_read_input_tokens": size if hit else 0,
        "output_tokens": draw.randrange(900),
    }
    return {"route": f"route-{draw.randrange(routes)}", "id": ID, "model": "claude-sonnet-4-6", "usage": usage}


def openai_reply(draw):
    prompt = draw.randrange(2000, 90_000)
    return plain(draw) | {
        "object": "chat.completion",
        "created": int(time.time()),
        "model": "gpt-5.4-2026-03-05",
        "service_tier": "default",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "word " * 300}}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": 300,
            "total_tokens": prompt + 300,
            "prompt_tokens_details": {"cached_tokens": prompt // 128 * 128, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 40, "audio_tokens": 0},
        },
    }


def litellm_entry(draw):
    """About 15 kB, as a real one is."""
    reply = openai_reply(draw)
    return {
        "id": ID,
        "litellm_call_id": "call",
        "call_type": "acompletion",
        "status": "success",
        "model": reply["model"],
        "custom_llm_provider": "openai",
        "startTime": time.time(),
        "request_tags": [f"route:{reply.pop('route')}"],
        "metadata": {"usage_object": reply["usage"]},
        "response": reply | {"id": "chatcmpl"},
        "model_map_information": {f"input_cost_per_token_above_{n}k": n / 1e7 if n % 3 else None for n in range(270)},
    }


def long_prefix(draw):
    names = ["tools", "system[0]", *(f"messages[{n}].content[0]" for n in range(62))]
    blocks = [{"name": name, "hash": draw.randbytes(8).hex(), "bytes": draw.randrange(40, 9000)} for name in names]
    return plain(draw) | {"session": draw.randbytes(8).hex(), "release": "1.42.0", "ttft_ms": 900, "prefix": blocks}


def with_fresh_ids(templates):
    parts = itertools.cycle([template.replace(b"%", b"%%").replace(ID.encode(), b"%016x") for template in templates])
    count = templates[0].count(ID.encode())
    return lambda: next(parts) % tuple(memoryview(os.urandom(8 * count)).cast("Q"))


def records(make, size):
    draw = random.Random(size)
    batches = [[make(draw) for _ in range(size)] for _ in range(max(2000 // size, 2))]
    return with_fresh_ids([json.dumps(batch if size > 1 else batch[0]).encode() for batch in batches])


def spans(size):
    draw, export = random.Random(size), ExportTraceServiceRequest()
    resource = export.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = "benchmark"
    scope = resource.scope_spans.add()
    for _ in range(size):
        record, now = plain(draw), time.time_ns()
        usage = record["usage"]
        span = scope.spans.add(name="chat", trace_id=ID.encode(), span_id=b"@#@#@#@#", kind=3)
        span.start_time_unix_nano, span.end_time_unix_nano = now - 10**9, now
        for key, value in {
            "cachemeter.route": record["route"],
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "anthropic",
            "gen_ai.request.model": record["model"],
            "gen_ai.response.model": record["model"],
            "gen_ai.response.id": ID,
            "gen_ai.usage.input_tokens": sum(usage.values()) - usage["output_tokens"],
            "gen_ai.usage.output_tokens": usage["output_tokens"],
            "gen_ai.usage.cache_read.input_tokens": usage["cache_read_input_tokens"],
            "gen_ai.usage.cache_creation.input_tokens": usage["cache_creation_input_tokens"],
        }.items():
            setattr(span.attributes.add(key=key).value, "int_value" if type(value) is int else "string_value", value)
    next_body = with_fresh_ids([export.SerializeToString()])

    def with_span_ids():
        first, *rest = next_body().split(b"@#@#@#@#")
        return first + b"".join(draw.randbytes(8) + part for part in rest)

    return with_span_ids
