"""What `wrap` has to know about a provider's API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from re import Pattern
from typing import Any

from cachemeter_client._prefix import Prompt
from cachemeter_client._record import Record

Body = Mapping[str, Any]


@dataclass(frozen=True)
class Api:
    path: Pattern[str]
    prompt: Callable[[Body], Prompt]
    # The reply as it stands after one more event of its stream; None until the input counts have arrived.
    fold: Callable[[Record | None, Any], Record | None]
    is_token: Callable[[Any], bool]
    # Whether the counts are final after this event, where an app may well stop reading.
    is_closing: Callable[[Any], bool]
    # Fields that a streamed request still needs in order to report usage. They add one closing event.
    ask_for_usage: Callable[[Body], Body] = lambda body: {}
