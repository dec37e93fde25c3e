"""One request of a wrapped client, from the moment it is sent until it is recorded or dropped."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cachemeter_client._api import Api, Body
from cachemeter_client._log import Drops, log
from cachemeter_client._prefix import BlockHasher
from cachemeter_client._record import Record


@dataclass(frozen=True)
class Recorder:
    """The parts of a meter that a call needs."""

    tags: Callable[[], dict[str, object]]
    queue: Callable[[object, Mapping[str, object]], None]
    drops: Drops
    hasher: BlockHasher


class Call:
    """Holds hashes and counts only, never the request or the reply's text."""

    def __init__(self, api: Api, body: Body, recorder: Recorder, *, hide_closing_event: bool) -> None:
        self._api = api
        self._recorder = recorder
        self._hide_closing_event = hide_closing_event
        self._started = time.perf_counter()
        self._tags = {"timestamp": time.time(), **self._describe(body), **recorder.tags()}
        self._streamed_reply: Record | None = None
        self._finished = False

    def see_reply(self, reply: object) -> None:
        usage = reply.get("usage") if isinstance(reply, dict) else getattr(reply, "usage", None)
        self._finish(reply if usage else None, "the reply had no usage")

    def see_event(self, event: Any) -> bool:
        """Take in an event of the stream, and return whether the app should get it."""
        try:
            if "ttft_ms" not in self._tags and self._api.is_token(event):
                self._tags["ttft_ms"] = round((time.perf_counter() - self._started) * 1000, 1)
            self._streamed_reply = self._api.fold(self._streamed_reply, event)
            if not self._api.is_closing(event):
                return True
        except Exception:
            return True  # gateways add events of their own; if the usage is lost, `end` says so
        self.end()
        return not self._hide_closing_event

    def end(self) -> None:
        """Nothing more will be seen: the stream is finished, broken or abandoned, or was never parsed."""
        self._finish(self._streamed_reply, "the reply ended, or was left unread, before its usage arrived")

    def _finish(self, reply: object, reason_if_none: str) -> None:
        if self._finished:
            return
        self._finished = True
        if reply is None:
            self._recorder.drops.add(reason_if_none)
        else:
            self._recorder.queue(reply, self._tags)

    def _describe(self, body: Body) -> dict[str, object]:
        try:
            return self._recorder.hasher.describe(self._api.prompt(body))
        except Exception as error:  # the provider judges the request; its counts are still worth having
            log.debug("cachemeter could not hash a prompt: %s", type(error).__name__)
            return {}
