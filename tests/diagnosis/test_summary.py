"""What the summary says, what it doubts, and how a diagnosis is laid out."""

import pytest
from msgspec.structs import replace

from cachemeter.diagnosis.advice import predicate, remark
from cachemeter.diagnosis.analysis import weight
from cachemeter.diagnosis.findings import CacheFinding
from cachemeter.diagnosis.report import Release
from cachemeter.diagnosis.text import explain
from cachemeter.economics.figures import figures
from cachemeter.economics.rates import Rates
from cachemeter.economics.totals import usage_of
from tests.diagnosis.priced import call, diagnosed, priced
from tests.diagnosis.prompts import GPT, examined, hashed, pieces, sent, system, user

RULES = system("rules")


def warm(calls, **fields):
    """Each costs 10,000 tokens."""
    return [sent(n, system("large", 100_000), read=100_000, **fields) for n in range(calls)]


def clocked(calls, **fields):
    return [sent(9 * n, system(n, 20, False), RULES, **fields) for n in range(calls)]


@pytest.mark.parametrize(("others", "headline"), [(30, True), (60, False)])
def test_a_gain_of_a_hundredth_is_a_headline(others, headline):
    assert bool(diagnosed(warm(others) + clocked(2)).summary) == headline


@pytest.mark.parametrize(("others", "needs"), [(5, ["region"]), (12, [])])
def test_an_unexplained_twentieth_is_a_doubt(others, needs):
    found = diagnosed([*warm(others), sent(0, RULES), sent(60, RULES)])
    assert (found.needs, bool(found.summary)) == (needs, bool(needs))
    assert "no cause that these calls can show. The same prefix should have been live" in found.causes[1].explanation


def test_the_headline_follows_the_cause_that_it_cures_and_the_doubt_follows_it():
    found = diagnosed(
        [sent(0, system("large", 90_000)), *clocked(4), sent(0, user("a", 9000, True)), call(5, 9000)], now=0
    )
    assert "follow a change in system[0]" in found.summary.partition(". ")[0]
    assert found.summary.endswith("or at least `session`, with each call to tell.")


def test_a_cause_with_a_priced_fix_gets_no_remark():
    found = diagnosed(sent(9 * n, RULES, region=f"{n}") for n in range(5))
    assert found.causes[0].explanation.endswith("or upstream host.")


def test_wasted_writes_are_named_even_where_no_change_gains():
    read = [sent(9 * n, RULES, read=4000 * bool(n)) for n in range(4)]
    assert "Leave the marker off" in diagnosed([*read, sent(50, user("once", 2000, True))]).summary


def test_a_best_effort_miss_and_a_missing_field_are_told_apart():
    assert "best effort" not in diagnosed(call(9 * n, 5000 + n) for n in range(5)).summary
    assert "`timestamp`" not in diagnosed(call(None, 5000 + n) for n in range(5)).summary


def of_one_size(calls=5, text=str, tokens=lambda n: 8000, **fields):
    return [sent(9 * n, system(text(n), tokens(n)), **fields) for n in range(calls)]


def test_a_suspect_block_of_a_whole_request_is_left_to_the_check():
    summary = diagnosed([*warm(1, release="v1"), *of_one_size(release="v2")]).summary
    assert summary.startswith("Since release v2, system[0] differs") and "Run `cachemeter check`" in summary
    assert "Until then, the best change is to turn caching off: the 5" in diagnosed(of_one_size()).summary
    assert "Send `request`" in diagnosed(call(n, 8000, blocks={f"{n}": 32_000}) for n in range(5)).summary


@pytest.mark.parametrize(
    "records",
    [
        of_one_size(text=lambda n: pieces(name=n)),
        of_one_size(tokens=lambda n: 50, model=GPT),
        of_one_size(10, tokens=lambda n: 8000 + 900 * max(n - 3, 0)),
    ],
    ids=["its pieces all differ", "too short to cache", "most have other sizes"],
)
def test_these_blocks_of_one_size_are_not_suspect(records):
    assert diagnosed(records).needs == []


