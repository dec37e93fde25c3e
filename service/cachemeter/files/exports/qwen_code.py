"""Qwen Code's transcripts, which look like Claude Code's but hold Gemini's usage."""

from collections.abc import Iterator

from cachemeter.files.exports.base import Extracted, LoggedCall, as_object
from cachemeter.files.exports.transcript import Transcript
from cachemeter.usage.paths import Json


class QwenCode(Transcript):
    name = "a Qwen Code transcript"
    expected_record = "assistant line with usageMetadata"
    signatures = ({"type", "sessionId"},)

    def claims(self, line: Json) -> bool:
        is_reply = line["type"] == "assistant" and "usageMetadata" in line
        return is_reply or "parts" in as_object(line.get("message"))

    def read(self, line: Json) -> Iterator[Extracted]:
        self.note_folder(line.get("cwd"))
        if line["type"] == "assistant" and line.get("usageMetadata"):
            record = {
                "id": line.get("uuid"),
                "timestamp": line.get("timestamp"),
                "model": line.get("model"),
                "session": line["sessionId"],
                "usage": line["usageMetadata"],
            }
            yield LoggedCall(record, self.project or "qwen-code", rank=0)
