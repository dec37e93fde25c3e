"""Claude Code's transcripts, which log a reply once for each of its blocks, among lines that are not calls."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from cachemeter.files import sources
from cachemeter.files.exports.base import Extracted, LoggedCall, first
from cachemeter.files.exports.transcript import Transcript, may_hold_counts
from cachemeter.usage.paths import Json

_BOOKKEEPING_KEYS = frozenset({"sessionId", "agentId", "leafUuid", "messageId"})
_BOOKKEEPING_TYPES = ("summary", "file-history-snapshot")


class ClaudeCode(Transcript):
    name = "a Claude Code transcript"
    expected_record = "assistant line with message.usage"
    signatures = ({"type"},)

    _has_lines = _has_replies = False

    def claims(self, line: Json) -> bool:
        if line["type"] in ("user", "assistant") and type(line.get("message")) is dict:
            return True
        if line["type"] == "result":  # it repeats the sum of the replies, unless they were logged without counts
            return self._has_replies or not may_hold_counts(line)
        is_bookkeeping = line["type"] in _BOOKKEEPING_TYPES or not _BOOKKEEPING_KEYS.isdisjoint(line)
        return is_bookkeeping and (self._has_lines or not may_hold_counts(line))

    def read(self, line: Json) -> Iterator[Extracted]:
        self._has_lines = True
        if self.project is None and type(line.get("cwd")) is str:
            self.note_folder(_started_in(line["cwd"], self.file))
        if line["type"] != "assistant" or not first(line, "message.usage"):
            return
        message = line["message"]
        if message.get("model") == "<synthetic>":  # a local notice
            return
        self._has_replies = True
        session = first(line, "sessionId", "session_id")
        if session and line.get("isSidechain"):  # a sub-agent has a conversation of its own
            session = f"{session}/{line.get('agentId', 'agent')}"
        record = {
            "route": line.get("route"),
            "timestamp": line.get("timestamp"),
            "session": session,
            "message": message,
        }
        output = first(message, "usage.output_tokens")
        yield LoggedCall(
            record,
            self.project or _filed_under(self.file),
            rank=output if type(output) is int and output < 2**53 else 0,  # the line with the most output is the last
            unfinished=not message.get("stop_reason"),
        )


def _started_in(folder: str, file: Path) -> str:
    """A session may have moved below its first folder, but its transcript is filed under that, spelt with dashes."""
    current, filed_under = PureWindowsPath(folder), file.resolve().parent.parts
    homes = (home for home in (current, *current.parents) if re.sub("[^A-Za-z0-9]", "-", str(home)) in filed_under)
    return next(homes, current).name or current.name


def _filed_under(file: Path) -> str:
    if file == sources.STDIN:
        return sources.stem(file)
    folders = file.resolve().parent.parts
    return folders[-3] if folders[-1] == "subagents" and len(folders) > 3 else folders[-1]
