"""Finds or makes a thread's pin, and applies what has happened to its version since."""

import json
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from shadowlane.core import expressions
from shadowlane.core.controller import Snapshot
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.ids import new_id, session_key
from shadowlane.core.memory import Key
from shadowlane.core.records import Exposure, Pin, Routing
from shadowlane.core.runtime import Runtime
from shadowlane.gateway import assignment
from shadowlane.gateway.arrivals import Arrival

PIN_IDLE_SECONDS = 30 * 24 * 3600
SESSION_IDLE_SECONDS = 30 * 60
SEEN_PRECISION_SECONDS = 60
_ALIAS_PRECISION_SECONDS = 12 * 3600


class Route(Struct, frozen=True, gc=False):
    pin: Pin
    fresh: bool = False
    """This request began the thread."""
    named: bool = True
    """The thread's id is one that the agent knows too, not just a guess that a user's turns belong together."""
    servable: bool = True


def has_expired(pin: Pin, now: float) -> bool:
    return now - pin.seen_at > PIN_IDLE_SECONDS + SEEN_PRECISION_SECONDS


def after_retirements(snapshot: Snapshot, pin: Pin, now: float) -> Pin:
    """`pin` itself while it holds; otherwise a copy that is moved or ended."""
    if pin.version == (baseline := snapshot.baselines[pin.agent]):
        return pin
    agent, control = snapshot.config.agents[pin.agent], snapshot.control
    if pin.routing == "qa":
        retirement = control.agents[pin.agent].barred.get(pin.version)
    else:
        retirement = control.retirement(
            pin.agent, pin.version, None if pin.routing == "moved" else pin.experiment
        )
    if pin.version in agent.versions and (retirement is None or retirement.drains_at(now)):
        return pin
    policy = (
        retirement.threads if retirement and retirement.threads != "drain" else agent.policy_without_drain
    )
    if policy == "end":
        return replace(pin, routing="ended")
    return replace(pin, version=baseline, routing="moved", shadows="", seen_at=now)


class _Ask(Struct, frozen=True, gc=False):
    snapshot: Snapshot
    arrival: Arrival
    now: float
    override: str | None
    leased: bool
    blind: bool
    """A pin that is not found may exist all the same, so a new one is only a guess."""


