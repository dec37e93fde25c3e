"""Which changes are proposed, in which words, and what a replay says that they gain. Gains are in tokens."""

from itertools import accumulate

import pytest
from msgspec.structs import replace
from pytest import approx

from cachemeter.diagnosis.fixes.fix import Fix
from cachemeter.diagnosis.fixes.markers import (
    before_the_end,
    behind_block,
    for_a_missing_marker,
    for_wasted_writes,
    marked,
)
from cachemeter.diagnosis.fixes.prompts import for_an_edit
from cachemeter.diagnosis.fixes.traffic import staggered, with_lifetime
from cachemeter.diagnosis.what_if import Replays
from cachemeter.economics.figures import figures
from cachemeter.economics.totals import usage_of
from cachemeter.times import HOUR
from tests.diagnosis.priced import call, diagnosed, priced
from tests.diagnosis.prompts import GPT, examined, fixes, pieces, sent, setting, system, tool, user

RULES, UNMARKED = system("rules"), system("rules", marked=False)
SAVED = 1.25 - 0.1  # by a token that is read and not written


def clock(n, tokens=20):
    return system(f"time {n}", tokens, False)


def gain(tokens):
    return approx(tokens, rel=0.03)


def gain_of(rewrite, *records):
    replays = Replays(examined(*records), figures(usage_of(priced(records))), lambda: None)
    return replays.priced(Fix("move_breakpoint", None, "", rewrite)).gain_tokens


def undone(block, *records):
    """The layouts of the calls, once the edits of a block are undone by the first fix that is proposed."""
    found = examined(*records)
    fix = next(for_an_edit(next(each for each in found.findings if each.edits and each.block == block), found))
    return [fix.rewrite(each, each.lookup).layout for each in found.calls]


def test_a_changing_block_moves_whole_and_is_no_longer_written():
    best = fixes(sent(9 * n, clock(n, 2000), RULES) for n in range(5))["reorder"]
    assert best.gain_tokens == gain(4 * (4000 * SAVED + 2000 * 0.25))


@pytest.mark.parametrize(("changed", "moved"), [(1, 0), (5, 5000 - 1200)])
def test_the_stable_lines_in_a_changed_piece_stay(changed, moved):
    calls = [sent(9 * n, system(pieces(**{f"p{k}": n for k in range(changed)}), 20_000)) for n in range(5)]
    best = fixes(calls)["reorder"]
    assert best.detail == f"Move what changes in lines 1 to {10 * changed} of system[0] behind the cache breakpoint"
    assert best.gain_tokens == gain(4 * ((20_000 - moved) * SAVED + moved * 0.25))


