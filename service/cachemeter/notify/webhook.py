"""Alertmanager's webhook payload, signed as Standard Webhooks describes if the channel has a secret."""

import base64
import hmac

from cachemeter.notify.message import ChannelKind, Message, Post
from cachemeter.times import format_time

_NOT_ENDED = "0001-01-01T00:00:00Z"


def _build(message: Message) -> list[Post]:
    alert = message.alert
    status = "resolved" if message.resolved else "firing"
    post = message.post(
        {
            "version": "4",
            "groupKey": message.fingerprint,
            "truncatedAlerts": 0,
            "status": status,
            "receiver": message.channel.name,
            "groupLabels": alert.identity,
            "commonLabels": message.labels,
            "commonAnnotations": message.annotations,
            "externalURL": message.home,
            "alerts": [
                {
                    "status": status,
                    "labels": message.labels,
                    "annotations": message.annotations,
                    "startsAt": message.fired_at,
                    "endsAt": format_time(alert.ends_at) if alert.ends_at else _NOT_ENDED,
                    "generatorURL": message.link,
                    "fingerprint": message.fingerprint,
                }
            ],
        }
    )
    # The same on every retry, so that a receiver can drop repeats.
    notice_id = f"msg_{message.fingerprint}_{int(message.made_at * 1000)}_{alert.severity}_{status}"
    post.headers |= {"webhook-id": notice_id, "webhook-timestamp": str(int(message.now))}
    if key := message.channel.signing_key:
        post.headers["webhook-signature"] = sign(key, notice_id, int(message.now), post.body)
    return [post]


def sign(key: bytes, notice_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{notice_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


KIND = ChannelKind(_build)
