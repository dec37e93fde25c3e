"""google-genai has no hooks, and a finished client's transport cannot be changed. So its public methods are wrapped.

A call with Python functions as tools makes a request for each turn, and its reply has the usage of the last alone.
Only the API client that `models` holds sees the others. If a release changes that, the last turn is still recorded.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall, parsed
from cachemeter_client._sdks.copies import original_of, sharing_copy
from cachemeter_client.formats.requests import endpoint_at
from cachemeter_client.formats.sendable import fields_of

_METHODS = ("generate_content", "generate_content_stream")  # `chats` is built on them
_API_METHODS = ("request", "request_streamed", "async_request", "async_request_streamed")
_GENERATED = {"candidates": {"__all__": {"content"}}, "parsed": True, "automatic_function_calling_history": True}


def is_client(client: object) -> bool:
    """A `genai.Client`, or its `aio`."""
    return hasattr(type(client), "chats") and hasattr(type(client), "models")


def metered_copy(client: Any, hooks: Hooks) -> Any:
    client = original_of(client)
    start, every_turn = partial(_start_call, hooks), _seeing_every_turn(client.models, hooks)
    methods = {
        name: _metered(getattr(client.models, name), start, getattr(every_turn, name, None)) for name in _METHODS
    }
    aio = {"aio": metered_copy(client.aio, hooks)} if hasattr(client, "aio") else {}
    return sharing_copy(client, models=sharing_copy(client.models, **methods), **aio)


def _seeing_every_turn(models: Any, hooks: Hooks) -> Any:
    """A copy of `models` whose API client is metered, or None if it has none that is known."""
    for api in vars(models).values():
        if all(hasattr(api, name) for name in _API_METHODS):
            methods = {name: _metered(getattr(api, name), partial(_start_turn, hooks)) for name in _API_METHODS}
            return type(models)(sharing_copy(api, **methods))
    return None


def _start_call(hooks: Hooks, *_: Any, contents: object = None, config: object = None, **more: Any) -> WatchedCall:
    contents = list(map(_with_pixels, contents)) if isinstance(contents, list) else _with_pixels(contents)
    return WatchedCall("gemini", {**more, "contents": contents, "config": fields_of(config)}, hooks)


def _start_turn(hooks: Hooks, verb: str = "", path: str = "", body: Any = None, *_: Any, **__: Any) -> Any:
    endpoint = endpoint_at(f"/{path}")
    return endpoint and WatchedCall("gemini", {"model": endpoint.model, **fields_of(body)}, hooks)


def _metered(method: Any, start: Callable[..., WatchedCall | None], with_functions: Any = None) -> Any:
    """The method, with its calls watched. Those that give functions as tools go to `with_functions` instead."""

    def begin(arguments: Any, options: Any) -> tuple[WatchedCall | None, Any]:
        if with_functions and _calls_functions(options.get("config")):
            return None, with_functions(*arguments, **options)
        return start(*arguments, **options), method(*arguments, **options)

    def metered(*arguments: Any, **options: Any) -> Any:
        call, result = begin(arguments, options)
        return _watched(result, call) if call else result

    async def metered_async(*arguments: Any, **options: Any) -> Any:
        call, result = begin(arguments, options)
        return _watched(await result, call) if call else await result

    return wraps(method)(metered_async if inspect.iscoroutinefunction(method) else metered)


def _calls_functions(config: object) -> bool:
    """Whether a tool is a Python function or an MCP session."""
    tools = fields_of(config).get("tools")
    return isinstance(tools, list | tuple) and any(callable(tool) or hasattr(tool, "call_tool") for tool in tools)


def _with_pixels(part: Any) -> Any:
    """The SDK takes a Pillow image as a part."""
    return {"inlineData": {"data": part.tobytes()}} if hasattr(part, "getpixel") else part


def _watched(result: Any, call: WatchedCall) -> Any:
    if isinstance(result, Iterator):
        return _watched_chunks(result, call)
    if isinstance(result, AsyncIterator):
        return _watched_async_chunks(result, call)
    call.see_reply(parsed(result.body) if hasattr(result, "body") else result)  # the API client gives JSON text
    return result


def _watched_chunks(chunks: Iterator[Any], call: WatchedCall) -> Iterator[Any]:
    with call.streaming():
        for chunk in chunks:
            call.see_event(_as_json(chunk))
            yield chunk


async def _watched_async_chunks(chunks: AsyncIterator[Any], call: WatchedCall) -> AsyncIterator[Any]:
    with call.streaming():
        async for chunk in chunks:
            call.see_event(_as_json(chunk))
            yield chunk


def _as_json(chunk: Any) -> Any:
    with suppress(Exception):
        return getattr(chunk, "body", None) or chunk.model_dump_json(by_alias=True, exclude=_GENERATED, warnings=False)
    return ""
