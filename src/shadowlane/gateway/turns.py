"""The gateway listener. A request is identified, routed, relayed and, however that ends, recorded."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import nullcontext, suppress

from aiohttp import web

from shadowlane.core import tracecontext
from shadowlane.core.config.agents import Version
from shadowlane.core.config.root import Config
from shadowlane.core.controller import Snapshot
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.listener import read_request
from shadowlane.core.http.message import Headers, origin
from shadowlane.core.http.relay import add_forwarded_headers, relay, upstream_failure
from shadowlane.core.http.reply import Refusal, Reply
from shadowlane.core.ids import clean_id, new_id
from shadowlane.core.records import Turn
from shadowlane.core.runs import ClosedRun, OpenRun, Run
from shadowlane.core.runtime import Runtime
from shadowlane.core.telemetry.spans import Span
from shadowlane.gateway import overrides, transcripts
from shadowlane.gateway.arrivals import Arrival, arrive
from shadowlane.gateway.background import BackgroundRun, BackgroundRuns
from shadowlane.gateway.exchange import Exchange, with_overrides
from shadowlane.gateway.links import relay_with_own_links
from shadowlane.gateway.mirror.pairs import LiveTwin
from shadowlane.gateway.mirror.queue import Mirror
from shadowlane.gateway.routing import Route, Router

TURN_HEADER = "x-shadowlane-turn"
_NO_LIMIT = nullcontext()
_NO_CALLS = ClosedRun([], had_strays=False)


class _RouteOutdated(Exception):
    """A rollback came, or the lease ran out, between routing and sending. So the request is routed again."""


class LiveExchange(Exchange):
    def __init__(
        self,
        config: Config,
        router: Router,
        arrival: Arrival,
        route: Route,
        version: Version,
        started_at: float,
    ) -> None:
        self.id = new_id()
        self.watch = None
        if arrival.kind in ("turn", "follow_up"):  # a follow-up may bring a background run's answer
            self.watch = transcripts.watch(config, arrival.agent_name, route.pin.thread or self.id)
        self.is_kept = bool(route.pin.shadows or self.watch)
        super().__init__(arrival.agent, version, keep_content=self.is_kept)
        self.arrival = arrival
        self.route = route
        self.started_at = started_at
        self.trace_id = ""
        self.span: Span | None = None
        self.run: OpenRun | None = None
        self.status: int | None = None
        self.will_be_resent = False
        self._router = router
        self._aliased = 0

    def head(self, status: int, headers: Headers) -> Awaitable[None] | None:
        self.status = status
        if self.arrival.kind != "passthrough":
            super().head(status, headers)
        # Such as a framework's redirect for a trailing slash. The turn is the request that follows.
        self.will_be_resent = status in (307, 308) and headers.get("location", "").startswith("/")
        if self.arrival.kind == "turn" and not self.will_be_resent:
            headers[TURN_HEADER] = self.id
        if self.arrival.scope and self.arrival.thread and self.route.fresh:
            return self._alias([self.arrival.thread.removeprefix(self.arrival.scope)])
        name = self.arrival.rule.minted_header
        minted = name and clean_id(headers.get(name, "").rpartition("/")[2])
        return self._alias([minted]) if minted else None

    def piece(self, data: bytes, last: bool) -> Awaitable[None] | None:
        super().piece(data, last)
        if self.answer and len(self.answer.minted) > self._aliased and self.arrival.kind != "follow_up":
            new, self._aliased = list(self.answer.minted.items())[self._aliased :], len(self.answer.minted)
            return self._alias([minted for minted, found in new if not found.local])
        return None

    async def _alias(self, minted: list[str]) -> None:
        """Before the client sees an id, so that its next request finds the same version."""
        keys = [self.arrival.scoped(found) for found in minted]
        if self.arrival.scope:  # outcomes may leave it out
            keys += [found for found in minted if "/" not in found]
        if self.route.pin.thread:
            await self._router.add_aliases(self.route.pin, keys)

    def twin(self, calls: ClosedRun) -> LiveTwin:
        return LiveTwin(self.arrival, self.route, self.record(calls), self.answer, calls, span=self.span)

    def record(self, calls: ClosedRun) -> Turn:
        pin, answer = self.route.pin, self.answer
        has_thread = self.route.named or bool(self.arrival.user or self.arrival.thread)
        return Turn(
            id=self.id,
            started_at=self.started_at,
            ended_at=time.time(),
            agent=pin.agent,
            thread=pin.thread if has_thread and pin.thread else None,
            thread_started_at=pin.created_at if has_thread else None,
            user=self.arrival.user,
            trace_id=self.trace_id,
            version=pin.version,
            revision=self.version.revision or self.version.fingerprint,
            routing=pin.routing,
            experiment=pin.experiment,
            arm=pin.arm,
            unit=pin.unit,
            status=self.status,
            failure=self.failure,
            latency_ms=self.latency_ms,
            first_byte_ms=self.first_byte_ms,
            input_tokens=answer.input_tokens if answer else None,
            output_tokens=answer.output_tokens if answer else None,
            cost=self.cost,
            tool_calls=len(calls.entries),
            tool_errors=sum([entry.failed and entry.source == "real" for entry in calls.entries]),
            incidents=sum([entry.source == "blocked" for entry in calls.entries]),
        )


class Gateway:
    def __init__(self, runtime: Runtime, mirror: Mirror, override_secret: str) -> None:
        self.router = Router(runtime)
        self._runtime = runtime
        self._mirror = mirror
        self._keeper = transcripts.Keeper(runtime.spool)
        self._override_secret = override_secret
        self._background = BackgroundRuns(runtime.live_upstreams)

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        controller = self._runtime.controller
        request = await read_request(incoming, controller.snapshot.config.limits)
        context = tracecontext.read(request.headers)
        if context.is_shadow:
            raise Refusal(403, "shadow_at_gateway", "A shadow run may not call a live agent.")
        add_forwarded_headers(request, incoming)
        token = request.headers.popall(overrides.HEADER, [None])[0]
        while True:
            leased = controller.holds_lease or await controller.regain_lease()
            snapshot, now = controller.snapshot, time.time()
            arrival = arrive(snapshot.config, incoming.headers.get("host", ""), request)
            override = self._override(snapshot, arrival, token, now) if token is not None else None
            route = await self.router.route(snapshot, arrival, now, override, leased)
            # An ended thread's version may have left the config.
            version = arrival.agent.versions.get(route.pin.version) or Version(
                url="http://gone", revision="unknown"
            )
            with suppress(_RouteOutdated):
                exchange = LiveExchange(snapshot.config, self.router, arrival, route, version, now)
                return await self._serve(exchange, Reply(incoming), context.trace_id)

    def _override(self, snapshot: Snapshot, arrival: Arrival, token: str, now: float) -> str:
        version = overrides.version_in(token, self._override_secret, arrival.agent_name, now)
        if (
            version not in arrival.agent.versions
            or version in snapshot.control.agents[arrival.agent_name].barred
        ):
            raise Refusal(403, "bad_override", f"Version `{version}` is barred or no longer exists.")
        return version

    async def _serve(self, exchange: LiveExchange, reply: Reply, trace_id: str | None) -> web.StreamResponse:
        refusal = None
        self._runtime.spool.note_open_turns(exchange.arrival.kind == "turn")
        try:
            await self._forward(exchange, reply, trace_id)
            exchange.end()
        except (UpstreamError, TimeoutError) as error:
            exchange.end(error)
            refusal = upstream_failure(error, reply, "agent")
        except Refusal as error:
            exchange.end()
            exchange.failure, refusal = "refused", error
        except _RouteOutdated:
            self._runtime.spool.note_open_turns(-(exchange.arrival.kind == "turn"))
            if exchange.run:
                await self._runtime.runs.close(exchange.run)
            raise
        except BaseException as error:  # above all, the client has left
            exchange.end(error)
            self._finish(exchange)
            reply.break_off()
            if isinstance(error, ConnectionError):
                return reply
            raise
        if refusal:
            exchange.status = refusal.status
            if exchange.arrival.kind == "turn":
                refusal.headers[TURN_HEADER] = exchange.id
        self._finish(exchange)
        return refusal.response() if refusal else reply

    async def _forward(self, exchange: LiveExchange, reply: Reply, trace_id: str | None) -> None:
        arrival, pin, runtime = exchange.arrival, exchange.route.pin, self._runtime
        request = with_overrides(
            arrival.request, exchange.version, exchange.version.headers, arrival.kind == "turn"
        )
        exchange.begin(request, arrival.answer_rules)
        if arrival.kind in ("turn", "setup") or (arrival.kind == "follow_up" and arrival.agent.tool_servers):
            exchange.trace_id, token = tracecontext.begin_live(request.headers, trace_id)
            if runtime.spans and arrival.kind == "turn":
                parent = tracecontext.parent_in(reply.incoming.headers) if trace_id else None
                exchange.span = runtime.spans.begin(parent, exchange.trace_id)
                exchange.span.pass_on(request.headers)
            if arrival.agent.tool_servers:
                thread = pin.thread or None
                run = Run(
                    token,
                    exchange.trace_id,
                    "live",
                    pin.agent,
                    pin.version,
                    exchange.id,
                    thread,
                    exchange.is_kept,
                    experiment=pin.experiment,
                    arm=pin.arm,
                )
                exchange.run = await runtime.runs.open(run, arrival.agent, in_clients_trace=bool(trace_id))
        if pin.routing == "ended":
            raise Refusal(
                410, "thread_ended", "This conversation can't continue. Please start a new one.", retry=False
            )
        if not exchange.route.servable:
            raise Refusal(
                503, "degraded", "This conversation can't continue right now. Please try again shortly."
            )
        # So that a crash can't leave a served thread unpinned, or a turn uncounted.
        await runtime.spool.secured()
        async with asyncio.timeout(arrival.agent.timeout) if arrival.agent.timeout else _NO_LIMIT:
            connection = await runtime.live_upstreams.connect(origin(exchange.version.url))
            if not runtime.controller.may_serve(pin.agent, pin.version):
                connection.release()
                raise _RouteOutdated
            if arrival.rule.links:
                await relay_with_own_links(connection, request, reply, arrival.prefix, arrival.rule.links)
            else:
                await relay(connection, request, reply, arrival.prefix, exchange)

    def _finish(self, exchange: LiveExchange) -> None:
        arrival = exchange.arrival
        if arrival.kind == "turn" and exchange.will_be_resent:
            arrival.kind = "follow_up"
            self._runtime.spool.note_open_turns(-1)
        elif arrival.kind == "follow_up" and exchange.answer:
            self._background.tell(arrival, exchange.answer)
        if arrival.rule.poll and (run := BackgroundRun.of(exchange, arrival.rule)):
            self._runtime.tasks.spawn("follow a background run", self._finish_later(exchange, run))
        elif exchange.run or exchange.is_kept:
            self._runtime.tasks.spawn("finish a turn", self._finish_with_calls(exchange))
        elif exchange.arrival.kind == "turn":
            self._record(exchange.record(_NO_CALLS), exchange.span)

    def _record(self, turn: Turn, span: Span | None) -> None:
        self._runtime.spool.put(turn)
        self._runtime.spool.note_open_turns(-1)
        if span and self._runtime.spans:
            self._runtime.spans.end_turn(span, turn)

    async def _finish_with_calls(self, exchange: LiveExchange) -> None:
        await self._mirror.offer(await self._recorded(exchange))

    async def _finish_later(self, exchange: LiveExchange, run: BackgroundRun) -> None:
        """The turn takes its place in the mirror now, or the thread's next turn could get ahead of it."""
        ending: asyncio.Future[LiveTwin] = asyncio.Future()
        try:
            with self._background.listening(exchange.arrival, run):
                await self._mirror.offer(exchange.twin(_NO_CALLS)._replace(ending=ending))
                await self._background.follow(exchange.arrival, run)
        finally:
            ending.set_result(await self._recorded(exchange))

    async def _recorded(self, exchange: LiveExchange) -> LiveTwin:
        twin = exchange.twin(await self._runtime.runs.close(exchange.run) if exchange.run else _NO_CALLS)
        if exchange.arrival.kind == "turn":
            self._record(twin.turn, exchange.span)
        if exchange.watch and exchange.arrival.kind == "turn":
            self._runtime.tasks.spawn("keep a transcript", self._keeper.keep(exchange.watch, twin))
        return twin
