"""The same three calls, written as each tool logs them, among the lines that must not count."""

import csv
import io
import json
from typing import NamedTuple

from cachemeter.times import format_time, parse_time

START = parse_time("2026-12-14T09:00:00Z")
CLAUDE = "claude-sonnet-4-6"
SYSTEM = "SECRET rules.\n" * 600


class Counts(NamedTuple):
    number: int
    uncached: int
    write: int
    read: int

    @property
    def prompt(self):
        return self.uncached + self.write + self.read

    @property
    def at(self):
        return START + 60 * self.number

    @property
    def time(self):
        return format_time(self.at)

    @property
    def anthropic(self):
        return {
            "input_tokens": self.uncached,
            "cache_creation_input_tokens": self.write,
            "cache_read_input_tokens": self.read,
        }

    @property
    def gemini(self):
        return {"promptTokenCount": self.prompt, "cachedContentTokenCount": self.read}


CALLS = [Counts(0, 11, 20_000, 0), Counts(1, 12, 300, 20_000), Counts(2, 13, 400, 20_300)]
WITH_WRITES = 3, 36, 20_700, 40_300
WITHOUT_WRITES = 3, 20_736, 0, 40_300


def request(system=SYSTEM):
    marked = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
    return {"model": CLAUDE, "max_tokens": 9, "system": marked, "messages": [{"role": "user", "content": "SECRET?"}]}


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


def spend_row(call, old=False, **more):
    cache = {"cache_creation_input_tokens": call.write, "cache_read_input_tokens": call.read}
    usage = {"additional_usage_values": cache} if old else {"usage_object": cache | {"prompt_tokens": call.prompt}}
    return {
        "request_id": f"req-{call.number}",
        "call_type": "acompletion",
        "startTime": call.time,
        "model": CLAUDE,
        "model_group": "helpdesk",
        "prompt_tokens": call.prompt,
        "metadata": usage,
        "cache_hit": "None",
        "request_tags": ["User-Agent: curl"],
        "status": "success",
        **more,
    }


def spend_log(old=False):
    replayed = spend_row(CALLS[0], old, request_id="req-0_cache_hit1", cache_hit="True")
    failed = spend_row(CALLS[0], old, request_id="req-9", status="failure", metadata={})
    return [*(spend_row(call, old) for call in CALLS), replayed, failed]


def bedrock_entry(call, output=None, **sent):
    counts = {"inputTokenCount": call.uncached, "cacheReadInputTokenCount": call.read}
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": call.time,
        "requestId": f"req-{call.number}",
        "identity": {"arn": "arn:aws:sts::1:assumed-role/billing/session"},
        "modelId": f"arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.{CLAUDE}",
        "input": counts | {"cacheWriteInputTokenCount": call.write} | sent,
        "output": output or {"outputBodyJson": {"stopReason": "end_turn"}},
    }


def bedrock_log():
    older = bedrock_entry(CALLS[2], {"outputBodyJson": [{"message": {"usage": CALLS[2].anthropic}}, {"type": "ping"}]})
    older["input"] = {"inputTokenCount": CALLS[2].uncached}
    throttled = {"schemaType": "ModelInvocationLog", "timestamp": CALLS[0].time, "errorCode": "ThrottlingException"}
    return [bedrock_entry(CALLS[0]), bedrock_entry(CALLS[1], {"outputBodyS3Path": "s3://gone"}), older, throttled]


def vertex_log(spell=lambda reply: reply):
    return [
        {
            "logging_time": call.time.replace("T", " ").replace("Z", ".5 UTC"),
            "request_id": str(call.number),
            "model": "publishers/google/models/gemini-2.5-pro",
            "full_response": spell({"usageMetadata": call.gemini}),
        }
        for call in CALLS
    ]


def anthropic_batch():
    def reply(call):
        return {"type": "succeeded", "message": {"id": f"msg-{call.number}", "model": CLAUDE, "usage": call.anthropic}}

    results = [*map(reply, CALLS), {"type": "errored", "error": {}}, {"type": "expired"}]
    return [{"custom_id": str(n), "result": result} for n, result in enumerate(results)]


