"""The running service: the parts wired together, and the work that it does by itself."""
