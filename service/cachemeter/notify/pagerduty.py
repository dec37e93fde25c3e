"""PagerDuty's Events API v2.

A trigger with the `dedup_key` of an open alert is applied to that alert, and an acknowledged incident notifies no one
of it. So a rise to critical is triggered under a key of its own, and the warning is then resolved.
"""

from urllib.parse import urlsplit

from cachemeter.notify.message import ChannelKind, Message, Post, shorten

URL = "https://events.pagerduty.com/v2/enqueue"
MAX_SUMMARY = 1024  # characters


def _build(message: Message) -> list[Post]:
    first_key = f"cachemeter-{message.fingerprint}"
    key = f"{first_key}-critical" if message.recipient and message.recipient.escalated else first_key
    if message.resolved:
        return [_event(message, "resolve", key)]
    trigger = _event(
        message,
        "trigger",
        key,
        payload={
            "summary": shorten(message.text, MAX_SUMMARY),
            "source": "cachemeter",
            "severity": message.alert.severity,
            "timestamp": message.fired_at,
            "component": message.alert.route,
            "class": message.alert.name,
            "custom_details": message.labels | message.annotations,
        },
        client="cachemeter",
        client_url=message.link,
        links=[{"href": message.link, "text": "Open in cachemeter"}],
    )
    return [trigger, _event(message, "resolve", first_key)] if message.escalates and key != first_key else [trigger]


def _event(message: Message, action: str, dedup_key: str, **fields: object) -> Post:
    url, secret = (message.url or URL).rstrip("/"), message.channel.routing_key
    event = {"routing_key": secret and secret.get_secret_value(), "event_action": action, "dedup_key": dedup_key}
    return message.post(event | fields, url if urlsplit(url).path else f"{url}/v2/enqueue")


KIND = ChannelKind(_build)
