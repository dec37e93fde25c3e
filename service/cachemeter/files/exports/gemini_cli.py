"""Gemini CLI's chats: one document with `messages`, or a header line followed by messages and updates."""

import re
from collections.abc import Iterator
from typing import Any

from cachemeter.files.exports.base import Extracted, LoggedCall, as_object, as_objects, first
from cachemeter.files.exports.transcript import Transcript
from cachemeter.usage.paths import Json

_PROJECT_HASH = re.compile("[0-9a-f]{64}")


class GeminiCli(Transcript):
    name = "a Gemini CLI chat"
    expected_record = "message of the type gemini with tokens"
    signatures = ({"sessionId", "projectHash"}, {"sessionId", "messages"}, {"$set"}, {"type"})

    _session: Any = None

    def claims(self, line: Json) -> bool:
        if "type" in line:
            return bool(line["type"] == "gemini")
        return "usage" not in line

    def read(self, line: Json) -> Iterator[Extracted]:
        self._session = line.get("sessionId") or self._session
        for message in [line] if "type" in line else as_objects(first(line, "messages", "$set.messages")):
            if message.get("type") == "gemini" and (tokens := as_object(message.get("tokens"))):
                record = {
                    "id": message.get("id") and f"{self._session}/{message['id']}",
                    "timestamp": message.get("timestamp"),
                    "model": message.get("model"),
                    "session": self._session,
                    "usage": {
                        "promptTokenCount": tokens.get("input"),
                        "cachedContentTokenCount": tokens.get("cached"),
                        "toolUsePromptTokenCount": tokens.get("tool"),
                    },
                }
                yield LoggedCall(record, self._project_folder(), rank=0)  # a message is written again as it grows

    def _project_folder(self) -> str:
        """Chats are filed under the project's name, or in older versions under a hash of its path."""
        if self.project is None:
            folders = (folder.parent.name for folder in self.file.resolve().parents if folder.name == "chats")
            name = next(folders, "") or "gemini-cli"
            self.project = f"gemini-cli-{name[:8]}" if _PROJECT_HASH.fullmatch(name) else name
        return self.project
