"""One request of a wrapped client, from the moment it is sent until it is recorded or dropped."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from cachemeter_client._record import Recorder
from cachemeter_client.formats.replies import DATA, USAGE, first_at
from cachemeter_client.formats.sendable import Record, fold, sendable

_STREAMS = {api: stream for api, stream in DATA["streams"].items() if api != "about"}
_compiled = cache(re.compile)


class Hooks(NamedTuple):
    """What the hooks in a wrapped client need of its meter."""

    recorder: Recorder
    tags: Callable[[], dict[str, object]]


class WatchedCall:
    """It keeps the counts of the reply, and never its text. No method raises."""

    def __init__(self, api: str | None, request: object, hooks: Hooks) -> None:
        """`api` names the stream's format in `replies.json`. It is None if only the events can tell."""
        self._api = api
        self._recorder = hooks.recorder
        self._tags = {"timestamp": time.time(), **hooks.tags()}
        self._request = hooks.recorder.hold(request, may_be_empty=True)  # the provider may hold it all
        self._started = time.perf_counter()
        self._reply: Record | None = None
        self._answered = self._ended = False

    def add_tags(self, **tags: object) -> None:
        """Say what the reply's body does not. The app's own tags win."""
        self._tags = {name: value for name, value in tags.items() if value} | self._tags

    def see_reply(self, reply: object) -> None:
        with suppress(Exception):
            if first_at(record := sendable(reply), USAGE):
                self._reply = record
        self.end("the reply had no usage that could be read")

    def see_token(self) -> None:
        self._tags.setdefault("ttft_ms", round((time.perf_counter() - self._started) * 1000, 1))

    def see_event(self, event: str) -> None:
        """Take in an event of the stream, as JSON text. Few events have counts, and only those are parsed."""
        self._answered = True
        api = self._api = self._api or next(api for api in _STREAMS if _matches(api, "first", event))
        if "ttft_ms" not in self._tags and _matches(api, "token", event):
            self.see_token()
        if _matches(api, "counts", event):
            with suppress(Exception):  # gateways add events of their own; if the usage is lost, `end` says so
                self._reply = fold(api, self._reply, parsed(event))
        if self._reply and _matches(api, "closing", event):  # an app may well stop reading here
            self.end()

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Ends the call with the block, unless no event came: a request that is refused is no call."""
        try:
            yield
        finally:
            if self._answered:
                self.end()

    def end(self, reason_if_lost: str = "the reply ended, or was left unread, before its usage arrived") -> None:
        """Nothing more will be seen: the reply is finished, broken or abandoned."""
        if self._ended:
            return
        self._ended = True
        if self._reply is None:
            self._recorder.drops.add(reason_if_lost)
        else:
            self._recorder.queue(self._reply, self._tags, self._request)
        self._request = None


def parsed(text: str | bytes | bytearray) -> Any:
    """The value of a JSON text, or None if it is not one."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _matches(api: str, name: str, event: str) -> bool:
    return name in _STREAMS[api] and bool(_compiled(_STREAMS[api][name]).search(event))
