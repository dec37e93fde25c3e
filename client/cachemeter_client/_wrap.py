"""Hooks into an Anthropic or OpenAI client. The two SDKs share one design, and so these hooks.

Every way of making a call (`create`, `parse`, `stream`, `beta`, raw responses; sync or async) passes through
`_build_request` once for each attempt, with its body as plain data, then through `_process_response`.
"""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from cachemeter_client._anthropic import MESSAGES
from cachemeter_client._call import Call, Recorder
from cachemeter_client._openai import CHAT, RESPONSES
from cachemeter_client._stream import watch_stream

APIS = (MESSAGES, CHAT, RESPONSES)
RAW_HEADER = "X-Stainless-Raw-Response"  # set by `with_raw_response` and `with_streaming_response`

Client = TypeVar("Client")


def metered_copy(client: Client, recorder: Recorder, **options: Any) -> Client:
    # Methods are taken from the class, past any hooks, so wrapping twice does not count twice.
    sdk: Any = type(client)
    build_request, process_response = sdk._build_request, sdk._process_response
    metered: Client = sdk.copy(client, **options)

    def build_request_hook(options: Any, **others: Any) -> Any:
        try:
            _start_call(options, recorder)
        except Exception as error:
            recorder.drops.add_error(error)
        return build_request(metered, options, **others)

    def process_response_hook(*, options: Any, response: Any, **others: Any) -> Any:
        if isinstance(options.post_parser, _Watcher):
            with suppress(Exception):  # the call is still recorded if the app parses the reply
                _watch_raw_response(response, options.post_parser.call)
        return process_response(metered, options=options, response=response, **others)

    def copy_hook(**options: Any) -> Client:
        return metered_copy(metered, recorder, **options)

    vars(metered).update(
        _build_request=build_request_hook,
        _process_response=process_response_hook,
        copy=copy_hook,
        with_options=copy_hook,
    )
    return metered


def _start_call(options: Any, recorder: Recorder) -> None:
    path = options.url.partition("?")[0]
    api = next((api for api in APIS if api.path.search(path)), None)
    if api is None or options.method != "post":
        return
    body = {**options.json_data, **(options.extra_json or {})}
    # An app that reads the bytes itself would see the extra event, so its request is left as it is.
    reads_bytes = (options.headers or {}).get(RAW_HEADER) == "stream"
    asked = api.ask_for_usage(body) if body.get("stream") and not reads_bytes else {}
    if asked:
        options.json_data = {**options.json_data, **asked}
    call = Call(api, body, recorder, hide_closing_event=bool(asked))
    options.post_parser = _Watcher(call, recorder, options.post_parser)


@dataclass(frozen=True)
class _Watcher:
    """Sees the parsed reply ahead of the SDK's own parser, which can raise on a call that was billed."""

    call: Call
    recorder: Recorder
    sdk_parser: Callable[[Any], Any] | None

    def __call__(self, parsed: Any) -> Any:
        try:
            if isinstance(parsed, Iterator | AsyncIterator):
                watch_stream(parsed, self.call)
            else:
                self.call.see_reply(parsed)
        except Exception as error:
            self.recorder.drops.add_error(error)
        return self.sdk_parser(parsed) if self.sdk_parser else parsed


def _watch_raw_response(response: Any, call: Call) -> None:
    """The app may never parse a raw response: read it if it is all here, else notice when it is let go."""
    if RAW_HEADER in response.request.headers and response.is_success:
        weakref.finalize(response, call.end)
        if response.is_closed:
            call.see_reply(response.json())
