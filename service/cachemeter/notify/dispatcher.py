"""Order, backoff and bookkeeping for one channel. Each channel has its own, so a dead one delays no other."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from cachemeter.alerts.alert import Alert, Notice
from cachemeter.config import ChannelSettings, Settings
from cachemeter.notify import alertmanager
from cachemeter.notify.message import Message
from cachemeter.notify.sending import CHANNELS, TIMEOUT, Answer, Result, new_client, send
from cachemeter.store import Store, Unavailable, incidents, outbox
from cachemeter.store.threads import in_thread
from cachemeter.times import MINUTE, Clock

POLL_EVERY = 1
MAX_BACKOFF = MINUTE

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self,
        channel: ChannelSettings,
        store: Store,
        settings: Settings,
        clock: Clock,
        on_result: Callable[[str, Result], None],
    ) -> None:
        self.channel = channel
        self.timeout: float = TIMEOUT
        self._database = store.database
        self._settings = settings
        self._clock = clock
        self._on_result = on_result
        self._client = new_client()
        # Renewed while sending, so that if this replica dies another soon takes over.
        self._lease = min(max(settings.evaluate_every, 1.5), 30)
        self._paused_until = 0.0
        self._refreshed_at = 0.0
        self._leased: list[Alert] = []
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        stuck = False
        async with self._client:
            while not self._stopping.is_set():
                try:
                    await self.deliver_due()
                    stuck = False
                except Unavailable as error:
                    if not stuck:
                        log.error("cannot deliver to %s for now: %s", self.channel.name, error)
                    stuck = True
                except Exception as error:
                    log.error("delivering to %s failed with %s", self.channel.name, type(error).__name__)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), min(POLL_EVERY, self._lease / 6))

    def stop(self) -> None:
        """Finish the attempt under way, so that a restart does not repeat it."""
        self._stopping.set()

    async def deliver_due(self) -> None:
        while not self._stopping.is_set():
            if self.channel.kind == "alertmanager":
                await self._refresh()  # even while paused, or its alerts would lapse
            if self._clock() < self._paused_until:
                return
            delivery = await in_thread(outbox.claim, self._database, self.channel.name, self._clock(), self._lease)
            if delivery is None:
                return
            await self._settle(delivery, await self._attempt(delivery))

    async def _attempt(self, delivery: outbox.Delivery) -> Answer:
        post = CHANNELS[self.channel.kind](self._message(delivery.notice))
        sending = asyncio.ensure_future(send(self._client, post, self.timeout))
        try:
            while not (await asyncio.wait([sending], timeout=self._lease / 3))[0]:
                delivery.due_at = self._clock() + self._lease
                with suppress(Unavailable):
                    await in_thread(outbox.save, self._database, delivery)
            return sending.result()
        finally:
            sending.cancel()

    async def _settle(self, delivery: outbox.Delivery, answer: Answer) -> None:
        now, alert = self._clock(), delivery.notice.alert
        delivery.attempts += 1
        delivery.answer = answer.detail
        delivery.due_at = now
        about = f"{alert.name} on {alert.route!r} ({alert.state}) to {self.channel.name}: {answer.detail}"
        if answer.result == "retry":
            delivery.due_at += max(min(2 ** min(delivery.attempts - 1, 10), MAX_BACKOFF), answer.retry_after)
            self._paused_until = now + answer.retry_after
            log.warning("could not deliver %s; trying again in %.0f s", about, delivery.due_at - now)
        elif answer.result == "refused":
            delivery.state = "refused"
            log.error("gave up delivering %s; the receiver refused it, so check the channel's settings", about)
        else:
            delivery.state = "delivered"
            log.info("delivered %s", about)
            self._leased = [a for a in self._leased if (a.name, a.route) != (alert.name, alert.route)]
            self._leased += [alert] if self.channel.kind == "alertmanager" else []
        self._on_result(self.channel.name, answer.result)
        await in_thread(outbox.save, self._database, delivery)

    async def _refresh(self) -> None:
        now = self._clock()
        if now < self._refreshed_at + alertmanager.REFRESH_EVERY:
            return
        self._refreshed_at = now
        # Without the database, keep what was last known alive: a lapsed lease would announce a recovery.
        with suppress(Unavailable):
            self._leased = await in_thread(self._told, now - alertmanager.REPEAT_RESOLVED_FOR)
        if messages := [self._message(Notice(self.channel.name, alert)) for alert in self._leased]:
            answer = await send(self._client, alertmanager.build(*messages), self.timeout)
            if answer.result != "delivered":
                self._on_result(self.channel.name, "retry")
                log.warning("could not refresh the alerts at %s: %s", self.channel.name, answer.detail)

    def _told(self, ended_after: float) -> list[Alert]:
        with self._database.read() as transaction:
            alerts = sorted(incidents.load(transaction, ended_after), key=lambda alert: alert.starts_at)
        return list({(a.name, a.route): a for a in alerts if self.channel.name in a.told}.values())

    def _message(self, notice: Notice) -> Message:
        return Message(notice, self.channel, self._settings, self._clock())
