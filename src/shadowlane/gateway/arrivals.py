"""What can be told from a request alone: its agent, its kind and its ids."""

from urllib.parse import quote

from msgspec import Struct

from shadowlane.core.config.agents import Agent
from shadowlane.core.config.answer_rules import AnswerRules
from shadowlane.core.config.profile import Profile, RequestKind, RequestRule
from shadowlane.core.config.root import Config
from shadowlane.core.http.message import Request
from shadowlane.core.http.reply import Refusal
from shadowlane.core.ids import clean_id
from shadowlane.gateway import locators

_UNLISTED = RequestRule(kind="passthrough", route="...")


class Arrival(Struct, gc=False):
    agent_name: str
    agent: Agent
    request: Request
    prefix: str
    """What was stripped from the front of the path."""
    kind: RequestKind
    rule: RequestRule
    answer_rules: AnswerRules
    user: str | None = None
    thread: str | None = None
    references: tuple[str, ...] = ()
    scope: str = ""

    @property
    def mints(self) -> bool:
        return bool(self.answer_rules.minted or self.rule.minted_header)

    def scoped(self, found: str) -> str:
        return clean_id(self.scope + found) or found if self.scope else found

    def attributes(self) -> dict[str, str]:
        found = {name: locators.first(self.request, places) for name, places in self.agent.attributes.items()}
        return {name: value for name, value in found.items() if value is not None}


def arrive(config: Config, host: str, request: Request) -> Arrival:
    """Takes the arrival's `prefix` off the request's target."""
    for name, agent, wanted_host, prefix in config.matches:
        if wanted_host and wanted_host not in (host.lower(), host.lower().rpartition(":")[0]):
            continue
        if prefix and not (request.path + "/").startswith(prefix + "/"):
            continue
        if not (prefix and agent.match.strip_prefix):
            return identify(name, agent, request)
        request.target = request.target.removeprefix(prefix)
        return identify(name, agent, request, prefix)
    raise Refusal(404, "no_such_agent", "No agent is configured for this host and path.")


def identify(name: str, agent: Agent, request: Request, prefix: str = "") -> Arrival:
    profile = agent.profile
    rule, answer_rules = rule_for(profile, request)
    arrival = Arrival(name, agent, request, prefix, rule.kind, rule, answer_rules)
    if rule.kind == "passthrough":
        return arrival
    if profile.scope and (scope := locators.first(request, profile.scope)):
        arrival.scope = quote(scope, safe="@") + "/"
    arrival.user = locators.first(request, agent.user_locators)
    if thread := locators.first(request, agent.thread_locators):
        arrival.thread = arrival.scoped(thread) if arrival.scope else thread
    if places := rule.references + profile.references:
        found = (locators.read(request, locator) for locator in places)
        arrival.references = tuple(map(arrival.scoped, filter(None, found)))
    return arrival


def rule_for(profile: Profile, request: Request) -> tuple[RequestRule, AnswerRules]:
    method, path = request.method, request.path
    for rule, route, answer_rules in profile.rules:
        if (
            (route.method == method or route.method is None)
            and route.exact.fullmatch(path)
            and (rule.when is None or rule.when.holds(request.document))
        ):
            return rule, answer_rules
    return _UNLISTED, profile.answer
