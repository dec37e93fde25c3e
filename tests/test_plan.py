"""`cachemeter plan` against examples worked by hand."""

import json

import pytest
from pytest import approx
from typer.testing import CliRunner

from cachemeter import UserError
from cachemeter.cli.plan import app

CONTRACTS = "route --prefix-tokens 50000 --entries-per-day 30000 --input-price 3"
AGREEMENT = (
    "session --prefix-tokens 250000 --turns 12 --other-input-tokens 49800 --output-tokens 4800"
    " --retrieved-tokens 57600 --retrieval-usd-per-day 124"
)


def run(command):
    return CliRunner().invoke(app, command, catch_exceptions=False)


def plan(command):
    return json.loads(run(f"{command} --json").stdout)


@pytest.mark.parametrize(
    ("options", "requests", "hit_rate"),
    [
        ("", 1.2778, 0.2174),
        ("--write 1.25 --read 0.1", 1.2778, 0.2174),
        ("--write 2 --read 0.2", 2.25, 0.5556),
        ("--model claude-sonnet-4-6 --ttl 1h", 2.1111, 0.5263),
        ("--model gpt-5.4", 1, 0),
        ("--read 1", None, 1),
    ],
)
def test_break_even(options, requests, hit_rate):
    result = plan(f"break-even {options}")
    assert (result["break_even_requests"], result["break_even_hit_rate"]) == approx((requests, hit_rate), abs=5e-5)


def test_documents_that_are_seldom_asked_twice_lose():
    result = plan(f"{CONTRACTS} --requests-per-entry 1.15")
    assert result["verdict"] == "losing"
    assert result["prefix_hit_rate"] == approx(0.1304, abs=5e-5)
    assert result["net_saving_usd_per_day"] == approx(-517.5)


def test_a_document_asked_six_times_pays_and_gets_a_target():
    assert plan(f"{CONTRACTS} --requests-per-entry 6")["net_saving_usd_per_entry"] == approx(0.6375)
    assert run(f"{CONTRACTS} --requests-per-entry 6").stdout.endswith("\ntarget_hit_rate = 0.83\n")
    assert "target_hit_rate = 0.41" in run(f"{CONTRACTS} --requests-per-entry 6 --other-input-tokens 50000").stdout


@pytest.mark.parametrize(("read", "net"), [(270e6, -396), (4.4e9, 10_755)])
def test_a_days_counters(read, net):
    assert plan(f"{CONTRACTS} --requests-per-entry {1 + read / 1.5e9}")["net_saving_usd_per_day"] == approx(net)


@pytest.mark.parametrize(
    ("shape", "requests", "best", "net"),
    [
        ("--calls-per-session 4 --gap 30s", [4, 4], "5m", 11_025),
        ("--calls-per-session 4 --gap 7m", [1, 4], "1h", 7650),
        ("--calls-per-session 4 --gap 7m --ttl 5m", [1], "5m", -4500),
        ("--calls-per-session 6 --fan-out 6", [1, 1], "5m", -6750),
        ("--calls-per-session 12 --fan-out 6 --gap 1m", [2, 2], "5m", 17_550),
    ],
)
def test_the_shape_of_a_session_gives_the_reuse_of_each_lifetime(shape, requests, best, net):
    result = plan(f"{CONTRACTS} --model claude-sonnet-4-6 {shape}")
    assert [each["requests_per_entry"] for each in result["lifetimes"]] == requests
    assert (result["ttl"], result["net_saving_usd_per_day"]) == (best, approx(net))


@pytest.mark.parametrize("prices", ["--input-price 3 --output-price 15", "--model claude-sonnet-4-6"])
def test_a_session_three_ways(prices):
    result = plan(f"{AGREEMENT} {prices}")
    assert [result[f"{way}_usd"] for way in ("uncached", "cached", "retrieval")] == approx([9.2214, 1.9839, 0.3942])
    assert result["retrieval_pays_from_sessions_per_day_vs_uncached"] == approx(14.05, abs=0.005)
    assert result["retrieval_pays_from_sessions_per_day_vs_cached"] == approx(78.0, abs=0.05)


def test_retrieval_that_costs_more_never_pays():
    assert "never pays" in run("session --prefix-tokens 2000 --turns 9 --retrieved-tokens 90000 --input-price 3").stdout


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        (CONTRACTS, "--requests-per-entry"),
        (f"{CONTRACTS} --requests-per-entry 2 --gap 1m", "either"),
        (f"{CONTRACTS} --calls-per-session 4", "--gap"),
        (f"{CONTRACTS} --calls-per-session 4 --gap soon", "--gap must be a duration"),
        ("break-even --model claude-sonnet-4-6 --ttl 2h", "5m, 1h"),
        ("break-even --model no-such-model", "no prices"),
        (AGREEMENT, "--input-price"),
        (f"{AGREEMENT} --input-price 3", "--output-price"),
    ],
)
def test_a_mistake_names_its_cure(command, cure):
    with pytest.raises(UserError, match=cure):
        run(command)


@pytest.mark.parametrize("option", ["--write 0.5", "--read 2", "--write nan", "--write inf"])
def test_impossible_numbers_are_refused(option):
    result = run(f"break-even {option}")
    assert result.exit_code == 2
    assert "must be from" in result.output


def test_a_prefix_below_the_models_minimum_saves_nothing():
    short = "route --prefix-tokens 3000 --requests-per-entry 9 --model"
    assert "needs a prefix of at least 4,096 tokens" in run(f"{short} claude-haiku-4-5").stdout
    assert json.loads(run(f"{short} claude-haiku-4-5 --json").stdout)["net_saving_usd_per_entry"] == 0
    assert "paying" in run(f"{short} claude-sonnet-4-6").stdout
    session = json.loads(run("session --prefix-tokens 3000 --turns 9 --model claude-haiku-4-5 --json").stdout)
    assert session["cached_usd"] == session["uncached_usd"] == approx(0.027)
