"""What a diagnosis says about small cases that can be checked by eye."""

from dataclasses import replace
from itertools import takewhile

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachemeter.config import Settings
from cachemeter.diagnosis import diagnose
from cachemeter.diagnosis.entries import missed
from cachemeter.diagnosis.text import explain
from cachemeter.simulation import showcase
from cachemeter.simulation.workload import Workload
from cachemeter.times import HOUR, WEEK
from tests.diagnosis.priced import priced
from tests.diagnosis.trials import START, Trial


def call(at, write, read=0, blocks=None, **fields):
    """`blocks` maps the content of each block to its bytes."""
    prefix = [
        {"name": f"system[{i}]", "hash": text, "bytes": size} for i, (text, size) in enumerate((blocks or {}).items())
    ]
    usage = {"input_tokens": 10, "cache_creation_input_tokens": write, "cache_read_input_tokens": read}
    time = {} if at is None else {"timestamp": START + at}
    return {"model": "claude-sonnet-4-6", "usage": usage, "prefix": prefix} | time | fields


def causes(*records, now=None, **options):
    return {(c.cause, c.block): c.missed_tokens for c in diagnose(priced(records), now, **options).causes}


def test_a_changing_block_in_front_of_a_stable_one_is_named():
    diagnosis = diagnose(priced(call(60 * n, 250_000, blocks={f"time {n}": 40, "doc": 10**6}) for n in range(10)), None)
    assert diagnosis.summary == (
        "90% of the missed tokens follow a change in system[0], which sits in front of about 250,000 stable tokens."
        " Move system[0] behind the cache breakpoint: the 10 calls examined would have cost $7.76 less."
    )


def test_a_new_document_behind_stable_instructions_is_single_use():
    records = [call(60 * n, 54_000, blocks={"rules": 16_000, f"doc {n}": 200_000}) for n in range(10)]
    diagnosis = diagnose(priced(records), None)
    assert causes(*records) == {("single_use", None): 540_000}
    assert [change.change for change in diagnosis.what_if] == ["move_breakpoint", "off"]
    assert "1.28 requests" in diagnosis.summary


def test_reordering_spares_the_block_that_had_the_name_before():
    before = [call(60 * n, 0 if n else 50_000, 50_000 if n else 0, {"doc": 200_000}) for n in range(5)]
    after = [call(60 * n, 50_010, blocks={f"time {n}": 40, "doc": 200_000}) for n in range(5, 10)]
    reorder = diagnose(priced(before + after), None).what_if[0]
    assert (reorder.change, reorder.net_saving_tokens) == ("reorder", pytest.approx(50_000 * (9 * 0.9 - 0.25)))


def test_a_write_is_first_use_while_it_may_still_be_read():
    record = call(0, 5000, blocks={"doc": 20_000})
    assert causes(record, now=START + 200) == {("first_use", None): 5000}
    assert causes(record, now=START + 400) == causes(record) == {("single_use", None): 5000}


def test_earlier_calls_are_evidence_and_are_not_counted():
    first, second = (call(at, 5000, blocks={"doc": 20_000}) for at in (0, 600))
    assert causes(second, context=priced([first])) == {("expired", None): 5000}


def test_times_of_arrival_show_neither_expiry_nor_concurrency():
    diagnosis = diagnose(priced([call(None, 5000, blocks={"doc": 20_000})] * 3), None)
    assert (diagnosis.causes[0].cause, diagnosis.causes[0].needs) == ("unknown", "timestamp")


def test_counts_alone_are_unknown():
    (cause,) = diagnose(priced(call(9 * n, 5000 + n) for n in range(5)), None).causes
    assert (cause.cause, cause.needs, cause.requests) == ("unknown", "session", 5)


@pytest.mark.parametrize(
    ("reason", "why"), [("tools_changed", ("prefix_changed", "tools")), ("model_changed", ("other_cache", None))]
)
def test_the_providers_own_reason_is_believed(reason, why):
    assert causes(call(0, 5000, diagnostics={"cache_miss_reason": {"type": reason}})) == {why: 5000}


