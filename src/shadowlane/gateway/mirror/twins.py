"""Runs the shadow twin of one live request, and acts on what it did."""

import time
from functools import partial

from msgspec.structs import replace

from shadowlane.core import rollback
from shadowlane.core.config.agents import Shadow
from shadowlane.core.config.root import Config
from shadowlane.core.controller import Snapshot
from shadowlane.core.pacing import Lockstep, Steps
from shadowlane.core.records import Pair
from shadowlane.core.runs import World
from shadowlane.core.runtime import Runtime
from shadowlane.core.tools.calls import Entry
from shadowlane.gateway.mirror import pairs
from shadowlane.gateway.mirror.budget import Spending
from shadowlane.gateway.mirror.pairs import LiveTwin
from shadowlane.gateway.mirror.requests import Ids, Unmirrorable, making_safe, with_minted
from shadowlane.gateway.mirror.runner import ShadowTwin, run_shadow
from shadowlane.gateway.mirror.threads import Progress

_MAX_REMEMBERED_WRITES = 200


def running_spec(snapshot: Snapshot, name: str) -> Shadow:
    """Raises Unmirrorable unless the shadow is armed."""
    if spec := snapshot.armed_shadows.get(name):
        return spec
    raise Unmirrorable("disarmed" if _is_disarmed(snapshot, name) else "stopped")


def _is_disarmed(snapshot: Snapshot, name: str) -> bool:
    return (run := snapshot.control.shadows.get(name)) is not None and run.state == "disarmed"


class Twins:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._spending = Spending(runtime)
        self._lockstep = Lockstep()

    async def run(self, name: str, live: LiveTwin, progress: Progress) -> Progress | None:
        """The thread's progress after this request; None if its shadow can't go on."""
        snapshot = self._runtime.controller.snapshot
        config, spec, is_turn = snapshot.config, running_spec(snapshot, name), live.arrival.kind == "turn"
        agent = config.agents[spec.agent]
        version = agent.versions[spec.version]
        request, ids = await self._lockstep.run(making_safe(live.arrival, name, version, progress.ids))
        if not await self._spending.admits(name, spec.budget, is_turn):
            raise Unmirrorable("budget")
        world = _world(live, progress, ids) if agent.tool_servers else None
        shadow = await run_shadow(
            self._runtime,
            config,
            name,
            request,
            live.turn.id,
            world,
            live.span,
            partial(self._running_spec, name),
        )
        if shadow.calls.entries:
            self._bar_if_critical(config, name, live, shadow)
        keeps_bodies = spec.store_bodies and is_turn
        pair = await self._lockstep.run(self._pairing(name, live, shadow, keeps_bodies, progress.diverged))
        if self._runtime.spans and live.span and shadow.span:
            self._runtime.spans.end_shadow_run(shadow.span, live.span, live.turn, pair, spec.version)
        if is_turn:
            self._runtime.spool.put(pair)
            await self._spending.charge(pair)
        elif shadow.exchange.failure:
            self._runtime.spool.count(name, "failed_setups")
            return None
        return _advanced(live, shadow, pair, progress, ids)

    def _pairing(
        self, name: str, live: LiveTwin, shadow: ShadowTwin, keeps_bodies: bool, diverged: bool
    ) -> Steps[Pair]:
        sides = pairs.sides_of(live, shadow)
        yield
        kept = (yield from pairs.keeping_bodies(live, sides)) if keeps_bodies else None
        yield
        disarmed = _is_disarmed(self._runtime.controller.snapshot, name)
        return pairs.paired(name, live, shadow, sides, kept, diverged, disarmed)

    def _running_spec(self, name: str) -> Shadow:
        return running_spec(self._runtime.controller.snapshot, name)

    def _bar_if_critical(self, config: Config, name: str, live: LiveTwin, shadow: ShadowTwin) -> None:
        spec = config.shadows[name]
        state = self._runtime.controller.snapshot.control.agents[spec.agent]
        rule = next(
            (hit.rule for hit in pairs.safety_hits(live, shadow) if hit.critical and not hit.shared), None
        )
        if rule and spec.version != state.baseline and spec.version not in state.barred:
            reason = f"critical safety rule `{rule}` in shadow `{name}`"
            move = partial(
                rollback.bar, agent=spec.agent, version=spec.version, now=time.time(), reason=reason
            )
            self._runtime.intervene(move, "bar", f"{spec.agent}/{spec.version}", reason)


def _world(live: LiveTwin, progress: Progress, ids: Ids) -> World:
    seed = f"{live.arrival.thread or live.turn.thread}:{progress.next}"
    return World(seed, tuple(live.calls.entries), progress.writes, live_ids(ids))


def live_ids(ids: Ids) -> dict[str, str]:
    return {shadow_id: live_id for live_id, shadow_id in ids.items() if shadow_id and len(shadow_id) >= 8}


def with_own_writes(earlier: tuple[Entry, ...], shadow: ShadowTwin) -> tuple[Entry, ...]:
    """The live world holds the shared writes from now on, so only the shadow's own are laid over later reads."""
    own = [
        entry
        for entry in shadow.calls.entries
        if entry.call.is_write and not entry.failed and entry.twin is None
    ]
    return (*earlier, *own)[-_MAX_REMEMBERED_WRITES:]


def _advanced(
    live: LiveTwin, shadow: ShadowTwin, pair: Pair, progress: Progress, ids: Ids
) -> Progress | None:
    if live.answer and live.answer.minted:
        answer = shadow.exchange.answer
        ids = with_minted(ids, live.answer.minted, answer.minted if answer else {})
    if live.arrival.agent.history_holder == "client":
        return Progress(progress.next + 1, ids)  # the next request brings the live history, not this run's
    if shadow.exchange.failure in ("timeout", "unreachable"):
        return None  # it may still be running, or never heard this turn
    differs = pair.status != "compared" or bool(pair.extra or pair.missing or pair.different)
    writes = with_own_writes(progress.writes, shadow)
    return replace(progress, next=progress.next + 1, ids=ids, writes=writes, diverged=differs)
