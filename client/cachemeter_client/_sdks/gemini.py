"""google-genai has no hooks, and a finished client's transport cannot be changed. So its public methods are wrapped.

A call with Python functions as tools makes a request for each turn, and its reply has the usage of the last alone.
Only the API client that `models` holds sees the others. If a release changes that, the last turn is still recorded.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from copy import copy
from functools import wraps
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall, parsed
from cachemeter_client._sdks.copies import original_of, sharing_copy
from cachemeter_client.formats.requests import endpoint_at
from cachemeter_client.formats.sendable import fields_of

Method = Callable[..., Any]

_METHODS = ("generate_content", "generate_content_stream")  # `chats` is built on them
_API_METHODS = ("request", "request_streamed", "async_request", "async_request_streamed")
_WITHOUT_TEXT = {"candidates": {"__all__": {"content"}}, "parsed": True, "automatic_function_calling_history": True}


def is_client(client: object) -> bool:
    """A `genai.Client`, or its `aio`."""
    return hasattr(type(client), "chats") and hasattr(type(client), "models")


def metered_copy(client: Any, hooks: Hooks) -> Any:
    client = original_of(client)
    models, every_turn = copy(client.models), _seeing_every_turn(client.models, hooks)

    def start(*, model: object = None, contents: object = None, config: object = None, **_: Any) -> WatchedCall:
        contents = list(map(_with_pixels, contents)) if isinstance(contents, list) else _with_pixels(contents)
        return WatchedCall("gemini", {"model": model, "contents": contents, "config": fields_of(config)}, hooks)

    for name in _METHODS:
        setattr(models, name, _metered(getattr(client.models, name), start, getattr(every_turn, name, None)))
    aio = {"aio": metered_copy(client.aio, hooks)} if hasattr(client, "aio") else {}
    return sharing_copy(client, models=models, **aio)


def _seeing_every_turn(models: Any, hooks: Hooks) -> Any:
    """A copy of `models` whose API client is metered, or None if it has none that is known."""

    def start(
        method: object = None, path: object = None, body: object = None, *_: Any, **__: Any
    ) -> WatchedCall | None:
        endpoint = endpoint_at(f"/{path}")
        return endpoint and WatchedCall("gemini", {"model": endpoint.model, **fields_of(body)}, hooks)

    for api in vars(models).values():
        if all(hasattr(api, name) for name in _API_METHODS):
            return type(models)(_MeteredApi(api, start))
    return None


class _MeteredApi:
    def __init__(self, api: Any, start: Callable[..., WatchedCall | None]) -> None:
        self._api = api
        self._start = start

    def __getattr__(self, name: str) -> Any:
        return _metered(getattr(self._api, name), self._start) if name in _API_METHODS else getattr(self._api, name)


def _metered(method: Method, start: Callable[..., WatchedCall | None], with_functions: Method | None = None) -> Method:
    def begin(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, WatchedCall | None]:
        if with_functions and _calls_functions(options.get("config")):
            return with_functions(*arguments, **options), None
        call = start(*arguments, **options)
        return method(*arguments, **options), call

    def metered(*arguments: Any, **options: Any) -> Any:
        return _watched(*begin(arguments, options))

    async def metered_async(*arguments: Any, **options: Any) -> Any:
        result, call = begin(arguments, options)
        return _watched(await result, call)

    return wraps(method)(metered_async if inspect.iscoroutinefunction(method) else metered)


def _calls_functions(config: object) -> bool:
    """Whether a tool is a Python function or an MCP session."""
    return any(callable(tool) or hasattr(tool, "call_tool") for tool in fields_of(config).get("tools") or ())


def _with_pixels(part: Any) -> Any:
    """The SDK takes a Pillow image as a part."""
    return {"inlineData": {"data": part.tobytes()}} if hasattr(part, "getpixel") else part


def _watched(result: Any, call: WatchedCall | None) -> Any:
    if call is None:
        return result
    if isinstance(result, Iterator | AsyncIterator):
        return _watched_chunks(result, call) if isinstance(result, Iterator) else _watched_async_chunks(result, call)
    call.see_reply(parsed(_as_json(result)))
    return result


def _watched_chunks(chunks: Iterator[Any], call: WatchedCall) -> Iterator[Any]:
    answered = False  # the request is sent at the first step, and one that is refused is no call
    try:
        for chunk in chunks:
            answered = True
            call.see_event(_as_json(chunk))
            yield chunk
    finally:
        if answered:
            call.end()


async def _watched_async_chunks(chunks: AsyncIterator[Any], call: WatchedCall) -> AsyncIterator[Any]:
    answered = False
    try:
        async for chunk in chunks:
            answered = True
            call.see_event(_as_json(chunk))
            yield chunk
    finally:
        if answered:
            call.end()


def _as_json(reply: Any) -> str:
    """The API client gives the HTTP response, and `models` gives the reply that it made of one."""
    try:
        return str(
            getattr(reply, "body", None)
            or reply.model_dump_json(by_alias=True, exclude_none=True, exclude=_WITHOUT_TEXT, warnings=False)
        )
    except Exception:
        return ""
