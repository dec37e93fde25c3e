"""Sends the token usage of LLM calls to cachemeter, and never their text."""

from cachemeter_client._meter import Meter, Tags

__all__ = ["Meter", "Tags"]
