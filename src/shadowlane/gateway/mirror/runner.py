"""Sends one request to a shadow deployment, with the simulator ready for its tool calls."""

from msgspec import Struct

from shadowlane.core import tracecontext
from shadowlane.core.config.root import Config
from shadowlane.core.http.connection import Check, UpstreamError
from shadowlane.core.http.message import Request, origin
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.runs import NO_CALLS, ClosedRun, Run, World
from shadowlane.core.runtime import Runtime
from shadowlane.core.telemetry.spans import Span
from shadowlane.gateway.arrivals import rule_for
from shadowlane.gateway.background import BackgroundRun
from shadowlane.gateway.exchange import Exchange


class ShadowTwin(Struct, frozen=True):
    trace_id: str
    exchange: Exchange
    calls: ClosedRun
    span: Span | None = None


async def run_shadow(
    runtime: Runtime,
    config: Config,
    name: str,
    request: Request,
    turn: str,
    world: World | None,
    live_span: Span | None = None,
    last_check: Check | None = None,
) -> ShadowTwin:
    """An agent without tool servers needs no `world`."""
    shadow = config.shadows[name]
    agent = config.agents[shadow.agent]
    version = agent.versions[shadow.version]
    assert version.shadow_url
    request = request.copy()
    trace_id, token = tracecontext.begin_shadow(request.headers)
    if span := live_span and Span.begin(trace_id, None, live_span.flags):
        span.pass_on(request.headers)
    opened, calls = None, NO_CALLS
    if agent.tool_servers:
        run = Run(token, trace_id, "shadow", shadow.agent, shadow.version, turn, shadow=name, world=world)
        opened = await runtime.runs.open(run, agent)
    exchange = Exchange(agent, version, keep_content=True)
    try:
        await converse(
            runtime.shadow_upstreams, version.shadow_url, request, exchange, shadow.deadline, last_check
        )
    finally:
        if opened:
            calls = await runtime.runs.close(opened)
    return ShadowTwin(trace_id, exchange, calls, span)


async def converse(
    upstreams: Upstreams,
    url: str,
    request: Request,
    exchange: Exchange,
    deadline: float,
    last_check: Check | None = None,
) -> None:
    """Sends a request that no client waits for. How it went is left in `exchange`."""
    rule, answer_rules = rule_for(exchange.agent.profile, request)
    exchange.begin(request, answer_rules)
    background = None
    try:
        with upstreams.deadlines.after(deadline):
            connection = await upstreams.connect(origin(url))
            await connection.carry(request, exchange, last_check)
            exchange.end()
            if rule.poll and (background := BackgroundRun.of(exchange, rule)):
                exchange.end_later(await background.outcome(upstreams, origin(url), pause=0) or "incomplete")
    except (UpstreamError, TimeoutError) as error:
        if background:
            exchange.end_later("timeout")
        else:
            exchange.end(error)
