"""Slack's incoming webhooks. Users' text goes in `plain_text` blocks, and escaped, so it can ping no one."""

import html

from cachemeter.notify.message import Message, Post, shorten

# Block Kit limits, in characters.
MAX_HEADER = 150
MAX_TEXT = 3000
MAX_CONTEXT = 2000


def build(message: Message) -> Post:
    alert = message.alert
    state = "Resolved" if message.resolved else "Now critical" if message.rose else alert.severity.title()
    title = f"{state}: {alert.name} on {alert.route}"
    context = ", ".join([f"Since {message.since}", *(f"{name}={value}" for name, value in alert.labels.items())])
    blocks = [
        {"type": "header", "text": _plain(title, MAX_HEADER)},
        {"type": "section", "text": _plain(alert.message, MAX_TEXT)},
        {"type": "context", "elements": [_plain(context, MAX_CONTEXT)]},
    ]
    if len(link := f"<{html.escape(message.link)}|Open in cachemeter>") <= MAX_TEXT:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    return message.post({"text": _escape(f"{title}. {alert.message}", MAX_TEXT), "mrkdwn": False, "blocks": blocks})


def _plain(text: str, limit: int) -> dict[str, object]:
    return {"type": "plain_text", "text": _escape(text, limit), "emoji": False}


def _escape(text: str, limit: int) -> str:
    """The limit counts escaped characters, and an entity must not be cut in half."""
    room = limit
    while len(escaped := html.escape(shorten(text, room), quote=False)) > limit:
        room -= max((len(escaped) - limit) // 5, 1)
    return escaped
