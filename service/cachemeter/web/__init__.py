"""HTTP: the API, /metrics and the status page."""
