"""Finding the files, and opening each as text."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from cachemeter import UserError
from cachemeter.usage.bodies import is_gzip

STDIN = Path("-")


def find(paths: Iterable[Path]) -> list[Path]:
    """Each file once, with folders opened up. A wrong name fails here, before anything is read."""
    files: dict[Path, Path] = {}
    for path in paths:
        try:
            if path != STDIN:
                path.stat()
            for file in _in_folder(path) if path.is_dir() else [path]:
                files.setdefault(file.resolve(), file)
        except OSError as error:
            raise UserError(f"cannot read {label(path)}: {error.strerror}") from None
    return list(files.values())


def _in_folder(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    # Claude Code keeps indexes and tool results in .json files beside its transcripts.
    for suffixes in (".jsonl", ".ndjson", ".csv", ".tsv"), (".json",):
        if found := [file for file in files if suffix(file) in suffixes]:
            return found
    raise UserError(f"{label(folder)} holds no .jsonl, .ndjson, .csv, .tsv or .json file; name the files to read")


def suffix(path: Path) -> str:
    return _unzipped(path).suffix.lower()


def stem(path: Path) -> str:
    return "stdin" if path == STDIN else _printable(_unzipped(path).stem)


def label(path: Path) -> str:
    return "stdin" if path == STDIN else _printable(str(path))


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name)


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb", buffering=0))
            stream: Any = io.BufferedReader(raw)
            if is_gzip(stream.peek(2)):
                stream = gzip.GzipFile(fileobj=stream)
            # A stray byte, or a character cut in half, then costs at most its own row.
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(f"{label(path)} starts as gzip, but is damaged or cut short; fetch it again") from None
    except UnicodeError:
        raise UserError(f"{label(path)} is not {encoding} text; check --encoding") from None
    except OSError as error:
        raise UserError(f"cannot read {label(path)}: {error.strerror}") from None