def test_a_call_that_repeats_a_changed_prompt_moves_the_same_tokens():
    calls = [sent(9 * n, clock(n // 2, 2000), RULES, read=6000 * (n % 2)) for n in range(6)]
    assert fixes(calls)["reorder"].gain_tokens == gain(2 * (4000 * SAVED + 2000 * 0.25) - 2 * 2000 * 0.9)


def test_two_changing_blocks_side_by_side_are_both_named():
    best = fixes(sent(9 * n, clock(n), clock(-n - 1), RULES) for n in range(4))["reorder"]
    assert best.detail.startswith("Move system[0] and system[1] behind")


def test_one_edit_that_differs_in_much_more_does_not_spoil_the_fix():
    def text(n):
        return pieces(p0=n, **{f"p{k}": "recut" for k in range(4, 19, 2) if n == 5})

    best = fixes(sent(9 * n, system(text(n), 20_000)) for n in range(14))["reorder"]
    assert (best.detail.count("what changes"), best.gain_tokens) == (1, approx(13 * 20_000 * SAVED, rel=0.05))


def test_in_a_chat_a_line_must_move_behind_the_last_marker():
    calls = [sent(9 * n, clock(n), RULES, *(user(k, marked=k == n) for k in range(n + 1))) for n in range(4)]
    best = fixes(calls)["reorder"]
    assert best.detail == "Move system[0] to the end of the prompt, behind the last cache breakpoint"
    assert best.gain_tokens == gain((6000 + 8000 + 10_000) * SAVED)


def test_a_fix_of_the_system_prompt_does_not_mend_the_messages():
    calls = [sent(9 * n, clock(n), RULES, user(n, 200), user("doc", 9000, True)) for n in range(4)]
    assert fixes(calls)["reorder"].gain_tokens == gain(3 * 4000 * SAVED)


def test_a_prompt_that_gains_a_block_keeps_its_later_turns():
    def turn(n):
        notes = [clock(f"{n} {k}") for k in range(n % 2 + 1)]
        return sent(9 * n, *notes, RULES, *(user(k, marked=k == n) for k in range(n + 1)))

    again = sent(40, clock("3 0"), clock("3 1"), RULES, *(user(k, marked=k == 4) for k in range(5)), read=12_040)
    assert fixes([*map(turn, range(4)), again])["reorder"].gain_tokens == gain((6000 + 8000 + 10_000) * SAVED)


@pytest.mark.parametrize(("own", "shared"), [(1, True), (2, False)])
def test_only_a_short_changing_end_of_a_marked_text_is_moved_with_the_rest(own, shared):
    calls = [sent(9 * n, system(pieces(p0=n, **{f"p{19 - k}": n for k in range(own)}), 20_000)) for n in range(4)]
    assert ("reorder" in fixes(calls)) == shared


def test_an_automatic_cache_keeps_the_changing_end_where_it_is():
    calls = [sent(9 * n, user(pieces(p0=n, p19=n), 20_000), model=GPT) for n in range(4)]
    assert fixes(calls)["reorder"].gain_tokens == gain(3 * 19_000 * 0.9)


def test_a_read_that_stops_at_an_edit_measures_the_prose_in_front_of_it():
    def clocked(n, read):
        return sent(
            9 * n,
            system("prose", 9088, bytes=49_000),
            clock(n),
            system("data", 9000, bytes=23_000),
            model=GPT,
            read=read,
        )

    calls = [clocked(n, read) for n, read in enumerate([0, 8320, 9088, 9088, 7424])]
    assert fixes(calls)["reorder"].gain_tokens == gain(4 * 9000 * 0.9 + (768 + 1664) * 0.9)


@pytest.mark.parametrize(("history", "place"), [(0, "messages[1]"), (1, "the last message")])
def test_an_edit_of_unmarked_messages_gets_a_marker_behind_what_repeats(history, place):
    calls = [sent(9 * n, user(n, 20), *(user(f"doc {k}", 9000) for k in range(1 + n * history))) for n in range(5)]
    assert fixes(calls)["reorder"].detail == f"Move messages[0] to the end of the prompt, and put a marker on {place}"


def test_tools_that_come_and_go_are_all_paid_for():
    calls = [sent(9 * n, *map(tool, names), system("rules", 9000)) for n, names in enumerate(["ab", "bc", "cd", "ad"])]
    assert fixes(calls)["hold_block"].gain_tokens == gain(4 * 12_000 * 1.25 - 15_000 * (1.25 + 3 * 0.1))


def test_a_last_tool_that_comes_and_goes_is_always_paid_for():
    calls = [
        sent(9 * n, *map(tool, names), system("rules", 9000)) for n, names in enumerate(["a", "ab", "abc", "abcd"])
    ]
    assert fixes(calls)["hold_block"].gain_tokens == gain(51_000 * 1.25 - 15_000 * (1.25 + 3 * 0.1))


@pytest.mark.parametrize("first_tool", ["aaabbbcc", "abbccdd"], ids=["named for the second", "named for the list"])
def test_tools_that_each_vary_in_their_own_place_are_all_held_still(first_tool):
    def made(n):
        return sent(9 * n, tool(first_tool[n], 100), tool(f"second {n}", 100), tool(f"third {n}", 100), RULES)

    best = fixes(map(made, range(len(first_tool))))["hold_block"]
    assert best.detail.endswith("down to the order of their keys")
    assert best.gain_tokens == gain((best.requests - 1) * 4300 * SAVED)


def test_holding_one_tool_still_does_not_mend_a_tool_in_front_of_it():
    found = examined(*(sent(9 * n, tool(n // 5), tool(f"counter {n}"), RULES) for n in range(8)))
    (fix,) = for_an_edit(found.findings[0], found)
    assert len({fix.rewrite(each, each.lookup).layout.hashes[0] for each in found.calls}) == 2


def test_a_plain_lists_tools_are_one_block():
    calls = [call(9 * n, 9000, blocks={f"tools {n}": 8000, "rules": 28_000}) for n in range(4)]
    for each in calls:
        each["prefix"][0]["name"] = "tools"
    best = fixes(calls)["hold_block"]
    assert (best.detail[:19], best.gain_tokens) == ("Send the same tools", gain(3 * 9000 * SAVED))


def test_where_every_tool_changes_none_is_singled_out():
    assert fixes(sent(9 * n, tool(n), tool(-n - 1), RULES) for n in range(4))["hold_block"].detail.startswith(
        "Send the"
    )


def test_a_setting_and_the_tools_behind_it_are_fixed_together():
    def calls(orders):
        settings = [setting(prompt_cache_key=n) for n in range(4)]
        return [sent(9 * n, *map(tool, orders[n % 2]), RULES, model=GPT, request=settings[n]) for n in range(4)]

    assert fixes(calls(["ab", "ba"]))["hold_setting"].detail.endswith("and send the same tools, in the same order")
    assert fixes(calls(["ab", "ab"]))["hold_setting"].detail == "Give prompt_cache_key one value on every call"


@pytest.mark.parametrize(("thinking", "document"), [(lambda n: n, str), (lambda n: 1, lambda n: "doc")])
def test_a_setting_is_left_alone_if_it_is_constant_or_nothing_repeats_behind_it(thinking, document):
    calls = [sent(9 * n, clock(n), RULES, user(document(n)), request=setting(thinking=thinking(n))) for n in range(4)]
    assert "one value" not in fixes(calls)["reorder"].detail


def sliding(turns, **fields):
    def turn(n):
        history = (user(k, 1000, k == n) for k in range(max(n - 3, 0), n + 1))
        return sent(9 * n, RULES, *history, read=4000 + 1000 * n * (n < 4) if n else 0, **fields)

    return [turn(n) for n in range(turns)]


def test_a_history_is_trimmed_less_often_where_reads_are_cheaper():
    assert fixes(sliding(24, model="gpt-4o"))["trim_in_steps"].detail.endswith("once in 5 turns")
    best = fixes(sliding(10))["trim_in_steps"]
    assert best.detail.endswith("once in 10 turns")
    assert best.gain_tokens == gain(6 * 3000 * SAVED - 0.1 * 1000 * sum(range(1, 7)))


def test_each_conversation_in_one_string_builds_only_on_itself():
    def turn(at, session, n):
        return sent(at, RULES, user([*pieces(16 + n, session), f"end {n}"], 1000 * (17 + n), True), read=4000)

    calls = [turn(9 * (4 * s + n), name, n) for s, name in enumerate("ab") for n in range(4)]
    assert fixes(calls)["reorder"].gain_tokens == gain(2 * (17_000 + 18_000 + 19_000) * SAVED)


def test_a_marker_goes_as_far_before_the_end_as_the_next_turn_repeats():
    calls = [sent(9 * n, *(user(k) for k in range(n + 1)), user(f"reminder {n}", 20)) for n in range(5)]
    assert fixes(calls).keys() == {"add_marker"}
    assert fixes(calls)["add_marker"].detail.endswith("the next turn repeats (1 before the end)")


def test_a_marker_goes_only_into_the_prompts_that_have_its_place():
    calls = [sent(9 * n, UNMARKED, user(n)) for n in range(4)] + [sent(50, user("other", 9000)), call(60, 0, 5000)]
    assert fixes(calls)["add_marker"].gain_tokens == gain(4000 * (3 * 0.9 - 0.25))


def test_a_marker_inside_a_text_goes_behind_whole_lines():
    calls = [sent(9 * n, user(pieces(8) + pieces(12, n), 20_000)) for n in range(4)]
    assert "on the first 80 lines of messages[0], as a block of their own" in fixes(calls)["add_marker"].detail


def test_a_marker_that_is_added_behind_a_short_one_takes_effect():
    calls = [sent(9 * n, system("rules", 500), user("doc", 9000), user(n, 20), cached=False) for n in range(4)]
    assert fixes(calls)["add_marker"].gain_tokens == gain(9500 * (3 * 0.9 - 0.25))


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_lengthened_prefix_is_paid_for_and_marked(is_marked):
    best = fixes(sent(9 * n, system("rules", 900, is_marked), cached=False) for n in range(9))["lengthen"]
    assert best.gain_tokens == approx(9 * 900 - 1034 * (1.25 + 8 * 0.1), rel=0.002)
    assert ("put a marker on system[0]" in best.detail) != is_marked


def test_a_marked_head_is_all_that_is_cached_where_the_rest_is_wasted():
    calls = [sent(9 * n, RULES, user(n, 9000 + 900 * n, True), read=4000 * bool(n)) for n in range(4)]
    best = fixes(calls)["move_breakpoint"]
    assert best.detail == "Cache only the shared head (up to system[0], about 4,000 tokens)"
    sizes_only = [each | {"prefix": [], "session": f"{n}"} for n, each in enumerate(calls)]
    assert fixes(sizes_only)["move_breakpoint"].gain_tokens == best.gain_tokens == gain(0.25 * 41_400)


def test_a_later_turn_or_a_call_without_a_fingerprint_does_not_set_the_size_of_a_large_one_off():
    chat = [sent(0, user("a", 5000, True)), sent(9, user("a", 5000), user("b", 60_000, True), read=5000)]
    again = [sent(20, user("a", 5000), user("b", 60_000, True), read=65_000), call(30, 70_000), call(40, 0, 70_000)]
    best = fixes([*chat, *again, sent(50, user("once", 20_000, True))])["move_breakpoint"]
    assert best.detail.endswith("opens with over 10,000 new tokens")


def test_a_route_that_starts_to_cache_takes_the_long_lifetime_even_if_the_short_one_gains():
    calls = [sent(900 * (n // 3) + 9 * (n % 3), UNMARKED, user(n, 20)) for n in range(12)]
    assert fixes(calls)["add_marker"].detail.endswith("with the 1h lifetime")
    cached = [sent(900 * (n // 3) + 9 * (n % 3), clock(n), RULES) for n in range(12)]
    assert "lifetime" not in fixes(cached)["reorder"].detail


def test_a_fix_is_not_joined_to_a_lifetime_that_would_gain_as_much_alone():
    rare = [sent(900 * n, system("large", 20_000)) for n in range(9)] + [call(5, 0, 2 * 10**7)]
    clocked = [sent(9 * n, clock(n), RULES) for n in range(3)]
    assert "lifetime" not in fixes([*rare, *clocked])["reorder"].detail


def test_staggering_cures_a_slow_reply_that_the_model_did_not_expect():
    assert fixes(sent(at, system("doc", 20_000)) for at in (0, 8))["stagger"].gain_tokens == approx(20_000 * SAVED)


@pytest.mark.parametrize(("read", "reliability"), [(4096, 1), (0, 3 / 4)])
def test_a_new_hit_counts_as_often_as_a_best_effort_cache_served(read, reliability):
    tried = [sent(9 * n, system("other", 4096), model=GPT, read=read * n) for n in range(2)]
    failed_elsewhere = [sent(60 * n, system("claude")) for n in range(2)]
    clocked = [sent(9 * n, clock(n), system("doc", 64_000), model=GPT) for n in range(3)]
    assert fixes([*tried, *failed_elsewhere, *clocked])["reorder"].gain_tokens == gain(2 * 64_000 * 0.9 * reliability)


@pytest.mark.parametrize(("tries", "at_most"), [(9, True), (10, False)])
def test_a_gain_is_a_ceiling_until_ten_calls_show_how_often_a_best_effort_cache_serves(tries, at_most):
    served = [sent(9 * n, user("again", 4096), model=GPT, read=4096 * bool(n)) for n in range(tries + 1)]
    found = diagnosed([*served, *(sent(9 * n, clock(n), RULES, model=GPT) for n in range(3))])
    assert (found.what_if[0].at_most, "cost up to $" in found.summary) == (at_most, at_most)
    assert not fixes([served[0], *(sent(9 * n, clock(n), RULES) for n in range(3))])["reorder"].at_most


@pytest.mark.parametrize(("head", "would_hit"), [(1200, True), (2000, False)])
def test_a_head_that_may_be_too_short_to_read_is_no_miss_that_would_come_again(head, would_hit):
    served = [sent(9 * n, user("again", 4096), model=GPT, read=4096 * n) for n in range(2)]
    clocked = [sent(9 * n, system("head", head), clock(n), system("rest", 20_000), model=GPT) for n in range(3)]
    gains = [change.gain_tokens for change in fixes(served + clocked).values()]
    assert gains == [gain(2 * 21_200 * 0.9)] * would_hit


def test_no_change_is_said_to_cure_a_miss_of_unknown_cause():
    calls = [sent(60 * n, RULES, user(n, 1000, True), read=4000 * (n % 2)) for n in range(6)]
    assert fixes(calls)["move_breakpoint"].gain_tokens == gain(6 * 1000 * 0.25)


def test_a_head_that_is_nearly_all_that_is_cached_is_not_advised():
    found = examined(*(call(60 * n, 9050 * (n % 10 == 0), 9000 * (n % 10 != 0)) for n in range(40)))
    assert (found.findings[0].cause, list(for_wasted_writes(found.findings[0], found))) == ("unknown", [])


def test_a_call_that_missed_for_no_reason_would_miss_again():
    calls = [sent(60 * n, system("head"), clock(n), RULES, read=4000 * (n in (1, 3))) for n in range(4)]
    assert fixes(calls)["reorder"].gain_tokens == gain(2 * 4000 * SAVED)


def test_calls_before_the_window_are_not_priced():
    calls = [sent(9 * n, clock(n), RULES) for n in range(6)]
    assert fixes(calls[4:], context=priced(calls[:4]))["reorder"].gain_tokens == gain(2 * 4000 * SAVED)


def test_a_fix_is_made_in_another_route_only_if_it_reads_this_ones_prompts():
    theirs = priced(sent(9 * n + 4, clock(-n - 1), system(f"doc {n}")) for n in range(4))
    ours = [sent(9 * n, clock(n), system(f"doc {n}")) for n in range(4)]
    found = diagnosed(ours, sharing={"theirs": theirs})
    assert (found.what_if[0].detail[-13:], found.what_if[0].gain_tokens) == ("in each route", gain(4 * 4000 * SAVED))
    assert "the 4 calls examined, with those of theirs, would" in found.summary

    unmarked = priced(sent(9 * n, system("other", 9000, False)) for n in range(4))
    best = fixes((sent(9 * n, UNMARKED) for n in range(4)), sharing={"theirs": unmarked})["add_marker"]
    assert best.gain_tokens == gain(4000 * (3 * 0.9 - 0.25))


def test_a_reader_has_to_write_once_its_writer_stops_caching():
    (off,) = diagnosed([call(0, 5000)], sharing={"reader": priced([call(9, 0, 5000)])}).what_if
    assert off.gain_tokens == approx(0.25 * 5000 - 5000 * SAVED)


def test_a_read_from_before_the_calls_stays_under_another_fix():
    calls = [sent(0, system("warm", 9000), read=9000), *(sent(9 * n, clock(n), RULES) for n in range(3))]
    assert fixes(calls)["reorder"].gain_tokens == gain(2 * 4000 * SAVED)


def test_pings_stop_when_the_caller_is_back_or_the_limit_is_reached():
    times = [0, 400, 800, 1500, 2200, 2210, 9000]
    best = fixes(sent(at, RULES, read=4000 * (at == 2210)) for at in times)["keep_warm"]
    assert best.detail.endswith("every 4m30s, at most 2 times")
    assert best.gain_tokens == approx(4000 * (4 * SAVED - 0.1 * (1 + 1 + 2 + 2 + 2)))


def test_only_the_routes_own_marked_entries_of_the_lifetime_that_expires_are_kept_warm():
    ours = [sent(400 * n, RULES) for n in range(5)]
    others = [sent(0, system("long", marked=HOUR), cache_ttl="1h", model="claude-opus-4-7"), sent(1, user("short", 9))]
    sharing = {"theirs": priced([sent(0, system("theirs"))])}
    assert fixes(ours + others, sharing=sharing)["keep_warm"].gain_tokens == approx(4 * 4000 * (SAVED - 0.1))


def test_an_automatic_cache_has_no_lifetime_to_choose():
    automatic = [sent(9 * n, RULES, model=GPT, read=3968 * bool(n)) for n in range(3)]
    changes = diagnosed([*automatic, sent(0, system("a")), sent(9, system("a"), read=4000)]).what_if
    assert [change.change for change in changes] == ["off"]


@pytest.mark.parametrize(("untraced", "listed"), [(1000, True), (4000, False)])
def test_a_shorter_lifetime_is_judged_if_three_quarters_of_the_reads_are_traced(untraced, listed):
    calls = [sent(at, system("a", marked=HOUR), read=read, cache_ttl="1h") for at, read in ((0, 0), (9, 4000), (60, 0))]
    changes = diagnosed([*calls, call(70, 0, untraced)]).what_if
    assert any(change.change == "ttl" for change in changes) == listed


def test_a_fix_leaves_the_edits_in_front_of_its_own_and_in_other_sections():
    def made(n, first, second, question):
        return sent(
            9 * n,
            clock(first),
            system("a", 2000, False),
            clock(second),
            RULES,
            user(question, 200),
            user("doc", 900, True),
        )

    calls = [made(0, "x", 0, 0), made(1, "y", 0, 0), made(2, "y", 0, 1)] + [made(n, "y", n, 1) for n in range(3, 9)]
    found = examined(*calls)
    (fix,) = for_an_edit(found.findings[0], found)
    assert [fix.rewrite(each, each.lookup).layout is each.layout for each in found.calls] == [True] * 3 + [False] * 6


def test_a_prompt_that_shares_only_what_is_in_front_of_an_edit_is_left_as_it_is():
    found = examined(
        *(sent(9 * n, system("head"), clock(n), RULES) for n in range(3)), sent(50, system("head"), user("a"))
    )
    (fix,) = for_an_edit(next(each for each in found.findings if each.edits), found)
    assert [fix.rewrite(each, each.lookup).layout is each.layout for each in found.calls] == [True, False, False, True]


def test_turns_between_the_edits_of_a_history_count_towards_its_step():
    def turn(n):
        history = (user(k, 1000, k == n + 5) for k in range(n // 2 * 2, n + 6))
        return sent(9 * n, RULES, *history, read=10_000 if n % 2 else 4000 * bool(n))

    lengths = [len(layout.hashes) for layout in undone("messages[0]", *map(turn, range(9)))]
    assert lengths == [7, 8, 9, 10, 11, 12, 7, 8, 9]


def test_a_step_that_ends_between_two_cuts_of_a_history_lasts_until_the_next():
    def turn(n):
        history = (user(k, 1000, k == n + 5) for k in range(n // 3 * 3, n + 6))
        return sent(9 * n, RULES, *history, read=9000 + 1000 * (n % 3) if n % 3 else 4000 * bool(n))

    lengths = [len(layout.hashes) for layout in undone("messages[0]", *map(turn, range(10)))]
    assert lengths == [7, 8, 9, 10, 11, 12, 13, 14, 15, 7]


def test_an_automatic_cache_has_no_breakpoint_to_move_a_line_behind():
    assert fixes(sent(9 * n, clock(n), UNMARKED, model=GPT) for n in range(3))["reorder"].detail.endswith(
        "of the prompt"
    )


def test_a_marker_goes_on_the_system_prompt_however_its_edits_end():
    calls = [sent(9 * n, clock(n), system(pieces(20 + n % 2), 4000 + 200 * (n % 2), False)) for n in range(5)]
    assert fixes(calls)["reorder"].detail.endswith("put a marker on system[1]")


def test_a_marker_that_is_ignored_stays_so_wherever_it_is_put():
    (each,) = examined(sent(0, RULES, user("a"), cached=False)).calls
    assert marked([before_the_end(0)])(each, each.lookup).min_tokens == each.lookup.min_tokens > 10**9


def test_an_automatic_cache_takes_no_marker():
    (each,) = examined(sent(0, RULES, user("a"), model=GPT)).calls
    assert marked([before_the_end(1)])(each, each.lookup) is each.lookup


def test_a_prompt_that_is_mostly_asked_for_again_sets_the_size_of_a_large_one_off():
    used = [sent(0, user("a", 7000), user("b", 3000, True)), sent(9, user("a", 7000), user("c", 3000, True))]
    best = fixes([*used, sent(50, user("once", 90_000, True))])["move_breakpoint"]
    assert best.detail.endswith("opens with over 20,000 new tokens")


def test_only_the_tokens_behind_a_read_are_written_at_their_markers_premium():
    calls = [sent(9 * n, system("a", marked=HOUR), user("b", marked=True), read=6000) for n in range(2)]
    assert diagnosed([*calls, call(30, 2000)]).what_if[-1].gain_tokens == approx(2000 * 0.25 - 2 * 6000 * 0.9)


def test_pings_are_limited_to_twelve():
    assert "keep_warm" not in fixes(sent(4000 * n, system("a"), model="claude-opus-5-5") for n in range(5))


def test_a_change_that_would_lose_is_not_listed():
    assert [
        change.change
        for change in diagnosed(sent(3400 * n, RULES) for n in range(2)).what_if
        if change.change == "keep_warm"
    ] == []


@pytest.mark.parametrize(("tokens", "tried"), [(200_000, True), (800_000, False)])
def test_a_finding_needs_a_hundredth_of_the_missed_tokens(tokens, tried):
    assert ("stagger" in fixes([sent(0, RULES), sent(0, RULES), call(0, tokens)])) == tried


def test_calls_before_the_window_neither_choose_a_lifetime_nor_count_as_writes():
    before = priced(sent(n, user(n, 5000, HOUR), cache_ttl="1h") for n in range(6))
    assert diagnosed([sent(4000, RULES, read=4000)], context=before).what_if == []
    assert diagnosed([sent(4000, RULES)], context=before).what_if == []


def test_turning_caching_off_cures_the_largest_cause_that_is_no_first_use():
    calls = [sent(900 * n, user(n // 2 if n < 4 else n, 9000 if n != 4 else 1500, True)) for n in range(5)]
    assert fixes(calls)["off"].cause == "expired"


def test_the_head_alone_is_not_advised_where_reads_behind_it_repay_the_writes():
    openings = [call(9 * n, 9000 + 900 * n, 4000) for n in range(4)]
    short_reads = [call(70, 0, 100 + n) for n in range(4)]
    assert "move_breakpoint" in fixes(openings)
    assert "move_breakpoint" not in fixes([*openings, *short_reads, call(60, 0, 17_000)])


def test_the_last_piece_of_identical_lines_shifts_with_a_change_and_is_none_itself():
    calls = [sent(9 * n, system([f"now {n}", *["same"] * 18, f"rest {n}"], 20_000)) for n in range(4)]
    best = fixes(calls)["reorder"]
    assert (best.detail.count("what changes"), best.gain_tokens) == (1, gain(3 * 20_000 * SAVED))


def test_a_change_among_identical_lines_or_at_their_end_alone_is_named():
    def text(n):
        return [f"now {n}", *["same"] * 9, f"name {n}", *["same"] * 9]

    assert fixes(sent(9 * n, system(text(n), 20_000)) for n in range(4))["reorder"].detail.count("what changes") == 2
    appended = [sent(9 * n, system([*["same"] * 19, f"{n}?"], 20_000)) for n in range(4)]
    assert "lines 191 to 200" in fixes(appended)["reorder"].detail


def test_questions_appended_to_one_document_are_no_conversation():
    texts = [pieces(p0=0, p19=0), pieces(p19=0), pieces(p19=1), pieces(p19=2)]
    assert fixes(sent(9 * n, system(text)) for n, text in enumerate(texts))["reorder"].detail.startswith("Move")


def test_a_setting_that_comes_and_goes_in_a_chat_is_held_on_every_turn():
    def turn(n, read):
        history = (user(k, marked=k == n) for k in range(n + 1))
        return sent(9 * n, RULES, *history, read=read, request={} if n % 3 else setting(tool_choice="any"))

    calls = [turn(n, read) for n, read in enumerate([0, 4000, 8000, 6000, 10_000])]
    assert fixes(calls)["hold_setting"].gain_tokens == gain(4 * 2000 * SAVED)


def test_a_shorter_lifetime_is_judged_only_if_most_calls_have_times():
    def listed(untimed):
        timed = [sent(9 * n, system("a", marked=HOUR), read=4000 * bool(n), cache_ttl="1h") for n in range(2)]
        return "ttl" in [change.change for change in diagnosed(timed + [call(None, 5000)] * untimed).what_if]

    assert (listed(2), listed(3)) == (True, False)


def test_a_lifetime_is_given_only_to_the_routes_own_calls_whose_model_offers_it():
    claude, gpt = examined(sent(0, RULES), sent(0, RULES, model=GPT)).calls
    calls = claude, replace(claude, own=False), gpt
    assert [with_lifetime(HOUR)(each, each.lookup).lifetime for each in calls] == [HOUR, None, None]


def test_pings_go_on_no_longer_than_they_pay():
    def most(*gaps):
        return fixes(sent(at, RULES) for at in accumulate(gaps, initial=0))["keep_warm"].detail[-7:]

    assert most(400, 400, 800, *[9000] * 12, *[400] * 9).endswith("once")
    assert most(*[400] * 20, 800) == "2 times"


def test_only_the_four_largest_findings_have_their_fixes_tried():
    clocks = [
        sent(9 * n, *(system(k, 20, False) for k in range(at)), clock(f"{at} {n}"), system(f"doc {at}", 9000))
        for at in range(4)
        for n in range(3)
    ]
    burst = [sent(0, user("a", 2000, True))] * 2
    assert ("stagger" in fixes(clocks[:9] + burst), "stagger" in fixes(clocks + burst)) == (True, False)


def test_a_read_that_was_not_expected_says_nothing_of_a_caches_reliability():
    def gain_beside(*others):
        tried = [sent(9 * n, system("other"), model=GPT) for n in range(2)]
        clocked = [sent(9 * n, clock(n), system("doc", 64_000), model=GPT) for n in range(3)]
        return fixes([*tried, *others, *clocked])["reorder"].gain_tokens

    warm = [sent(n, user(n, 4096), model=GPT, read=4096) for n in range(4)]
    served = [sent(9 * n, user("again", 4096), model=GPT, read=4096 * bool(n)) for n in range(5)]
    assert gain_beside(*warm) == gain(gain_beside())
    assert gain_beside(*served) == gain(2 * 64_000 * 0.9 * 7 / 8)


def test_a_new_hit_on_a_dependable_cache_is_sure_beside_a_best_effort_one():
    missed = [sent(9 * n, system("other"), model=GPT) for n in range(2)]
    assert fixes([*missed, *(sent(9 * n, clock(n), RULES) for n in range(3))])["reorder"].gain_tokens == gain(
        8000 * SAVED
    )


def test_a_fix_is_priced_in_dollars_too():
    best = fixes(sent(9 * n, clock(n), RULES) for n in range(3))["reorder"]
    assert (best.gain_usd, best.net_saving_usd) == (
        approx(3e-6 * best.gain_tokens),
        approx(3e-6 * best.net_saving_tokens),
    )


def test_a_replayed_call_reads_no_more_than_lies_in_front_of_its_last_marker():
    head_only = marked([behind_block("system[0]")], as_the_last=True)
    assert gain_of(head_only, sent(0, RULES, user("a", marked=True), read=6000)) == gain(-2000 * 0.9)


def test_a_replayed_call_still_reads_what_a_plain_list_leaves_out_from_an_automatic_cache():
    assert gain_of(staggered, call(0, 0, 20_480, {"rules": 9600}, model=GPT)) == 0


def test_a_call_that_missed_a_little_for_no_reason_misses_all_once_its_entry_expires():
    calls = [sent(at, system("a", marked=HOUR), read=read, cache_ttl="1h") for at, read in ((0, 0), (900, 3900))]
    assert gain_of(with_lifetime(300), *calls) == approx(4100 * 2 + 3900 * 0.1 - 8000 * 1.25)


def test_another_routes_markers_do_not_keep_a_route_that_starts_to_cache_from_the_long_lifetime():
    calls = [sent(900 * (n // 3) + 9 * (n % 3), UNMARKED, user(n, 20)) for n in range(12)]
    sharing = {"theirs": priced([sent(0, system("theirs"))])}
    assert fixes(calls, sharing=sharing)["add_marker"].detail.endswith("with the 1h lifetime")


def test_a_shared_head_gets_no_second_marker_among_the_messages():
    found = examined(*(sent(9 * n, UNMARKED, user(n)) for n in range(4)))
    assert {fix.detail for fix in for_a_missing_marker(found.findings[0], found)} == {"Put a cache marker on system[0]"}


def test_prefixes_that_end_inside_another_block_do_not_shorten_the_marked_one():
    whole = [sent(9 * n, system("rules", 20_000, False), user(n)) for n in range(4)]
    in_part = [
        sent(9 * n, system("other", 2000, False), system(pieces(8) + pieces(12, n), marked=False)) for n in range(2)
    ]
    assert fixes(whole + in_part)["add_marker"].detail == "Put a cache marker on system[0]"


def test_a_marker_for_some_pieces_of_a_text_goes_no_further_than_its_block():
    (each,) = examined(sent(0, UNMARKED, user("a"))).calls
    assert behind_block("system[0]", pieces=8).depth(each) == 1


@pytest.mark.parametrize("position", [behind_block("tools[0]"), before_the_end(3)])
def test_a_prompt_that_lacks_the_place_of_a_marker_keeps_its_own(position):
    (each,) = examined(sent(0, RULES, user("a"))).calls
    assert marked([position], as_the_last=True)(each, each.lookup) is each.lookup


def test_calls_that_write_nothing_are_not_told_to_cache_only_their_head():
    found = examined(*(sent(9 * n, RULES, user(n, 9000), model=GPT, read=3968 * bool(n)) for n in range(4)))
    assert (found.findings[0].cause, list(for_wasted_writes(found.findings[0], found))) == ("single_use", [])


def test_a_short_prefix_that_is_estimated_above_the_minimum_is_not_shortened():
    calls = [sent(9 * n, system("rules", 1400), user(n, 9000), cached=False) for n in range(9)]
    assert fixes(calls)["lengthen"].gain_tokens == gain(9 * 1400 - 1410 * (1.25 + 8 * 0.1))


def test_a_fix_stays_in_one_route_if_most_of_its_edits_do():
    ours, theirs = [sent(9 * n, clock(n), RULES) for n in range(5)], priced([sent(-9, clock("theirs"), RULES)])
    assert fixes(ours, sharing={"theirs": theirs})["reorder"].detail == "Move system[0] behind the cache breakpoint"


def test_a_new_end_of_a_text_whose_lines_are_not_known_is_named_by_its_block():
    calls = [sent(9 * n, system(pieces(p19=n))) for n in range(3)]
    calls[0]["prefix"]["blocks"][0]["pieces"]["lines"] = [25] * 20
    assert undone("system[0]", *calls)[2].hashes == examined(*calls).calls[0].layout.hashes


def test_the_only_changed_piece_moves_though_it_ends_identical_lines():
    best = fixes(sent(9 * n, system([*["same"] * 4, f"{n}?"], 20_000)) for n in range(4))["reorder"]
    moved = 4000 - 1200
    assert best.gain_tokens == gain(3 * ((20_000 - moved) * SAVED + moved * 0.25))


def test_a_prompt_of_one_block_keeps_its_size_among_conversations_in_one_string():
    turns = [
        sent(9 * n, RULES, user([*pieces(16 + n), f"end {n}"], 1000 * (17 + n), True), read=4000) for n in range(4)
    ]
    assert sum(undone("messages[0]", *turns, sent(50, user("other", 90_000, True)))[-1].sizes) == approx(90_000)


def test_a_call_with_an_edit_of_its_messages_still_follows_the_mended_system_prompt():
    calls = [
        sent(9, clock(time), RULES, user(question, 200), user("doc", 900, True))
        for time, question in ("0a", "1a", "1b")
    ]
    assert len({layout.hashes[0] for layout in undone("system[0]", *calls)}) == 1


def test_an_edit_that_ends_in_front_of_the_earlier_calls_own_is_not_shifted_by_it():
    document = system("doc", 9000, False)
    first, _, last = undone(
        "system[0]",
        sent(0, clock(0), document, clock("a"), RULES),
        sent(9, clock(0), document, clock("b"), clock("c"), RULES),
        sent(20, clock(1), document, system("other")),
    )
    assert last.hashes[:-1] == first.hashes[:2]


def test_the_lifetimes_of_a_model_that_never_writes_are_not_on_offer():
    changes = diagnosed([sent(0, RULES), sent(900, RULES), call(0, 0, 5000, model="in-house")]).what_if
    assert [change.ttl_seconds for change in changes if change.change == "ttl"] == [HOUR]


def test_an_automatic_cache_cannot_be_turned_off_though_it_reports_its_writes():
    assert diagnosed([call(0, 5000, model=GPT), call(9, 0, 5000, model=GPT)]).what_if == []


def test_the_shared_head_is_named_though_some_calls_have_no_fingerprint():
    def calls(start):
        return [sent(start + 9 * n, RULES, user(n, 9000 + 2000 * n + start, True), read=4000) for n in range(4)]

    sizes_only = [each | {"prefix": [], "session": f"{n}"} for n, each in enumerate(calls(0))]
    assert "up to system[0]" in fixes(sizes_only + calls(1000))["move_breakpoint"].detail


def test_one_block_may_be_the_system_prompt_of_some_calls_and_a_message_of_others():
    calls = [sent(9 * n, clock(n), RULES) for n in range(3)]
    calls += [sent(9 * n, user(n, 20), user("document", 4000, True)) for n in range(3, 6)]
    for each in calls:
        each["prefix"]["blocks"][0]["name"] = "messages[0]"
    assert fixes(calls)["reorder"].gain_tokens == gain(4 * 4000 * SAVED)
