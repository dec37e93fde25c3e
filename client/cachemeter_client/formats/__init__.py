"""Where each provider's requests and replies keep things.

The client and the service both ship this package, so it uses only the standard library and relative imports.
"""
