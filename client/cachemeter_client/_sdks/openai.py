"""OpenAI's clients, and others of that design, make every call through their public `post`."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client._sdks.responses import watch_response
from cachemeter_client.formats.requests import endpoint_at

_RAW_HEADER = "X-Stainless-Raw-Response"  # "stream" under `with_streaming_response`


def is_client(client: object) -> bool:
    return hasattr(type(client), "post") and hasattr(type(client), "with_options")


def metered_copy(client: Any, hooks: Hooks, **options: Any) -> Any:
    # Methods are taken from the class, past any hooks, so wrapping twice does not count twice.
    sdk = type(client)
    metered = sdk.copy(client, **options)

    def post(path: str, **arguments: Any) -> Any:
        watch = _start(path, arguments, hooks)
        return watch(sdk.post(metered, path, **arguments))

    async def post_async(path: str, **arguments: Any) -> Any:
        watch = _start(path, arguments, hooks)
        return watch(await sdk.post(metered, path, **arguments))

    def copy(**options: Any) -> Any:
        return metered_copy(metered, hooks, **options)

    metered.post = post_async if inspect.iscoroutinefunction(sdk.post) else post
    metered.copy = metered.with_options = copy
    return metered


def _start(path: str, arguments: dict[str, Any], hooks: Hooks) -> Callable[[Any], Any]:
    """Start a call, changing `arguments` as it needs. Returns the function to pass `post`'s result through."""
    try:
        endpoint = endpoint_at(path.partition("?")[0])
        if endpoint is None:
            return lambda result: result
        options = arguments.get("options", {})
        body = {**(arguments.get("body") or {}), **(options.get("extra_json") or {})}
        streamed = bool(arguments.get("stream"))
        asks_for_usage = streamed and endpoint.api == "openai-chat" and _should_ask_for_usage(body, options)
        call = WatchedCall(endpoint.api, body, hooks)
        if asks_for_usage:
            stream_options = {**(body.get("stream_options") or {}), "include_usage": True}
            options = {**options, "extra_json": {**(options.get("extra_json") or {}), "stream_options": stream_options}}
        if not streamed and (parse := options.get("post_parser")):
            options = {**options, "post_parser": _seen_first(call, parse)}
        arguments["options"] = options
    except Exception as error:
        hooks.recorder.drops.add_error(error)
        return lambda result: result

    def watch(result: Any) -> Any:
        try:
            if hasattr(result, "http_response"):  # the app asked for the raw response
                watch_response(result.http_response, call, streamed=streamed, hide_closing_event=asks_for_usage)
            elif streamed:
                watch_response(result.response, call, streamed=True, hide_closing_event=asks_for_usage)
                weakref.finalize(result, call.end)
            else:
                call.see_reply(result)
        except Exception as error:
            hooks.recorder.drops.add_error(error)
        return result

    return watch


def _should_ask_for_usage(body: dict[str, Any], options: dict[str, Any]) -> bool:
    """A Chat stream reports its usage only if it is asked to."""
    forced = (options.get("extra_json") or {}).get("stream_options", {})
    reads_bytes = (options.get("headers") or {}).get(_RAW_HEADER) == "stream"
    if reads_bytes or not isinstance(forced, dict) or "include_usage" in forced:
        return False
    return not (body.get("stream_options") or {}).get("include_usage")


def _seen_first(call: WatchedCall, parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The SDK's parser of structured output can raise on a call that was billed."""

    def see_and_parse(reply: Any) -> Any:
        call.see_reply(reply)
        return parse(reply)

    return see_and_parse
