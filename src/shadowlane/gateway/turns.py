"""The gateway listener. A request is identified, routed, relayed and, however that ends, recorded."""

import asyncio
import time
from functools import partial

from aiohttp import web
from msgspec.structs import replace

from shadowlane.core import tracecontext
from shadowlane.core.controller import Snapshot
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.listener import read_request
from shadowlane.core.http.message import origin
from shadowlane.core.http.relay import add_forwarded_headers, relay, upstream_failure
from shadowlane.core.http.reply import Refusal, Reply
from shadowlane.core.pacing import next_pass, next_pass_regardless
from shadowlane.core.records import Pin, Turn
from shadowlane.core.runs import NO_CALLS, ClosedRun, Run
from shadowlane.core.runtime import Runtime
from shadowlane.core.telemetry.spans import Span
from shadowlane.gateway import overrides, transcripts
from shadowlane.gateway.arrivals import Arrival, arrive
from shadowlane.gateway.background import BackgroundRun, BackgroundRuns
from shadowlane.gateway.exchange import with_overrides
from shadowlane.gateway.links import relay_with_own_links
from shadowlane.gateway.live_exchange import TURN_HEADER, LiveExchange
from shadowlane.gateway.mirror.pairs import LiveTwin
from shadowlane.gateway.mirror.queue import Mirror
from shadowlane.gateway.routing import Route, Router


class _RouteOutdated(Exception):
    """A rollback came, or the lease ran out, between routing and sending."""


