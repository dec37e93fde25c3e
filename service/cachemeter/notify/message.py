"""What every channel says about an alert, and what a channel module returns."""

from dataclasses import dataclass, field
from urllib.parse import quote

import msgspec

from cachemeter.alerts.alert import Alert, Notice
from cachemeter.config import ChannelSettings, Settings
from cachemeter.times import format_time


@dataclass
class Post:
    url: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


class Message:
    def __init__(self, notice: Notice, channel: ChannelSettings, settings: Settings, now: float) -> None:
        self.alert: Alert = notice.alert
        self.rose = notice.rose
        self.made_at = notice.made_at or now
        self.channel = channel
        self.now = now
        self.resolved = self.alert.state == "resolved"
        self.home = (settings.public_url or settings.local_url).rstrip("/")
        self.link = f"{self.home}/?route={quote(self.alert.route, safe='')}"
        self.identity = {**self.alert.instance, "alertname": self.alert.name, "route": self.alert.route}

    @property
    def url(self) -> str:
        return self.channel.url.get_secret_value() if self.channel.url else ""

    @property
    def fingerprint(self) -> str:
        """Alertmanager's hash (FNV-1a), but without the severity, so that a rise updates the same alert."""
        state = 0xCBF29CE484222325
        for label in sorted(self.identity.items()):
            for byte in b"".join(text.encode() + b"\xff" for text in label):
                state = (state ^ byte) * 0x100000001B3 % 2**64
        return f"{state:016x}"

    @property
    def since(self) -> str:
        return format_time(self.alert.starts_at)

    @property
    def annotations(self) -> dict[str, str]:
        return {
            **self.alert.facts,
            "summary": self.alert.message,
            "description": f"{self.alert.message} Since {self.since}. Details: {self.link}",
        }

    def post(self, payload: object, url: str | None = None) -> Post:
        return Post(url or self.url, msgspec.json.encode(payload), {"Content-Type": "application/json"})


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
