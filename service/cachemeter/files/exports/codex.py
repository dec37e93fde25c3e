"""Codex CLI's session files."""

from collections.abc import Iterator
from typing import Any

from cachemeter.files.exports.base import Extracted, LoggedCall, as_object, first, moment
from cachemeter.files.exports.transcript import Transcript
from cachemeter.files.ids import digest
from cachemeter.usage.paths import Json

_KINDS = ("session_meta", "turn_context", "event_msg", "response_item", "compacted")


class Codex(Transcript):
    name = "a Codex session"
    expected_record = "token_count event with last_token_usage"
    signatures = ({"type", "payload"},)

    _session: Any = None
    _model: Any = None
    _running_total: Any = None

    def claims(self, line: Json) -> bool:
        return line["type"] in _KINDS

    def read(self, line: Json) -> Iterator[Extracted]:
        payload = as_object(line["payload"])
        if line["type"] == "session_meta":
            if self._running_total:  # several files were joined
                self._session = self._running_total = self.project = None
            self._session = self._session or payload.get("id")  # a fork repeats its parent's line after its own
            self.note_folder(payload.get("cwd"))
        elif line["type"] == "turn_context":
            self._model = payload.get("model") or self._model
            self.note_folder(payload.get("cwd"))
        elif payload.get("type") == "token_count" and payload.get("info"):
            yield from self._count(line, payload)

    def _count(self, line: Json, payload: Json) -> Iterator[LoggedCall]:
        running_total = first(payload, "info.total_token_usage")
        if running_total and running_total == self._running_total:
            return
        self._running_total = running_total
        usage = as_object(first(payload, "info.last_token_usage"))
        if not usage:
            raise self.lacks("info.last_token_usage")
        at = moment(line, "timestamp")
        record = {
            # A fork replays its parent's events word for word under new times, so the earliest copy counts.
            "id": f"codex-{digest(payload if running_total else line):x}",
            "timestamp": at,
            "model": self._model,
            "session": self._session,
            "usage": {
                "input_tokens": usage.get("input_tokens"),
                "cache_read_tokens": usage.get("cached_input_tokens") or 0,
                "cache_write_tokens": usage.get("cache_write_input_tokens") or 0,
            },
        }
        yield LoggedCall(record, self.project or "codex", rank=-at)