def test_endless_block_names_make_a_short_answer():
    records = [call(60 * n, 5000, blocks={f"time {n}": 40, "doc": 20_000}) for n in range(50)]
    for number, record in enumerate(records):
        record["prefix"][0]["name"] = f"note {number}"
    found = causes(*records)
    assert len(found) == 12
    assert sum(found.values()) == 250_000


def test_a_model_without_a_price_is_advised_in_tokens():
    diagnosis = diagnose(priced(call(600 * n, 5000, session="a", model="in-house") for n in range(4)), None)
    assert (diagnosis.what_if[0].change, diagnosis.what_if[0].net_saving_usd) == ("ttl", None)
    assert diagnosis.summary.endswith("13,500 tokens less.")


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "gpt-5.4"])
def test_a_healthy_route_has_nothing_to_say(model):
    workload = Workload(models=(model,), document=(20_000, 60_000), turns=(4, 6))
    assert diagnose(Trial([workload], 1).priced(), None).summary == ""


def test_the_text_shows_the_bound_first_tokens_and_releases():
    old = Workload(release="1.0", document=(30_000, 30_000), library=1, turns=(5,))
    calls = Trial([old, replace(old, release="1.1", timestamp="front")], 1).priced()
    diagnosis = diagnose(calls, None, window_requests=1_000_000)
    assert diagnosis.first_token.hits.median_ms < diagnosis.first_token.misses.median_ms
    assert {each.release: each.figures.verdict for each in diagnosis.releases} == {"1.0": "paying", "1.1": "losing"}
    for words in ("only the latest 300 calls of the window's 1,000,000", "system[0]", "median", "1.1"):
        assert words in explain(diagnosis)


def test_no_calls():
    assert explain(diagnose([], None)) == "There are no calls to explain."


SIZES = st.sampled_from([0, 0, 1, 900, 2000, 2100, 5000, 10**10])
ANY_CALL = st.builds(
    call,
    st.none() | st.integers(0, 2 * HOUR),
    SIZES,
    SIZES,
    st.dictionaries(st.sampled_from("abcde"), st.sampled_from([0, 9, 8000]))
    | st.sampled_from("xy").map(lambda last: dict.fromkeys([*map(str, range(63)), last], 100)),
    session=st.sampled_from([None, "a", "b", "c", "d"]),
    model=st.sampled_from(["claude-sonnet-4-6", "gpt-5.4", "in-house"]),
    ttft_ms=st.none() | st.integers(0, 10**6),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(ANY_CALL, max_size=14))
def test_every_missed_token_of_any_calls_has_one_cause(records):
    calls = sorted(priced(records), key=lambda each: each.at)
    diagnosis = diagnose(calls[2:], None, context=calls[:2])
    assert sum(cause.missed_tokens for cause in diagnosis.causes) == sum(map(missed, calls[2:]))
    assert all(cause.missed_tokens > 0 for cause in diagnosis.causes)
    assert explain(diagnosis) and msgspec.json.encode(diagnosis)


def test_each_showcase_route_shows_its_own_fault():
    week = list(takewhile(lambda record: record["timestamp"] <= START, showcase.traffic(START)))
    times = [record["timestamp"] for record in week]
    assert times == sorted(times) and START - WEEK < times[0] < START - WEEK + HOUR
    assert Settings(routes=showcase.route_settings(START)).route("voice-agent").waiver.holds_at(START)
    for route, pays, cause, change in [
        ("support-chat", True, "expired", "ttl"),
        ("essay-tutor", False, "expired", "ttl"),
        ("code-review", False, "concurrent", "stagger"),
        ("contract-qa", False, "single_use", "move_breakpoint"),
        ("policy-assistant", True, "prefix_changed", "reorder"),
        ("voice-agent", False, "single_use", "off"),
    ]:
        found = diagnose(priced(record for record in week if record["route"] == route), START)
        assert (found.net_saving_usd > 0, found.causes[0].cause, found.what_if[0].change) == (pays, cause, change)
