"""Hooks for each SDK. An SDK is recognised by its public methods, so that none has to be installed."""

from typing import Any

from cachemeter_client._call import Hooks
from cachemeter_client._sdks import anthropic, bedrock, gemini, langchain, openai


def metered_copy(client: Any, hooks: Hooks) -> Any:
    """A copy of the client that records its calls, or None if it is of no known SDK."""
    if langchain.is_model(client):
        return langchain.metered_copy(client, hooks, metered_copy)
    for sdk in (anthropic, openai, bedrock, gemini):
        if sdk.is_client(client):
            return sdk.metered_copy(client, hooks)
    return None
