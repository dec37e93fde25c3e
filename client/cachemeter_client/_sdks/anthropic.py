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
    ours = _AsyncMiddleware(hooks) if inspect.iscoroutinefunction(client.post) else _SyncMiddleware(hooks)
    # Ours goes last, where it sees the request as the app's own middleware left it.
    return client.copy(middleware=[*(other for other in client.middleware if not isinstance(other, _Middleware)), ours])


class _Middleware:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def _start(self, request: Any) -> WatchedCall | None:
        with self._hooks.recorder.drops.on_error():
            if request.method.lower() == "post" and endpoint_at(request.url):
                return WatchedCall("anthropic", request.json, self._hooks)
        return None

    def _watch(self, call: WatchedCall, request: Any, response: Any) -> bool:
        """Returns whether a stream is now being watched."""
        with self._hooks.recorder.drops.on_error():
            if (http_response := response.http_response).is_success:
                endpoint = endpoint_at(http_response.url.path)
                if endpoint and endpoint.api == "bedrock-invoke":
                    tag_call(call, endpoint.model, http_response.headers)
                watch_response(http_response, call, streamed=request.stream)
                return bool(request.stream)
        return False


class _SyncMiddleware(_Middleware):
    def __call__(self, request: Any, call_next: Any) -> Any:
        call = self._start(request)
        response = call_next(request)
        if call:
            self._watch(call, request, response)
        return response


class _AsyncMiddleware(_Middleware):
    async def __call__(self, request: Any, call_next: Any) -> Any:
        call = self._start(request)
        response = await call_next(request)
        if call and self._watch(call, request, response):
            # A stream that the app lets go would otherwise end only when the event loop next clears up.
            with suppress(Exception):
                weakref.finalize(await response.parse(), call.end)
        return response
