"""Calls with only sessions and times. Each test needs one of the guesses that sizes allow."""

import pytest

from tests.diagnosis.faults import CLAUDE, GPT, App
from tests.diagnosis.priced import call, diagnosed, tokens_by_cause
from tests.diagnosis.prompts import examined
from tests.diagnosis.provider import billed, dollars


def session(name, *turns, **fields):
    """Each turn is (seconds, write, read)."""
    return [call(*turn, session=name, **fields) for turn in turns]


def causes(*sessions):
    return {cause: tokens for (cause, _), tokens in tokens_by_cause([c for each in sessions for c in each]).items()}


def test_a_late_turn_has_expired_but_for_its_new_message():
    found = causes(session("a", (0, 9000, 0), (30, 1000, 9000), (900, 11_000, 0)))
    assert (found["expired"], found["first_use"] + found["single_use"]) == (10_000, 11_000)


def test_a_prompt_that_shrinks_by_much_is_not_the_old_one():
    assert causes(session("a", (0, 9000, 0), (30, 9000, 9000), (900, 10_000, 0)))["unknown"] == 10_000


def test_a_prompt_that_shrinks_a_little_goes_back_to_a_turn_that_later_ones_kept_alive():
    turns = [(0, 9000, 0), (200, 1000, 9000), (400, 1000, 10_000), (600, 9500, 0)]
    assert "expired" not in causes(session("a", *turns))


def test_a_read_of_a_new_size_shows_a_breakpoint_inside_the_conversation():
    found = causes(session("a", (0, 9000, 0), (30, 1000, 9000), (60, 3000, 8000), (90, 1000, 11_000)))
    assert found["unknown"] == 2000


def test_two_sessions_are_enough_if_all_warm_openings_agree_and_a_cold_one_had_the_head_too():
    found = causes(session("a", (0, 9000, 0)), session("b", (20, 7000, 4000)), session("c", (2000, 20_000, 0)))
    assert found["expired"] == 4000


def test_sessions_that_open_at_one_size_may_be_sending_one_text():
    found = diagnosed([c for n in range(5) for c in session(f"{n}", (900 * n, 9000, 0))])
    assert (found.causes[0].cause, found.needs) == ("unknown", ["prefix"])


def test_unless_their_cache_works_and_they_still_did_not_read_it():
    sessions = [session(f"{n}", (60 * n, 9000, 0), (60 * n + 20, 500, 9000)) for n in range(5)]
    assert causes(*sessions)["unknown"] == 9000  # only the first, which had no earlier one to read


def test_a_guess_that_the_cache_contradicts_explains_nothing():
    assert causes(session("a", (0, 9000, 0), (30, 9500, 0), (60, 10_000, 0), (900, 10_500, 0))) == {"unknown": 39_000}


def test_an_automatic_caches_sizes_differ_by_their_questions():
    turns = [(0, 20_300), (900, 20_100), (1800, 20_250)]
    records = [call(at, 0, uncached=tokens, session="a", model=GPT) for at, tokens in turns]
    assert tokens_by_cause(records)["expired", None] == 2 * 20_100


def test_a_very_long_conversation_is_followed_to_its_end():
    turns = [(0, 9000, 0), *((n, 100, 8900 + 100 * n) for n in range(5, 605))]
    turns[1] = (5, 500, 9000)
    assert causes(session("a", *turns, (2000, 69_500, 0)))["expired"] == 69_400


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_a_burst_is_priced_from_sizes_alone(model):
    def records(fixed):
        return billed((at, sent, {"session": f"{at // 100}"}) for at, sent in App(model).fan_out(fixed))

    best = diagnosed({key: each[key] for key in each if key != "request"} for each in records(False)).what_if[0]
    assert best.change == "stagger"
    assert best.gain_usd == pytest.approx(dollars(records(False)) - dollars(records(True)), rel=0.1)


def test_sessions_that_open_at_nearly_one_size_may_be_sending_one_text():
    assert set(causes(*(session(f"{n}", (900 * n, 9000 + n, 0)) for n in range(5)))) == {"unknown"}


def test_a_shorter_lifetime_is_not_judged_where_reads_cannot_be_traced():
    writes = [call(600 * n, 9000 + 700 * n, cache_ttl="1h") for n in range(6)]
    reads = [call(600 * n + 400, 0, 30_000 + 700 * n, cache_ttl="1h") for n in range(6)]
    assert [change.change for change in diagnosed(writes + reads).what_if] == ["off"]


