"""What a command says about reading its files."""

from collections.abc import Sequence
from dataclasses import dataclass

from cachemeter.files.cells import Notation


@dataclass(frozen=True)
class ReadOptions:
    """A row without a route takes `route`, else what its format offers, else the file's name if `route_by_file`."""

    now: float
    route_attributes: Sequence[str]
    route: str | None = None
    route_by_file: bool = True
    notation: Notation = Notation()  # noqa: RUF009 (it is frozen)
