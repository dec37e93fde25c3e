"""The answers that the API gives, from a snapshot. The commands that read files give the same ones."""