def openai_batch():
    def line(call):
        usage = {"prompt_tokens": call.prompt, "prompt_tokens_details": {"cached_tokens": call.read}}
        if call.number == 2:
            usage = {"input_tokens": call.prompt, "input_tokens_details": {"cached_tokens": call.read}}
        body = {"id": f"c-{call.number}", "created": call.at, "model": "gpt-4.1", "service_tier": "default"}
        return {"custom_id": "x", "response": {"status_code": 200, "body": body | {"usage": usage}}, "error": None}

    rejected = {"custom_id": "y", "response": {"status_code": 400, "body": {"error": {"message": "no"}}}, "error": None}
    return [*map(line, CALLS), rejected, {"custom_id": "z", "response": None, "error": {"code": "batch_expired"}}]


def span_export(call, name="a", scope="app", **attributes):
    attributes = {
        "gen_ai.request.model": CLAUDE,
        "gen_ai.response.id": f"msg-{call.number}",
        "gen_ai.usage.input_tokens": call.prompt,
        "gen_ai.usage.cache_read.input_tokens": call.read,
        "gen_ai.usage.cache_creation.input_tokens": call.write,
        **attributes,
    }
    span = {
        "traceId": f"{call.number + 1:032x}",
        "spanId": name * 16,
        "startTimeUnixNano": str(int(call.at) * 10**9),
        "endTimeUnixNano": str(int(call.at + 2) * 10**9),
        "attributes": [
            {"key": key, "value": {"intValue": str(value)} if type(value) is int else {"stringValue": value}}
            for key, value in attributes.items()
        ],
    }
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "helpdesk"}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": [span]}]}]}


def otlp_file():
    return [*map(span_export, CALLS), {"resourceMetrics": []}, span_export(CALLS[0], "b", "anthropic")]


def langfuse(details="usageDetails", start="startTime", model="model"):
    def generation(call):
        cache = {"input_cached_tokens": call.read, "cache_creation_input_tokens": call.write}
        sent = call.prompt if call.number == 1 else call.uncached  # one sender leaves the cache inside the input
        usage = {"input": sent, "output": 50, "total": call.prompt + 50, **cache}
        return {"id": f"o{call.number}", "type": "GENERATION", start: call.time, model: CLAUDE, details: usage}

    return [generation(CALLS[0]) | {"id": "parent", "type": "AGENT"}, *map(generation, CALLS)]


def langsmith():
    def run(call, run_type):
        details = {"cache_read": call.read, "cache_creation": call.write}
        message = {"kwargs": {"usage_metadata": {"input_tokens": call.prompt, "input_token_details": details}}}
        return {
            "id": f"{run_type}-{call.number}",
            "run_type": run_type,
            "start_time": call.time.removesuffix("Z"),
            "prompt_tokens": call.prompt,
            "prompt_token_details": None if call.number == 1 else details,
            "extra": {"metadata": {"ls_model_name": CLAUDE}},
            "outputs": {"generations": [[{"message": message}]]} if call.number == 1 else None,
        }

    estimated = run(CALLS[0], "llm") | {"id": "failed", "status": "error", "prompt_token_details": None}
    return [*(run(call, run_type) for call in CALLS for run_type in ("chain", "llm")), estimated]


def helicone_row(call, **more):
    return {
        "request_id": f"h-{call.number}",
        "request_created_at": call.time,
        "request_model": CLAUDE,
        "response_status": 200,
        "prompt_tokens": call.uncached,
        "total_tokens": call.uncached,
        "prompt_cache_write_tokens": call.write,
        "prompt_cache_read_tokens": call.read,
        "cache_reference_id": "00000000-0000-0000-0000-000000000000",
        **more,
    }


def helicone():
    replayed = helicone_row(CALLS[0], request_id="h-8", cache_reference_id="4e1d")
    streamed = helicone_row(CALLS[2], response_body={"usage": {"input_tokens": CALLS[2].uncached}})
    return [
        *map(helicone_row, CALLS[:2]),
        streamed,
        replayed,
        helicone_row(CALLS[0], request_id="h-9", response_status=529),
    ]


def openrouter(model="google/gemini-2.5-flash"):
    return [
        {
            "generation_id": f"gen-{call.number}",
            "created_at": call.time.replace("T", " ").removesuffix("Z"),
            "cost_cache": -0.01,
            "tokens_prompt": call.prompt,
            "tokens_cached": call.read,
            "model_permaslug": model,
            "app_name": "Shop",
        }
        for call in CALLS
    ]


