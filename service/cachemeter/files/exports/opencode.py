"""OpenCode's exported sessions, and the lines of `opencode run --format json`."""

from collections.abc import Iterator

from cachemeter.files.exports.base import Extracted, LoggedCall, as_object, as_objects, first
from cachemeter.files.exports.transcript import Transcript
from cachemeter.usage.paths import Json


class OpenCode(Transcript):
    name = "an OpenCode session"
    expected_record = "assistant message or step_finish line with tokens"
    drops_lifetimes = True
    signatures = ({"info", "messages"}, {"info", "parts"}, {"type", "part"})

    def claims(self, record: Json) -> bool:
        return "usage" not in record

    def read(self, record: Json) -> Iterator[Extracted]:
        if "messages" in record:
            self.note_folder(first(record, "info.directory"))
            for message in as_objects(record["messages"]):
                yield from self._steps(message)
        elif "parts" in record:
            yield from self._steps(record)
        elif record["type"] == "step_finish":
            step = as_object(record["part"])
            fields = {"id": step.get("id"), "timestamp": record.get("timestamp"), "session": record.get("sessionID")}
            yield self._call(fields, step, rank=0)

    def _steps(self, message: Json) -> Iterator[LoggedCall]:
        """A message's own counts repeat those of its last step."""
        info = as_object(message.get("info"))
        if info.get("role") != "assistant":
            return
        self.note_folder(first(info, "path.cwd"))
        steps = [part for part in as_objects(message.get("parts")) if part.get("type") == "step-finish"]
        for number, step in enumerate([step for step in steps if step.get("tokens")] or [info]):
            fields = {
                "id": step.get("id") or (info.get("id") and f"{info['id']}/{number}"),
                "timestamp": first(info, "time.created"),
                "model": info.get("modelID"),
                "provider": info.get("providerID"),
                "session": info.get("sessionID"),
            }
            if step.get("tokens"):
                yield self._call(fields, step, rank=1)  # above the step's line of a run, which names no model

    def _call(self, fields: Json, step: Json, rank: int) -> LoggedCall:
        tokens = as_object(step.get("tokens"))
        usage = {
            "uncached_tokens": tokens.get("input"),
            "cache_creation_tokens": first(tokens, "cache.write"),
            "cache_read_tokens": first(tokens, "cache.read"),
        }
        return LoggedCall(fields | {"usage": usage}, self.project or "opencode", rank)
