"""Sends probes straight to one deployment. They pass no routing, so they get no pin, no record and no mirror."""

import asyncio
from dataclasses import dataclass, field

from shadowlane.core import tracecontext
from shadowlane.core.config.agents import Agent, ShadowProbe
from shadowlane.core.config.root import Config
from shadowlane.core.http.message import Request
from shadowlane.core.ids import new_id
from shadowlane.core.runs import Lane, Run
from shadowlane.core.runtime import Runtime
from shadowlane.core.tools.calls import Entry
from shadowlane.core.watch import Sighting, Watch
from shadowlane.gateway.exchange import Exchange, with_overrides
from shadowlane.gateway.mirror.probe import Send, Sent, send_probe, to_shadow
from shadowlane.gateway.mirror.runner import ShadowTwin, converse


@dataclass
class Target:
    """A deployment, and what its probes showed."""

    agent_name: str
    agent: Agent
    version: str
    probe: ShadowProbe
    shadow: str | None = None
    probes: list[list[Sent]] = field(default_factory=list)
    """The requests of each probe. The first probe was sent alone, and the others all at once."""
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def lane(self) -> Lane:
        return "shadow" if self.shadow else "live"

    @property
    def name(self) -> str:
        return f"shadow {self.shadow}" if self.shadow else self.version

    @property
    def tapes(self) -> list[list[Entry]]:
        return [[entry for step in sent for entry in step.twin.calls.entries] for sent in self.probes]

    @property
    def traces(self) -> set[str]:
        return {step.twin.trace_id for sent in self.probes for step in sent}

    @property
    def writes(self) -> list[str]:
        """The tools that its probes tried to write with."""
        calls = [entry.call for tape in self.tapes for entry in tape]
        return sorted(
            {call.tool for call in calls if call.is_write} | {s.tool for s in self.sightings if s.is_write}
        )


async def probe_all(
    runtime: Runtime, config: Config, shadows: list[Target], live: list[Target], at_once: int, seconds: float
) -> None:
    """Each gets one probe alone and, if that was answered and wrote nothing, the rest at once.

    Shadows go first, where a write does no harm, and again last, when there is a live tape to answer their reads.
    The agent must be watched.
    """
    watch = Watch(runtime.shared)

    async def probe(target: Target) -> None:
        sender = _sender(runtime, config, target, live, seconds / (1 + len(target.probe.setup)))
        target.probes.append(sent := await send_probe(target.probe, target.agent, sender))
        if sent[-1].twin.exchange.failure in ("timeout", "broken"):
            await watch.note_unfinished(sent[-1].twin.trace_id)

    async def round_of(count: int, targets: list[Target]) -> None:
        earlier = [len(await watch.sightings(target.agent_name)) for target in targets]
        await asyncio.gather(*(probe(target) for target in targets for _ in range(count)))
        traces = {trace for target in shadows + live for trace in target.traces}
        for target, start in zip(targets, earlier, strict=True):
            target.sightings += _made_by(target, (await watch.sightings(target.agent_name))[start:], traces)

    await round_of(1, shadows)
    harmful = [target.probe for target in shadows if target.writes]
    await round_of(1, [target for target in live if target.probe not in harmful])
    for targets in (live, shadows):
        answered = [
            target for target in targets if target.probes and target.probes[0][-1].twin.exchange.answer
        ]
        await round_of(at_once, [target for target in answered if not target.writes])


def _made_by(target: Target, seen: list[Sighting], traces: set[str]) -> list[Sighting]:
    """By trace where that is a probe's. Otherwise by the URL, as far as real traffic can't be the caller."""
    own = [sighting for sighting in seen if sighting.trace_id in target.traces]
    rest = [sighting for sighting in seen if sighting.trace_id not in traces]
    at_live = [sighting for sighting in rest if sighting.listener == "live"]
    if not target.shadow:
        return own + [s for s in at_live if s.version in target.agent.sharing_deployment(target.version)]
    own += [s for s in rest if s.listener == "shadow" and s.version == target.version]
    went_elsewhere = not (own or any(target.tapes))
    return own + [
        s for s in at_live if went_elsewhere or (s.version == target.version and (s.denial or s.is_write))
    ]


def _sender(runtime: Runtime, config: Config, target: Target, live: list[Target], seconds: float) -> Send:
    if target.shadow:
        hurried = {target.shadow: config.shadows[target.shadow].with_changes(deadline=seconds)}
        twins = (other.probes[0][-1] for other in live if other.probe == target.probe and other.probes)
        taped = next((sent for sent in twins if sent.twin.calls.entries), None)
        return to_shadow(runtime, config.model_copy(update={"shadows": hurried}), target.shadow, taped)
    version = target.agent.versions[target.version]

    async def send(request: Request, is_turn: bool, thread: str) -> ShadowTwin:
        request = with_overrides(request, version, version.headers, is_turn).copy()
        trace_id, token = tracecontext.begin_live(request.headers, None)
        run = Run(
            token,
            trace_id,
            "live",
            target.agent_name,
            target.version,
            new_id(),
            keeps_results=True,
            is_probe=True,
        )
        opened = await runtime.runs.open(run, target.agent)
        exchange = Exchange(target.agent, version, keep_content=False)
        try:
            await converse(runtime.shadow_upstreams, version.url, request, exchange, seconds)
        finally:
            calls = await runtime.runs.close(opened)
        return ShadowTwin(trace_id, exchange, calls)

    return send