def codex(session="s1", calls=CALLS, later=0):
    def line(kind, at=START, **payload):
        return {"timestamp": format_time(at + later), "type": kind, "payload": payload}

    lines = [
        line("session_meta", id=session, cwd="/home/me/shop"),
        line("turn_context", model="gpt-5.6-sol"),
        line("event_msg", type="token_count", info=None),
    ]
    for call in calls:
        last = {"input_tokens": call.prompt, "cached_input_tokens": call.read, "cache_write_input_tokens": call.write}
        running = {"input_tokens": sum(earlier.prompt for earlier in calls[: call.number + 1])}
        info = {"total_token_usage": running, "last_token_usage": last}
        lines += [line("event_msg", call.at + n, type="token_count", info=info, rate_limits=n) for n in (0, 1)]
    return lines


def gemini_messages():
    return [
        {
            "id": f"g{call.number}",
            "type": "gemini",
            "timestamp": call.time,
            "model": "gemini-2.5-pro",
            "tokens": {"input": call.prompt, "cached": call.read},
        }
        for call in CALLS
    ]


def gemini_lines():
    first, second, third = gemini_messages()
    header, user = {"sessionId": "s", "projectHash": "ab"}, {"id": "u", "type": "user", "content": "SECRET"}
    updates = [{"$set": {"lastUpdated": START}}, {"$set": {"messages": [first, third]}}, {"$rewindTo": "u"}]
    return [header, user, first | {"tokens": None}, first, second, second, *updates]


def qwen_code():
    def line(call, kind, **more):
        common = {"uuid": f"{kind}{call.number}", "sessionId": "q", "timestamp": call.time, "cwd": "C:\\code\\shop"}
        return common | {"type": kind, "message": {"parts": []}, **more}

    replies = [line(call, "assistant", model="qwen3-coder-plus", usageMetadata=call.gemini) for call in CALLS]
    return [line(CALLS[0], "user"), *replies, line(CALLS[0], "system", systemPayload={"input_token_count": 5})]


def opencode_step(call):
    tokens = {"input": call.uncached, "cache": {"read": call.read, "write": call.write}}
    return {"id": f"prt_{call.number}", "type": "step-finish", "tokens": tokens}


def opencode_export():
    def message(calls):
        steps = [opencode_step(call) for call in calls]
        info = {"id": f"msg_{calls[0].number}", "role": "assistant", "modelID": CLAUDE, "tokens": steps[-1]["tokens"]}
        return {"info": info | {"time": {"created": calls[0].at * 1000}}, "parts": steps}

    messages = [{"info": {"role": "user"}, "parts": []}, message(CALLS[:2]), message(CALLS[2:]) | {"parts": []}]
    return {"info": {"directory": "/home/me/shop"}, "messages": messages}


def opencode_run():
    steps = [{"type": "step_finish", "timestamp": call.at * 1000, "part": opencode_step(call)} for call in CALLS]
    return [{"type": "step_start", "part": {}}, *steps, {"type": "error", "sessionID": "s"}]


def pi(with_ids=True):
    def line(call):
        usage = {"input": call.uncached, "cacheRead": call.read, "cacheWrite": call.write, "cost": {"cacheRead": 0.5}}
        message = {"role": "assistant", "model": CLAUDE, "usage": usage, "timestamp": call.at * 1000}
        return {"type": "message", "message": message} | ({"id": f"e{call.number}"} if with_ids else {})

    user = {"type": "message", "message": {"role": "user", "content": "SECRET"}}
    compaction = {"type": "compaction", "summary": "SECRET", "tokensBefore": 9}
    header = {"type": "session", "id": "p", "cwd": "/home/me/shop"}
    return [header, {"type": "model_change"}, user, *map(line, CALLS), line(Counts(3, 0, 0, 0)), compaction]


def console_row(call, **more):
    return {
        "usage_date_utc": call.time[:10],
        "model_version": CLAUDE,
        "api_key": "prod",
        "usage_input_tokens_no_cache": call.uncached,
        "usage_input_tokens_cache_write_5m": call.write,
        "usage_input_tokens_cache_write_1h": 0,
        "usage_input_tokens_cache_read": call.read,
        **more,
    }


def admin_pages():
    def bucket(call):
        writes = {"cache_creation": {"ephemeral_5m_input_tokens": call.write}}
        writes = {"cache_creation_5m_input_tokens": call.write} if call.number == 1 else writes
        result = {"uncached_input_tokens": call.uncached, "cache_read_input_tokens": call.read, "model": CLAUDE}
        return {"starting_at": call.time, "ending_at": format_time(call.at + 60), "results": [result | writes]}

    empty = {"starting_at": format_time(START - 60), "results": []}
    return [{"data": [empty, bucket(call)], "has_more": call != CALLS[-1]} for call in CALLS]


