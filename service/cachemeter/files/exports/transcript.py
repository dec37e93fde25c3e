"""What the logs of coding agents have in common."""

import re
from pathlib import Path, PureWindowsPath

from cachemeter.files.exports.base import LogFormat
from cachemeter.usage.paths import Json

_RECORD_KEY = re.compile("route|usage|token|^response$|^message$", re.IGNORECASE)


class Transcript(LogFormat):
    """Its route is the folder that the agent was started in."""

    is_transcript = True

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.project: str | None = None

    def note_folder(self, folder: object) -> None:
        if self.project is None and type(folder) is str:
            self.project = PureWindowsPath(folder).name or None  # it reads both kinds of slash


def may_hold_counts(line: Json) -> bool:
    """Agents keep adding kinds of line. One that no format knows is passed over, unless it may be a call's record."""
    return any(value is not None and _RECORD_KEY.search(key) for key, value in line.items())
