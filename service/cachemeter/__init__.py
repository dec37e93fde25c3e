"""Tells you, route by route, whether LLM prompt caching saves or loses money."""
