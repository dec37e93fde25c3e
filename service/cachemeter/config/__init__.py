"""What can be set, and how it is read from flags, the environment and a TOML file."""

from cachemeter.config.loading import load
from cachemeter.config.settings import (
    AlertSettings,
    ChannelSettings,
    ModelSettings,
    RouteSettings,
    Settings,
    Severity,
    Waiver,
)

__all__ = [
    "AlertSettings",
    "ChannelSettings",
    "ModelSettings",
    "RouteSettings",
    "Settings",
    "Severity",
    "Waiver",
    "load",
]
