"""Calls with only sessions and times. Each test needs one of the guesses that sizes allow."""

import pytest

from tests.diagnosis.faults import CLAUDE, GPT, App
from tests.diagnosis.priced import call, diagnosed, tokens_by_cause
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
