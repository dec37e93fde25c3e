"""Every setting, with its default and its bounds."""

import base64
import re
from collections import Counter
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    StringConstraints,
    model_validator,
)

from cachemeter.times import DAY, parse_duration

Severity = Literal["warning", "critical"]


def _label_name(name: str) -> str:
    if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a label's name may hold only letters, digits and underscores")
    if name in ("alertname", "alert", "route", "severity"):
        raise ValueError("cachemeter sets this label itself; choose another name")
    return name


def _http_url(url: str) -> str:
    try:
        HttpUrl(url)
    except ValueError:
        raise ValueError("must be a URL that starts with http:// or https://") from None
    return url.strip()


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", token.get_secret_value()):
        raise ValueError("must not be empty, and may hold only ASCII characters and no spaces")
    return token


Duration = Annotated[float, BeforeValidator(lambda value: 0 if value in (0, "0") else parse_duration(str(value)))]
Period = Annotated[Duration, Field(gt=0)]
Lifetime = Annotated[Duration, Field(ge=60, le=DAY), AfterValidator(int)]
Labels = dict[Annotated[str, AfterValidator(_label_name)], str]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Token = Annotated[SecretStr, AfterValidator(_token)]
SecretUrl = Annotated[SecretStr, AfterValidator(lambda url: SecretStr(_http_url(url.get_secret_value())))]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)


class AlertSettings(Section):
    min_requests: int = Field(30, ge=1)
    critical_usd_per_day: float = Field(50, ge=0)
    warm_up: Duration | None = None


class Waiver(Section):
    reason: Text
    owner: Text
    until: date

    def holds_at(self, now: float) -> bool:
        return datetime.fromtimestamp(now, UTC).date() <= self.until


class RouteSettings(Section):
    target_hit_rate: float | None = Field(None, gt=0, le=1)
    cache_ttl: Lifetime | None = None
    max_silence: Period | None = None
    labels: Labels = {}
    waiver: Waiver | None = None


class ModelSettings(Section):
    input_usd_per_mtok: float | None = Field(None, ge=0)
    read: float | None = Field(None, ge=0, le=1)
    write: dict[Lifetime, Annotated[float, Field(ge=1)]] = {}


class ChannelSettings(Section):
    kind: Literal["webhook", "alertmanager", "slack", "pagerduty"]
    name: str = ""
    url: SecretUrl | None = None
    routing_key: Token | None = None
    secret: Token | None = None
    min_severity: Severity | None = None
    match: dict[str, str] = {}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = "routing_key" if self.kind == "pagerduty" else "url"
        if getattr(self, needed) is None:
            raise ValueError(f"a {self.kind} channel needs {needed}")
        for key, kind in (("routing_key", "pagerduty"), ("secret", "webhook")):
            if getattr(self, key) and self.kind != kind:
                raise ValueError(f"only a {kind} channel takes {key}")
        if self.secret and len(self.signing_key) < 24:
            raise ValueError("secret must be whsec_ followed by the output of `openssl rand -base64 32`")
        self.min_severity = self.min_severity or ("critical" if self.kind == "pagerduty" else "warning")
        return self

    @property
    def signing_key(self) -> bytes:
        encoded = self.secret.get_secret_value().removeprefix("whsec_") if self.secret else ""
        try:
            return base64.b64decode(encoded, validate=True)
        except ValueError:
            return b""

    def wants(self, labels: dict[str, str]) -> bool:
        severe_enough = self.min_severity == "warning" or labels["severity"] == "critical"
        return severe_enough and self.match.items() <= labels.items()


class Settings(Section):
    host: str = "127.0.0.1"
    port: int = Field(8722, ge=0, le=65535)
    database_url: SecretStr = SecretStr("sqlite:///cachemeter.db")
    token: Token | None = None
    ingest_token: Token | None = None
    read_token: Token | None = None
    no_auth: bool = False
    public_url: Annotated[str, AfterValidator(_http_url)] | None = None
    labels: Labels = {}
    evaluate_every: Period = 30
    keep_calls: Period = 35 * DAY
    max_routes: int = Field(2000, ge=1)
    max_models: int = Field(200, ge=1)
    max_body_bytes: int = Field(32 * 2**20, ge=1)
    max_records: int = Field(50_000, ge=1)
    route_attributes: list[str] = ["cachemeter.route", "gen_ai.agent.name", "service.name"]
    alerts: AlertSettings = AlertSettings()
    notify: list[ChannelSettings] = []
    routes: dict[Text, RouteSettings] = {}
    models: dict[Text, ModelSettings] = {}

    @model_validator(mode="after")
    def _name_channels(self) -> Self:
        unnamed = Counter[str]()
        for channel in self.notify:
            if not channel.name:
                unnamed[channel.kind] += 1
                place = unnamed[channel.kind]
                channel.name = channel.kind if place == 1 else f"{channel.kind}-{place}"
        if len({channel.name for channel in self.notify}) < len(self.notify):
            raise ValueError("two [[notify]] channels have the same name; give each its own")
        return self

    @property
    def needs_token(self) -> bool:
        return bool(self.token or self.ingest_token or self.read_token)

    @property
    def local_url(self) -> str:
        host = "127.0.0.1" if self.host in ("0.0.0.0", "::", "") else self.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def route(self, name: str) -> RouteSettings:
        return self.routes.get(name, _UNCONFIGURED)


_UNCONFIGURED = RouteSettings()
