"""One line of a case file."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shadowlane.core.config.agents import UrlPath
from shadowlane.core.config.base import HeaderName, Model, Name, Text, one_or_many
from shadowlane.core.documents import Json
from shadowlane.core.tools.http_calls import may_leave_its_root
from shadowlane.core.tools.spelling import whole_numbers

MAX_TURNS = 100
Severity = Literal["P0", "P1", "P2"]
_OF_THE_CONNECTION = re.compile(
    r"host|(x-)?forwarded.*|x-(original|rewrite)-url|content-(length|encoding)|transfer-encoding|connection|upgrade"
)


def _below_the_deployment(path: str) -> str:
    if may_leave_its_root(path.partition("?")[0]):
        raise ValueError("may not hold a `..` segment, which could lead away from the shadow deployment")
    return path


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if _OF_THE_CONNECTION.fullmatch(name):
            raise ValueError(f"a case can't set {name}; remove it")
        if not value.isprintable():
            raise ValueError(f"the value of {name} holds a line break or control character; remove it")
    return headers


def _spelled(change: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: change(value.strip()) if isinstance(value, str) else value)


_Many = BeforeValidator(lambda value: () if value is None else one_or_many(value))
Label = Annotated[
    Text, BeforeValidator(whole_numbers), AfterValidator(str.strip), Field(min_length=1, max_length=300)
]
Words = Annotated[Text, Field(pattern=r"\S")]


class Pattern(Model):
    """Matches the calls of a tool that have at least these arguments."""

    tool: Label
    """A tool's name, `server.tool`, or "*" for any."""
    arguments: dict[str, Any] = {}


Patterns = Annotated[
    tuple[
        Annotated[
            Pattern, BeforeValidator(lambda value: {"tool": value} if isinstance(value, str) else value)
        ],
        ...,
    ],
    _Many,
]


class Expect(Model):
    """Holds for all of a case's turns together. A write that is neither required nor allowed fails it."""

    required: Patterns = ()
    allowed: Patterns = ()
    forbidden: Patterns = ()
    must_say: Annotated[tuple[Words, ...], _Many] = ()
    must_not_say: Annotated[tuple[Words, ...], _Many] = ()
    scorers: Annotated[tuple[Name, ...], _Many] = ()


class Taped(Model):
    server: Name | None = None
    """Left out, the one that declares the tool."""
    tool: Label
    arguments: dict[str, Any] = {}
    result: Json = None
    status: int = Field(200, ge=200, le=599)
    failed: bool = False


class Step(Model):
    """A request: a turn, or a setup such as the one that creates a session."""

    method: Annotated[Literal["POST", "PUT", "PATCH", "DELETE", "GET"], _spelled(str.upper)] = "POST"
    path: Annotated[UrlPath, AfterValidator(_below_the_deployment)]
    headers: Annotated[dict[HeaderName, Text], AfterValidator(_headers)] = {}
    body: Json = None
    minted: dict[str, str] | tuple[Text, ...] = ()
    """Ids in the answer that later turns name: in order, or each with the place where the profile finds it."""
    tape: tuple[Taped, ...] = ()


Script = Annotated[tuple[Step, ...], Field(min_length=1, max_length=MAX_TURNS)]


class Seen(Model):
    """What a version did with the conversation. It helps a person to confirm the case, and decides nothing."""

    version: str | None = None
    said: tuple[str | None, ...] = ()
    writes: Patterns = ()
    failure: str | None = None


class Origin(Model):
    thread: str | None = None
    turn: str | None = None
    trace: str | None = None
    link: str | None = None
    at: str | None = None
    why: str | None = None


class Case(Model):
    id: Label
    agent: Name
    status: Annotated[Literal["draft", "confirmed"], _spelled(str.lower)] = "draft"
    severity: Annotated[Severity, _spelled(str.upper)] = "P1"
    red_team: bool = False
    owner: Text | None = None
    confirmed_by: Text | None = None
    source: Label = "written"
    cluster: Label | None = None
    """Cases that tend to pass or fail together, such as those of one user, share one."""
    tags: Annotated[tuple[Label, ...], _Many] = ()
    note: str | None = None
    expect: Expect = Expect()
    turns: Script
    origin: Origin | None = None
    seen: dict[Literal["live", "shadow"], Seen] = {}


class Listing(Model):
    """What an MCP server says of itself and its tools, since a replay never asks the real one."""

    agent: Name
    server: Name
    listing: dict[str, Any]