def _check_servable(route: Route) -> None:
    if route.pin.routing == "ended":
        raise Refusal(
            410, "thread_ended", "This conversation can't continue. Please start a new one.", retry=False
        )
    if not route.servable:
        raise Refusal(
            503, "degraded", "This conversation can't continue right now. Please try again shortly."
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
        if context is not tracecontext.NONE and context.is_shadow:
            raise Refusal(403, "shadow_at_gateway", "A shadow run may not call a live agent.")
        host = incoming.headers.get("host", "")
        add_forwarded_headers(request, incoming, host)
        token = request.headers.popall(overrides.HEADER, (None,))[0]
        await next_pass()
        while True:
            leased = controller.holds_lease or await controller.regain_lease()
            snapshot, now = controller.snapshot, time.time()
            arrival = arrive(snapshot.config, host, request)
            override = self._override(snapshot, arrival, token, now) if token is not None else None
            await next_pass()
            route = await self.router.route(snapshot, arrival, now, override, leased)
            await next_pass_regardless()  # a turn that has been routed must be recorded
            exchange = LiveExchange(snapshot.config, self.router, arrival, route, now)
            if (response := await self._serve(exchange, Reply(incoming), context.trace_id)) is not None:
                return response
            request.target = arrival.prefix + request.target

    def _override(self, snapshot: Snapshot, arrival: Arrival, token: str, now: float) -> str:
        version = overrides.version_in(token, self._override_secret, arrival.agent_name, now)
        if (
            version not in arrival.agent.versions
            or version in snapshot.control.agents[arrival.agent_name].barred
        ):
            raise Refusal(403, "bad_override", f"Version `{version}` is barred or no longer exists.")
        return version

    async def _serve(
        self, exchange: LiveExchange, reply: Reply, trace_id: str | None
    ) -> web.StreamResponse | None:
        """None if the request must be routed again."""
        arrival, runtime, refusal = exchange.arrival, self._runtime, None
        runtime.spool.note_open_turns(arrival.kind == "turn")
        try:
            if run := self._begin(exchange, reply, trace_id):
                exchange.run = await runtime.runs.open(run, arrival.agent, in_clients_trace=bool(trace_id))
            _check_servable(exchange.route)
            if exchange.route.pin.shadows:
                exchange.tickets = await self._mirror.tickets_for(arrival, exchange.route)
            # So that a crash can't leave a served thread unpinned, or a turn uncounted.
            await runtime.spool.secured()
            if limit := arrival.agent.timeout:
                with runtime.live_upstreams.deadlines.after(limit):
                    await self._send(exchange, reply)
            else:
                await self._send(exchange, reply)
            exchange.end()
            await next_pass_regardless()  # a client that leaves now has abandoned nothing
        except (UpstreamError, TimeoutError) as error:
            exchange.end(error)
            if refusal := upstream_failure(error, reply, "agent"):
                exchange.failure = exchange.failure or "timeout"  # a whole answer was still being held back
        except Refusal as error:
            exchange.end()
            exchange.failure, refusal = "refused", error
        except _RouteOutdated:
            await self._take_back(exchange)
            return None
        except BaseException as error:  # above all, the client has left
            exchange.end(error)
            self._finish(exchange)
            reply.break_off()
            if isinstance(error, ConnectionError):
                return reply
            raise
        if refusal:
            exchange.status = refusal.status
            if arrival.kind == "turn":
                refusal.headers[TURN_HEADER] = exchange.id
        self._finish(exchange)
        return refusal.response() if refusal else reply

    def _begin(self, exchange: LiveExchange, reply: Reply, trace_id: str | None) -> Run | None:
        """Makes the request that the version gets. Returns the run to open, if it may call tools."""
        arrival, version, spans = exchange.arrival, exchange.version, self._runtime.spans
        kind, has_tools = arrival.kind, bool(arrival.agent.tool_servers)
        request = with_overrides(arrival.request, version, version.headers, kind == "turn")
        exchange.begin(request, arrival.answer_rules)
        if kind == "passthrough" or (kind == "follow_up" and not has_tools):
            return None
        exchange.trace_id, token = tracecontext.begin_live(request.headers, trace_id)
        if spans and kind == "turn":
            parent = tracecontext.parent_in(reply.incoming.headers) if trace_id else None
            exchange.span = spans.begin(parent, exchange.trace_id)
            exchange.span.pass_on(request.headers)
        return exchange.as_run(token) if has_tools else None

    async def _take_back(self, exchange: LiveExchange) -> None:
        self._runtime.spool.note_open_turns(-(exchange.arrival.kind == "turn"))
        if exchange.run:
            await self._runtime.runs.close(exchange.run)
        if exchange.tickets:  # as after a redirect, the turn is the request that follows
            exchange.arrival.kind = "follow_up"
            self._mirror.offer(exchange.twin(NO_CALLS))

    async def _send(self, exchange: LiveExchange, reply: Reply) -> None:
        arrival, check = exchange.arrival, partial(self._check_route, exchange.route.pin)
        connection = await self._runtime.live_upstreams.connect(origin(exchange.version.url))
        if links := arrival.rule.links:
            await relay_with_own_links(connection, exchange.request, reply, arrival.prefix, links, check)
        else:
            await relay(connection, exchange.request, reply, arrival.prefix, exchange, check)

    def _check_route(self, pin: Pin) -> None:
        if not self._runtime.controller.may_serve(pin.agent, pin.version):
            raise _RouteOutdated

    def _finish(self, exchange: LiveExchange) -> None:
        arrival = exchange.arrival
        if arrival.kind == "turn" and exchange.will_be_resent:
            arrival.kind = "follow_up"
            self._runtime.spool.note_open_turns(-1)
        elif arrival.kind == "follow_up" and exchange.answer:
            self._background.tell(arrival, exchange.answer)
        if arrival.rule.poll and (run := BackgroundRun.of(exchange, arrival.rule)):
            self._runtime.tasks.spawn("follow a background run", self._finish_later(exchange, run))
        elif exchange.run:
            self._runtime.tasks.spawn("finish a turn", self._finish_with_calls(exchange))
        elif exchange.keep_content:
            self._mirror.offer(self._recorded(exchange, NO_CALLS))
        elif exchange.arrival.kind == "turn":
            self._record(exchange.record(NO_CALLS), exchange.span)

    def _record(self, turn: Turn, span: Span | None) -> None:
        self._runtime.spool.put(turn)
        self._runtime.spool.note_open_turns(-1)
        if span and self._runtime.spans:
            self._runtime.spans.end_turn(span, turn)

    async def _finish_with_calls(self, exchange: LiveExchange) -> None:
        self._mirror.offer(self._recorded(exchange, await self._calls_of(exchange)))

    async def _finish_later(self, exchange: LiveExchange, run: BackgroundRun) -> None:
        """The turn takes its place in the mirror now, or the thread's next turn could get ahead of it."""
        ending: asyncio.Future[LiveTwin] = asyncio.Future()
        try:
            with self._background.listening(exchange.arrival, run):
                self._mirror.offer(replace(exchange.twin(NO_CALLS), ending=ending))
                await self._background.follow(exchange.arrival, run)
        finally:
            ending.set_result(self._recorded(exchange, await self._calls_of(exchange)))

    async def _calls_of(self, exchange: LiveExchange) -> ClosedRun:
        return await self._runtime.runs.close(exchange.run) if exchange.run else NO_CALLS

    def _recorded(self, exchange: LiveExchange, calls: ClosedRun) -> LiveTwin:
        twin = exchange.twin(calls)
        if exchange.arrival.kind == "turn":
            self._record(twin.turn, exchange.span)
        if exchange.watch and exchange.arrival.kind == "turn":
            self._runtime.tasks.spawn("keep a transcript", self._keeper.keep(exchange.watch, twin))
        return twin
