"""A reply, span or row becomes a `Call`. No I/O."""
