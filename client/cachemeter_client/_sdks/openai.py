"""OpenAI's clients, and others of that design, make every call through their public `post`."""

import inspect
import re
import weakref
from collections.abc import Callable
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall
from cachemeter_client._sdks.responses import watch_response
from cachemeter_client.formats.requests import endpoint_at

_RAW_HEADER = "X-Stainless-Raw-Response"  # "stream" under `with_streaming_response`
_ADDED_FIELDS = re.compile("stream_options|include_usage")


def is_client(client: object) -> bool:
    return hasattr(type(client), "post") and hasattr(type(client), "with_options")


def metered_copy(client: Any, hooks: Hooks, **options: Any) -> Any:
    # Methods are taken from the class, past any hooks, so wrapping twice does not count twice.
    sdk = type(client)
    metered = sdk.copy(client, **options)
    without_usage: set[str] = set()  # the models whose gateway refused to be asked for usage

    def post(path: str, **arguments: Any) -> Any:
        request = _Request(path, arguments, hooks, without_usage)
        try:
            result = sdk.post(metered, path, **request.arguments)
        except Exception as error:
            if not request.withdraw_question(error):
                raise
            result = sdk.post(metered, path, **arguments)
        return request.watch(result)

    async def post_async(path: str, **arguments: Any) -> Any:
        request = _Request(path, arguments, hooks, without_usage)
        try:
            result = await sdk.post(metered, path, **request.arguments)
        except Exception as error:
            if not request.withdraw_question(error):
                raise
            result = await sdk.post(metered, path, **arguments)
        return request.watch(result)

    def copy(**options: Any) -> Any:
        return metered_copy(metered, hooks, **options)

    metered.post = post_async if inspect.iscoroutinefunction(sdk.post) else post
    metered.copy = metered.with_options = copy
    return metered


class _Request:
    """One call of `post`. No method raises."""

    def __init__(self, path: str, arguments: dict[str, Any], hooks: Hooks, without_usage: set[str]) -> None:
        self.arguments = arguments  # what to send
        self._drops = hooks.recorder.drops
        self._without_usage = without_usage
        self._streamed = bool(arguments.get("stream"))
        self._asks_for_usage = False
        self._call: WatchedCall | None = None
        try:
            if endpoint := endpoint_at(path.partition("?")[0]):
                self._start(endpoint.api, hooks)
        except Exception as error:
            self._drops.add_error(error)

    def _start(self, api: str, hooks: Hooks) -> None:
        options = dict(self.arguments.get("options") or {})
        extra = options.get("extra_json") or {}
        body = {**(self.arguments.get("body") or {}), **extra}
        self._model = str(body.get("model"))
        self._call = WatchedCall(api, body, hooks)
        if not self._streamed and options.get("post_parser"):
            options["post_parser"] = _seen_first(self._call, options["post_parser"])
        may_ask = self._streamed and api == "openai-chat" and self._model not in self._without_usage
        if may_ask and _should_ask_for_usage(body, options):
            stream_options = {**(body.get("stream_options") or {}), "include_usage": True}
            options["extra_json"] = {**extra, "stream_options": stream_options}
            self._asks_for_usage = True
        self.arguments = {**self.arguments, "options": options}

    def withdraw_question(self, error: Exception) -> bool:
        """Whether the request was refused for asking for usage, so that the app's own should be sent."""
        refused = getattr(error, "status_code", None) in (400, 422)
        if not (self._asks_for_usage and refused and _ADDED_FIELDS.search(str(getattr(error, "body", "")))):
            return False
        self._without_usage.add(self._model)
        self._asks_for_usage = False
        return True

    def watch(self, result: Any) -> Any:
        if (call := self._call) is None:
            return result
        try:
            if hasattr(result, "http_response"):  # the app asked for the raw response
                response = result.http_response
            elif self._streamed:
                response = result.response
                weakref.finalize(result, call.end)
            else:
                call.see_reply(result)
                return result
            watch_response(response, call, streamed=self._streamed, hide_closing_event=self._asks_for_usage)
        except Exception as error:
            self._drops.add_error(error)
        return result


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
