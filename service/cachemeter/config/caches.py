"""The keys of a `[models]` table that override what is known of the model's cache."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cachemeter.times import WEEK, parse_duration

# What a change of a setting loses, in the order in which a prompt is read.
Loss = Literal["everything", "system", "messages", "nothing"]


class CacheSettings(BaseModel):
    """Each key is a field of `economics.caches.CacheRules`. One that is left out keeps the shipped rule."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)

    min_tokens: int | None = Field(None, ge=0)
    lookback: int | None = Field(None, ge=0)
    lifetime: (
        Annotated[int, BeforeValidator(lambda value: int(parse_duration(str(value)))), Field(ge=60, le=WEEK)] | None
    ) = None
    best_effort: bool | None = None
    drops_thinking: bool | None = None
    setting_loses: dict[str, Loss] = {}
