"""The routes of the demo: one that pays, one for each common way to lose, and one that loses on purpose."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from operator import itemgetter
from random import Random
from typing import Any

from cachemeter.simulation.provider import Record, records
from cachemeter.simulation.workload import Workload, arrivals, requests
from cachemeter.times import DAY, HOUR, MINUTE, WEEK

SUPPORT = Workload("support-chat", "4.2.0", head=20_000, turns=(1, 2, 3, 4, 5))
TUTOR = Workload("essay-tutor", "1.9.3", document=(18_000, 42_000), turns=(3, 4, 5), gap=(270, 540))
REVIEW = Workload("code-review", "0.14.1", document=(25_000, 70_000), turns=(1,) * 9 + (2,), fan_out=6)
CONTRACTS = Workload(
    "contract-qa", "2.3.0", ("claude-opus-4-6",), head=4000, document=(60_000, 140_000), turns=(1,) * 17 + (2,) * 3
)
POLICY = Workload("policy-assistant", "7.0.4", document=(250_000, 250_000), library=1, turns=(2, 3, 4), ttl=HOUR)
POLICY_WITH_TIMESTAMP = replace(POLICY, release="7.1.0", timestamp="front")
VOICE = Workload("voice-agent", "3.1.2", ("claude-haiku-4-5",), document=(9000, 16_000), turns=(1,) * 5 + (2,))

SESSIONS_A_DAY = {SUPPORT: 380, TUTOR: 130, REVIEW: 90, CONTRACTS: 1200, POLICY: 340, VOICE: 240}


def route_settings(now: float) -> dict[str, Any]:
    """The `[routes]` table that goes with the traffic."""
    waiver = {
        "reason": "A follow-up question must be answered at once, which is worth the write premium",
        "owner": "voice",
        "until": datetime.fromtimestamp(now + 60 * DAY, UTC).date(),
    }
    return {
        SUPPORT.route: {"labels": {"team": "support"}, "target_hit_rate": 0.85},
        CONTRACTS.route: {"labels": {"team": "legal"}},
        POLICY.route: {"labels": {"team": "legal"}},
        VOICE.route: {"labels": {"team": "voice"}, "waiver": waiver},
    }


def traffic(now: float, seed: int = 0) -> Iterator[Record]:
    """Usage records in time order, from a week before `now` and without end."""
    random = Random(seed)
    sessions = heapq.merge(*(_sessions(workload, now, random) for workload in SESSIONS_A_DAY), key=itemgetter(0))
    return records(requests(sessions, random), seed)


def _sessions(workload: Workload, now: float, random: Random) -> Iterator[tuple[float, Workload]]:
    def per_second(at: float) -> float:
        if workload is POLICY and at > now - 3 * HOUR:
            return 1.5 / MINUTE  # busy enough to show its regression at any time of day
        daylight = 1 + 0.65 * math.cos(math.tau * (at - 14 * HOUR) / DAY)
        return SESSIONS_A_DAY[workload] / DAY * daylight

    for at in arrivals(per_second, now - WEEK, random):
        yield at, POLICY_WITH_TIMESTAMP if workload is POLICY and at > now - HOUR else workload
