import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachemeter.times import format_duration, parse_duration
from cachemeter.usage.records import read_records
from tests.harness import NOW, call


def read(**record):
    return read_records([record], "r", NOW)


def counts(**record):
    (found,) = read(**record).calls
    return found.uncached, found.write, found.read


def refusal(**record):
    (note,) = read(**record).rejected
    return note.reason


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input_tokens": 3, "cache_creation": 50, "cache_read": 7}, (3, 50, 7)),
        ({"input_tokens": "300", "cache_creation_input_tokens": 50.0, "cache_read_input_tokens": "7.0"}, (300, 50, 7)),
        ({"input_tokens": 3, "cache_creation": {"ephemeral_5m_input_tokens": 9}}, (3, 9, 0)),
        ({"input_tokens": 3, "prompt_tokens": None, "input_tokens_details": None, "cache_read": 7}, (3, 0, 7)),
        ({"input_tokens": 100, "cache_read_input_tokens": 90, "output_tokens": 5, "total_tokens": 105}, (10, 0, 90)),
        ({"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5, "total_tokens": 15}, (10, 0, 90)),
        ({"prompt_tokens": 100, "cached_tokens": 90, "completion_tokens": 5, "total_tokens": 195}, (100, 0, 90)),
        ({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 161}}, (10, 0, 161)),
        ({"inputTokens": 100, "cachedInputTokens": 90, "provider": "openai"}, (10, 0, 90)),
        ({"inputTokens": 100, "cachedInputTokens": 90, "provider": "anthropic"}, (100, 0, 90)),
        ({"input_tokens": 9, "input_token_details": {"cache_creation": 1, "ephemeral_1h_input_tokens": 5}}, (4, 5, 0)),
        ({"input_tokens": 3, "cache_read_input_tokens": 0, "cache_read_v2_tokens": 7}, (3, 0, 0)),
        ({"input_tokens": 3, "cache_hit": True, "cache_discount": 0.5, "prompt_cache_key": "12"}, (3, 0, 0)),
        ({"prompt_tokens": 9, "prompt_cache_miss_tokens": 9, "iterations": [{"type": "compaction"}]}, (9, 0, 0)),
    ],
)
def test_counts_follow_the_rules_of_their_shape(usage, expected):
    assert counts(**usage) == expected


def test_reasoning_outside_the_output_is_not_mistaken_for_an_exclusive_input():
    details = {"prompt_tokens_details": {"cached_tokens": 90}, "completion_tokens_details": {"reasoning_tokens": 90}}
    assert counts(prompt_tokens=100, completion_tokens=5, total_tokens=195, **details) == (10, 0, 90)


def test_a_format_hint_settles_what_the_keys_cannot():
    usage = {"input_tokens": 100, "cache_read_input_tokens": 90, "output_tokens": 5, "total_tokens": 105}
    assert counts(usage=usage, format="anthropic") == (100, 0, 90)
    assert "format must be one of" in refusal(usage=usage, format="cohere")
    assert "set provider" in refusal(usage={"inputTokens": 100, "cachedInputTokens": 90})


@pytest.mark.parametrize(
    ("usage", "named"),
    [
        ({"input_tokens": 3, "cached": 900}, "cached"),
        ({"input_tokens": 3, "cacheReadInputTokens": "900"}, "cacheReadInputTokens"),
        ({"input_tokens": 3, "cache": {"write": 900}}, "cache.write"),
        ({"input_tokens": 3, "cache_read_tokens": 1, "cache_creation_tokens": 900}, "cache_creation_tokens"),
        ({"prompt_tokens": 999, "prompt_tokens_details": {"cache_hits": 900}}, "prompt_tokens_details.cache_hits"),
        ({"input_tokens": 3, "cache_read_input_tokens": None, "cache_reads": 900}, "cache_reads"),
    ],
)
def test_an_unknown_cache_count_is_refused_by_name(usage, named):
    assert refusal(**usage).startswith(f"{named} looks like")
    assert refusal(usage=usage).startswith(f"{named} looks like")