def openai_result(call, **more):
    counts = {"input_tokens": call.prompt, "input_cached_tokens": call.read, "input_cache_write_tokens": call.write}
    return {key: float(n) for key, n in counts.items()} | {"num_model_requests": 1.0, "model": "gpt-5.6-sol", **more}


def openai_rows():
    rows = [{"start_time": int(call.at), "end_time": int(call.at) + 60, **openai_result(call)} for call in CALLS]
    return [*rows, {"start_time": int(START) + 180, "end_time": int(START) + 240}]


def cursor():
    def row(call):
        counts = {"Input (w/ Cache Write)": call.write, "Input (w/o Cache Write)": call.uncached}
        return {"Date": call.time, "Kind": "Included", "Model": "auto", **counts, "Cache Read": call.read}

    return [*map(row, CALLS), {"Date": CALLS[0].time, "Kind": "Errored, No Charge", "Model": "auto"}]


_UNCOUNTED = None, *WITH_WRITES[1:]

# By file name: the records, the text or the one document, and the calls and tokens that they hold.
LOGS = {
    "spend.json": (json.dumps(spend_log(), indent=1), WITH_WRITES),
    "spend-old.jsonl": (spend_log(old=True), WITH_WRITES),
    "spend-page.json": ({"data": spend_log(), "total": 5, "page": 1}, WITH_WRITES),
    "spend.csv": (as_csv(spend_log()), WITH_WRITES),
    "bedrock.json": (bedrock_log(), WITH_WRITES),
    "vertex.jsonl": (vertex_log(), WITHOUT_WRITES),
    "vertex-text.jsonl": (vertex_log(json.dumps), WITHOUT_WRITES),
    "vertex.csv": (as_csv(vertex_log(lambda reply: [{"candidates": []}, reply])), WITHOUT_WRITES),
    "anthropic-batch.jsonl": (anthropic_batch(), WITH_WRITES),
    "openai-batch.jsonl": (openai_batch(), WITHOUT_WRITES),
    "spans.jsonl": (otlp_file(), WITH_WRITES),
    "spans.json": ("\n".join(json.dumps(export, indent=2) for export in otlp_file()), WITH_WRITES),
    "langfuse.json": ({"data": langfuse(), "meta": {}}, WITH_WRITES),
    "langfuse-blob.jsonl": (langfuse("usage_details", "start_time", "provided_model_name"), WITH_WRITES),
    "langfuse-blob.csv": (as_csv(langfuse("usage_details", "start_time", "provided_model_name")), WITH_WRITES),
    "langsmith.jsonl": (langsmith(), WITH_WRITES),
    "langsmith.csv": (as_csv(langsmith()), WITH_WRITES),
    "helicone.json": ({"data": helicone(), "error": None}, WITH_WRITES),
    "helicone.csv": (as_csv(helicone()), WITH_WRITES),
    "openrouter.csv": (as_csv(openrouter()), WITHOUT_WRITES),
    "codex.jsonl": (codex(), WITH_WRITES),
    "gemini.json": ({"sessionId": "s", "projectHash": "ab", "messages": gemini_messages()}, WITHOUT_WRITES),
    "gemini.jsonl": (gemini_lines(), WITHOUT_WRITES),
    "qwen.jsonl": (qwen_code(), WITHOUT_WRITES),
    "opencode.json": (opencode_export(), WITH_WRITES),
    "opencode.jsonl": (opencode_run(), WITH_WRITES),
    "pi.jsonl": (pi(), WITH_WRITES),
    "pi-old.jsonl": (pi(with_ids=False), WITH_WRITES),
}
TOTALS = {
    "console.csv": (as_csv([console_row(call) for call in CALLS]), _UNCOUNTED),
    "admin.jsonl": (admin_pages(), _UNCOUNTED),
    "openai.csv": (as_csv(openai_rows()), WITH_WRITES),
    "openai.json": ({"data": [{"start_time": c.at, "results": [openai_result(c)]} for c in CALLS]}, WITH_WRITES),
    "cursor.csv": (as_csv(cursor()), _UNCOUNTED),
}
