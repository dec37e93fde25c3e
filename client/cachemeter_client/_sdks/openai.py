"""OpenAI's clients, and others of that design, make every call through their documented `post`.

An HTTP hook would not do: the app's own HTTP client is private to the SDK, and `omit` leaves no trace in a body.
"""

import inspect
import re
import sys
import weakref
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client._sdks.httpx import watch_response
from cachemeter_client.formats.requests import endpoint_at

_RAW_HEADER = "X-Stainless-Raw-Response"  # "stream" under `with_streaming_response`
_ADDED_FIELDS = re.compile("stream_options|include_usage")


def is_client(client: object) -> bool:
    return hasattr(type(client), "post") and hasattr(type(client), "with_options")


def metered_copy(client: Any, hooks: Hooks, **options: Any) -> Any:
    # Methods are taken from the class, past any hooks, so wrapping twice does not count twice.
    sdk = type(client)
    metered = sdk.copy(client, **options)
    is_async = inspect.iscoroutinefunction(sdk.post)
    raw_response = _exported(sdk, "AsyncAPIResponse" if is_async else "APIResponse")
    refusing_models: set[str] = set()  # their gateway refused to be asked for usage

    def post(path: str, **arguments: Any) -> Any:
        request, result = _Request(path, arguments, hooks, raw_response, refusing_models), None
        try:
            result = sdk.post(metered, path, **request.arguments)
            if request.must_be_parsed:
                result = result.parse()
            return result
        except Exception as error:
            if not request.is_refused_for_asking(error):
                raise
        finally:
            request.watch(result)
        return post(path, **arguments)

    async def post_async(path: str, **arguments: Any) -> Any:
        request, result = _Request(path, arguments, hooks, raw_response, refusing_models), None
        try:
            result = await sdk.post(metered, path, **request.arguments)
            if request.must_be_parsed:
                result = await result.parse()
            return result
        except Exception as error:
            if not request.is_refused_for_asking(error):
                raise
        finally:
            request.watch(result)
        return await post_async(path, **arguments)

    def copy(**options: Any) -> Any:
        return metered_copy(metered, hooks, **options)

    metered.post = post_async if is_async else post
    metered.copy = metered.with_options = copy
    return metered


def _exported(sdk: type, name: str) -> Any:
    """A public name of the package that the client's class, or one of its bases, comes from."""
    packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in reversed(sdk.__mro__))
    return next(getattr(package, name) for package in packages if hasattr(package, name))


class _Request:
    """One call of `post`. No method raises an error of its own."""

    def __init__(
        self, path: str, arguments: dict[str, Any], hooks: Hooks, raw_response: Any, refusing_models: set[str]
    ) -> None:
        self.arguments = arguments  # what to send
        # The meter takes the raw response, since the parser of structured output can raise on a call that was billed.
        self.must_be_parsed = False
        self._drops = hooks.recorder.drops
        self._refusing_models = refusing_models
        self._streamed = bool(arguments.get("stream"))
        self._asks_for_usage = False
        self._call: WatchedCall | None = None
        with self._drops.on_error():
            if endpoint := endpoint_at(path):
                self._start(endpoint.api, hooks, raw_response)

    def _start(self, api: str, hooks: Hooks, raw_response: Any) -> None:
        options = self.arguments.get("options") or {}
        extra, raw = options.get("extra_json") or {}, (options.get("headers") or {}).get(_RAW_HEADER)
        body = {**(self.arguments.get("body") or {}), **extra}
        self._model = str(body.get("model"))
        self._call = WatchedCall(api, body, hooks)
        if not self._streamed and not raw:
            self.arguments = {**self.arguments, "cast_to": raw_response[self.arguments["cast_to"]]}
            self.must_be_parsed = True
        may_ask = self._streamed and api == "openai-chat" and raw != "stream"
        if may_ask and self._model not in self._refusing_models and _is_silent_on_usage(body, extra):
            extra = {**extra, "stream_options": {**(body.get("stream_options") or {}), "include_usage": True}}
            self.arguments = {**self.arguments, "options": {**options, "extra_json": extra}}
            self._asks_for_usage = True

    def is_refused_for_asking(self, error: Exception) -> bool:
        """Whether the request was refused for asking for usage. If so, its model is not asked again."""
        refused = getattr(error, "status_code", None) in (400, 422)
        if self._asks_for_usage and refused and _ADDED_FIELDS.search(str(getattr(error, "body", ""))):
            self._refusing_models.add(self._model)
            return True
        return False

    def watch(self, result: Any) -> None:
        """Take what `post` gave: a raw response, a stream, a reply, or None if it failed."""
        if (call := self._call) is None or result is None:
            return
        with self._drops.on_error():
            if hasattr(result, "http_response"):
                watch_response(result.http_response, call, self._streamed, hide_usage_event=self._asks_for_usage)
            elif self._streamed:
                watch_response(result.response, call, streamed=True, hide_usage_event=self._asks_for_usage)
                weakref.finalize(result, call.end)
            else:
                call.see_reply(result)


def _is_silent_on_usage(body: dict[str, Any], extra_body: dict[str, Any]) -> bool:
    """A Chat stream reports its usage only if it is asked to. The app can forbid that in `extra_body`."""
    forced = extra_body.get("stream_options", {})
    is_asked = (body.get("stream_options") or {}).get("include_usage")
    return isinstance(forced, dict) and "include_usage" not in forced and not is_asked
