"""The diagnosis against simulated workloads whose causes, and whose bills after a change, are known."""

from dataclasses import replace
from statistics import mean

import pytest

from cachemeter.diagnosis import diagnose
from cachemeter.simulation.workload import Workload
from cachemeter.times import HOUR
from tests.diagnosis.trials import FAULTS, SHAPES, Trial, mixture, single

SEED = 500


@pytest.mark.parametrize("shape", SHAPES)
def test_single_faults_get_their_true_cause(shape):
    trials = {fault: single(shape, fault, SEED, calls=200) for fault in FAULTS}
    for fault, trial in trials.items():
        assert trial.score()["right"] >= 0.95, fault
        assert trial.score(without=["ttft_ms"])["right"] >= 0.95, fault
        assert trial.score(without=["bytes"])["wrong"] < 0.05, fault
    # On average: sizes alone cannot show a shared part that no call ever got to read.
    assert mean(trial.score(without=["prefix"])["wrong"] for trial in trials.values()) < 0.05


@pytest.mark.parametrize("seed", range(SEED, SEED + 6))
def test_mixtures_get_their_true_causes(seed):
    trial = mixture(seed)
    assert trial.score()["right"] >= 0.95
    assert trial.score(without=["prefix"])["wrong"] < 0.05


@pytest.mark.parametrize("shape", ["document", "two breakpoints", "conversation", "automatic"])
@pytest.mark.parametrize(
    ("fault", "cause"), [("slow", "expired"), ("fan-out", "concurrent"), ("regions", "other_cache")]
)
def test_sessions_times_and_sizes_tell_three_faults_apart(shape, fault, cause):
    causes = diagnose(single(shape, fault, SEED).priced(without=["prefix"]), None).causes
    assert next(each.cause for each in causes if each.cause != "first_use") == cause


DOCUMENT = Workload(document=(20_000, 60_000), turns=(2, 4, 7))
CHAT = replace(DOCUMENT, head=5000, breakpoints="both", conversation=True)


@pytest.mark.parametrize(
    ("workload", "change"),
    [
        (replace(DOCUMENT, gap=(200, 2000)), "ttl"),
        (replace(CHAT, gap=(200, 5000)), "ttl"),
        (replace(CHAT, ttl=HOUR), "ttl"),
        (replace(DOCUMENT, fan_out=6, turns=(1, 2)), "stagger"),
        (replace(CHAT, fan_out=3), "stagger"),
        (replace(DOCUMENT, timestamp="front", library=3), "reorder"),
        (replace(CHAT, timestamp="front", turns=(40,)), "reorder"),
        (replace(DOCUMENT, timestamp="front", models=("gpt-5.4",)), "reorder"),
        (replace(DOCUMENT, head=6000, turns=(1,)), "move_breakpoint"),
        (replace(DOCUMENT, head=6000, turns=(1,), breakpoints="both"), "move_breakpoint"),
        (replace(DOCUMENT, turns=(1,)), "off"),
    ],
)
def test_a_what_if_is_what_the_provider_bills_after_the_change(workload, change):
    found = {name: (predicted, billed) for name, predicted, billed in Trial([workload], SEED).predictions()}
    predicted, billed = found[change]
    assert predicted == pytest.approx(billed, rel=0.1)
