"""Holds the snapshot that requests read, and is the only thing that replaces it."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from shadowlane.core import adoption
from shadowlane.core.config.agents import Shadow
from shadowlane.core.config.load import ConfigFile
from shadowlane.core.config.root import Config
from shadowlane.core.control import Control, ExperimentRun
from shadowlane.core.errors import StoreUnavailable, UserError
from shadowlane.core.orders import Order
from shadowlane.core.sql.control import AuditEntry, Change, change_control, read_control
from shadowlane.core.sql.database import Database

log = logging.getLogger(__name__)
Move = Callable[[Config, Control], Control]
_STORE_SECONDS = 2
_AGE = attrgetter("entry.at", "id")


def _log(level: int, entry: AuditEntry) -> None:
    fields = {"event": entry.action, "subject": entry.subject, "actor": entry.actor, "reason": entry.reason}
    reason = f": {entry.reason}" if entry.reason else ""
    log.log(level, "%s %s by %s%s", entry.action, entry.subject, entry.actor, reason, extra=fields)


class Snapshot:
    """One config with one control state. It never changes, so a request sees no half-made decision."""

    def __init__(self, config: Config, control: Control) -> None:
        self.config = config
        self.control = control
        self.baselines = {agent: state.baseline for agent, state in control.agents.items()}

    @cached_property
    def active_experiments(self) -> dict[str, dict[str, ExperimentRun]]:
        runs = self.control.experiments.items()
        return {
            agent: {n: r for n, r in runs if r.active and r.spec.agent == agent}
            for agent in self.config.agents
        }

    @cached_property
    def armed_shadows(self) -> dict[str, Shadow]:
        specs, runs = self.config.shadows, self.control.shadows
        return {name: specs[name] for name, run in runs.items() if run.state == "running" and name in specs}

    @cached_property
    def running_shadows(self) -> dict[str, list[str]]:
        """By agent."""
        runs, armed = self.control.shadows, self.armed_shadows
        return {agent: [name for name in armed if runs[name].agent == agent] for agent in self.config.agents}


class Worker(Struct, frozen=True):
    """What a process says about itself."""

    name: str
    role: str
    at: float
    revision: int
    orders: tuple[str, ...]
    """Those in force there that `revision` does not include."""
    config: str
    config_error: str | None
    gauges: dict[str, int]
    left: bool = False


class Reach(NamedTuple):
    """How far an order got."""

    stores: list[str]
    problems: list[str]
    """Why the other stores don't hold it."""
    confirmed: list[str]
    lapsed: list[str]
    """Workers that did not answer. Their lease has run out, so they serve no candidate."""


class _Applied(NamedTuple):
    config: Config
    stored: Control
    orders: list[Order]
    control: Control


