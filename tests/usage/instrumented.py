"""Makes calls through real instrumentation libraries, against a local stand-in for Anthropic, and prints their spans.

The libraries patch the SDK for the whole process, so this runs as a program of its own. It prints a JSON object with,
for each scenario, how many calls were made and an OTLP export (protobuf, in hex) of each span.
"""

import asyncio
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
from langchain_anthropic import ChatAnthropic
from openinference.instrumentation.anthropic import AnthropicInstrumentor as OpenInference
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor as OpenLLMetry
from opentelemetry.instrumentation.langchain import LangchainInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

MODEL = "claude-sonnet-4-6"
REQUEST = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "SECRET"}]}
PARALLEL = 4
COUNTS = {"input_tokens": 21, "output_tokens": 50, "cache_creation_input_tokens": 3000, "cache_read_input_tokens": 9000}
LIFETIMES = {"cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}}
COMPACTION = dict(zip(COUNTS, (100, 7, 500, 0), strict=True), type="compaction")


class StandIn(BaseHTTPRequestHandler):
    ids = itertools.count()
    barrier = threading.Barrier(1)  # holds parallel calls until all have arrived

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.barrier.wait(30)
        usage = COUNTS | LIFETIMES | {"service_tier": "priority"}
        if "compact" in self.path:
            usage["iterations"] = [COMPACTION, {"type": "message", **COUNTS, **LIFETIMES}]
        message = {"id": f"msg_{next(self.ids)}", "type": "message", "role": "assistant", "model": MODEL}
        message |= {"content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn", "usage": usage}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write((as_events(message) if request.get("stream") else json.dumps(message)).encode())

    def log_message(self, *_):
        pass


def as_events(message):
    delta = {key: value for key, value in message["usage"].items() if key in COUNTS or key == "iterations"}
    before_server_tools = message["usage"] | {"input_tokens": 7}
    events = [
        {"type": "message_start", "message": message | {"content": [], "usage": before_server_tools}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hi"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": delta},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


@contextmanager
def instrumented(*libraries):
    for library in libraries:
        library().instrument()
    yield
    for library in reversed(libraries):
        library().uninstrument()


def scenarios(url):
    """Yields the name of each after it has run, and how many calls it made."""
    client = anthropic.Anthropic(base_url=url, api_key="none")
    chat = ChatAnthropic(model=MODEL, base_url=url, api_key="none")

    def agent(path=""):
        provider = AnthropicProvider(base_url=url + path, api_key="none")
        return Agent(AnthropicModel(MODEL, provider=provider), name="helper")

    def stream():
        with client.messages.stream(**REQUEST) as events:
            events.get_final_message()

    def in_parallel(call):
        StandIn.barrier = threading.Barrier(PARALLEL)
        with trace.get_tracer("app").start_as_current_span("request") as parent, ThreadPoolExecutor(PARALLEL) as pool:
            list(pool.map(lambda _: in_span(parent, call), range(PARALLEL)))
        StandIn.barrier = threading.Barrier(1)

    def in_span(parent, call):
        with trace.use_span(parent):
            call()

    client.messages.create(**REQUEST)
    yield "the SDK alone", 1

    Agent.instrument_all()
    agent().run_sync("SECRET")
    yield "pydantic-ai", 1
    agent("/compact").run_sync("SECRET")
    yield "pydantic-ai, compacting", 1

    for name, library in (("OpenInference", OpenInference), ("OpenLLMetry", OpenLLMetry)):
        with instrumented(library):
            client.messages.create(**REQUEST)
            yield name, 1
            stream()
            yield f"{name}, streamed", 1
            stream()
            stream()
            yield f"{name}, twice in a row", 2
            list(client.messages.create(**REQUEST, stream=True))  # OpenLLMetry keeps the first event's input count
            yield f"{name}, streamed as events", 1
            with client.beta.messages.stream(**REQUEST) as events:  # OpenLLMetry's counts are all zero
                events.get_final_message()
            yield f"{name}, streamed in beta", 1
            in_parallel(stream)
            yield f"{name}, in parallel", PARALLEL

    with instrumented(LangchainInstrumentor):
        chat.invoke("SECRET")
        yield "LangChain", 1
        asyncio.run(chat.ainvoke("SECRET"))
        yield "LangChain, async", 1
        list(chat.stream("SECRET"))
        yield "LangChain, streamed", 1
        in_parallel(lambda: list(chat.stream("SECRET")))
        yield "LangChain, in parallel", PARALLEL

    with instrumented(OpenInference, OpenLLMetry):
        stream()
        yield "three libraries, streamed", 1
        in_parallel(stream)
        yield "three libraries, in parallel", PARALLEL
        agent().run_sync("SECRET")
        yield "pydantic-ai around three libraries", 1


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": "app"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    found = {}
    for name, calls in scenarios(f"http://127.0.0.1:{server.server_port}"):
        exports = [encode_spans([span]).SerializeToString().hex() for span in exporter.get_finished_spans()]
        found[name] = {"calls": calls, "exports": exports}
        exporter.clear()
    print(json.dumps(found))


if __name__ == "__main__":
    main()
