"""The `Meter`, and the tags that it takes."""

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, TypedDict, TypeVar, Unpack, cast
from uuid import UUID

from cachemeter_client._call import Hooks
from cachemeter_client._log import Drops, log
from cachemeter_client._outbox import Outbox
from cachemeter_client._record import Recorder
from cachemeter_client._sdks import metered_copy, pydantic_ai
from cachemeter_client._service import Service
from cachemeter_client.formats.replies import request_of
from cachemeter_client.formats.sendable import fields_of

DEFAULT_URL = "http://127.0.0.1:8722"

Client = TypeVar("Client")


class Tags(TypedDict, total=False):
    """What an app can say about a call. Each wins over what the reply says; None says nothing."""

    route: str | None
    session: str | int | UUID | None
    release: str | None
    region: str | None
    account: str | None
    provider: str | None
    model: str | None
    format: str | None
    cache_ttl: str | None
    service_tier: str | None
    id: str | None
    timestamp: datetime | float | str | None
    ttft_ms: float | None
    prefix: list[dict[str, Any]] | None


class Meter:
    """Reports LLM calls to a cachemeter service from a background thread. Make one, and share it.

    `url`, `token` and `salt` default to CACHEMETER_URL, CACHEMETER_TOKEN and CACHEMETER_SALT.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        salt: str | None = None,
        max_queue_bytes: int = 16 * 2**20,
        send_every: float = 1.0,
        timeout: float = 10.0,
        exit_timeout: float = 2.0,
    ) -> None:
        url = url or os.environ.get("CACHEMETER_URL") or DEFAULT_URL
        salt = salt or os.environ.get("CACHEMETER_SALT", "")
        token = (token or os.environ.get("CACHEMETER_TOKEN", "")).strip()
        self._drops = Drops()
        self._outbox = Outbox(Service(url, token, timeout), self._drops, max_queue_bytes, send_every, exit_timeout)
        self._recorder = Recorder(self._outbox, self._drops, salt)
        self._scoped_tags: ContextVar[dict[str, object]] = ContextVar("cachemeter_tags")
        weakref.finalize(self, self._outbox.retire).atexit = False

    def record(self, response: object, *, request: object = None, **tags: Unpack[Tags]) -> None:
        """Queue the usage of a finished call: a provider's whole reply or its usage, as object or dict.

        `request` is the body that was sent. Only its fingerprint is kept. A pydantic-ai run gives a call for each
        of its replies.
        """
        all_tags = self._scoped_tags.get({}) | _given(tags)
        with self._drops.on_error():
            if pydantic_ai.is_run(response):
                all_tags.pop("id", None)  # it would make the run's calls count as one
                for exchange in pydantic_ai.exchanges(response):
                    self._recorder.queue(exchange.reply, all_tags, self._recorder.hold(exchange.request))
            else:
                held = self._recorder.hold(request or request_of(fields_of(response)))
                self._recorder.queue(response, all_tags, held)

    def wrap(self, client: Client, **tags: Unpack[Tags]) -> Client:
        """Return a copy that records its calls. The original does not.

        It takes a client of Anthropic, OpenAI, boto3's `bedrock-runtime` or google-genai, or a LangChain chat model.
        """
        defaults, reason = _given(tags), "not a client that it knows"
        hooks = Hooks(self._recorder, lambda: defaults | self._scoped_tags.get({}))
        try:
            if (metered := metered_copy(client, hooks)) is not None:
                return cast(Client, metered)
        except Exception as error:
            reason = type(error).__name__
        name = type(client).__name__
        log.warning("cachemeter cannot wrap a %s (%s), so it records nothing: use record()", name, reason)
        return client

    @contextmanager
    def tags(self, **tags: Unpack[Tags]) -> Iterator[None]:
        """Tag the calls that this thread or task starts inside the block."""
        outer = self._scoped_tags.get({})
        self._scoped_tags.set(outer | _given(tags))
        try:
            yield
        finally:
            self._scoped_tags.set(outer)  # `reset` raises if a framework ends the block in another context

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait for the calls queued so far to be sent. False if some still wait after `timeout` seconds."""
        return self._outbox.flush(timeout)

    def close(self, timeout: float = 5.0) -> None:
        """Flush, drop whatever could not be sent, and let the background thread end."""
        self._outbox.close(timeout)

    @property
    def dropped(self) -> int:
        """How many of this process's calls will never reach the service. The log says why."""
        return self._drops.count


def _given(tags: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in tags.items() if value is not None}
