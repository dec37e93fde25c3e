"""Finding the files, and opening each as text."""

import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

from cachemeter import UserError
from cachemeter.usage.bodies import is_gzip

STDIN = Path("-")

_XZ_MAGIC = b"\xfd7zXZ"
_UNREADABLE = {
    b"PK\x03\x04": "is an Excel workbook or a zip archive; save it as CSV, or unpack it",
    b"PAR1\x15": "is a Parquet file; export it as CSV or JSON Lines",
}


class InputFile(NamedTuple):
    path: Path
    size: int
    in_folder: bool = False  # it was found there, and not named
    beside_logs: bool = False  # a .json file among others, which may be no more than an index


def find(paths: Iterable[Path]) -> list[InputFile]:
    """Each file once, with folders opened up. A wrong name fails here, before anything is read."""
    files: dict[Path, InputFile] = {}
    for path in paths:
        try:
            found = (
                _in_folder(path) if path.is_dir() else [InputFile(path, 0 if path == STDIN else path.stat().st_size)]
            )
            for file in found:
                files.setdefault(file.path.resolve(), file)
        except OSError as error:
            raise UserError(f"cannot read {label(path)}: {error.strerror}") from None
    return list(files.values())


def _in_folder(folder: Path) -> list[InputFile]:
    paths = sorted(path for path in folder.rglob("[!.]*") if path.is_file() and not _is_bedrock_body(path))
    logs = [path for path in paths if suffix(path) in (".jsonl", ".ndjson", ".csv", ".tsv")]
    documents = [path for path in paths if suffix(path) == ".json"]
    if not logs and not documents:
        raise UserError(f"{label(folder)} holds no .jsonl, .ndjson, .csv, .tsv or .json file; name the files to read")
    return [
        *(InputFile(path, path.stat().st_size, in_folder=True) for path in logs),
        *(InputFile(path, path.stat().st_size, in_folder=True, beside_logs=bool(logs)) for path in documents),
    ]


def _is_bedrock_body(path: Path) -> bool:
    """It is read with the log entry that names it. On its own, a reply would count again."""
    return path.parent.name == "data" and _uncompressed(path).name.endswith(("_input.json", "_output.json"))


def suffix(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def stem(path: Path) -> str:
    return "stdin" if path == STDIN else _printable(_uncompressed(path).stem)


def label(path: Path) -> str:
    return "stdin" if path == STDIN else _printable(str(path))


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".xz") else path


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name)


@contextmanager
def opened(path: Path, encoding: str, on_open: Callable[[BinaryIO], None] | None = None) -> Iterator[TextIO]:
    """`on_open` is given the file as it is on disk, whose position shows the progress."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb", buffering=0))
            if on_open:
                on_open(raw)
            stream: Any = io.BufferedReader(raw)
            if is_gzip(start := stream.peek(len(_XZ_MAGIC))):
                stream = gzip.GzipFile(fileobj=stream)
            elif start.startswith(_XZ_MAGIC):
                stream = stack.enter_context(lzma.open(stream))
            for magic, problem in _UNREADABLE.items():
                if start.startswith(magic):
                    raise UserError(f"{label(path)} {problem}")
            # A stray byte, or a character cut in half, then costs at most its own row.
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError):
        raise UserError(f"{label(path)} is compressed, but damaged or cut short; fetch it again") from None
    except UnicodeError:
        raise UserError(f"{label(path)} is not {encoding} text; check --encoding") from None
    except OSError as error:
        raise UserError(f"cannot read {label(path)}: {error.strerror}") from None


def text_if_present(path: Path, limit: int) -> str | None:
    """The whole of a file that a log refers to, unless it is missing, damaged or longer than `limit`."""
    with suppress(UserError, ValueError), opened(path, "utf-8") as text:
        content = text.read(limit + 1)
        return content if len(content) <= limit else None
    return None
