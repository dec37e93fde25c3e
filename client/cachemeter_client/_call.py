"""One request of a wrapped client, from the moment it is sent until it is recorded or dropped."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cachemeter_client._events import STREAMS, Event, api_of
from cachemeter_client._record import Recorder
from cachemeter_client.formats.replies import USAGE, first_at
from cachemeter_client.formats.sendable import Record, fold, sendable


@dataclass(frozen=True)
class Hooks:
    """What the hooks in a wrapped client need of its meter."""

    recorder: Recorder
    tags: Callable[[], dict[str, object]]


class WatchedCall:
    """Holds hashes and counts only, never the request or the reply's text. No method raises."""

    def __init__(self, api: str | None, request: object, hooks: Hooks) -> None:
        """`api` is a key of `STREAMS`, or None if only the events can tell."""
        self._api = api
        self._recorder = hooks.recorder
        self._tags = {"timestamp": time.time(), **hooks.tags()}
        self._request = hooks.recorder.describe(request, may_be_empty=True)  # the provider may hold it all
        self._started = time.perf_counter()
        self._streamed_reply: Record | None = None
        self._finished = False

    def add_tags(self, **tags: object) -> None:
        """Say what the reply's body does not. The app's own tags win."""
        self._tags = {name: value for name, value in tags.items() if value} | self._tags

    def see_reply(self, reply: object) -> None:
        try:
            record = sendable(reply)
            self._finish(record if first_at(record, USAGE) else None, "the reply had no usage")
        except Exception as error:
            self._finish(None, f"reading the call failed with {type(error).__name__}")

    def see_event(self, event: Event) -> bool:
        """Take in an event of the stream, and return whether it closed the call."""
        try:
            api = self._api or api_of(event)
            rules = STREAMS[api]
            if "ttft_ms" not in self._tags and rules.is_token(event):
                self._tags["ttft_ms"] = round((time.perf_counter() - self._started) * 1000, 1)
            if rules.has_counts(event):
                self._streamed_reply = fold(api, self._streamed_reply, event)
            closing = rules.is_closing(event)
        except Exception:
            return False  # gateways add events of their own; if the usage is lost, `end` says so
        if closing:
            self.end()
        return closing

    def end(self) -> None:
        """Nothing more will be seen: the stream is finished, broken or abandoned, or was never read."""
        self._finish(self._streamed_reply, "the reply ended, or was left unread, before its usage arrived")

    def _finish(self, reply: Record | None, reason_if_none: str) -> None:
        if self._finished:
            return
        self._finished = True
        if reply is None:
            self._recorder.drops.add(reason_if_none)
        else:
            self._recorder.queue(reply, self._tags, self._request)