def test_a_session_whose_sizes_go_up_and_down_and_never_hit_is_unknown():
    found = diagnosed([*session("a", (0, 9000, 0), (900, 4000, 0), (1800, 7000, 0)), *session("b", (5, 50_000, 0))])
    assert found.causes[1].needs == "prefix"


def automatic(name, *turns):
    """Each turn is (seconds, tokens, read)."""
    return [call(at, 0, read, uncached=tokens - read, session=name, model=GPT) for at, tokens, read in turns]


def test_sizes_far_apart_are_not_one_document_with_its_questions():
    assert "expired" not in causes(automatic("a", (0, 20_000, 0), (9000, 9000, 0), (18_000, 15_000, 0)))


def test_marked_prompts_of_nearly_one_size_are_not_one_document():
    assert "expired" not in causes(session("a", (0, 20_300, 0), (900, 20_100, 0), (1800, 20_250, 0)))


def test_a_cold_opening_is_not_given_the_head_if_warm_ones_often_lack_it():
    with_head = [session(name, (10 * n, 3000 + 700 * n, 4000)) for n, name in enumerate("abc")]
    without = [session(name, (50 + 10 * n, 30_000 + 9000 * n, 0)) for n, name in enumerate("de")]
    assert "expired" not in causes(*with_head, *without, session("z", (2000, 20_000, 0)))


def test_a_cold_opening_that_is_smaller_than_the_head_does_not_have_it():
    assert "expired" not in causes(
        session("a", (0, 9000, 0)), session("b", (20, 7000, 4000)), session("c", (2000, 3000, 0))
    )


def test_openings_that_mostly_read_are_not_suspected_of_repeating_the_rest():
    assert "unknown" not in causes(*(session(f"{n}", (9 * n, 1000, 20_000)) for n in range(5)))


def test_one_miss_among_many_hits_does_not_refute_a_session():
    turns = [(0, 9000, 0), (30, 500, 9000), (60, 500, 9500), (90, 10_500, 0), (900, 11_000, 0)]
    assert causes(session("a", *turns))["expired"] == 10_500


def test_a_size_that_three_openings_read_is_a_head_though_others_lack_it():
    with_head = [session(name, (10 * n, 3000 + 700 * n, 4000)) for n, name in enumerate("abc")]
    without = [session(name, (50 + 10 * n, 30_000 + 9000 * n, 0)) for n, name in enumerate("de")]
    assert causes(*with_head, *without, session("z", (2000, 4000, 0)))["expired"] == 4000
    assert "expired" not in causes(*with_head[1:], *without, session("z", (2000, 4000, 0)))


def test_a_session_without_a_hit_is_a_conversation_only_where_sessions_grow():
    growing = session("a", (0, 9000, 0), (900, 10_000, 0))
    assert causes(growing)["expired"] == 9000
    assert "expired" not in causes(growing, session("b", (5, 90_000, 0), (905, 50_000, 0)))
    repeated = session("c", *((900 * n, 30_000, 0) for n in range(9)))
    assert causes(growing, repeated, session("b", (5, 90_000, 0), (905, 50_000, 0)))["expired"] == 8 * 30_000


def test_where_most_sessions_grow_one_that_shrinks_is_still_no_conversation():
    growing = session("a", *((9 * n, 1000 if n else 9000, 8000 + 1000 * n if n else 0) for n in range(8)))
    assert "expired" not in causes(growing, session("b", (0, 50_000, 0), (900, 60_000, 0), (1800, 55_000, 0)))
    assert "expired" in causes(
        growing, session("b", (0, 50_000, 0), (900, 60_000, 0)), session("c", (1, 30_000, 0), (901, 20_000, 0))
    )


def test_a_miss_under_another_model_does_not_contradict_a_session():
    first, second = call(0, 9000, session="a"), call(30, 9500, session="a", model="claude-opus-4-7")
    assert causes([first, second])["other_cache"] == 9000


def test_a_miss_within_the_long_lifetime_does():
    assert causes(session("a", (0, 9000, 0), (900, 9500, 0), (9000, 10_000, 0), cache_ttl="1h")).keys() == {"unknown"}


