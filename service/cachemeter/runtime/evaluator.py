"""Runs the rules against the database, and commits what changed."""

import logging
import time

from cachemeter.alerts.machine import Outcome, evaluate
from cachemeter.config import Settings
from cachemeter.reports import diagnosis as reports
from cachemeter.store import Store, incidents
from cachemeter.store.history import histories
from cachemeter.store.snapshot import FOREVER
from cachemeter.store.threads import in_thread
from cachemeter.times import MINUTE, Clock

ADVICE_TIME = 2.0  # seconds, for all the alerts of one evaluation
ADVICE_CALLS = 5000

log = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, store: Store, settings: Settings, clock: Clock) -> None:
        self._store = store
        self._settings = settings
        self._clock = clock

    async def take_turn(self) -> float:
        """Evaluate, unless another replica just has. Returns how long to wait before trying again."""
        every, started = self._settings.evaluate_every, time.monotonic()
        if wait := await in_thread(incidents.claim_turn, self._store.database, self._clock(), every):
            return wait
        await self.evaluate()
        spent = time.monotonic() - started
        return max(every - spent, min(spent, every))

    async def evaluate(self) -> None:
        now = self._clock()
        outcome, revision = await in_thread(self._judge, now, timeout=MINUTE)
        await self._advise(outcome, now)
        if await in_thread(incidents.save, self._store.database, outcome, revision, now):
            for alert, _ in outcome.raised:
                log.warning("%s (%s): %s", alert.name, alert.severity, alert.message)
            for alert in outcome.changed:
                if alert.state == "resolved":
                    log.info("%s", alert.message)

    def _judge(self, now: float) -> tuple[Outcome, int]:
        with self._store.snapshot(now) as snapshot:
            watch, revision = incidents.load_watch(snapshot.transaction)
            open_alerts = incidents.load(snapshot.transaction)
            routes = histories(snapshot, also=[*self._settings.routes, *(alert.route for alert in open_alerts)])
            return evaluate(routes, open_alerts, watch, self._settings, now), revision

    async def _advise(self, outcome: Outcome, now: float) -> None:
        """Add the likely cause to new alerts. A page without it is better than a late one."""
        deadline = time.monotonic() + ADVICE_TIME
        for alert, since in sorted(outcome.raised, key=lambda raised: raised[0].severity):
            if alert.name != "RouteSilent" and (left := deadline - time.monotonic()) > 0:
                try:
                    alert.advice = await in_thread(self._diagnose, alert.route, since, now, timeout=left)
                except Exception as error:
                    log.warning("%r is paged without a diagnosis (%s)", alert.route, type(error).__name__)

    def _diagnose(self, route: str, since: float, now: float) -> str:
        with self._store.snapshot(now) as snapshot:
            return reports.diagnosis(snapshot, route, since, FOREVER, limit=ADVICE_CALLS).summary
