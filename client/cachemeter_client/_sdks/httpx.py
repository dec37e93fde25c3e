"""Watches the body of an HTTPX response as it is read, so that the app gets the very objects that its SDK made."""

import inspect
import struct
import weakref
from base64 import b64decode
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from functools import cache
from typing import Any

from cachemeter_client._call import Hooks, WatchedCall, parsed
from cachemeter_client._sdks.copies import original_of, sharing_copy
from cachemeter_client.formats.requests import endpoint_at

_FRAME_LENGTHS = struct.Struct(">II")  # of an AWS event stream's frame, and of its headers
_PRELUDE_BYTES = 12  # those lengths and their checksum
_CHECKSUM_BYTES = 4


def metered_copy(client: Any, hooks: Hooks) -> Any:
    """A copy of an HTTPX client, with event hooks after the app's own."""

    def start(request: Any) -> None:
        if request.method == "POST" and (endpoint := endpoint_at(request.url.path)):
            request.extensions["cachemeter"] = WatchedCall(endpoint.api, request.read(), hooks)

    def watch(response: Any) -> None:
        if (call := response.request.extensions.pop("cachemeter", None)) and response.is_success:
            watch_response(response, call, streamed="json" not in response.headers.get("content-type", ""))

    def with_hook(event: str, hook: Callable[[Any], None]) -> list[Any]:
        async def async_hook(subject: Any) -> None:
            guarded_hook(subject)

        guarded_hook = hooks.recorder.drops.on_error()(hook)
        return [*client.event_hooks[event], async_hook if inspect.iscoroutinefunction(client.send) else guarded_hook]

    client = original_of(client)
    metered = sharing_copy(client)
    metered.event_hooks = {"request": with_hook("request", start), "response": with_hook("response", watch)}
    return metered


def watch_response(response: Any, call: WatchedCall, streamed: bool, *, hide_usage_event: bool = False) -> None:
    if response.is_closed and not streamed:
        call.see_reply(parsed(response.content))
        return
    if not streamed:
        response.cachemeter_reader = _BodyReader(call)
    elif "amazon.eventstream" in response.headers.get("content-type", ""):
        response.cachemeter_reader = _AwsEventReader(call)
    else:
        response.cachemeter_reader = _ServerSentEventReader(call, hide_usage_event)
    response.__class__ = _watched_class(response.__class__)
    weakref.finalize(response, call.end)


class _BodyReader:
    """Reads a reply that is one JSON document."""

    def __init__(self, call: WatchedCall) -> None:
        self.call = call
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Take in a part of the body, and give what the app should get. An empty chunk ends the body."""
        self._pending += chunk
        if chunk:
            yield chunk
        else:
            self.call.see_reply(parsed(self._pending))


class _ServerSentEventReader(_BodyReader):
    """Hands over one event at a time, so that an event is seen when the app reads it."""

    def __init__(self, call: WatchedCall, hide_usage_event: bool) -> None:
        super().__init__(call)
        self._hide_usage_event = hide_usage_event

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if chunk and not end:
            self._pending += chunk
            return
        lines, self._pending = bytes(self._pending) + chunk[:end], bytearray(chunk[end:])
        event = b""
        for line in lines.splitlines(keepends=True):
            if data := line.startswith(b"data:") and line.removeprefix(b"data:").decode(errors="replace"):
                self.call.see_event(data)
                if self._hide_usage_event and _is_usage_event(data):
                    continue
            event += line
            if line.isspace():
                yield event
                event = b""
        if event:
            yield event


def _is_usage_event(data: str) -> bool:
    chunk = parsed(data) if "_tokens" in data else None
    return isinstance(chunk, dict) and bool(chunk.get("usage")) and not (chunk.get("choices") or chunk.get("error"))


class _AwsEventReader(_BodyReader):
    """A frame is two lengths, a checksum, headers, a payload and a checksum."""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._pending += chunk
        while len(self._pending) >= _FRAME_LENGTHS.size:
            length, headers_length = _FRAME_LENGTHS.unpack_from(self._pending)
            if not 0 < length <= len(self._pending):
                break
            with suppress(KeyError, TypeError, ValueError):  # an error's frame holds no event
                payload = parsed(self._pending[_PRELUDE_BYTES + headers_length : length - _CHECKSUM_BYTES])
                self.call.see_event(b64decode(payload["bytes"]).decode())
            del self._pending[:length]
        if chunk:
            yield chunk


@cache
def _watched_class(httpx_response: Any) -> Any:
    """Overrides the methods that every way of reading or closing a response goes through.

    Methods set on the response itself would put it in a cycle, and a dropped stream would keep its connection.
    """

    class Response(httpx_response):  # type: ignore[misc]
        cachemeter_reader: _BodyReader
        _awaits_bytes = False  # HTTPX closes a response itself before it hands over the last of them

        def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
            try:
                self._awaits_bytes = True
                for chunk in super().iter_bytes(chunk_size):
                    self._awaits_bytes = False
                    yield from self.cachemeter_reader.feed(chunk)
                    self._awaits_bytes = True
                yield from self.cachemeter_reader.feed(b"")
            finally:
                self.cachemeter_reader.call.end()

        async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
            try:
                self._awaits_bytes = True
                async with aclosing(super().aiter_bytes(chunk_size)) as chunks:
                    async for chunk in chunks:
                        self._awaits_bytes = False
                        for part in self.cachemeter_reader.feed(chunk):
                            yield part
                        self._awaits_bytes = True
                for part in self.cachemeter_reader.feed(b""):
                    yield part
            finally:
                self.cachemeter_reader.call.end()

        def close(self) -> None:
            if not self._awaits_bytes:
                self.cachemeter_reader.call.end()
            super().close()

        async def aclose(self) -> None:
            if not self._awaits_bytes:
                self.cachemeter_reader.call.end()
            await super().aclose()

    return Response
