from collections import Counter, defaultdict

import pytest

from cachemeter.diagnosis import diagnose
from cachemeter.diagnosis.analysis import place
from cachemeter.diagnosis.causes import attribute
from cachemeter.diagnosis.entries import lookups_of
from tests.data import rows
from tests.diagnosis.priced import priced


def diagnosis_of(name, route):
    return diagnose(priced([row for row in rows(name) if row["route"] == route]), None)


def test_each_lifetime_predicts_the_other_arms_saving():
    short, long = (diagnosis_of("lifetime-ab.jsonl", route) for route in ("lifetime-5m", "lifetime-1h"))
    assert (short.causes[0].cause, short.causes[0].missed_tokens) == ("expired", 2 * 16_429)
    for arm, other in ((short, long), (long, short)):
        assert arm.what_if[0].change == "ttl"
        assert arm.what_if[0].net_saving_usd == pytest.approx(other.net_saving_usd)


@pytest.mark.parametrize("route", ["claude-timestamp-first", "gpt-timestamp-first"])
def test_calls_without_times_or_blocks_are_not_guessed_at(route):
    (cause,) = diagnosis_of("timestamp-prefix-ab.jsonl", route).causes
    assert (cause.cause, cause.needs) == ("unknown", "prefix")


@pytest.fixture(scope="module")
def agent():
    return priced(rows("coding-agent-calls.jsonl.gz"))


def test_the_agents_causes_sum_to_its_written_tokens(agent):
    diagnosis = diagnose(agent, None)
    assert sum(cause.missed_tokens for cause in diagnosis.causes) == 87_891_966
    assert "1h cache lifetime" in diagnosis.summary


def big_rewrites(calls):
    """The calls that wrote most of a large prompt, each with the first description that fits it."""
    previous, lifetimes = {}, {}
    for call in calls:
        before, prompt = previous.get(call.session), call.uncached + call.write + call.read
        if call.write >= max(10_000, prompt / 2):
            if before is None:
                yield id(call), "first"
            elif before.rates.model != call.rates.model:
                yield id(call), "model"
            elif call.at - before.at > lifetimes.get(call.session, 300):
                yield id(call), "idle"
            else:
                yield id(call), "shrank" if prompt < 0.7 * (before.uncached + before.write + before.read) else "other"
        previous[call.session] = call
        if call.write:
            lifetimes[call.session] = 3600 if call.write_1h else 300


def test_the_agents_big_rewrites_get_the_causes_that_describe_them(agent):
    kinds, tokens = dict(big_rewrites(agent)), defaultdict(Counter)
    assert Counter(kinds.values()) == {"first": 305, "model": 6, "idle": 344, "shrank": 34, "other": 213}
    lookups = list(lookups_of(agent))
    place(lookups)
    for lookup, causes in attribute(lookups, None):
        for why, count in causes.items():
            tokens[kinds.get(id(lookup.call))][why.cause] += count

    def share(kind, *causes):
        return sum(tokens[kind][cause] for cause in causes) / tokens[kind].total()

    assert share("idle", "expired") > 0.9
    assert share("first", "first_use", "single_use", "unknown") > 0.9
    assert share("model", "other_cache", "expired", "unknown") > 0.9
    assert share("shrank", "unknown") > 0.9
    assert share("other", "unknown", "first_use") > 0.9
