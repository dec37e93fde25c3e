import tomllib

import pytest
from pydantic import ValidationError

from cachemeter.config import Settings

TEAMS = """
[routes."*"]
labels = { team = "platform", tier = "2" }
[routes."doc-*"]
labels = { team = "documents" }
target_hit_rate = 0.5
[routes."doc-legal-*"]
labels = { team = "legal" }
[routes."doc-legal-eu"]
target_hit_rate = 0.9
aliases = ["contracts"]
[routes."what?[1]*"]
labels = { team = "odd" }
"""


@pytest.mark.parametrize(
    ("route", "team", "target"),
    [
        ("chat", "platform", None),
        ("my-doc-qa", "platform", None),
        ("doc-qa", "documents", 0.5),
        ("doc-legal-us", "legal", 0.5),
        ("doc-legal-eu", "legal", 0.9),
        ("contracts", "legal", 0.9),
        ("what?[1]a", "odd", None),
        ("whatx1a", "platform", None),
    ],
)
def test_the_most_specific_table_wins_key_by_key(route, team, target):
    table = Settings(**tomllib.loads(TEAMS)).route(route)
    assert (table.labels, table.target_hit_rate) == ({"team": team, "tier": "2"}, target)


def test_a_pattern_is_not_itself_a_route():
    assert list(Settings(**tomllib.loads(TEAMS)).named_routes) == ["doc-legal-eu"]


@pytest.mark.parametrize(
    ("routes", "problem"),
    [
        ({"a*": {"aliases": ["b"]}}, "not by patterns"),
        ({"a": {"aliases": ["b"]}, "b": {}}, "has a table of its own"),
        ({"a": {"aliases": ["c"]}, "b": {"aliases": ["c"]}}, "already an alias of a"),
    ],
)
def test_an_alias_stands_for_one_route(routes, problem):
    with pytest.raises(ValidationError, match=problem):
        Settings(routes=routes)
