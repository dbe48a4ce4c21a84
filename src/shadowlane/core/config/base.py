"""The value types that config keys share."""

import os
import re
from functools import cache
from typing import Annotated, Any, NamedTuple, Self, dataclass_transform
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer
from pydantic.dataclasses import dataclass
from pydantic.fields import FieldInfo

from shadowlane.core.routes import route

CREDENTIAL_NAME = re.compile(
    r"authoriz|authentic|(^|[-_])(auth|key|sig|token|secret|jwt|password|signature|assertion)($|[-_])"
    r"|(api|access|secret|private)[-_]?key|(access|refresh|auth|session|csrf|xsrf|id)token|cookie|credential|oidc",
    re.IGNORECASE,
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "kib": 2**10, "mib": 2**20, "gib": 2**30}


_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True)


class Model(BaseModel):
    model_config = _STRICT | ConfigDict(frozen=True)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class HotModel:
    """For the parts that every turn reads. On Python 3.11, a `Model`'s fields take ten times longer to read."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True, config=_STRICT | ConfigDict(defer_build=False))
        # A default that stays on the class keeps Python from its quick way to the field.
        for name in fields_of(cls).keys() & vars(cls).keys():
            delattr(cls, name)

    def with_changes(self, **changes: object) -> Self:
        """Does not check them."""
        changed = object.__new__(type(self))
        vars(changed).update({name: getattr(self, name) for name in fields_of(type(self))} | changes)
        return changed


def fields_of(model: type[Any]) -> dict[str, FieldInfo]:
    """Of either kind of model."""
    fields: dict[str, FieldInfo] = model.__pydantic_fields__
    return fields


class Address(NamedTuple):
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"


def _quantity(value: Any, units: dict[str, Any], example: str) -> float:
    if value == 0 and value is not False:
        return 0
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]+)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"write a number and a unit ({', '.join(units)}), like {example}")
    return float(float(match[1]) * units[match[2]])


def _text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", value):
        raise ValueError(
            "a name is 1 to 64 letters, digits, '.', '_' or '-', and starts with a letter or digit"
        )
    return value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or not re.fullmatch(r"[!-~]+", value):
        raise ValueError('write a full URL in ASCII, like "http://127.0.0.1:9001"')
    if parts.query or parts.fragment or parts.username or parts.port == 0:
        raise ValueError("a URL here has no query, fragment or login; put credentials under `headers`")
    return value


def _address(value: Any) -> Address:
    if isinstance(value, Address):
        return value
    host, _, port = str(value).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError('write a host and a port, like "127.0.0.1:8080"')
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def _secret(value: Any) -> Any:
    if not isinstance(value, dict):
        return _text(value)
    if list(value) != ["env"]:
        raise ValueError("write the value itself, or {env: NAME} to read it from the environment")
    if not os.environ.get(str(value["env"])):
        raise ValueError(f"the environment variable {value['env']} is not set; set it where Shadowlane runs")
    return os.environ[str(value["env"])]


def _header_name(value: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", value, re.ASCII):
        raise ValueError("is not a header name; use letters, digits and '-'")
    return value.lower()


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if name in ("content-length", "transfer-encoding", "connection", "upgrade"):
            raise ValueError(f"the gateway sets {name} itself; remove it")
        if not value.isprintable():
            raise ValueError(f"the value of {name} holds a line break or control character; remove it")
    return headers


def _route(value: str) -> str:
    route(value)
    return value


def _json_path(value: str) -> str:
    if value.startswith("$") or "[" in value or (value and "" in value.split(".")):
        raise ValueError("write keys joined by dots, like metadata.user_id or messages.0.role")
    if re.search(r"(^|[.|=])[|=]|[|=]($|\.)", value):
        raise ValueError("has an empty choice or test; write them like a|b and type=text")
    return value


@cache
def deployment(url: str) -> tuple[str, int, str]:
    """Equal for the usual spellings of one place."""
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    host = "localhost" if host in ("127.0.0.1", "::1", "0.0.0.0") else host
    return host, parts.port or (443 if parts.scheme == "https" else 80), parts.path.rstrip("/")


def one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(_name)]
Number = Annotated[float, BeforeValidator(_number)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Duration = Annotated[
    float,
    BeforeValidator(lambda value: _quantity(value, _SECONDS, "30s or 24h")),
    PlainSerializer(lambda seconds: f"{seconds:f}s"),
]
"""Seconds, written with a unit."""
Size = Annotated[int, BeforeValidator(lambda value: int(_quantity(value, _BYTES, "32MB")))]
Url = Annotated[str, AfterValidator(_url)]
ListenAddress = Annotated[Address, BeforeValidator(_address)]
Secret = Annotated[str, BeforeValidator(_secret)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValues = Annotated[dict[HeaderName, Secret], AfterValidator(_headers)]
RouteText = Annotated[str, AfterValidator(_route)]
JsonPath = Annotated[str, AfterValidator(_json_path)]
