"""Who must be sent an alert, given who has been."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from cachemeter.alerts.alert import Alert, Notice, Recipient
from cachemeter.config import ChannelSettings


def destination_of(channel: ChannelSettings) -> str:
    """Changes when the channel's address does. It is too short to give the address away."""
    secrets = (channel.url, channel.routing_key, channel.secret)
    address = "\n".join([channel.kind, *(secret.get_secret_value() if secret else "" for secret in secrets)])
    return hashlib.sha256(address.encode()).hexdigest()[:8]


def recipient_for(alert: Alert, channel: ChannelSettings, channels: Sequence[ChannelSettings]) -> Recipient | None:
    """What the channel has been sent: as it is now, or else under a former name, or else at a former address."""
    destination = destination_of(channel)
    for known in alert.recipients:
        if known.channel == channel.name and known.destination in ("", destination):
            return known
    current = {(other.name, destination_of(other)) for other in channels}
    former = [known for known in alert.recipients if (known.channel, known.destination) not in current]
    renamed = [known for known in former if known.destination == destination]
    moved = [known for known in former if known.channel == channel.name]
    # Unnamed channels are numbered, so removing one hands its name to another, which may have other filters.
    return next(iter(renamed + moved), None) if channel.wants(alert.all_labels) else None


def notify(alert: Alert, channels: Sequence[ChannelSettings], labels: dict[str, str], remind: bool) -> list[Notice]:
    """Brings the recipients of a firing alert up to date, and returns the notices that this takes."""
    notices, recipients = [], list(alert.recipients)
    for channel in channels:
        known, destination = recipient_for(alert, channel, channels), destination_of(channel)
        current = Recipient(channel.name, alert.severity, destination)
        if known and known.destination in ("", destination):
            rises = known.severity != alert.severity
            recipients = [other for other in recipients if other is not known]
            recipients.append(replace(current, escalated=known.escalated or rises))
            if rises or remind:
                notices.append(Notice(channel.name, alert, destination, escalates=rises))
        elif channel.wants(alert.all_labels | labels):
            # The former address stays listed, so that replicas whose settings differ do not undo each other.
            recipients.append(current)
            notices.append(Notice(channel.name, alert, destination))
    alert.recipients = sorted(recipients, key=lambda recipient: recipient.channel)
    return notices


def notify_of_end(ended: Alert, channels: Sequence[ChannelSettings]) -> list[Notice]:
    """Where replicas have sent a channel's alert to several addresses, each of them is sent its end."""
    notices = []
    for channel in channels:
        if recipient_for(ended, channel, channels):
            sent_to = {known.destination for known in ended.recipients if known.channel == channel.name}
            destinations = sorted(sent_to) if len(sent_to) > 1 and destination_of(channel) in sent_to else [""]
            notices += [Notice(channel.name, ended, destination) for destination in destinations]
    return notices
