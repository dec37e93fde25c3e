"""Tokens, and keeping other sites' pages out."""

import base64
import hmac
import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from cachemeter.config import Settings
from cachemeter.web.replies import TRACES_PATH, USAGE_PATH, error_reply

_OPEN_PATHS = ("/healthz", "/readyz")
# Names that no public DNS server answers for, so that no site can point one at this machine.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(local|internal|svc)")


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
            await error_reply(scope, *refusal)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2] not in (
            host,
            self._public.netloc.encode() or host,
        ):
            return 403, "requests from other sites' pages are refused (see the Origin header)"
        if self._tokens:
            return self._token_refusal(scope, _token(headers.get(b"authorization", b"")))
        # A site can point its own name at 127.0.0.1, and is then the same origin.
        if host != self._last_good_host and not self._is_ours(host.decode("latin-1").lower()):
            return 403, "the Host header is not a name of this service: set public_url to it, or set a token"
        self._last_good_host = host
        return None

    def _token_refusal(self, scope: Scope, given: bytes) -> tuple[int, str] | None:
        held = [name for name, token in self._tokens.items() if hmac.compare_digest(given, token)]
        if not held:
            cause = "the token is wrong" if given else "a token is needed"
            return 401, f"{cause}: send Authorization: Bearer TOKEN, or give it to a browser as the password"
        if scope["method"] in ("GET", "HEAD"):
            enough = "read_token"
        else:
            enough = "ingest_token" if scope["path"] in (USAGE_PATH, TRACES_PATH) else "token"
        if "token" in held or enough in held:
            return None
        allowed = "read" if held == ["read_token"] else f"post to {USAGE_PATH} and {TRACES_PATH}"
        return 403, f"the {held[0]} may only {allowed}: check the path and the token"

    def _is_ours(self, host: str) -> bool:
        name = re.sub(r":\d*$", "", host).strip("[]")
        if name in ("localhost", self._public.hostname) or (self._settings.no_auth and _PRIVATE_NAME.fullmatch(name)):
            return True
        try:
            return bool(ip_address(name))
        except ValueError:
            return False


def _token(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return credentials.strip() if scheme.lower() == b"bearer" else b""
    try:
        user, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password or user
