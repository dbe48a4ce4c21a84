"""A profile describes an agent's wire protocol as data. The built-in ones are the files in `profiles/`."""

import re
from functools import cache, cached_property
from importlib.resources import files
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator
from ruamel.yaml import YAML

from shadowlane.core import documents
from shadowlane.core.config.answer_rules import AnswerRules
from shadowlane.core.config.base import Duration, HeaderName, HotModel, JsonPath, RouteText, one_or_many
from shadowlane.core.config.conditions import Condition, Conditions, Paths
from shadowlane.core.paths import steps
from shadowlane.core.routes import Route, route

History = Literal["client", "shared", "version"]
RequestKind = Literal["turn", "setup", "follow_up", "passthrough"]
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_BUILT_IN = files(__package__) / "profiles"


class Locator(HotModel):
    """Where a request carries a value. Give exactly one key."""

    header: HeaderName | None = None
    cookie: str | None = None
    query: str | None = None
    path: RouteText | None = None
    """A template with one placeholder, like /threads/{id}; the path may go on after it."""
    json_: JsonPath | None = Field(None, alias="json")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(bool(place) for place in (self.header, self.cookie, self.query, self.path, self.json_)) != 1:
            raise ValueError("give exactly one of header, cookie, query, path or json")
        if self.path and len(route(self.path).names) != 1:
            raise ValueError("a path needs exactly one placeholder, like /threads/{id}")
        if self.header in ("authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"):
            raise ValueError(f"{self.header} is a credential and this value is stored; use another header")
        return self

    def names(self) -> list[str]:
        keys = [key for step in steps(self.json_ or "")[-1:] for key in step.keys]
        return [name for name in (self.header, self.query, *keys) if name]


Locators = Annotated[tuple[Locator, ...], BeforeValidator(one_or_many)]


class Identity(HotModel):
    """Where the ids are. Each takes one place, or a list of places that are tried in order."""

    user: Locators | None = None
    thread: Locators | None = None


def _relative_url(value: str) -> str:
    if not re.fullmatch(r"[!-~]*", value) or any(urlsplit(value)[:2]):
        raise ValueError("write a path in ASCII without a host, like runs/{id}")
    return value


class Links(HotModel):
    """URLs in the answer that would lead clients around the gateway."""

    rewrite: Paths
    drop: Paths = ()
    """Removed from the answer: links that the gateway can't carry, and signatures that no longer hold."""


class Poll(HotModel):
    """Asks how a background run went. `{path}` stands for a field of the answer that accepted the run."""

    url: Annotated[str, AfterValidator(_relative_url)] = ""
    """Relative to the turn's URL, as a link on a page is."""
    body: JsonValue = None
    """With a body the poll is a POST, otherwise a GET."""
    after: Duration = 2.0
    """How long the client has to ask first."""

    @model_validator(mode="after")
    def _names_the_run(self) -> Self:
        if not self.paths:
            raise ValueError("name the run in `url` or `body` with a field of the answer, like runs/{id}")
        return self

    @cached_property
    def paths(self) -> list[str]:
        texts = [self.url, *(text for text in documents.find(self.body, "**.*") if isinstance(text, str))]
        return [path for text in texts for path in PLACEHOLDER.findall(text)]


class RequestRule(HotModel):
    kind: RequestKind
    route: RouteText
    when: Condition | None = None
    references: Locators = ()
    """On top of the profile's."""
    minted: Paths | None = None
    """In place of `answer.minted`."""
    minted_header: HeaderName | None = None
    """A header of the answer whose last path segment is a minted id."""
    poll: Poll | None = None
    """The turn may be answered before its run ends."""
    links: Links | None = None

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.poll and self.kind != "turn":
            raise ValueError("only a turn can have `poll`")
        if self.links and self.kind != "passthrough":
            raise ValueError("only a passthrough request can have `links`")
        return self


class MirrorRules(HotModel):
    strip: Paths = ()
    """Body fields removed from mirrored requests, besides those named like callbacks or credentials."""
    refuse: Conditions = ()
    """Requests that are never mirrored, because they could act without passing the simulator."""
    renamed: Locators = ()
    """Ids that the client makes, besides the thread's. The shadow gets its own."""
    needs_twin: Locators = ()
    """Ids, besides `references`, that only the live version knows. Without the shadow's own, the turn is skipped."""
    restated: Paths = ()
    """Ids that need no twin after all, because the request brings what they name."""


class Profile(HotModel):
    history: History = "version"
    """Who holds a thread's history: the client, a store that all versions share, or the version."""
    requests: tuple[RequestRule, ...] = Field(min_length=1)
    """The first rule that fits decides. Other requests go to the baseline, unrecorded."""
    identity: Identity = Identity()
    scope: Locators = ()
    """What thread ids are unique within, if not the whole agent. A thread is then called `<scope>/<id>`."""
    references: Locators = ()
    """Where a request names an id that the server minted earlier."""
    continues: Conditions = ()
    """Signs that a request without a thread id carries on a conversation."""
    answer: AnswerRules = AnswerRules()
    mirror: MirrorRules = MirrorRules()

    @cached_property
    def rules(self) -> tuple[tuple[RequestRule, Route, AnswerRules], ...]:
        """Each rule, with its route compiled and the way to read the answers to its requests."""
        return tuple(
            (
                rule,
                route(rule.route),
                self.answer if rule.minted is None else self.answer.with_changes(minted=rule.minted),
            )
            for rule in self.requests
        )


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _BUILT_IN.iterdir())


@cache
def _built_in(name: str) -> documents.Json:
    return YAML(typ="safe").load((_BUILT_IN / f"{name}.yaml").read_bytes())


def written_out(value: Any) -> Any:
    """From a built-in profile's name, or from a profile that `extends` one, whose own rules are tried first."""
    written = {"extends": value} if isinstance(value, str) else value
    if not isinstance(written, dict) or "extends" not in written:
        return written
    if written["extends"] not in built_in_names():
        raise ValueError(f"there is no such profile; use one of {', '.join(built_in_names())}")
    base = _built_in(written["extends"])
    changes = {key: item for key, item in written.items() if key != "extends"}
    if isinstance(changes.get("requests"), list):
        changes["requests"] = changes["requests"] + base["requests"]
    return _laid_over(base, changes)


def _laid_over(base: documents.Json, changes: documents.Json) -> documents.Json:
    """Sections merge. A locator or a condition is replaced whole: half of each would mean something else."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if base.keys() & {"header", "cookie", "query", "path", "json", "event", "data"}:
        return changes
    return base | {key: _laid_over(base.get(key), value) for key, value in changes.items()}
