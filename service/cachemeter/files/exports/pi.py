"""The sessions of the pi coding agent."""

from collections.abc import Iterator
from typing import Any

from cachemeter.files.exports.base import Extracted, LoggedCall, as_object
from cachemeter.files.exports.transcript import Transcript
from cachemeter.usage.paths import Json


class Pi(Transcript):
    name = "a pi session"
    expected_record = "assistant message with usage"
    signatures = ({"type", "message"}, {"type", "cwd"}, {"type", "tokensBefore"})

    _session: Any = None

    def claims(self, line: Json) -> bool:
        if line["type"] != "message":
            return line["type"] in ("session", "compaction")
        message = as_object(line.get("message"))
        return "role" in message and ("usage" not in message or "input" in as_object(message["usage"]))

    def read(self, line: Json) -> Iterator[Extracted]:
        if line["type"] == "session":
            self._session, self.project = line.get("id"), None
            self.note_folder(line.get("cwd"))
        message = as_object(line.get("message"))
        if message.get("role") == "assistant" and (usage := as_object(message.get("usage"))):
            sent_at = message.get("timestamp") or line.get("timestamp")
            record = {
                # An entry's id is short and unique only in its session, and a fork copies it with its time.
                "id": line.get("id") and f"{line['id']}/{sent_at}",
                "timestamp": sent_at,
                "model": message.get("model"),
                "provider": message.get("provider"),
                "usage": {
                    "uncached_tokens": usage.get("input"),
                    "cache_creation_tokens": usage.get("cacheWrite"),
                    "cache_creation_1h_tokens": usage.get("cacheWrite1h"),
                    "cache_read_tokens": usage.get("cacheRead"),
                },
                "session": self._session,
            }
            yield LoggedCall(record, self.project or "pi", rank=0)
