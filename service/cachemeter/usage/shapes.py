"""The kinds of usage object in `formats/replies.json`. Clients send a usage's counts without knowing its kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cachemeter.formats.replies import DATA, Paths, split_paths


@dataclass(frozen=True, eq=False)
class Shape:
    """Where one kind of usage object keeps its counts."""

    name: str
    markers: Paths  # any of these, when not null, identifies the shape
    input: Paths
    includes_cache: bool | None  # whether the input contains the cache counts; None where the provider decides
    read: Paths
    write: Paths = ()
    write_short: Paths = ()
    write_1h: Paths = ()
    write_12h: Paths = ()
    lifetime_list: Paths = ()  # Bedrock's way to split writes: a list of {ttl, inputTokens}
    lifetimes_may_exceed_write: bool = False  # LangChain zeroes the total of the writes that it splits
    tool_input: Paths = ()  # input that is counted apart
    output: Paths = ()
    reasoning: Paths = ()  # output that some servers count in the total alone
    total: Paths = ()
    provider: str = ""  # whose prices a call is taken to have if it names no model
    aliases: tuple[str, ...] = ()  # other names for it in `format`

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Shape":
        fields: dict[str, Any] = {
            name: split_paths(value) if type(value) is list else value for name, value in row.items()
        }
        fields["aliases"] = tuple(row.get("aliases", ()))
        return cls(**fields)

    @property
    def paths(self) -> Paths:
        """Every path that the shape reads."""
        inputs = self.markers + self.input + self.tool_input
        writes = self.write + self.write_short + self.write_1h + self.write_12h + self.lifetime_list
        return inputs + self.read + writes + self.output + self.reasoning + self.total


# The first shape with a marker wins. Gateways put Anthropic's key names beside their own, so its shape is last.
SHAPES = tuple(map(Shape.from_json, DATA["shapes"]))
