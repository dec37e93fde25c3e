"""boto3's `bedrock-runtime` client is metered through two of botocore's events, before and after each call."""

import inspect
import io
import json
import weakref
from collections.abc import Iterator, Mapping
from copy import copy
from importlib import import_module
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall, parsed
from cachemeter_client._sdks.copies import original_of, sharing_copy

_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")


def is_client(client: Any) -> bool:
    """aiobotocore's clients look the same, but their bodies must be awaited."""
    return hasattr(type(client), "invoke_model") and not inspect.iscoroutinefunction(client.close)


def metered_copy(client: Any, hooks: Hooks) -> Any:
    client = original_of(client)
    meta = copy(client.meta)
    meta.events = _MeteredEvents(client.meta.events, hooks)
    return sharing_copy(client, meta=meta)


def tag_call(call: WatchedCall, model_id: str | None, headers: Mapping[str, str]) -> None:
    """The model's id in the request selects the price, unless it is a profile that hides the model."""
    hides_model = "application-inference-profile" in str(model_id)
    call.add_tags(model=None if hides_model else model_id, service_tier=headers.get("x-amzn-bedrock-service-tier"))


class _MeteredEvents:
    """The client's own emitter, with the meter as one more listener. Registering would meter the original too."""

    def __init__(self, events: Any, hooks: Hooks) -> None:
        self._events = events
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._events, name)

    def emit(self, event_name: str, **event: Any) -> Any:
        answers = self._events.emit(event_name, **event)
        match event_name.split("."):
            case ["before-parameter-build", _, operation] if operation in _OPERATIONS:
                if _may_hold_messages(event["params"].get("body")):
                    call = WatchedCall(None, event["params"], self._hooks)
                    event["context"]["cachemeter"] = (call, event["params"].get("modelId"))
            case ["after-call", _, operation] if "cachemeter" in event["context"]:
                call, model_id = event["context"].pop("cachemeter")
                if event["http_response"].status_code < 300:
                    _watch(call, operation, model_id, event["parsed"])
        return answers


def _may_hold_messages(body: object) -> bool:
    """InvokeModel also serves embeddings and images, which use no cache."""
    if isinstance(body, str):
        return '"messages"' in body
    return b'"messages"' in body if isinstance(body, bytes | bytearray) else True


def _watch(call: WatchedCall, operation: str, model_id: str | None, reply: dict[str, Any]) -> None:
    metadata = reply.get("ResponseMetadata", {})
    tag_call(call, model_id, metadata.get("HTTPHeaders", {}))
    call.add_tags(id=metadata.get("RequestId"))
    if operation == "Converse":
        call.see_reply(reply)
    elif operation == "InvokeModel":  # the body can be read only once, so the app gets a new one
        body = reply["body"].read()
        reply["body"] = import_module("botocore.response").StreamingBody(io.BytesIO(body), len(body))
        call.see_reply(parsed(body))
    else:
        field = "stream" if operation == "ConverseStream" else "body"
        reply[field] = _WatchedStream(reply[field], call)


class _WatchedStream:
    """Stands in for botocore's `EventStream`. As there, a second loop goes on where the first one stopped."""

    def __init__(self, stream: Any, call: WatchedCall) -> None:
        self._stream = stream
        self._call = call
        weakref.finalize(self, call.end)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        try:
            for event in self._stream:
                model_event = event.get("chunk", {}).get("bytes", b"").decode(errors="replace")
                self._call.see_event(model_event or json.dumps(event, default=str))
                yield event
        except Exception:
            self._call.end()
            raise
        self._call.end()

    def close(self) -> None:
        self._call.end()
        self._stream.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
