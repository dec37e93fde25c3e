"""The simulated cache keeps the rules that providers publish."""

from cachemeter.simulation.provider import Block, Provider, Request
from cachemeter.times import HOUR

HEAD = Block("system[0]", "head", 2000, 8000)
MARKED_HEAD = HEAD._replace(breakpoint=True)
ONE, TWO = (Block("system[1]", text, 5000, 20_000, breakpoint=True) for text in ("one", "two"))


def reads(*sent, model="claude-sonnet-4-6", **fields):
    provider = Provider()
    return [provider.send(Request("route", at, model, blocks, 10, "a", **fields)).read for at, blocks in sent]


def test_an_entry_is_readable_once_its_reply_begins_and_a_read_renews_it():
    assert reads(*[(at, [ONE]) for at in (0, 0.1, 5, 290, 580, 900)]) == [0, 0, 5000, 5000, 5000, 0]


def test_a_longer_lifetime_outlasts_a_pause():
    assert reads((0, [ONE]), (3000, [ONE]), ttl=HOUR) == [0, 5000]


def test_a_shared_head_is_read_only_if_it_has_a_breakpoint():
    assert reads((0, [HEAD, ONE]), (9, [HEAD, TWO])) == [0, 0]
    assert reads((0, [MARKED_HEAD, ONE]), (9, [MARKED_HEAD, TWO])) == [0, 2000]


def test_an_automatic_cache_needs_no_breakpoint_and_reads_in_steps():
    assert reads((0, [HEAD, ONE]), (9, [HEAD, TWO]), model="gpt-5.4") == [0, 1920]


def test_a_short_prefix_is_not_cached():
    assert reads(*[(at, [ONE._replace(tokens=500)]) for at in (0, 9)]) == [0, 0]
