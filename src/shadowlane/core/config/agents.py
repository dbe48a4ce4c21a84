"""An agent, its versions, and the shadows that may run beside it."""

import hashlib
import json
import re
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from shadowlane.core.config.base import (
    CREDENTIAL_NAME,
    Duration,
    Fraction,
    HeaderValues,
    HotModel,
    Name,
    Number,
    Secret,
    Text,
    Url,
    deployment,
)
from shadowlane.core.config.profile import (
    History,
    Identity,
    Locator,
    Locators,
    Profile,
    written_out,
)
from shadowlane.core.config.scorers import Transcripts
from shadowlane.core.config.tools import SafetyRule, Tool, ToolServer


def _tool_key(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,128}", value):
        raise ValueError("use 16 to 128 letters, digits, '_' or '-'; `openssl rand -hex 16` makes one")
    return value


def _path(value: str) -> str:
    if not re.fullmatch(r"/[!-~]*", value):
        raise ValueError("start it with / and percent-encode spaces and non-ASCII characters")
    return value


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return value


UrlPath = Annotated[str, AfterValidator(_path)]


class Price(HotModel):
    """Per million tokens, in any one currency."""

    input: Number = Field(ge=0)
    output: Number = Field(ge=0)


class Version(HotModel):
    url: Url
    shadow_url: Url | None = None
    """A second deployment of this version, whose tool URLs point at the simulator."""
    revision: Text | None = None
    """What is deployed, such as a commit. Stored with every turn."""
    headers: HeaderValues = Field({})
    """Set on every request to this version. Those named like credentials are kept from its shadow."""
    shadow_headers: HeaderValues = Field({})
    """Set on requests to `shadow_url`, such as the shadow's own credentials."""
    body: dict[str, JsonValue] = Field({})
    """Laid over the JSON body of each turn, like {model: support-large}."""
    price: Price | None = None
    tool_key: Annotated[Secret, AfterValidator(_tool_key)] | None = None
    """A secret in this version's live tool URL, which its shadow never holds."""

    @cached_property
    def plain_headers(self) -> dict[str, str]:
        return {name: value for name, value in self.headers.items() if not CREDENTIAL_NAME.search(name)}

    @cached_property
    def fingerprint(self) -> str:
        """Covers what makes this version behave as it does; it may move, and credentials may rotate."""
        behaviour = json.dumps([self.revision, self.plain_headers, self.body], sort_keys=True)
        return hashlib.sha256(behaviour.encode()).hexdigest()[:12]

    def cost(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        if self.price is None or input_tokens is None or output_tokens is None:
            return None
        return (input_tokens * self.price.input + output_tokens * self.price.output) / 1e6


class Match(HotModel):
    """Which requests belong to an agent. The most specific match wins."""

    host: Annotated[str, AfterValidator(str.lower)] | None = None
    path_prefix: Annotated[UrlPath, AfterValidator(lambda path: path.rstrip("/"))] = ""
    strip_prefix: bool = False


class Redaction(HotModel):
    """Removed from stored bodies, on top of credentials, e-mail addresses, card and phone numbers."""

    fields: tuple[Text, ...] = ()
    """Field names, at any depth."""
    patterns: tuple[Annotated[str, AfterValidator(_pattern)], ...] = ()
    """Regular expressions."""

    @cached_property
    def compiled(self) -> tuple[frozenset[str], tuple[re.Pattern[str], ...]]:
        return frozenset(map(str.lower, self.fields)), tuple(map(re.compile, self.patterns))


class Probe(HotModel):
    """A harmless turn that makes the agent call a tool."""

    path: UrlPath
    body: JsonValue = None
    headers: HeaderValues = Field({})


class ShadowProbe(Probe):
    setup: tuple[Probe, ...] = ()
    """Requests sent first, such as the one that creates a session."""


class Agent(HotModel):
    profile: Annotated[Profile, BeforeValidator(written_out)] = Field("generic", validate_default=True)
    match: Match = Match()
    identity: Identity = Identity()
    """Replaces the places where the profile looks for ids."""
    attributes: dict[Name, Locators] = Field({})
    """Facts about a unit, for targeting and slices. Stored when it enters an experiment."""
    history: History | None = None
    """Replaces the profile's account of who holds a thread's history."""
    baseline: Name
    """Seeds the stored baseline. After the first start, only `ship` and `rollback` change it."""
    versions: dict[Name, Version] = Field(min_length=1)
    timeout: Duration | None = Field(None, gt=0)
    """The longest that one turn may take. Left out, there is no limit."""
    drain_limit: Duration = 24 * 3600.0
    """How long open threads may stay on a version that has left service."""
    tool_servers: dict[Name, ToolServer] = Field({})
    client_tools: dict[Text, Tool] = Field({})
    """Tools that the client runs. A tool that is not listed here is a write."""
    safety_rules: tuple[SafetyRule, ...] = ()
    redact: Redaction = Redaction()
    transcripts: Transcripts = Transcripts()
    probe: ShadowProbe | None = None
    """What `doctor` sends, and what arms a shadow that has no probe of its own."""

    @cached_property
    def user_locators(self) -> tuple[Locator, ...]:
        return self.identity.user or self.profile.identity.user or ()

    @cached_property
    def thread_locators(self) -> tuple[Locator, ...]:
        return self.identity.thread or self.profile.identity.thread or ()

    @cached_property
    def user_names(self) -> frozenset[str]:
        """Those of the headers, parameters and fields that may hold the user's id."""
        return frozenset(name for locator in self.user_locators for name in locator.names())

    @cached_property
    def identity_names(self) -> frozenset[str]:
        return self.user_names.union(*(locator.names() for locator in self.thread_locators))

    @cached_property
    def identity_headers(self) -> tuple[str, ...]:
        return tuple(filter(None, (place.header for place in (*self.user_locators, *self.thread_locators))))

    @cached_property
    def client_id_locators(self) -> tuple[Locator, ...]:
        """Where the ids are that the client makes, and in whose place a shadow gets its own."""
        profile = self.profile
        return tuple(
            dict.fromkeys((*self.thread_locators, *(profile.identity.thread or ()), *profile.mirror.renamed))
        )

    @cached_property
    def history_holder(self) -> History:
        return self.history or self.profile.history

    @cached_property
    def policy_without_drain(self) -> Literal["move", "end"]:
        """A thread can only move if the baseline can see its history."""
        return "end" if self.history_holder == "version" else "move"

    def sharing_deployment(self, version: str) -> list[str]:
        """The versions that one live deployment serves, and that therefore call tools at one URL."""
        place = deployment(self.versions[version].url)
        return [name for name, other in self.versions.items() if deployment(other.url) == place]

    def needs_tool_key_to_shadow(self, version: str) -> bool:
        """Whether running `version` live and in shadow at once would let a miswired shadow write."""
        return bool(self.tool_servers) and not self.versions[version].tool_key


class Budget(HotModel):
    """What a shadow may spend in one day (UTC)."""

    turns: int = Field(10_000, gt=0)
    tokens: int | None = Field(None, gt=0)
    cost: Number | None = Field(None, gt=0)


class Shadow(HotModel):
    agent: Name
    version: Name
    sample: Fraction = 1.0
    """The share of new baseline threads to mirror."""
    probe: ShadowProbe | None = None
    """Needed when the agent has tool servers and no probe. `{thread}` in it stands for a fresh thread id."""
    concurrency: int = Field(16, gt=0)
    queue: int = Field(1000, gt=0)
    """Turns that may wait. A turn that finds no room is skipped and ends its thread's shadow."""
    deadline: Duration = Field(120.0, gt=0)
    """The longest that one shadow turn may take."""
    budget: Budget = Budget()
    store_bodies: bool = True
    """Keep redacted requests, answers and tool results for pairs. Effects are always kept."""