def test_sizes_alone_give_an_automatic_cache_no_all_clear():
    calls = [sent(9 * n, user(n, 9000 * 2**n), model=GPT, session=f"{n}") for n in range(5)]
    assert diagnosed(calls).needs == []
    assert diagnosed(each | {"prefix": []} for each in calls).needs == ["request"]


def test_what_an_unpriced_model_spent_is_given_in_tokens():
    calls = (call(n, 0, uncached=9000, model="claude-in-house", writes_hidden=True) for n in range(5))
    assert "spent 45,000 tokens" in diagnosed(calls).summary


def test_hits_and_misses_have_their_own_times():
    times = diagnosed([call(0, 5000, ttft_ms=900), call(9, 0, 5000, ttft_ms=300)]).first_token
    assert (times.hits.requests, times.hits.median_ms, times.misses.median_ms) == (1, 300, 900)


def test_the_new_end_of_a_turn_that_mostly_reads_is_no_waste():
    assert (
        diagnosed(sent(n, RULES, user(n, 3000 + 200 * n, True), read=4000) for n in range(3))
        .causes[0]
        .explanation.endswith("again.")
    )


def test_each_cause_has_its_own_words():
    calls = [
        sent(0, system(pieces())),
        sent(
            9,
            system(
                pieces(p0=1),
                pieces={"hashes": [*map(hashed, pieces(p0=1))], "bytes": [800] * 20, "lines": [1, 19] + [10] * 18},
            ),
        ),
    ]
    assert "follow a change in line 1 of system[0]" in diagnosed(calls).summary
    assert (
        diagnosed([sent(n, system("short", 900), cached=False) for n in range(2)])
        .causes[0]
        .explanation.endswith("to cache it.")
    )


def test_a_fingerprint_weighs_by_its_length():
    (plain,) = priced([call(0, 5000)])
    assert (weight(plain), weight(replace(plain, prefix=bytes(800)))) == (1, 5)


def test_a_call_that_used_no_cache_has_no_time_as_a_hit():
    assert diagnosed([call(0, 0, ttft_ms=900)]).first_token.hits is None


def test_the_text_of_a_diagnosis():
    calls = clocked(4)
    totals = figures(usage_of(priced(calls)))
    releases = [Release("v2", "noon", "one", totals, None, saved_usd=-2), Release(None, "nine", "ten", totals)]
    assert explain(replace(diagnosed(calls), releases=releases, shared_with=["a", "b"])) == GOLDEN


def test_the_text_adds_up_the_smallest_causes_and_leaves_out_unknown_amounts():
    found = diagnosed(clocked(4, model="in-house"))
    text = explain(replace(found, causes=found.causes[1:] * 10))
    assert "2 more           50% in all." in text and "$" not in text and "input cost" not in text


GOLDEN = """\
75% of the missed tokens follow a change in system[0], which sits in front of about 4,020 stable
tokens. Move system[0] behind the cache breakpoint: the 4 calls examined would have cost $0.04 less.

Read 4 calls, with 16,080 missed tokens. Their input cost $0.06. Caching lost $0.01 on them. The
route shares, or could share, cache entries with a and b, so changes are priced over all.

Why tokens missed the cache
  prefix_changed   75% of the missed tokens follow a change in system[0], which sits in front of
                   about 4,020 stable tokens. (3 calls)
  first_use        25% of the missed tokens were new, and were asked for again or still may be: the
                   normal price of caching. (1 call)

What one change would have done
  reorder          Move system[0] behind the cache breakpoint: these calls would have cost $0.04
                   less.

By release
  v2               from noon: 4 calls, prefix hit rate 0%, net -$0.01; $2.00 more expensive than
                   under (none)
  (none)           from nine: 4 calls, prefix hit rate 0%, net -$0.01"""


