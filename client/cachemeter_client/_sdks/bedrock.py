"""boto3's `bedrock-runtime` client has four methods that read a prompt."""

import io
import json
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client._events import Event

Reply = dict[str, Any]


def is_client(client: object) -> bool:
    return hasattr(type(client), "invoke_model")


def metered_copy(client: Any, hooks: Hooks) -> Any:
    # botocore's events would do, but they belong to the original too, and so could not tell two routes apart.
    sdk = type(client)
    metered = object.__new__(sdk)  # a botocore client has no `copy`
    vars(metered).update(vars(client))
    for name, watch in _WATCHERS.items():
        if hasattr(sdk, name):
            setattr(metered, name, _metered_method(getattr(sdk, name), client, watch, hooks))
    return metered


def tag_call(call: WatchedCall, model_id: str | None, headers: Mapping[str, str]) -> None:
    """The model's id in the request selects the price, unless it is a profile that hides the model."""
    hides_model = "application-inference-profile" in str(model_id)
    call.add_tags(model=None if hides_model else model_id, service_tier=headers.get("x-amzn-bedrock-service-tier"))


def _metered_method(
    method: Callable[..., Reply], client: Any, watch: Callable[[Reply, WatchedCall], None], hooks: Hooks
) -> Callable[..., Reply]:
    @wraps(method)
    def metered(*positional: Any, **request: Any) -> Reply:
        if "body" in request and not _may_hold_messages(request["body"]):
            return method(client, *positional, **request)
        call = WatchedCall(None, request, hooks)
        reply = method(client, *positional, **request)
        metadata = reply.get("ResponseMetadata", {})
        tag_call(call, request.get("modelId"), metadata.get("HTTPHeaders", {}))
        call.add_tags(id=metadata.get("RequestId"))
        watch(reply, call)
        return reply

    return metered


def _may_hold_messages(body: object) -> bool:
    """InvokeModel also serves embeddings and images, which use no cache."""
    if isinstance(body, str):
        return '"messages"' in body
    return b'"messages"' in body if isinstance(body, bytes | bytearray) else True


def _watch_converse(reply: Reply, call: WatchedCall) -> None:
    call.see_reply(reply)


def _watch_converse_stream(reply: Reply, call: WatchedCall) -> None:
    reply["stream"] = _WatchedStream(reply["stream"], call, lambda event: event)


def _watch_invoke(reply: Reply, call: WatchedCall) -> None:
    """The body can be read only once, so the app gets a new one with the same bytes."""
    body = reply["body"].read()
    reply["body"] = type(reply["body"])(io.BytesIO(body), len(body))
    with suppress(ValueError):
        call.see_reply(json.loads(body))
    call.end()


def _watch_invoke_stream(reply: Reply, call: WatchedCall) -> None:
    reply["body"] = _WatchedStream(reply["body"], call, lambda event: json.loads(event["chunk"]["bytes"]))


_WATCHERS = {
    "converse": _watch_converse,
    "converse_stream": _watch_converse_stream,
    "invoke_model": _watch_invoke,
    "invoke_model_with_response_stream": _watch_invoke_stream,
}


class _WatchedStream:
    """Stands in for botocore's `EventStream`. As there, a second loop goes on where the first one stopped."""

    def __init__(self, stream: Any, call: WatchedCall, unwrap: Callable[[Event], Event]) -> None:
        self._stream = stream
        self._call = call
        self._unwrap = unwrap
        weakref.finalize(self, call.end)

    def __iter__(self) -> Iterator[Event]:
        try:
            for event in self._stream:
                with suppress(KeyError, ValueError):
                    self._call.see_event(self._unwrap(event))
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
