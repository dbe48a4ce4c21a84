"""Wires the parts into a process, and takes them down in an order that loses nothing."""

import asyncio
import gc
import logging
import resource
import signal
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from socket import socket

from shadowlane.console import data_dir, roles
from shadowlane.console.admin.api import Api
from shadowlane.console.admin.context import Admin
from shadowlane.console.analyst import Analyst
from shadowlane.console.metrics.seats import Seat
from shadowlane.console.metrics.service import Metrics
from shadowlane.console.monitor import Monitor
from shadowlane.console.reloading import reload, reload_when_asked
from shadowlane.console.roles import Role
from shadowlane.console.scoring import Scoring
from shadowlane.console.web.app import Console
from shadowlane.core.config.load import ConfigFile
from shadowlane.core.controller import Controller
from shadowlane.core.errors import UserError
from shadowlane.core.http.listener import Handler, Listener, url_of
from shadowlane.core.notices import Notices
from shadowlane.core.runtime import Runtime, open_controller, open_runtime
from shadowlane.core.sql import retention
from shadowlane.core.tasks import Tasks
from shadowlane.gateway.live_tools import LiveTools
from shadowlane.gateway.mirror.queue import Mirror
from shadowlane.gateway.turns import Gateway
from shadowlane.simulator.listener import Simulator

log = logging.getLogger(__name__)
Sockets = dict[str, socket]
_FOLLOW_SECONDS = 2
FIRST_EXPIRY_SECONDS = 60.0
_EXPIRY_SECONDS = 6 * 3600


async def serve(
    file: ConfigFile, role: Role, sockets: Sockets | None = None, seat: Seat | None = None
) -> None:
    """Until SIGTERM or SIGINT. SIGHUP reloads the config."""
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, number)
    with suppress(ValueError, OSError):  # each open stream takes two descriptors
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with running(file, role, sockets, seat) as controller:
        # A turn's objects are freed by counting. A few hundred turns that come at once must not start a collection.
        gc.freeze()
        gc.set_threshold(30_000, 3, 20)
        while await signals.get() == signal.SIGHUP:
            with suppress(UserError):
                await reload(controller, "SIGHUP")
        log.info("stopping; running turns may finish", extra={"event": "stopping"})


@asynccontextmanager
async def running(
    file: ConfigFile, role: Role = "all", sockets: Sockets | None = None, seat: Seat | None = None
) -> AsyncIterator[Controller]:
    """`sockets` and `seat` are what a supervisor has given this worker."""
    async with AsyncExitStack() as stack:
        data_dir.prepare(file.data_dir)
        if role != "analysis" and not file.config.storage.database:
            stack.enter_context(data_dir.claim(file.data_dir))
        listening = stack.enter_context(roles.bound(file.config, role)) if sockets is None else sockets
        controller = await stack.enter_async_context(open_controller(file, role))
        analyst = Analyst(controller.database.url)
        stack.callback(analyst.close)
        notices = Notices(controller)
        stack.push_async_callback(notices.close)
        monitor = Monitor(controller, analyst, notices)
        if listening:
            runtime = await stack.enter_async_context(open_runtime(controller, notices))
            metrics = Metrics(runtime, monitor, seat) if file.config.telemetry.metrics else None
            if metrics:
                stack.push_async_callback(metrics.close)
            await _open_listeners(stack, listening, runtime, analyst, monitor, metrics)
        scoring = Scoring(controller)
        stack.callback(scoring.close)
        chores = Tasks()
        stack.push_async_callback(chores.close)
        chores.every(lambda: 0, "reloading", lambda: reload_when_asked(controller))
        if role in ("all", "analysis"):
            chores.every(
                lambda: controller.file.config.analysis.interval, "checking experiments", monitor.check_all
            )
            chores.every(
                lambda: FIRST_EXPIRY_SECONDS, "dropping expired content", lambda: _expire(controller)
            )
            chores.every(lambda: 0, "scoring", scoring.work)
        if "admin" in listening:
            chores.every(lambda: _FOLLOW_SECONDS, "reading the latest verdicts", monitor.follow)
            data_dir.announce(file.data_dir, {name: url_of(bound) for name, bound in listening.items()})
        yield controller


async def _expire(controller: Controller) -> None:
    await controller.database.run(retention.expire, controller.file.config.retention, time.time())
    await asyncio.sleep(_EXPIRY_SECONDS)


async def _open_listeners(
    stack: AsyncExitStack,
    sockets: Sockets,
    runtime: Runtime,
    analyst: Analyst,
    monitor: Monitor,
    metrics: Metrics | None,
) -> None:
    file = runtime.controller.file
    mirror = Mirror(runtime)
    runtime.controller.gauges = lambda: {
        f"waiting:{name}": mirror.waiting(name) for name in runtime.controller.snapshot.control.shadows
    }
    token = data_dir.admin_token(file.data_dir)
    gateway = Gateway(runtime, mirror, override_secret=token)
    admin = Admin(runtime, gateway.router, analyst, monitor, token)
    tools, listeners, stop_by = LiveTools(runtime), list[Listener](), 0.0

    async def give_notice() -> None:
        nonlocal stop_by
        admin.ready = False
        for listener in listeners:
            listener.give_notice()
        await asyncio.sleep(file.config.limits.shutdown_notice)
        stop_by = time.monotonic() + file.config.limits.shutdown

    async def open_listener(name: str, handler: Handler, grace: float) -> None:
        if name in sockets:
            admin.listeners[name] = url_of(sockets[name])
            listeners.append(listener := Listener(handler, file.config.limits))
            await listener.open(sockets[name])
            stack.push_async_callback(listener.close, grace)

    # They close in reverse: turns finish while their tools still answer, and on-call can still roll back.
    await open_listener("admin", Console(admin, Api(admin, metrics).handle).handle, 2)
    await open_listener("simulator", Simulator(runtime).handle, 0)
    await open_listener("tools", tools.handle, 2)
    stack.push_async_callback(lambda: tools.finish_calls(stop_by))
    stack.push_async_callback(mirror.close)
    stack.push_async_callback(runtime.tasks.close, 5)
    await open_listener("gateway", gateway.handle, file.config.limits.shutdown)
    admin.ready = True
    stack.push_async_callback(give_notice)
    urls = ", ".join(f"{name} {url}" for name, url in reversed(admin.listeners.items()))
    log.info("listening: %s", urls, extra={"event": "listening", "listeners": admin.listeners})
