"""Routes that move an experiment between states, and its readout."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Literal

from pydantic import Field

from shadowlane.console.admin.context import Answer, Body, Call, Endpoint
from shadowlane.console.admin.overview import experiment_summary
from shadowlane.core import lifecycle, rollback
from shadowlane.core.control import ThreadPolicy
from shadowlane.core.controller import Reach
from shadowlane.core.errors import Conflict, StoreUnavailable
from shadowlane.core.sql import inspection

_FORECAST_SECONDS = 15
_LISTED_WRITES = 50
_LISTING_SECONDS, _COUNTING_SECONDS = 5, 1
_STORES = {"redis": "Redis", "database": "the database"}


class Reasoned(Body):
    reason: str = ""


class Ramp(Reasoned):
    exposure: float = Field(ge=0, le=1)


class Stop(Reasoned):
    threads: ThreadPolicy = "drain"


class Ship(Stop):
    arm: str | None = None
    force: bool = False


class Rollback(Reasoned):
    safety: bool = True
    threads: ThreadPolicy | None = None
    version: str | None = None


class SafetySignal(Body):
    experiment: str
    reason: str
    severity: Literal["critical", "block", "warning", "info"] = "critical"


def _summary(call: Call) -> Answer:
    return experiment_summary(call.admin, call.name, call.now)


async def start(call: Call) -> Answer:
    await call.change(lifecycle.start, call.entry("start", call.parse(Reasoned).reason))
    run, forecast = call.admin.snapshot.control.experiments[call.name], None
    with suppress(StoreUnavailable, TimeoutError):  # it has started, with or without one
        async with asyncio.timeout(_FORECAST_SECONDS):
            forecast = await call.admin.analyst.call("experiments.forecast", call.name, run, call.now)
    return _summary(call) | {"forecast": forecast}


async def ramp(call: Call) -> Answer:
    body = call.parse(Ramp)
    await call.change(
        lifecycle.ramp, call.entry("ramp", body.reason, exposure=body.exposure), exposure=body.exposure
    )
    return _summary(call)


async def pause(call: Call) -> Answer:
    await call.change(lifecycle.pause, call.entry("pause", call.parse(Reasoned).reason))
    return _summary(call)


async def stop(call: Call) -> Answer:
    body = call.parse(Stop)
    await call.change(
        lifecycle.stop, call.entry("stop", body.reason, threads=body.threads), threads=body.threads
    )
    return _summary(call)


async def ship(call: Call) -> Answer:
    body, snapshot = call.parse(Ship), call.admin.snapshot
    run = lifecycle.movable(snapshot.config, snapshot.control, call.name, "ship", call.now)
    arm = lifecycle.arm_to_ship(run, body.arm)
    if not body.force:
        found = await readout(call)
        if found["verdict"] != "ship" or arm not in found["ship_arms"]:
            raise Conflict(f"`{arm}` has no ship verdict. {found['sentence']} To ship it anyway, use force.")
    entry = call.entry("ship", body.reason, arm=arm, force=body.force, threads=body.threads)
    await call.change(lifecycle.ship, entry, arm=arm, threads=body.threads)
    return _summary(call) | {"baseline": call.admin.snapshot.baselines[run.spec.agent]}


async def order_rollback(call: Call) -> Reach:
    body, controller = call.parse(Rollback).model_dump(), call.admin.runtime.controller
    move = partial(rollback.roll_back, name=call.name, now=call.now, **body)
    return await controller.spread(controller.order(move, call.entry("rollback", **body)))


async def roll_back(call: Call) -> Answer:
    admin, reach = call.admin, await order_rollback(call)
    answer: Answer = _rolled_back(call) | _reach(reach)
    if reach.lapsed and (shipped := _withdrawn_baseline(call)):
        warning = (
            f"If {', '.join(reach.lapsed)} can reach neither store, it still takes `{shipped}` for the baseline "
            f"and serves it. Stop that replica, or the deployment of `{shipped}`."
        )
        answer["warning"] = " ".join(filter(None, (warning, answer["warning"])))
    if "database" not in reach.stores:
        return answer
    agent, versions = answer["agent"], list(answer["threads"])
    with suppress(StoreUnavailable, TimeoutError):  # a backlog of records must not hold up the answer
        async with asyncio.timeout(_LISTING_SECONDS):
            await admin.flush()
            answer["writes"] = await admin.query(inspection.writes_of, agent, versions, _LISTED_WRITES)
            since = call.now - admin.snapshot.config.agents[agent].drain_limit
            async with asyncio.timeout(_COUNTING_SECONDS):  # it reads all of the agent's pins
                answer["open_threads"] = await admin.query(inspection.open_threads, agent, versions, since)
    return answer


def _withdrawn_baseline(call: Call) -> str | None:
    control = call.admin.snapshot.control
    run = control.experiments[call.name]
    shipped = run.shipped_arm and run.spec.arms[run.shipped_arm].version
    return shipped if shipped != control.agents[run.spec.agent].baseline else None


def _reach(reach: Reach) -> Answer:
    why = "; ".join(reach.problems)
    if not reach.stores:
        warning = f"It is in force on {reach.confirmed[0]} only, and a restart would undo it until it is stored: {why}"
    elif reach.problems:
        warning = (
            f"Only {_STORES[reach.stores[0]]} holds it; a replica that can't reach it may lack it: {why}"
        )
    return {
        "stored": bool(reach.stores),
        "stores": reach.stores,
        "replicas": {"applied": reach.confirmed, "lapsed": reach.lapsed},
        "warning": warning if reach.problems else None,
    }


def _rolled_back(call: Call) -> Answer:
    control = call.admin.snapshot.control
    run = control.experiments[call.name]
    state = control.agents[run.spec.agent]
    retirements = {
        version: control.retirement(run.spec.agent, version, call.name) for version in run.versions
    }
    return _summary(call) | {
        "baseline": state.baseline,
        "barred": [version for version in run.versions if version in state.barred],
        "threads": {version: retirement.threads for version, retirement in retirements.items() if retirement},
    }


async def safety_signal(call: Call) -> Answer:
    """A critical signal is a safety rollback. Any other is only written to the audit log."""
    body = call.parse(SafetySignal)
    about = Call(call.admin, call.actor, {"name": body.experiment}, {"reason": body.reason})
    if body.severity == "critical":
        return await roll_back(about)
    summary = _summary(about)
    entry = about.entry("safety signal", body.reason, severity=body.severity)
    await call.admin.runtime.controller.change(lambda config, control: control, entry)
    return summary


async def readout(call: Call) -> Answer:
    await call.admin.flush()
    snapshot = call.admin.snapshot
    run = lifecycle.run_of(snapshot.config, snapshot.control, call.name, call.now)
    found: Answer = await call.admin.analyst.call("experiments.readout", call.name, run, call.now)
    return found


ENDPOINTS = (
    Endpoint("POST /api/experiments/{name}/start", start),
    Endpoint("POST /api/experiments/{name}/ramp", ramp),
    Endpoint("POST /api/experiments/{name}/pause", pause),
    Endpoint("POST /api/experiments/{name}/stop", stop),
    Endpoint("POST /api/experiments/{name}/ship", ship),
    Endpoint("POST /api/experiments/{name}/rollback", roll_back),
    Endpoint("GET /api/experiments/{name}/readout", readout),
    Endpoint("POST /api/safety-signals", safety_signal),
)
