"""Claude Code's transcripts, which log a reply once for each of its blocks, among lines that are not calls."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import msgspec

from cachemeter.files import sources
from cachemeter.files.row import Row
from cachemeter.store.spill import Spill
from cachemeter.times import MINUTE
from cachemeter.usage.paths import Json, dig

LONGEST_PAUSE = 15 * MINUTE  # between two lines of one reply

_unpack_row = msgspec.msgpack.Decoder(Row).decode
_BOOKKEEPING_KEYS = frozenset({"sessionId", "agentId", "leafUuid", "messageId"})
_BOOKKEEPING_TYPES = ("summary", "file-history-snapshot", "result")  # a result repeats the sum of its replies
_RECORD_KEY = re.compile("route|usage|token|^response$|^message$", re.IGNORECASE)


def is_line(record: Json, after_another: bool) -> bool:
    """New kinds of line keep appearing, so after a known one, any that cannot be a record of another sort will do."""
    kind = record["type"]
    if kind in ("user", "assistant") and type(record.get("message")) is dict:
        return True
    keeps_books = kind in _BOOKKEEPING_TYPES or not _BOOKKEEPING_KEYS.isdisjoint(record)
    if keeps_books and after_another:
        return True
    return (keeps_books or after_another) and not any(map(_RECORD_KEY.search, record))


def as_record(line: Json) -> Json | None:
    """The line's reply as a plain record, or None if no provider answered it."""
    message = line.get("message")
    if line.get("type") != "assistant" or type(message) is not dict:
        return None
    if not message.get("usage") or message.get("model") == "<synthetic>":
        return None
    session = line.get("sessionId") or line.get("session_id")
    if session and line.get("isSidechain"):  # a sub-agent has a conversation of its own
        session = f"{session}/{line.get('agentId', 'agent')}"
    return {"route": line.get("route"), "timestamp": line.get("timestamp"), "session": session, "message": message}


class Transcript:
    """Folds the lines of one transcript into replies."""

    def __init__(self, file: Path, route: str | None, spill: Spill) -> None:
        self._file = file
        self._route = route
        self._spill = spill
        self._last: tuple[Row, Json] | None = None

    def route(self, line: Json) -> str:
        self._route = self._route or _project(line, self._file)
        return self._route

    def take(self, row: Row, line: Json) -> bool:
        """False for a line without an id, which cannot be matched with any other."""
        if row.call.id and row.call.uncached + row.call.write + row.call.read:
            self._fold(row, line)
            self._last = row, line
        return bool(row.call.id)

    def close(self, now: float) -> None:
        if self._last:
            row, line = self._last
            row.growing = not line["message"].get("stop_reason") and now - row.call.at < LONGEST_PAUSE
            self._fold(row, line)

    def _fold(self, row: Row, line: Json) -> None:
        call, output = row.call, _output_tokens(line)
        self._spill.fold(str(call.id), call.at or math.inf, call.route, output, msgspec.msgpack.encode(row))


def replies(spill: Spill) -> Iterator[Row]:
    """Each once, after every transcript has been read: a fork copies the replies of its parent."""
    for at, route, packed in spill.replies():
        row = _unpack_row(packed)
        row.call.route = route
        if at < math.inf:
            row.call.at, row.call.timed = at, True
        yield row


def _output_tokens(line: Json) -> int:
    tokens = dig(line, ["message", "usage", "output_tokens"])
    return tokens if type(tokens) is int and 0 < tokens < 2**63 else 0


def _project(line: Json, file: Path) -> str:
    """The name of the folder that Claude Code was started in."""
    folders = file.resolve().parent.parts
    if type(line.get("cwd")) is str and (cwd := PureWindowsPath(line["cwd"])).name:  # it reads both kinds of slash
        # A session may have moved below that folder, but its transcript is filed under it, spelt with dashes.
        homes = (home for home in (cwd, *cwd.parents) if re.sub("[^A-Za-z0-9]", "-", str(home)) in folders)
        return next(homes, cwd).name or cwd.name
    if file == sources.STDIN:
        return sources.stem(file)
    return folders[-3] if folders[-1] == "subagents" and len(folders) > 3 else folders[-1]
