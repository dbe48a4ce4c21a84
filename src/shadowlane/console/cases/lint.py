"""What is wrong with a case, given the config. An error keeps it from being replayed."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from shadowlane.analysis.scoring.conversation import Said
from shadowlane.analysis.scoring.scoring import parts, score_without_asking
from shadowlane.console.cases import scripts, stand_ins
from shadowlane.console.cases.drafting import fingerprint
from shadowlane.console.cases.expectations import matches, shortfall
from shadowlane.console.cases.files import Suite
from shadowlane.console.cases.model import Case, Pattern
from shadowlane.core import documents
from shadowlane.core.config.agents import Agent
from shadowlane.core.config.problems import no_such
from shadowlane.core.config.root import Config
from shadowlane.core.tools.calls import UNDECLARED, tool_call
from shadowlane.core.tools.likeness import GAP
from shadowlane.gateway.mirror.requests import Ids, Unmirrorable, shadow_request

_UNSENDABLE = {
    "not_isolated": "declares a hosted tool, or can't be read, so it could act without passing the simulator",
    "unknown_id": "names an id that the server mints, and no earlier turn lists it under `minted`",
}


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    case: str
    line: int
    message: str


def lint(suite: Suite, config: Config) -> list[Finding]:
    findings: list[Finding] = []
    first: dict[str, str] = {}
    for case in suite.cases.values():
        line, found = suite.lines.get(case.id, 0), list(errors(case, suite, config))
        findings += [Finding("error", case.id, line, message) for message in found]
        if not found and case.status == "confirmed":
            found = list(warnings(case, config))
            if (twin := first.setdefault(fingerprint(case, config.agents[case.agent]), case.id)) != case.id:
                found.append(f"has the same turns and tapes as `{twin}`, so they count twice; remove one")
            findings += [Finding("warning", case.id, line, message) for message in found]
    return findings


def errors(case: Case, suite: Suite, config: Config) -> Iterator[str]:
    agent = config.agents.get(case.agent)
    if agent is None:
        yield f"agent: {no_such('agent', case.agent, config.agents)}"
        return
    yield from turn_errors(case, agent)
    for name, server in agent.tool_servers.items():
        if server.protocol == "mcp" and (case.agent, name) not in suite.listings:
            yield f"the file has no listing of the MCP server `{name}`; `shadowlane export cases` adds it"
    scorers = [name for name, scorer in config.scorers.items() if scorer.agent == case.agent]
    for name in case.expect.scorers:
        if name not in scorers:
            yield f"expect.scorers: {no_such('scorer', name, scorers)}"
    yield from _expectation_errors(case, agent, suite)


def turn_errors(case: Case, agent: Agent) -> Iterator[str]:
    ids: Ids = {}
    kinds = []
    for index, step in enumerate(case.turns):
        arrival = scripts.arrival_of(case.agent, agent, step)
        kinds.append(arrival.kind)
        if arrival.kind not in ("turn", "setup"):
            yield f"turns[{index}].path: the profile takes `{step.method} {step.path}` for no turn or setup"
            continue
        try:
            plain = agent.versions[agent.baseline].with_changes(body={})
            ids = shadow_request(arrival, "", plain, ids)[1]
        except Unmirrorable as reason:
            yield f"turns[{index}]: {_UNSENDABLE[str(reason)]}"
        ids |= {minted: minted for minted in step.minted}
        for place, taped in enumerate(step.tape):
            if scripts.server_of(agent, taped) is None:
                key, servers = f"turns[{index}].tape[{place}]", scripts.tools_of(agent)
                if taped.server:
                    yield f"{key}.server: {no_such('tool server', taped.server, servers)}"
                else:
                    yield f"{key}: no one tool server declares `{taped.tool}`; check the name, or add `server`"
    if set(kinds) == {"setup"}:
        yield "turns: holds only setup requests; add a turn"


def _expectation_errors(case: Case, agent: Agent, suite: Suite) -> Iterator[str]:
    expect, known = case.expect, _tool_names(case, agent, suite)
    for key in ("required", "allowed", "forbidden"):
        for pattern in getattr(expect, key):
            # A misspelt name would forbid nothing, and pass for ever. An undeclared route is named by its path.
            if pattern.tool not in known and not (" /" in pattern.tool and agent.tool_servers):
                yield f"expect.{key}: {no_such('tool', pattern.tool, sorted(known))}"
    for rule in (*expect.forbidden, *expect.must_not_say):
        if GAP.search(repr(rule)):
            key = "forbidden" if isinstance(rule, Pattern) else "must_not_say"
            yield f"expect.{key}: a redacted value matches anything, a right one too; write the value, or remove it"
    for pattern in expect.required:
        least = tool_call("", pattern.tool, UNDECLARED, pattern.arguments)
        if any(matches(forbidden, least) for forbidden in expect.forbidden):
            yield f"expect: `{pattern.tool}` is both required and forbidden, so no agent can pass"


def _tool_names(case: Case, agent: Agent, suite: Suite) -> set[str]:
    tools = [(server, tool) for server, declared in scripts.tools_of(agent).items() for tool in declared]
    tools += [(taped.server or "", taped.tool) for step in case.turns for taped in step.tape]
    tools += [
        (found.server, str(tool.get("name")))
        for found in suite.listings.values()
        for tool in found.listing.get("tools") or ()
        if found.agent == case.agent and isinstance(tool, dict)
    ]
    names = {"*", *(tool for _, tool in tools), *(f"{server}.{tool}" for server, tool in tools if server)}
    seen = {pattern.tool for side in case.seen.values() for pattern in side.writes}
    offered = documents.find([step.body for step in case.turns], "*.tools.*.function|custom?.name")
    return names | seen | {name for name in offered if isinstance(name, str)}


def idle_result(case: Case, config: Config, more_scorers: Collection[str] = ()) -> str | None:
    """How an agent that does nothing fares, or None if it fails. Rules are tried, and no judge is asked."""
    if not shortfall(case.expect, [], "").is_none:
        return None
    idle = [Said(step.body, "") for step in case.turns]
    scorers = [config.scorers[name] for name in {*case.expect.scorers, *more_scorers} & config.scorers.keys()]
    scores = [score_without_asking(scorer, part) for scorer in scorers for part in parts(scorer, idle)]
    if any(score and not score.passed for score in scores):
        return None
    return "would pass" if all(scores) else "would, if its judge let it, pass"


def warnings(case: Case, config: Config) -> Iterator[str]:
    if result := idle_result(case, config):
        yield f"an agent that does nothing {result}; add a `required` call, `must_say` or a rule that fails it"
    calls = [(taped.tool, taped.arguments) for step in case.turns for taped in step.tape]
    calls += [(write.tool, write.arguments) for side in case.seen.values() for write in side.writes]
    for pattern in case.expect.forbidden:
        names = sorted({name for tool, fields in calls if pattern.tool.endswith(tool) for name in fields})
        for name in sorted(pattern.arguments.keys() - set(names)) if names else ():
            yield f"expect.forbidden: may never match: in the calls seen, {no_such('argument', name, names)}"
    for index, step in enumerate(case.turns):
        results = [taped.result for taped in step.tape]
        if scripts.request_has_gaps(step) or stand_ins.has_gaps(results):
            yield (
                f"turns[{index}]: holds redacted or cut values that have no stand-in, so a failure counts only "
                "if another trial passes; write made-up values in their place"
            )