class Router:
    def __init__(self, runtime: Runtime) -> None:
        self._pins = runtime.memory.pins
        self._exposures = runtime.memory.exposures
        self._spool = runtime.spool

    async def route(
        self, snapshot: Snapshot, arrival: Arrival, now: float, override: str | None, leased: bool = True
    ) -> Route:
        ask = _Ask(snapshot, arrival, now, override, leased, not leased)
        if arrival.kind == "passthrough":
            route = _unpinned(ask, "baseline")
        else:
            try:
                route = await self._route(ask)
            except StoreUnavailable:
                route = await self._route(replace(ask, blind=True))
        if not leased:
            return _away_from_candidates(ask, route)
        pin = route.pin
        if arrival.kind == "turn" and pin.routing == "experiment" and pin.experiment and pin.unit and pin.arm:
            key = (pin.experiment, pin.unit)
            if not self._exposures.at_hand(key) and pin.experiment in snapshot.active_experiments[pin.agent]:
                await self._expose(key, arrival, pin.arm, now)
        return route

    async def find(self, agent: str, key: str, used_at: float = 0) -> Pin | None:
        pin = await self._pins.get((agent, key))
        if pin is None or pin.thread == key:
            return pin
        if (
            used_at > pin.seen_at + _ALIAS_PRECISION_SECONDS
        ):  # or retention would drop it from under a long thread
            await self._pins.put((agent, key), replace(pin, seen_at=used_at))
        return await self._pins.get((agent, pin.thread))

    async def add_aliases(self, pin: Pin, keys: list[str]) -> None:
        for key in keys:
            with suppress(StoreUnavailable):
                if await self._pins.get((pin.agent, key)):
                    continue
            await self._pins.add((pin.agent, key), replace(pin, key=key))

    async def _find(self, ask: _Ask, key: str) -> Pin | None:
        try:
            return await self.find(ask.arrival.agent_name, key, ask.now)
        except StoreUnavailable:
            if ask.blind:
                return None
            raise

    async def _route(self, ask: _Ask) -> Route:
        arrival = ask.arrival
        keys = [arrival.thread, *arrival.references] if arrival.thread else arrival.references
        expired = False
        for key in keys:
            pin = self._pins.at_hand((arrival.agent_name, key))
            if pin is None or pin.thread != key:
                pin = await self._find(ask, key)
            if pin:
                expired = has_expired(pin, ask.now)
                if not expired:
                    if arrival.thread and key != arrival.thread:
                        await self.add_aliases(pin, [arrival.thread])
                    return Route(await self._continued(ask, pin))
        if not keys:
            return await self._route_without_id(ask)
        if expired or (arrival.references and not arrival.thread and not ask.blind):
            # It began before anything known here, so it joins no experiment and no shadow.
            pin = replace(_unpinned(replace(ask, override=None), "baseline").pin, key=keys[0], thread=keys[0])
            await self._pins.put((pin.agent, pin.key), pin)
            return Route(pin)
        pin = await self._new_pin(ask, keys[0], named=True)
        winner = await self._pins.add((pin.agent, pin.key), pin)
        return Route(pin, fresh=True) if winner is pin else Route(await self._continued(ask, winner))

    async def _route_without_id(self, ask: _Ask) -> Route:
        arrival = ask.arrival
        profile, user = arrival.agent.profile, arrival.user
        continues = any(sign.holds(arrival.request.document) for sign in profile.continues)
        will_be_named = arrival.mints and not continues
        begins = arrival.kind != "follow_up" and (
            will_be_named or (bool(profile.continues) and not continues)
        )
        if user and not begins and not ask.override:
            pin = await self._find(ask, session_key(user))
            if pin and ask.now - pin.seen_at < SESSION_IDLE_SECONDS + SEEN_PRECISION_SECONDS:
                pin = await self._continued(ask, pin)
                if pin.routing == "ended":  # once told, the user must be able to begin again
                    await self._pins.put(
                        (pin.agent, session_key(user)), replace(pin, key=session_key(user), thread="")
                    )
                return Route(pin, named=False)
        if arrival.kind == "follow_up":
            return _unpinned(ask, "no_id")
        thread = new_id()
        if not (user or will_be_named):
            pin = await self._new_pin(ask, thread, named=False)
            return Route(replace(pin, routing="qa" if ask.override else "no_id"), fresh=True, named=False)
        await self._find(ask, thread)  # raises if other workers could not find its pin
        pin = await self._new_pin(ask, thread, will_be_named)
        await self._pins.put((pin.agent, pin.key), pin)
        if user:
            await self._pins.put((pin.agent, session_key(user)), replace(pin, key=session_key(user)))
        return Route(pin, fresh=True, named=will_be_named)

    async def _continued(self, ask: _Ask, stored: Pin) -> Pin:
        if not ask.leased:
            return stored  # what this worker knows of retirements may be old
        pin = after_retirements(ask.snapshot, stored, ask.now)
        if pin is stored and ask.now - pin.seen_at > SEEN_PRECISION_SECONDS:
            pin = replace(pin, seen_at=ask.now)
        if pin is not stored and pin.routing != "ended":
            await self._pins.put((pin.agent, pin.key), pin)
        return pin

    async def _new_pin(self, ask: _Ask, thread: str, named: bool) -> Pin:
        snapshot, arrival, now, agent = ask.snapshot, ask.arrival, ask.now, ask.arrival.agent_name
        baseline = version = snapshot.baselines[agent]
        if ask.blind:
            return Pin(agent, thread, thread, baseline, "degraded", now, now)
        if ask.override:
            return Pin(agent, thread, thread, ask.override, "qa", now, now)
        routing: Routing = "baseline"
        experiment = arm = unit = None
        if active := snapshot.active_experiments[agent]:
            by_user = next(iter(active.values())).spec.unit == "user"
            unit_id = arrival.user if by_user else thread if named else None
            if unit_id is None:
                routing = "no_id"
            elif (claim := assignment.claim(active, unit_id)) and await self._admits(
                snapshot, claim, arrival
            ):
                experiment, unit, routing = claim.experiment, unit_id, "experiment"
                arm = assignment.arm_of(experiment, claim.run.spec, unit)
                version = claim.run.spec.arms[arm].version
        shadows = [
            name
            for name in snapshot.running_shadows[agent]
            if version == baseline
            and assignment.is_sampled(agent, name, snapshot.config.shadows[name].sample, thread)
        ]
        return Pin(
            agent, thread, thread, version, routing, now, now, experiment, arm, unit, " ".join(shadows)
        )

    async def _admits(self, snapshot: Snapshot, claim: assignment.Claim, arrival: Arrival) -> bool:
        name, run, unit = claim
        enters = assignment.takes_new_units(run) and assignment.within_exposure(name, run, unit)
        if enters and self._is_targeted(snapshot, name, arrival):
            return True
        return await self._exposures.get((name, unit)) is not None

    def _is_targeted(self, snapshot: Snapshot, experiment: str, arrival: Arrival) -> bool:
        targeting = snapshot.config.experiments[experiment].targeting
        if targeting is None:
            return True
        variables = {
            "user": arrival.user,
            "thread": arrival.thread,
            "attributes": arrival.attributes(),
            "headers": {
                name.lower(): value for name, value in arrival.request.headers.items() if value.isprintable()
            },
            "path": arrival.request.path,
        }
        try:
            return expressions.holds(targeting, variables)
        except expressions.EvaluationError:
            self._spool.count(arrival.agent_name, "targeting_undecided")
            return False

    async def _expose(self, key: Key, arrival: Arrival, arm: str, now: float) -> None:
        try:
            if await self._exposures.get(key):
                return
        except StoreUnavailable:
            pass  # if in doubt it is recorded again, and the first stands
        attributes = json.dumps(arrival.attributes()) if arrival.agent.attributes else "{}"
        await self._exposures.add(key, Exposure(*key, arm, now, attributes))


def _unpinned(ask: _Ask, routing: Routing) -> Route:
    agent, thread = ask.arrival.agent_name, ask.arrival.thread or ""
    version = ask.override or ask.snapshot.baselines[agent]
    return Route(Pin(agent, thread, thread, version, routing, ask.now, ask.now), named=False)


def _away_from_candidates(ask: _Ask, route: Route) -> Route:
    """Without a lease, a rollback could have been missed. The pin itself stays, for when the lease is back."""
    agent, pin = ask.arrival.agent, replace(route.pin, shadows="")
    baseline = ask.snapshot.baselines[pin.agent]
    if baseline not in agent.versions or (pin.version != baseline and agent.policy_without_drain == "end"):
        return replace(route, pin=replace(pin, routing="degraded"), servable=False)
    return replace(
        route, pin=pin if pin.version == baseline else replace(pin, version=baseline, routing="degraded")
    )
