"""Random workloads with known faults, and how well the diagnosis does on them.

`python -m tests.diagnosis.trials FIRST_SEED SEEDS` prints the figures.
"""

import heapq
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from random import Random

from cachemeter.diagnosis import diagnose
from cachemeter.diagnosis.analysis import place
from cachemeter.diagnosis.causes import attribute
from cachemeter.diagnosis.entries import lookups_of
from cachemeter.economics.figures import figures
from cachemeter.economics.totals import usage_of
from cachemeter.simulation.provider import Provider, record
from cachemeter.simulation.workload import Workload, arrivals, requests
from cachemeter.times import HOUR
from tests.diagnosis.priced import priced
from tests.diagnosis.truth import true_causes

START = 1_790_000_000

FAULTS = {
    "healthy": {},
    "slow": {"gap": (200, 1500)},
    "fan-out": {"fan_out": 5},
    "regions": {"regions": ("east", "west")},
    "models": {"models": ("claude-sonnet-4-6", "claude-opus-4-6")},
    "timestamp": {"timestamp": "front"},
    "one-off": {"turns": (1,) * 6 + (2,)},
}
SHAPES = ["document", "head", "two breakpoints", "library", "trailer", "conversation", "long conversation", "automatic"]


def workload(shape, fault, random):
    least, head = random.randint(8, 60) * 1000, random.randint(1500, 9000)
    turns = tuple(random.randint(2, 9) for _ in range(3))
    base = Workload(f"{shape} {fault}", document=(least, least * random.randint(2, 3)), turns=turns)
    layout = {
        "document": {},
        "head": {"head": head},
        "two breakpoints": {"head": head, "breakpoints": "both"},
        "library": {"library": random.randint(1, 12)},
        "trailer": {"trailer": head // 4},
        "conversation": {"head": head, "breakpoints": "both", "conversation": True, "message": (100, least // 20)},
        "long conversation": {"head": head, "conversation": True, "turns": (38, 45)},
        "automatic": {"head": head, "conversation": random.random() < 0.5},
    }[shape]
    result = replace(replace(base, **layout), **FAULTS[fault])
    if shape == "automatic":
        return replace(result, models=("gpt-5.4", "gpt-5.2")[: len(result.models)])
    return result


class Trial:
    """About `calls` calls of some workloads, mixed on one route."""

    def __init__(self, workloads, seed, calls=300):
        self.workloads, self.seed, self.calls = workloads, seed, calls
        random, streams = Random(seed), []
        rate = 1 / random.choice([15, 60, 240, 900])
        for number, each in enumerate(workloads):
            sessions = calls / len(workloads) / each.fan_out / (sum(each.turns) / len(each.turns))
            starts = arrivals(lambda _: rate, START, Random(seed * 100 + number))
            streams.append([(next(starts), each) for _ in range(max(4, round(sessions)))])
        self.requests = list(requests(heapq.merge(*streams, key=lambda session: session[0]), random))
        self.replies = list(map(Provider(seed).send, self.requests))
        self.records = list(map(record, self.requests, self.replies))

    def priced(self, without=()):
        records = [{key: value for key, value in each.items() if key not in without} for each in self.records]
        if "bytes" in without:
            for each in records:
                each["prefix"] = [{"name": block["name"], "hash": block["hash"]} for block in each["prefix"]]
        return priced(records)

    def score(self, without=()):
        """The shares of the missed tokens that are right, unknown and wrong, judged call by call."""
        calls = self.priced(without)
        truths = dict(zip(map(id, calls), true_causes(self.requests, self.replies), strict=True))
        lookups = list(lookups_of(calls))
        place(lookups)
        tokens = Counter()
        for lookup, causes in attribute(lookups, None):
            for why, count in causes.items():
                right = min(count, truths[id(lookup.call)][why.cause, why.block])
                tokens["right"] += right
                tokens["unknown" if why.cause == "unknown" else "wrong"] += count - right
        return {key: tokens[key] / tokens.total() for key in ("right", "unknown", "wrong")}

    def billed(self, **change):
        """The net saving once the change is really made."""
        changed = Trial([replace(each, **change) for each in self.workloads], self.seed, self.calls)
        return figures(usage_of(changed.priced())).net_saving_usd

    def predictions(self, without=()):
        """Each what-if on offer that the workloads can really make, as (change, predicted, billed)."""
        changes = {
            "off": {"breakpoints": "none"},
            "ttl": {"ttl": HOUR if self.workloads[0].ttl < HOUR else 300},
            "stagger": {"stagger": 18},
            "reorder": {"timestamp": "behind"} if all(each.timestamp for each in self.workloads) else None,
            "move_breakpoint": {"breakpoints": "head"} if all(each.head for each in self.workloads) else None,
        }
        for what_if in diagnose(self.priced(without), None).what_if:
            bursts = any(each.fan_out > 1 for each in self.workloads)
            if (change := changes[what_if.change]) and (what_if.change != "stagger" or bursts):
                yield what_if.change, what_if.net_saving_usd, self.billed(**change)


def single(shape, fault, seed, calls=300):
    return Trial([workload(shape, fault, Random(f"{shape} {fault} {seed}"))], seed, calls)


def mixture(seed, calls=900):
    random = Random(seed)
    faults = random.sample(list(FAULTS), 3)
    return Trial([workload(random.choice(SHAPES[:-1]), fault, random) for fault in faults], seed, calls)


def report(seeds):
    trials = {
        (shape, fault, seed): single(shape, fault, seed) for shape in SHAPES for fault in FAULTS for seed in seeds
    }
    trials |= {("mixture", n, seed): mixture(seed * 10 + n) for n in range(10) for seed in seeds}
    for without in [(), ("ttft_ms",), ("bytes",), ("prefix",), ("prefix", "ttft_ms"), ("prefix", "session")]:
        scores = {name: trial.score(without) for name, trial in trials.items()}
        means = ", ".join(
            f"{key} {sum(s[key] for s in scores.values()) / len(scores):.1%}" for key in ("right", "unknown", "wrong")
        )
        print(f"without {without}: {means}; of {len(scores)} workloads,", end=" ")
        print(sum(s["right"] >= 0.95 for s in scores.values()), "are 95% right and", end=" ")
        print(sum(s["wrong"] < 0.05 for s in scores.values()), "under 5% wrong")
        for name in sorted(scores, key=lambda name: -scores[name]["wrong"])[:8]:
            if scores[name]["wrong"] >= 0.05:
                print(f"    {name}: {scores[name]['wrong']:.0%} wrong")
    for without in [(), ("prefix",)]:
        errors = defaultdict(list)
        for name, trial in trials.items():
            for change, predicted, billed in trial.predictions(without):
                errors[change].append((abs(predicted - billed) / (abs(billed) or 1), str(name), predicted, billed))
        for change, found in errors.items():
            print(f"without {without}: {change} within 10% in {sum(e[0] <= 0.1 for e in found)} of {len(found)}")
            for error, name, predicted, billed in sorted(found, reverse=True)[:4]:
                if error > 0.1:
                    print(f"    {name}: predicted {predicted:.2f}, billed {billed:.2f}")


if __name__ == "__main__":
    first, many = map(int, sys.argv[1:])
    report(range(first, first + many))