@pytest.mark.parametrize("bad", [-1, 1.5, True, float("nan"), float("inf"), "1e3", "many", "٣", [1], {}, 10**10 + 1])
@pytest.mark.parametrize("field", ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"])
def test_a_count_must_be_a_whole_number(field, bad):
    assert refusal(**{"input_tokens": 1, field: bad}).startswith(field)


@pytest.mark.parametrize(
    "spelt",
    [
        "2027-01-02T11:02:00Z",
        "2027-01-02 11:02:00",
        "2027-01-02t12:02:00.000000000+01:00",
        NOW - 3600,
        (NOW - 3600) * 1000,
        str(NOW - 3600),
    ],
)
def test_every_spelling_of_a_time_is_the_same_time(spelt):
    assert read(input_tokens=1, timestamp=spelt).calls[0].at == NOW - 3600


def test_a_time_ahead_counts_as_now_up_to_an_hour():
    assert read(input_tokens=1, timestamp=NOW + 3500).calls[0].at == NOW
    assert "ahead" in refusal(input_tokens=1, timestamp=NOW + 3700)


def test_ids_models_times_and_miss_reasons_are_found_in_whole_replies():
    langchain = {
        "id": "lc_run--1",
        "usage_metadata": {"input_tokens": 1},
        "response_metadata": {"id": "msg_1", "model_name": "m"},
    }
    responses = {"id": "resp_1", "model": "m", "created_at": NOW - 9, "usage": {"input_tokens": 1}}
    responses["prompt_cache_diagnostics"] = {"type": "cache_miss", "reason": "tools_changed"}
    first, second = read_records([langchain, responses], "r", NOW).calls
    assert (first.id, first.model, first.timed) == ("msg_1", "m", False)
    assert (second.id, second.at, second.miss_reason) == ("resp_1", NOW - 9, "tools_changed")


@pytest.mark.parametrize(
    "bad",
    [{"session": "x" * 201}, {"release": "\0"}, {"region": []}, {"ttft_ms": float("nan")}, {"prefix": "text"},
     {"prefix": [{"name": "a", "hash": "b"}] * 5000}, {"prefix": [{"name": "\ud800", "hash": "b"}]}],
)  # fmt: skip
def test_a_bad_diagnosis_field_is_dropped_and_the_call_kept(bad):
    batch = read(input_tokens=1, **bad)
    (field,) = bad
    assert getattr(batch.calls[0], field) is None
    assert batch.warnings[0].reason.startswith(field)


def test_a_litellm_entry_takes_its_route_from_a_tag_then_the_url_then_the_model_group():
    entry = {"call_type": "acompletion", "litellm_call_id": "1", "status": "success", "model_group": "group"}
    entry["metadata"] = {"usage_object": {"prompt_tokens": 9}}
    tagged = entry | {"request_tags": ["User-Agent: curl", "route:tag", "session:s", "release:v2"]}
    batch = read_records([tagged, entry, entry | {"cache_hit": True}, entry | {"status": "failure"}], "url", NOW)
    assert [(c.route, c.session, c.release) for c in batch.calls] == [("tag", "s", "v2"), ("url", None, None)]
    assert (batch.skipped, batch.rejected) == (2, [])
    assert read_records([entry], None, NOW).calls[0].route == "group"


@given(st.integers(1, 86_400))
def test_durations_are_read_as_they_are_written(minutes):
    assert parse_duration(format_duration(minutes % 1440 * 60 + 60)) == minutes % 1440 * 60 + 60


def test_an_apps_own_call_type_does_not_make_a_reply_a_litellm_entry():
    assert counts(call_type="chat", metadata={}, status="completed", usage={"input_tokens": 9}) == (9, 0, 0)


def test_a_refusal_never_quotes_a_value():
    for field in ("route", "model", "id", "timestamp", "provider", "format", "cache_ttl", "usage"):
        assert "SECRET" not in json.dumps(refusal(**call() | {field: "SECRET\0"}))