def test_two_openings_of_exactly_one_size_may_be_one_text():
    assert causes(session("a", (0, 9000, 0)), session("b", (900, 9000, 0))) == {"unknown": 18_000}


@pytest.mark.parametrize(("others", "suspect"), [(6, True), (14, False)])
def test_openings_of_nearly_one_size_are_suspect_if_they_are_a_quarter_of_all(others, suspect):
    alike = [session(f"{n}", (900 * n, 9000 + n, 0)) for n in range(3)]
    assert (
        "unknown" in causes(*alike, *(session(f"x{n}", (5, 11_000 + 4000 * n, 0)) for n in range(others)))
    ) == suspect


def test_openings_that_come_in_time_and_read_nothing_may_still_repeat():
    assert causes(*(session(f"{n}", (60 * n, 9000, 0)) for n in range(5))) == {"unknown": 45_000}


def test_a_late_prompt_that_shrinks_a_little_has_lost_the_turn_that_it_goes_back_to():
    found = causes(session("a", (0, 9000, 0), (30, 1000, 9000), (60, 1000, 10_000), (900, 10_500, 0)))
    assert (found["expired"], found.get("unknown")) == (10_000, None)


def test_a_long_conversation_is_merged_so_that_its_layouts_stay_small():
    turns = [(0, 9000, 0), *((9 * n, 100, 8900 + 100 * n) for n in range(1, 300))]
    assert max(len(each.layout.hashes) for each in examined(*session("a", *turns)).calls) == 256


def test_an_automatic_cache_that_misses_after_its_promised_time_does_not_contradict_a_session():
    assert causes(automatic("a", (0, 9000, 0), (900, 12_000, 0)))["expired"] == 9000


def test_a_lone_call_of_the_heads_size_is_the_head_on_an_automatic_cache_too():
    readers = [automatic(f"{n}", (60 * n, 9000 + 3000 * n, 4096)) for n in range(3)]
    assert examined(*(c for each in readers for c in each), *automatic("z", (200, 4096, 0))).calls[
        -1
    ].layout.sizes.tolist() == [4096]


def test_repeats_of_one_size_do_not_count_against_a_routes_growth():
    repeated = session("c", *((900 * n, 30_000, 0) for n in range(3)))
    assert causes(session("a", (0, 9000, 0), (900, 10_000, 0)), repeated)["expired"] == 69_000


def test_a_session_goes_on_from_what_it_reads_after_a_side_task():
    turns = [(0, 50_000, 0), (20, 1000, 50_000), (40, 9000, 0), (60, 1000, 51_000), (900, 53_000, 0)]
    assert examined(*session("a", *turns)).outcomes[3].expected == 51_000


def test_a_miss_late_in_the_long_lifetime_of_an_entry_that_was_only_read_contradicts_a_session():
    found = causes(
        session("a", (0, 9000, 0), cache_ttl="1h"),
        session("a", (900, 0, 9000), (1800, 9500, 0), (2700, 9900, 0), (9000, 10_000, 0), cache_ttl="1h"),
    )
    assert "expired" not in found


def test_openings_that_read_most_of_their_prompt_are_not_counted_as_alike():
    assert "unknown" not in causes(*(session(f"{n}", (9 * n, 6000, 9000)) for n in range(5)))


def test_a_write_of_an_hour_counts_as_live_for_an_hour_whatever_the_routes_usual_lifetime():
    records = session("a", (0, 9000, 0), (900, 9500, 0), (9000, 10_000, 0))
    for each in records:
        each["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": each["usage"]["cache_creation_input_tokens"]}
    assert causes(records).keys() == {"unknown"}


def test_openings_that_read_less_than_half_of_their_prompt_are_counted_as_alike():
    assert causes(*(session(f"{n}", (9 * n, 9000, 6000)) for n in range(5))) == {"unknown": 45_000}


def test_a_read_of_a_new_size_divides_the_turn_that_it_ends_in():
    first, *_ = examined(*session("a", (0, 9000, 0), (30, 1000, 9000), (60, 3000, 8000))).calls
    assert first.layout.sizes.tolist() == [8000, 1000]


def test_a_conversation_that_only_grows_has_one_breakpoint_at_its_end():
    *_, last = examined(*session("a", (0, 9000, 0), (30, 1000, 9000), (60, 1000, 10_000))).calls
    assert [marker.depth for marker in last.layout.breakpoints] == [3]
