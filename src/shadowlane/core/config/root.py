"""The whole config file, and the checks that span its sections."""

import ipaddress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from shadowlane.core.config.access import Token, Webhooks
from shadowlane.core.config.agents import Agent, Shadow
from shadowlane.core.config.base import (
    Address,
    Duration,
    HotModel,
    ListenAddress,
    Model,
    Name,
    Secret,
    Size,
    deployment,
)
from shadowlane.core.config.console import Console
from shadowlane.core.config.experiments import Experiment, Metric, analysis_problems, metric_problems
from shadowlane.core.config.problems import Problems, no_such, under
from shadowlane.core.config.scorers import Scorer
from shadowlane.core.config.telemetry import Telemetry


class Listen(Model):
    """Port 0 picks a free port."""

    gateway: ListenAddress = Address("127.0.0.1", 8080)
    admin: ListenAddress = Address("127.0.0.1", 8081)
    tools: ListenAddress = Address("127.0.0.1", 8082)
    simulator: ListenAddress = Address("127.0.0.1", 8083)


def _url_with(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        try:
            parts = urlsplit(url)
            well_formed = parts.scheme in schemes and url.startswith(f"{parts.scheme}://") and parts.port != 0
        except ValueError:  # its text would quote the password
            well_formed = False
        if not well_formed:
            raise ValueError(
                f"write a URL like {schemes[0]}://user:password@host:port/, percent-encoding the password"
            )
        return url

    return AfterValidator(check)


class Storage(Model):
    data_dir: Path = Path(".shadowlane")
    """Relative to the config file."""
    database: Annotated[Secret, _url_with("postgresql", "postgres")] | None = None
    """PostgreSQL, in place of SQLite. Needs `redis` too."""
    redis: Annotated[Secret, _url_with("redis", "rediss")] | None = None
    """Holds what replicas share. Needs `database` too."""
    redis_cluster: bool = False
    """Whether `redis` is a node of a Redis Cluster."""
    redis_prefix: Name = "shadowlane"
    """Starts every key, so that two installations can use one Redis."""
    queue: Size = Field(2**29, gt=0)
    """How much room records may take in Redis while they wait for the database."""


class Retention(Model):
    pins: Duration = Field(90 * 86400.0, ge=31 * 86400)
    """How long after a thread's last turn its pin is kept. Without it, the thread counts as new."""
    bodies: Duration = Field(14 * 86400.0, gt=0)
    """How long pairs and transcripts keep their requests, answers and tapes, and scores their reasons."""
    arguments: Duration = Field(90 * 86400.0, gt=0)
    """How long live writes and differing effects keep their arguments."""


class Limits(HotModel):
    body: Size = Field(32 * 2**20, gt=0)
    """A larger request body gets 413."""
    headers: Size = Field(64 * 2**10, gt=0)
    """A larger request head gets 431."""
    shutdown: Duration = 30.0
    """How long running turns may go on after SIGTERM."""
    shutdown_notice: Duration = 0.0
    """Before that, how long new requests are still served while /readyz tells load balancers to stop."""


class Analysis(Model):
    interval: Duration = Field(10.0, gt=0)
    """How often running experiments are checked for harm and for looks that are due."""


class Config(Model):
    listen: Listen = Listen()
    storage: Storage = Storage()
    retention: Retention = Retention()
    limits: Limits = Limits()
    analysis: Analysis = Analysis()
    telemetry: Telemetry = Telemetry()
    agents: dict[Name, Agent] = Field(min_length=1)
    metrics: dict[Name, Metric] = {}
    scorers: dict[Name, Scorer] = {}
    experiments: dict[Name, Experiment] = {}
    shadows: dict[Name, Shadow] = {}
    tokens: dict[Name, Token] = {}
    """For the admin API, beside the admin token, which has every scope."""
    webhooks: Webhooks = Webhooks()
    console: Console = Console()

    @model_validator(mode="after")
    def _scorers_are_metrics(self) -> Self:
        for name, scorer in self.scorers.items():
            self.metrics.setdefault(name, scorer.metric())
        return self

    @cached_property
    def matches(self) -> list[tuple[str, Agent, str | None, str]]:
        """Each agent with its host and path prefix, the most specific first."""
        found = [
            (name, agent, agent.match.host, agent.match.path_prefix) for name, agent in self.agents.items()
        ]
        return sorted(found, key=lambda match: (not match[2], -len(match[3])))

    @cached_property
    def watched_agents(self) -> set[str]:
        """Those of whose turns some may be kept as transcripts."""
        asking = {
            name
            for name, agent in self.agents.items()
            if (rules := agent.transcripts).sample or rules.failed or rules.flagged or rules.when
        }
        return asking | {scorer.agent for scorer in self.scorers.values()}

    def problems(self) -> Problems:
        yield from _listener_problems(self)
        if bool(self.storage.database) != bool(self.storage.redis):
            yield (
                ("storage",),
                "set both `database` and `redis` to run as a fleet, or neither to run embedded",
            )
        yield from _deployment_problems(self)
        yield from _access_problems(self)
        for key, problem in metric_problems(self.metrics):
            yield ("scorers" if key[0] in self.scorers else "metrics", *key), problem
        yield from _scorer_problems(self)
        for name in self.agents:
            yield from under(("agents", name), _agent_problems(self, name))
        for name, experiment in self.experiments.items():
            yield from under(("experiments", name), _experiment_problems(self, experiment))
        for name, shadow in self.shadows.items():
            if name in self.experiments:
                yield ("shadows", name), "an experiment has this name too; rename one of them"
            yield from under(("shadows", name), _shadow_problems(self, shadow))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listener_problems(config: Config) -> Problems:
    taken: dict[Address, str] = {}
    for name, address in config.listen:
        if address.port and taken.setdefault(address, name) != name:
            yield ("listen", name), f"`{taken[address]}` listens there too; give each listener its own port"


def _access_problems(config: Config) -> Problems:
    owners: dict[str, str] = {}
    for name, token in config.tokens.items():
        if name == "admin":
            yield ("tokens", name), "the audit log uses this name for the admin token; choose another"
        if owners.setdefault(token.secret, name) != name:
            yield ("tokens", name, "secret"), f"`{owners[token.secret]}` has the same one; give each its own"
    for name, webhook in config.webhooks.incoming.items():
        if webhook.experiment not in config.experiments:
            key = ("webhooks", "incoming", name, "experiment")
            yield key, no_such("experiment", webhook.experiment, config.experiments)


def _scorer_problems(config: Config) -> Problems:
    for name, scorer in config.scorers.items():
        if scorer.agent not in config.agents:
            yield ("scorers", name, "agent"), no_such("agent", scorer.agent, config.agents)
        if config.metrics[name] != scorer.metric():
            yield ("metrics", name), "the scorer of this name is a metric already; remove this one"
    for name, metric in config.metrics.items():
        if metric.scorer in config.scorers and name not in config.scorers:
            yield ("metrics", name), f"the scorer `{metric.scorer}` is a metric already; use it by that name"


def _deployment_problems(config: Config) -> Problems:
    versions = [
        (a, v, version) for a, agent in config.agents.items() for v, version in agent.versions.items()
    ]
    live = {deployment(version.url): f"the live URL of {agent}/{name}" for agent, name, version in versions}
    live |= {deployment(address.url): f"the {name} listener" for name, address in config.listen}
    for agent, name, version in versions:
        key = ("agents", agent, "versions", name)
        if version.shadow_url and (what := live.get(deployment(version.shadow_url))):
            yield (*key, "shadow_url"), f"is {what}; run a separate deployment whose tools are the simulator"
        if deployment(version.url)[:2] == deployment(config.listen.gateway.url)[:2]:
            yield (*key, "url"), "is the gateway itself; give the URL of the agent's deployment"


def _agent_problems(config: Config, name: str) -> Problems:
    agent = config.agents[name]
    if agent.baseline not in agent.versions:
        yield ("baseline",), no_such("version", agent.baseline, agent.versions)
    first = next(
        other_name
        for other_name, other in config.agents.items()
        if (other.match.host, other.match.path_prefix) == (agent.match.host, agent.match.path_prefix)
    )
    if first != name:
        yield ("match",), f"`{first}` gets the same requests; give each its own host or path_prefix"
    if agent.tool_servers and not is_loopback(config.listen.tools.host):
        for version_name, version in agent.versions.items():
            if not version.tool_key:
                yield ("versions", version_name), "needs a tool_key, since listen.tools is not on loopback"
    tools = [(server, tool) for server, spec in agent.tool_servers.items() for tool in spec.tools]
    for index, rule in enumerate(agent.safety_rules):
        if rule.tool != "*" and not any(rule.covers(*tool) for tool in tools):
            yield ("safety_rules", index, "tool"), no_such("declared tool", rule.tool, (t for _, t in tools))
        if not agent.tool_servers:
            yield ("safety_rules", index), "rules judge calls at the tools listener; declare tool_servers"
        if rule.name in (earlier.name for earlier in agent.safety_rules[:index]):
            yield ("safety_rules", index, "name"), "another rule has this name; rename one of them"


def _experiment_problems(config: Config, experiment: Experiment) -> Problems:
    agent = config.agents.get(experiment.agent)
    if agent is None:
        yield ("agent",), no_such("agent", experiment.agent, config.agents)
        return
    for name, arm in experiment.arms.items():
        if arm.version not in agent.versions:
            yield ("arms", name, "version"), no_such("version", arm.version, agent.versions)
    if experiment.unit == "user" and not agent.user_locators:
        yield ("unit",), f"nothing says where user ids are; set agents.{experiment.agent}.identity.user"
    for key, name in experiment.named_metrics():
        if (scorer := config.scorers.get(name)) and not (scorer.agent == experiment.agent and scorer.sample):
            yield key, f"`{name}` scores no live turn of `{experiment.agent}`; set its agent and its sample"
    yield from analysis_problems(experiment, config.metrics, list(agent.attributes))


def _shadow_problems(config: Config, shadow: Shadow) -> Problems:
    agent = config.agents.get(shadow.agent)
    if agent is None:
        yield ("agent",), no_such("agent", shadow.agent, config.agents)
        return
    version = agent.versions.get(shadow.version)
    if version is None:
        yield ("version",), no_such("version", shadow.version, agent.versions)
        return
    if not version.shadow_url:
        yield ("version",), f"`{shadow.version}` has no shadow_url; add one to that version"
    if agent.tool_servers and not (shadow.probe or agent.probe):
        yield (
            ("probe",),
            "is required, since the agent has tool servers; give a harmless turn that calls a tool",
        )
    if shadow.budget.cost and not version.price:
        yield ("budget", "cost"), f"`{shadow.version}` has no price; add one, or cap tokens instead"
