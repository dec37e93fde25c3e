"""google-genai's `models` send every request through an API client, also those of automatic function calling."""

import json
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client.formats.requests import endpoint_at


def is_client(client: object) -> bool:
    """A `genai.Client`, or its `aio`."""
    return hasattr(type(client), "chats") and hasattr(type(client), "models")


def metered_copy(client: Any, hooks: Hooks) -> Any:
    original = getattr(client, "unmetered", client)
    api_client = next(part for part in vars(original.models).values() if hasattr(part, "request_streamed"))
    fields = {
        "unmetered": original,  # it owns the connections, and closes them when it is let go
        "__del__": lambda self: None,
        "models": type(original.models)(_MeteredApiClient(api_client, hooks)),  # `chats` is built on it
    }
    if hasattr(original, "aio"):
        fields["aio"] = metered_copy(original.aio, hooks)
    metered: Any = object.__new__(type(type(original).__name__, (type(original),), fields))
    vars(metered).update(vars(original))
    return metered


class _MeteredApiClient:
    def __init__(self, api_client: Any, hooks: Hooks) -> None:
        self._api_client = api_client
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api_client, name)

    def request(self, *arguments: Any, **options: Any) -> Any:
        call = self._start(*arguments, **options)
        response = self._api_client.request(*arguments, **options)
        if call:
            call.see_reply(_body(response))
        return response

    async def async_request(self, *arguments: Any, **options: Any) -> Any:
        call = self._start(*arguments, **options)
        response = await self._api_client.async_request(*arguments, **options)
        if call:
            call.see_reply(_body(response))
        return response

    def request_streamed(self, *arguments: Any, **options: Any) -> Any:
        call = self._start(*arguments, **options)
        chunks = self._api_client.request_streamed(*arguments, **options)
        return _watched(chunks, call) if call else chunks

    async def async_request_streamed(self, *arguments: Any, **options: Any) -> Any:
        call = self._start(*arguments, **options)
        chunks = await self._api_client.async_request_streamed(*arguments, **options)
        if call:
            chunks = _watched_async(chunks, call)
            weakref.finalize(chunks, call.end)
        return chunks

    def _start(
        self, http_method: object = None, path: object = None, request_dict: object = None, *_: Any, **__: Any
    ) -> WatchedCall | None:
        endpoint = endpoint_at(f"/{path}".partition("?")[0])
        if endpoint is None or not isinstance(request_dict, dict):
            return None
        return WatchedCall("gemini", {"model": endpoint.model, **request_dict}, self._hooks)


def _watched(chunks: Iterator[Any], call: WatchedCall) -> Iterator[Any]:
    answered = False  # the request is sent at the first step, and one that is refused is no call
    try:
        for chunk in chunks:
            answered = True
            call.see_event(_body(chunk))
            yield chunk
    finally:
        if answered:
            call.end()


async def _watched_async(chunks: AsyncIterator[Any], call: WatchedCall) -> AsyncIterator[Any]:
    try:
        async for chunk in chunks:
            call.see_event(_body(chunk))
            yield chunk
    finally:
        call.end()


def _body(response: Any) -> Any:
    try:
        return json.loads(response.body)
    except (AttributeError, TypeError, ValueError):
        return None
