"""A harmless turn that shows where a shadow deployment's tool calls go."""

import uuid
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from shadowlane.core import documents
from shadowlane.core.config.agents import Agent, Probe, ShadowProbe
from shadowlane.core.config.conditions import any_holds
from shadowlane.core.config.root import Config
from shadowlane.core.errors import Conflict
from shadowlane.core.http.message import Request, json_request
from shadowlane.core.ids import new_id
from shadowlane.core.runs import World
from shadowlane.core.runtime import Runtime
from shadowlane.gateway.exchange import with_overrides
from shadowlane.gateway.mirror.requests import shadow_headers
from shadowlane.gateway.mirror.runner import ShadowTwin, run_shadow

PROBE_USER = "shadowlane-probe"


Send = Callable[[Request, bool, str], Awaitable[ShadowTwin]]
"""Sends a request, given whether it is the turn, and its thread."""


class Sent(NamedTuple):
    thread: str
    request: Request
    twin: ShadowTwin


class Findings(NamedTuple):
    twin: ShadowTwin
    reached: list[str]
    """Tool servers that were called at the simulator."""
    unattributed: list[str]
    """Those of them whose calls carried no usable trace context."""
    leaked: list[str]
    """Tool servers that were called at the live listener."""


def probe_request(probe: Probe, agent: Agent, thread: str) -> Request:
    """Header ids are filled in; elsewhere the probe says `{thread}`."""

    def fill(text: str) -> str:
        return text.replace("{thread}", thread)

    ids: dict[str, str] = {}
    for locators, value in ((agent.user_locators, PROBE_USER), (agent.thread_locators, thread)):
        ids |= {locator.header: value for locator in locators if locator.header}
    headers = ids | {name: fill(value) for name, value in probe.headers.items()}
    return json_request(fill(probe.path), documents.map_text(probe.body or {}, fill), headers)


async def send_probe(probe: ShadowProbe, agent: Agent, send: Send) -> list[Sent]:
    """The setup and then the turn, on a thread of its own, up to the first request that fails."""
    thread, sent = str(uuid.uuid4()), []
    for step in (*probe.setup, probe):
        request = probe_request(step, agent, thread)
        twin = await send(request, step is probe, thread)
        sent.append(Sent(thread, request, twin))
        answer = twin.exchange.answer
        if twin.exchange.failure or answer is None:
            break
        if "{thread}" not in f"{step.path} {step.body}":  # the agent may have chosen the thread's id
            thread = next(iter(answer.minted), thread)
    return sent


def to_shadow(
    runtime: Runtime, config: Config, name: str, live: Sent | None = None, for_replay: bool = False
) -> Send:
    """`live` is the same probe as a live version ran it, for the simulator to answer reads from."""
    shadow = config.shadows[name]
    version = config.agents[shadow.agent].versions[shadow.version]

    async def send(request: Request, is_turn: bool, thread: str) -> ShadowTwin:
        request = with_overrides(request, version, shadow_headers(version), is_turn)
        if any_holds(config.agents[shadow.agent].profile.mirror.refuse, request.document):
            raise Conflict(
                f"the probe of `{name}` was not sent: it, or the `body` of `{shadow.version}`, declares a hosted "
                "tool, whose calls would pass no simulator"
            )
        world = (
            World(thread, tuple(live.twin.calls.entries), (), {thread: live.thread})
            if live
            else World(thread, of_case=for_replay)
        )
        return await run_shadow(runtime, config, name, request, new_id(), world)

    return send


async def probe_shadow(runtime: Runtime, config: Config, name: str, for_replay: bool = False) -> Findings:
    shadow = config.shadows[name]
    agent = config.agents[shadow.agent]
    probe = shadow.probe or agent.probe
    assert probe

    async def strays() -> dict[str, float]:
        return {
            server: await runtime.runs.strays("shadow", shadow.agent, agent, shadow.version, server)
            for server in agent.tool_servers
        }

    before = await strays()
    sent = await send_probe(probe, agent, to_shadow(runtime, config, name, for_replay=for_replay))
    twin, entries = sent[-1].twin, [entry for step in sent for entry in step.twin.calls.entries]
    unattributed = [server for server, count in (await strays()).items() if count != before[server]]
    reached = {entry.call.server for entry in entries if entry.source != "refused"} | set(unattributed)
    leaked = {entry.call.server for entry in entries if entry.source == "refused"}
    return Findings(twin, sorted(reached), unattributed, sorted(leaked))


def reason_not_to_arm(findings: Findings, shadow: str, config: Config) -> str | None:
    spec = config.shadows[shadow]
    simulator = f"<simulator listener>/{spec.agent}/{spec.version}/<tool server>"
    exchange = findings.twin.exchange
    if findings.leaked:
        return f"its probe called `{findings.leaked[0]}` at the live tools listener. Point that tool URL at {simulator}"
    if findings.reached:
        return None
    if exchange.failure:
        status = f", status {exchange.answer.status}" if exchange.answer else ""
        return f"its probe failed ({exchange.failure}{status}) before any tool call. Check shadow_url and the probe"
    return (
        "no tool call from its probe reached the simulator, so its tools may be the real ones. "
        f"Point its tool URLs at {simulator}, and use a probe that makes it call a tool"
    )
