"""Anthropic's clients take a middleware, which sees each attempt with its body as plain data."""

import inspect
import weakref
from contextlib import suppress
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client._sdks.bedrock import tag_call
from cachemeter_client._sdks.httpx import watch_response
from cachemeter_client.formats.requests import endpoint_at


def is_client(client: object) -> bool:
    return hasattr(type(client), "with_middleware")


def metered_copy(client: Any, hooks: Hooks) -> Any:
    def middleware(request: Any, call_next: Any) -> Any:
        call = _start(request, hooks)
        return _watched(call_next(request), call, request.stream, hooks)

    async def async_middleware(request: Any, call_next: Any) -> Any:
        call = _start(request, hooks)
        response = _watched(await call_next(request), call, request.stream, hooks)
        if call and request.stream and response.http_response.is_success:
            with suppress(Exception):  # a stream that is let go would otherwise end when the event loop clears up
                weakref.finalize(await response.parse(), call.end)
        return response

    # Ours goes last, where it sees the request as the app's own middleware left it.
    others = [other for other in client.middleware if getattr(other, "__module__", None) != __name__]
    return client.copy(
        middleware=[*others, async_middleware if inspect.iscoroutinefunction(client.post) else middleware]
    )


def _start(request: Any, hooks: Hooks) -> WatchedCall | None:
    with hooks.recorder.drops.on_error():
        if request.method.lower() == "post" and endpoint_at(request.url):
            return WatchedCall("anthropic", request.json, hooks)
    return None


def _watched(response: Any, call: WatchedCall | None, streamed: bool, hooks: Hooks) -> Any:
    with hooks.recorder.drops.on_error():
        if call and (http_response := response.http_response).is_success:
            endpoint = endpoint_at(http_response.url.path)
            if endpoint and endpoint.api == "bedrock-invoke":
                tag_call(call, endpoint.model, http_response.headers)
            watch_response(http_response, call, streamed)
    return response
