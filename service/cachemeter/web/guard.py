"""Checks each request's token, and keeps other sites' pages out."""

import base64
import hmac
import re
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from cachemeter.config import Settings
from cachemeter.web.page import sign_in_page
from cachemeter.web.replies import TRACES_PATH, USAGE_PATH, error_reply

_OPEN_PATHS = ("/healthz", "/readyz")
# Names that no public DNS server answers for, so that no site can point one at this machine.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(local|internal|svc)")


class _Refusal(NamedTuple):
    status: int
    detail: str


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        tokens = {
            "token": settings.token,
            "ingest_token": settings.ingest_token,
            "read_token": settings.read_token,
        }
        self._tokens = {name: token.get_secret_value().encode() for name, token in tokens.items() if token}
        self._public = urlsplit(settings.public_url or "")
        self._last_good_host: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in _OPEN_PATHS and (refusal := self._refusal(scope)):
            await self._reply(scope, refusal)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _reply(self, scope: Scope, refusal: _Refusal) -> Response:
        """A browser asks for a password again only after a 401, and shows the reply if its user cancels."""
        if self._tokens and scope["method"] == "GET" and "text/html" in Headers(scope=scope).get("accept", ""):
            return sign_in_page(self._tokens_given(dict(scope["headers"])), list(self._tokens))
        return error_reply(scope, refusal.status, refusal.detail)

    def _tokens_given(self, headers: dict[bytes, bytes]) -> list[str] | None:
        """The names of the tokens that equal the one given, or None if none is given."""
        given = _token(headers.get(b"authorization", b""))
        return [name for name, token in self._tokens.items() if hmac.compare_digest(given, token)] if given else None

    def _refusal(self, scope: Scope) -> _Refusal | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"localhost")
        if b"origin" in headers and not self._is_own_page(scope, headers, host):
            return _Refusal(403, "requests from other sites' pages are refused (see the Origin header)")
        if self._tokens:
            return self._token_refusal(scope, self._tokens_given(headers))
        # A site can point its own name at 127.0.0.1, and is then the same origin.
        if host != self._last_good_host and not self._is_own_host(host.decode("latin-1").lower()):
            return _Refusal(403, "the Host header is not a name of this service: set public_url to it, or set a token")
        self._last_good_host = host
        return None

    def _is_own_page(self, scope: Scope, headers: dict[bytes, bytes], host: bytes) -> bool:
        """Behind a proxy that rewrites the Host header, only Sec-Fetch-Site shows that a request is the page's."""
        if scope["method"] == "GET" and headers.get(b"sec-fetch-site") == b"same-origin":
            return True
        return headers[b"origin"].partition(b"://")[2] in (host, self._public.netloc.encode() or host)

    def _token_refusal(self, scope: Scope, held: list[str] | None) -> _Refusal | None:
        if not held:
            cause = "a token is needed" if held is None else "the token is wrong"
            return _Refusal(401, f"{cause}: send Authorization: Bearer TOKEN, or give it to a browser as the password")
        if scope["method"] in ("GET", "HEAD"):
            enough = "read_token"
        else:
            enough = "ingest_token" if scope["path"] in (USAGE_PATH, TRACES_PATH) else "token"
        if "token" in held or enough in held:
            return None
        allowed = "read" if held == ["read_token"] else f"post to {USAGE_PATH} and {TRACES_PATH}"
        return _Refusal(403, f"the {held[0]} may only {allowed}: check the path and the token")

    def _is_own_host(self, host: str) -> bool:
        name = re.sub(r":\d*$", "", host).strip("[]")
        if name in ("localhost", self._public.hostname) or (self._settings.no_auth and _PRIVATE_NAME.fullmatch(name)):
            return True
        try:
            ip_address(name)
        except ValueError:
            return False
        return True


def _token(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        user, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password or user
