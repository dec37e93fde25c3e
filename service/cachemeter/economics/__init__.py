"""Rates, and counts become figures and a verdict. Pure."""
