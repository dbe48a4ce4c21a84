"""Plays a case's turns to a shadow deployment. It runs wherever the simulator does, and sees no expectation."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from shadowlane.console.cases import scripts
from shadowlane.console.cases.drafting import probe_of
from shadowlane.console.cases.files import digest
from shadowlane.console.cases.model import Step
from shadowlane.core import shadow_states
from shadowlane.core.config.agents import Agent, Shadow
from shadowlane.core.config.problems import no_such
from shadowlane.core.config.root import Config
from shadowlane.core.errors import Conflict, NotFound
from shadowlane.core.ids import new_id
from shadowlane.core.records import Failure
from shadowlane.core.runs import World
from shadowlane.core.runtime import Runtime
from shadowlane.core.shared import Space
from shadowlane.core.tools.calls import Entry
from shadowlane.gateway.mirror import twins
from shadowlane.gateway.mirror.pairs import client_calls
from shadowlane.gateway.mirror.probe import probe_shadow, reason_not_to_arm
from shadowlane.gateway.mirror.requests import Ids, Unmirrorable, shadow_request, with_minted
from shadowlane.gateway.mirror.runner import ShadowTwin, run_shadow

# No shadow can have this name.
_SHADOW = "(replay)"


class Target(Struct, frozen=True):
    agent: str
    version: str
    deadline: float
    """Seconds for each turn."""
    setting: str
    """As `setting_of` gives it. The server's config must agree with the caller's."""


class PlayedTurn(Struct, frozen=True):
    is_turn: bool
    trace_id: str
    text: str | None
    """None if the answer can't be read."""
    calls: list[Entry]
    had_strays: bool
    failure: Failure | None
    latency_ms: float
    tokens: int | None
    cost: float | None


class Played(Struct, frozen=True):
    turns: list[PlayedTurn]
    stopped: str | None = None
    """Why the next turn could not be sent."""


_CLEARED = Space("replay", Target, 24 * 3600)


def simulation_of(agent: Agent) -> str:
    """Changes with how the simulator answers and judges calls."""
    tools = {
        name: server.model_dump(include={"protocol", "tools"}) for name, server in agent.tool_servers.items()
    }
    judged = {
        "client_tools": {name: tool.model_dump() for name, tool in agent.client_tools.items()},
        "safety_rules": [rule.model_dump() for rule in agent.safety_rules],
    }
    return digest([tools, judged, agent.history_holder])


def setting_of(config: Config, name: str, version: str) -> str:
    if name not in config.agents:
        raise NotFound(no_such("agent", name, config.agents))
    agent = config.agents[name]
    if version not in agent.versions:
        raise NotFound(no_such("version", version, agent.versions))
    if not agent.versions[version].shadow_url:
        raise Conflict(
            f"`{version}` has no shadow_url, and a replay runs nowhere else; add one to that version"
        )
    wiring = shadow_states.wiring(config, Shadow(agent=name, version=version))
    return digest([wiring, agent.versions[version].fingerprint, simulation_of(agent)])


async def clear(runtime: Runtime, target: Target, vouched: Collection[str]) -> str:
    """Probes as for a shadow, and returns the pass that `play` needs. `vouched` servers need not be reached."""
    config, version = _as_shadow(runtime, target), target.version
    if servers := config.agents[target.agent].tool_servers:
        if not config.shadows[_SHADOW].probe:
            raise Conflict(f"set agents.{target.agent}.probe to a harmless turn that calls a tool")
        findings = await probe_shadow(runtime, config, _SHADOW, for_replay=True)
        why_not = reason_not_to_arm(findings, _SHADOW, config)
        if not why_not and findings.unattributed:
            why_not = f"its calls to `{findings.unattributed[0]}` carry no trace context, so they belong to no trial"
        if not why_not and (unseen := sorted(servers.keys() - {*findings.reached, *vouched})):
            why_not = (
                f"its probe did not call `{unseen[0]}`, whose URL may be the real one. Use a probe that does or, "
                f"if you know that it is the simulator's, pass --vouch-for {unseen[0]}"
            )
        if why_not:
            raise Conflict(f"`{version}` is not replayed: {why_not}")
    await runtime.shared.put(_CLEARED, permit := new_id(), target)
    return permit


async def play(runtime: Runtime, permit: str, steps: Sequence[Step]) -> Played:
    """Each call has thread ids and a world of its own."""
    trial, turns = new_id(), list[PlayedTurn]()
    ids: Ids = {}
    writes: tuple[Entry, ...] = ()
    tapes = None
    for number, step in enumerate(steps):
        if not (target := await runtime.shared.get(_CLEARED, permit)):
            raise Conflict(
                "the probe no longer holds: it has expired, or a trial called the live tools listener"
            )
        config = _as_shadow(runtime, target)
        agent = config.agents[target.agent]
        arrival, tapes = (
            scripts.arrival_of(target.agent, agent, step),
            tapes or scripts.tapes_of(agent, steps),
        )
        try:
            if arrival.kind not in ("turn", "setup"):
                raise Unmirrorable("not_a_turn")
            request, ids = shadow_request(arrival, trial, agent.versions[target.version], ids)
        except Unmirrorable as reason:
            return Played(turns, str(reason))
        world = World(f"case:{number}", tapes[number], writes, twins.live_ids(ids), of_case=True)
        twin = await run_shadow(runtime, config, _SHADOW, request, new_id(), world)
        if leak := next(
            (entry.call.server for entry in twin.calls.entries if entry.source == "refused"), None
        ):
            await runtime.shared.delete(_CLEARED, permit)
            raise Conflict(f"`{target.version}` called `{leak}` at the live tools listener, which refused it")
        turns.append(_turn(twin, arrival.kind == "turn"))
        if twin.exchange.failure or not twin.exchange.answer:
            break
        minted = twin.exchange.answer.minted
        ids = with_minted(ids, scripts.minted_in(step, arrival, minted), minted)
        if agent.history_holder != "client":
            writes = twins.with_own_writes(writes, twin)
    return Played(turns)


def _as_shadow(runtime: Runtime, target: Target) -> Config:
    config = runtime.controller.snapshot.config
    if setting_of(config, target.agent, target.version) != target.setting:
        raise Conflict(
            f"the server has another config for `{target.version}` or its tools; reload the server"
        )
    probe = probe_of(config, target.agent, target.version)
    shadow = Shadow(agent=target.agent, version=target.version, probe=probe)
    return config.model_copy(update={"shadows": {_SHADOW: shadow.with_changes(deadline=target.deadline)}})


def _turn(twin: ShadowTwin, is_turn: bool) -> PlayedTurn:
    exchange, answer = twin.exchange, twin.exchange.answer
    return PlayedTurn(
        is_turn=is_turn,
        trace_id=twin.trace_id,
        text=answer.text if answer and not answer.unreadable else None,
        calls=twin.calls.entries + client_calls(exchange.agent, answer),
        had_strays=twin.calls.had_strays,
        failure=exchange.failure,
        latency_ms=exchange.latency_ms,
        tokens=answer.tokens if answer else None,
        cost=exchange.cost,
    )
