"""The cache model's rules, on prompts of a few parts."""

from cachemeter.cache.layout import Breakpoint, Layout
from cachemeter.cache.replay import predict
from cachemeter.cache.tree import Lookup
from tests.diagnosis.faults import CLAUDE, GPT
from tests.diagnosis.priced import call, priced

PART = 2000  # tokens


def bills(*calls, model=CLAUDE):
    """Each call is (seconds, when its reply begins, its parts as letters). The last part is marked."""
    rates = priced([call(0, 0, model=model)])[0].rates

    def layout(parts):
        return Layout.of([(ord(part), PART) for part in parts], [Breakpoint(len(parts), 300)])

    return list(predict([Lookup(layout(parts), rates, at, ready, None, 1024, 20) for at, ready, parts in calls]))


def reads(*calls):
    return [bill.read for bill in bills(*calls)]


def test_an_entry_that_expired_is_not_readable_until_it_is_written_again():
    assert reads((0, 1, "a"), (900, 905, "a"), (902, 903, "a")) == [0, 0, 0]


def test_an_entry_is_readable_once_the_quickest_of_its_writers_replies():
    assert reads((0, 9, "a"), (1, 2, "a"), (3, 4, "a")) == [0, 0, PART]


def test_an_entry_that_is_found_by_looking_back_is_renewed():
    assert reads((0, 1, "a"), (200, 201, "ab"), (400, 401, "ac")) == [0, PART, PART]


def test_an_automatic_cache_reads_in_steps_and_bills_no_write():
    first, second = bills((0, 1, "ab"), (9, 10, "ac"), model=GPT)
    assert (first.write, second.write, second.read) == (0, 0, PART // 128 * 128)


def test_a_slower_writer_does_not_delay_an_entry():
    assert reads((0, 9, "a"), (1, 20, "a"), (10, 11, "a")) == [0, 0, PART]


def test_an_entry_beyond_the_lookback_is_not_found():
    assert reads((0, 1, "a"), (9, 10, "a" + "b" * 20), (9, 10, "a" + "c" * 21)) == [0, PART, 0]
