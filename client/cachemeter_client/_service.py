"""One attempt to post a batch. `http.client` follows no redirect, so the token goes to one address only."""

import json
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}
RECEIPT_STATUSES = (200, 207, 422)
RETRY_STATUSES = (408, 429)  # and every 5xx
CURES = {401: "check the token", 403: "check the URL, and that the token may post", 404: "check the URL"}


class Unavailable(Exception):
    """The batch may or may not have arrived, and sending it again is safe and could help."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Service:
    url: str = field(repr=False)
    token: str = field(repr=False)
    timeout: float

    def post(self, records: list[bytes]) -> list[str]:
        """Send records, and return a reason for each one that is refused for good."""
        try:
            status, retry_after, body = self._exchange(b"".join(records))
        except (OSError, HTTPException) as error:
            raise Unavailable(type(error).__name__) from None
        except Exception:  # not quoted: the message could hold the token
            return ["the URL or the token is malformed; the URL starts with http:// or https://"] * len(records)
        if status in RETRY_STATUSES or status >= 500:
            raise Unavailable(f"HTTP {status}", int(retry_after) if retry_after.isdecimal() else 0)
        if status not in RECEIPT_STATUSES:
            return [f"the service answered HTTP {status}; {CURES.get(status, 'see its log')}"] * len(records)
        try:
            return [f"the service refused it: {refusal['reason']}" for refusal in json.loads(body)["rejected"]]
        except (KeyError, TypeError, ValueError):
            return ["the answer is not cachemeter's; check the URL"] * len(records)

    def _exchange(self, body: bytes) -> tuple[int, str, bytes]:
        url = urlsplit(self.url)
        headers = {"Content-Type": "application/x-ndjson"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        address = url.netloc.rpartition("@")[2]
        with closing(CONNECTIONS[url.scheme](address, timeout=self.timeout)) as connection:
            connection.request("POST", f"{url.path.rstrip('/').removesuffix('/v1/usage')}/v1/usage", body, headers)
            response = connection.getresponse()
            return response.status, response.getheader("Retry-After", ""), response.read()