@pytest.mark.parametrize(("tokens", "fault"), [(2400, True), (1100, False)])
def test_a_wasted_premium_of_a_fortieth_of_the_cost_is_a_fault(tokens, fault):
    found = diagnosed([*warm(1), sent(0, user("once", tokens, True)), call(0, 0, 20_000)])
    assert ("Leave the marker off" in found.causes[0].explanation) == fault


def test_a_turn_that_reads_more_than_it_writes_wastes_nothing():
    found = diagnosed([sent(0, RULES, user("a", 3900, True), read=4000)])
    assert found.causes[0].explanation.endswith("nothing asked for again.")


def test_the_turns_of_a_conversation_are_not_suspect_for_their_one_size():
    def chat(name):
        opening = user(name, 2000, True)
        return [sent(0, opening), sent(9, opening, user(f"{name} more", 9000, True), read=2000)]

    assert diagnosed(record for name in "abcde" for record in chat(name)).needs == []


def test_a_window_holds_the_calls_that_were_given_unless_it_is_said_to_hold_more():
    assert [diagnosed(clocked(3), window_requests=count).window_requests for count in (None, 2, 9)] == [3, 3, 9]


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("setting_changed", "follow a change of a setting"),
        ("unmarked", "repeat in time to be read, but have no cache marker behind them"),
    ],
)
def test_a_finding_among_too_many_blocks_to_name_has_general_words(cause, words):
    found = examined(sent(0, RULES))
    assert predicate(CacheFinding(cause, None, found.outcomes[0].misses), found.calls[0]) == words


@pytest.mark.parametrize(
    ("cause", "write", "read", "advised"),
    [
        ("single_use", 1.25, 0.1, True),
        ("expired", 1.25, 0.1, False),
        ("single_use", 1, 0.1, False),
        ("single_use", 1.25, 1, False),
    ],
    ids=["wasted", "another cause", "writes are free", "reads save nothing"],
)
def test_the_reuse_that_repays_a_write_is_given_for_wasted_writes_that_reuse_could_repay(cause, write, read, advised):
    (example,) = examined(sent(0, RULES)).calls
    example.call.rates = Rates("in-house", 3, read, {300: write}, 300)
    assert ("an entry pays from" in remark(CacheFinding(cause, None, []), example)) == advised


@pytest.mark.parametrize(("others", "listed"), [(4_000_000, True), (9_000_000, False)])
def test_the_text_leaves_out_a_cause_whose_share_would_read_as_nothing(others, listed):
    found = diagnosed([sent(0, RULES), sent(900, RULES), *[call(0, others // 10)] * 10])
    assert "expired" in [cause.cause for cause in found.causes]
    assert ("expired" in explain(found)) == listed


@pytest.mark.parametrize(
    ("hidden", "read_at", "unknown"), [(True, 900, True), (False, 900, False), (True, 60, False), (True, 0.1, False)]
)
def test_no_lifetime_is_priced_where_the_source_drops_it_and_a_read_outlives_the_shortest(hidden, read_at, unknown):
    calls = [sent(0, RULES), sent(read_at, RULES, read=4000), sent(1300, user("cached before", 2000, True), read=2000)]
    calls += [sent(1400 + 200 * n, system("kept warm"), read=4000 * bool(n)) for n in range(3)]
    calls += [sent(2000 + 400 * n, system("other")) for n in range(4)]
    found = diagnosed(each | {"lifetime_hidden": hidden} for each in calls)
    assert (found.needs == ["cache_ttl"], found.what_if == []) == (unknown, unknown)


@pytest.mark.parametrize(("old", "new", "hinted"), [(True, 0, True), (False, 0, False), (True, 1100, False)])
def test_a_release_that_alone_does_not_use_the_cache_may_have_lost_its_marker(old, new, hinted):
    calls = [sent(n, user("a", 500, old), read=500 * old, release="v1") for n in range(5)]
    calls += [call(n, 0, new, uncached=9000, release="v2") for n in range(5, 10)]
    assert ("may have lost its cache marker" in diagnosed(calls).summary) == hinted