class Controller:
    """For one process on its own. `fleet.controller` adds what several need."""

    snapshot: Snapshot
    file: ConfigFile
    reload_error: str | None = None
    """Why the file on disk is not the config in force."""
    misfit: str | None = None
    """Why the config in force can't serve what other workers have decided."""

    def __init__(self, database: Database, role: str) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.role = role
        self.wants_reload = asyncio.Event()
        self.gauges: Callable[[], dict[str, int]] = dict
        self.on_order: list[Callable[[AuditEntry], None]] = []
        """Told of each order that is given here and changes something."""
        self.database = database
        self._stored = Control()
        self._pending: dict[str, Order] = {}
        self._own: set[str] = set()
        self._applied: _Applied | None = None
        self._lock = asyncio.Lock()

    async def open(self, file: ConfigFile) -> None:
        """A process that serves no traffic uses its config without making the stored state fit it."""
        if self.role != "analysis":
            return await self.adopt(file)
        self.file = file
        self._publish()
        return await self.sync()

    async def close(self) -> None:
        await self._store_pending_alone()

    @property
    def holds_lease(self) -> bool:
        """Whether the snapshot is fresh enough to let a candidate take a turn or make a write."""
        return True

    async def regain_lease(self) -> bool:
        return True

    def may_serve(self, agent: str, version: str) -> bool:
        snapshot = self.snapshot
        return version == snapshot.baselines[agent] or (
            version not in snapshot.control.agents[agent].barred and self.holds_lease
        )

    def workers(self) -> list[Worker]:
        return [self._report()]

    def is_up_to_date(self, worker: Worker) -> bool:
        return worker.revision >= self._stored.revision and (
            worker.revision > self._stored.revision or self._pending.keys() <= set(worker.orders)
        )

    def store_problems(self) -> dict[str, str | None]:
        return {}

    async def adopt(self, file: ConfigFile, entry: AuditEntry | None = None) -> None:
        """Put a config in force, or raise ConfigError and keep the one before."""

        def change(control: Control) -> tuple[Control, AuditEntry | None]:
            now = time.time()
            file.refuse(adoption.problems(file.config, control, now))
            return adoption.adopt(file.config, control, now), entry

        async with self._lock:
            if hasattr(self, "file"):
                await self._store_pending()
            await self._store(change)
            self.file = file
            self._publish()

    async def change(self, move: Move, entry: AuditEntry) -> None:
        """Store a change, then put it in force."""
        await self._change(lambda control: (move(self.file.config, control), entry))
        _log(logging.INFO, entry)

    async def ask_all_to_reload(self) -> None:
        """Has the other workers read their config files again."""

    def order(self, move: "partial[Control]", entry: AuditEntry) -> Order:
        """Put a move that makes things safer in force here, before anything else runs. Then `spread` it."""
        order = Order.of(move, entry)
        changes_something = move(self.file.config, self.snapshot.control) != self.snapshot.control
        self._pending[order.id] = order
        self._own.add(order.id)
        self._publish()
        _log(logging.WARNING, entry)
        for listener in self.on_order if changes_something else ():
            listener(entry)
        return order

    async def spread(self, order: Order) -> Reach:
        try:
            await self._store_pending_alone()
        except StoreUnavailable as error:
            return Reach([], [str(error)], [self.name], [])
        return Reach(["database"], [], [self.name], [])

    async def sync(self) -> None:
        """Store what is only in memory, and take up what another process has stored."""
        await self._store_pending_alone()
        with suppress(StoreUnavailable):
            self._take(await self.database.run(read_control, self._stored.revision))

    async def _change(self, change: Change) -> None:
        async with self._lock:
            await self._store_pending()
            await self._store(change)
            self._publish()

    def _report(self) -> Worker:
        return Worker(
            self.name,
            self.role,
            time.time(),
            self._stored.revision,
            tuple(self._pending),
            self.file.digest,
            self.misfit or self.reload_error,
            self.gauges(),
        )

    def _take(self, control: Control | None, orders: tuple[Order, ...] = ()) -> None:
        newer = control is not None and control.revision > self._stored.revision
        if control and newer:
            self._stored = control
        new = {o.id: o for o in orders if o.id not in self._pending and o.id not in self._stored.orders}
        self._pending |= new
        if (newer or new) and hasattr(self, "file"):
            self._publish()

    async def _store_pending_alone(self) -> None:
        if self._pending:
            async with self._lock:
                await self._store_pending()

    async def _store_pending(self) -> None:
        for order in sorted(self._pending.values(), key=_AGE):
            await self._store(partial(self._with_order, order))
            self._publish()

    def _with_order(self, order: Order, control: Control) -> tuple[Control, AuditEntry | None]:
        if order.id in control.orders:
            return control, None
        try:
            return order.apply(self.file.config, control), order.entry
        except (UserError, KeyError) as error:
            if order.id not in self._own:
                return control, None  # it may be this worker's config that is behind
            log.error("a change that was in force no longer applies: %s", error)
            return order.noted_in(control), order.entry

    async def _store(self, change: Change) -> None:
        stored = await self.database.run(change_control, self._stored, change, within=_STORE_SECONDS)
        self._stored = max(stored, self._stored, key=lambda control: control.revision)

    def _publish(self) -> None:
        control = self._stored
        self._pending = {id_: order for id_, order in self._pending.items() if id_ not in control.orders}
        self._own &= self._pending.keys()
        config, orders, done = self.file.config, sorted(self._pending.values(), key=_AGE), 0
        # While SQL is down they pile up, and each must not take longer than the one before.
        last = self._applied
        if (
            last
            and last.config is config
            and last.stored is control
            and orders[: len(last.orders)] == last.orders
        ):
            control, done = last.control, len(last.orders)
        for order in orders[done:]:
            with suppress(UserError, KeyError):
                control = order.apply(config, control)
        self._applied = _Applied(config, self._stored, orders, control)
        self.snapshot = self._snapshot_of(control)

    def _snapshot_of(self, control: Control) -> Snapshot:
        return Snapshot(self.file.config, control)
