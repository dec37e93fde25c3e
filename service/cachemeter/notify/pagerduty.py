"""PagerDuty's Events API v2."""

from cachemeter.notify.message import Message, Post, shorten

URL = "https://events.pagerduty.com/v2/enqueue"
MAX_SUMMARY = 1024  # characters


def build(message: Message) -> Post:
    alert, key = message.alert, message.channel.routing_key
    event: dict[str, object] = {
        "routing_key": key.get_secret_value() if key else "",
        "event_action": "resolve" if message.resolved else "trigger",
        "dedup_key": f"cachemeter-{message.fingerprint}",
    }
    if not message.resolved:
        event |= {
            "payload": {
                "summary": shorten(alert.message, MAX_SUMMARY),
                "source": "cachemeter",
                "severity": alert.severity,
                "timestamp": message.since,
                "component": alert.route,
                "class": alert.name,
                "custom_details": alert.all_labels | message.annotations,
            },
            "client": "cachemeter",
            "client_url": message.link,
            "links": [{"href": message.link, "text": "Open in cachemeter"}],
        }
    url = message.url or URL
    return message.post(event, url if url.rstrip("/").count("/") > 2 else url.rstrip("/") + "/v2/enqueue")
