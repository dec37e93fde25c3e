"""Talking to a running service, with errors that say what to do."""

from typing import Any

import httpx2

from cachemeter import UserError


class Busy(UserError):
    """The service is down or cannot store just now. Trying again may work."""


class TooMuch(UserError):
    """The body is over a limit of the service, or of a proxy. A smaller one may pass."""


class Remote:
    def __init__(self, url: str, token: str | None, timeout: float | None = 60) -> None:
        if token and not (token.isascii() and token.isprintable()):
            raise UserError("the token may hold only ASCII characters")
        try:
            self._client = httpx2.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
                timeout=httpx2.Timeout(timeout, connect=5),
            )
        except httpx2.InvalidURL:
            raise UserError("--url must look like http://127.0.0.1:8722") from None
        self.address = str(self._client.base_url.copy_with(userinfo=b"")).rstrip("/")

    def ask(self, method: str, path: str, body: bytes | None = None, **query: object) -> Any:
        """The reply's JSON. Parameters that are None are left out, and a list is repeated."""
        given = {
            name: value if isinstance(value, list) else str(value) for name, value in query.items() if value is not None
        }
        try:
            reply = self._client.request(method, path, content=body, params=given)
        except httpx2.HTTPError as error:
            raise Busy(
                f"no cachemeter answers at {self.address} ({type(error).__name__}). "
                "Start one with `cachemeter serve`, or give its address with --url."
            ) from None

        media_type = reply.headers.get("content-type")
        if media_type == "application/json" and reply.status_code in (200, 207, 422):
            return reply.json()
        failure = Busy if reply.status_code in (408, 429, 502, 503, 504) else UserError
        if reply.status_code == 413:
            failure = TooMuch
        if media_type != "application/problem+json":
            raise failure(f"{self.address} answered HTTP {reply.status_code}, and not as cachemeter does; check --url")
        if reply.status_code == 401:
            raise UserError(f"{self.address} needs the right token: set CACHEMETER_TOKEN, or pass --token")
        raise failure(reply.json()["detail"])
