"""One thin module a channel, and one dispatcher."""
