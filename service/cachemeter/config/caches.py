"""The keys of a `[models]` table that override what is known of the model's cache."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from cachemeter.config.values import Section, whole_seconds
from cachemeter.times import MINUTE, WEEK

# What a change of a setting loses, in the order in which a prompt is read.
Loss = Literal["everything", "system", "messages", "nothing"]


class CacheSettings(Section):
    """Each key is a field of `economics.caches.CacheRules`. One that is left out keeps the shipped rule."""

    min_tokens: int | None = Field(None, ge=0)
    lookback: int | None = Field(None, ge=0)
    lifetime: Annotated[int, BeforeValidator(whole_seconds), Field(ge=MINUTE, le=WEEK)] | None = None
    best_effort: bool | None = None
    drops_thinking: bool | None = None
    setting_loses: dict[str, Loss] = {}
