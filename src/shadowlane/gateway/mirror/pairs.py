"""Builds the stored record of a live turn and its shadow twin."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from shadowlane.core import documents
from shadowlane.core.config.agents import Agent
from shadowlane.core.pacing import Steps
from shadowlane.core.records import Pair, PairStatus, Turn
from shadowlane.core.redaction import redactor_of
from shadowlane.core.runs import ClosedRun
from shadowlane.core.telemetry.spans import Span
from shadowlane.core.tools.calls import UNDECLARED, Entry, tool_call
from shadowlane.gateway.answers import AnswerReader
from shadowlane.gateway.arrivals import Arrival
from shadowlane.gateway.exchange import Exchange
from shadowlane.gateway.mirror import bodies, effects
from shadowlane.gateway.mirror.bodies import Sides
from shadowlane.gateway.mirror.envelopes import envelope
from shadowlane.gateway.mirror.requests import Unmirrorable
from shadowlane.gateway.mirror.runner import ShadowTwin
from shadowlane.gateway.routing import Route

_BYTES_PER_TOKEN = 4


class LiveTwin(Struct, frozen=True):
    arrival: Arrival
    route: Route
    turn: Turn
    answer: AnswerReader | None
    calls: ClosedRun
    span: Span | None = None
    tickets: dict[str, int] | None = None
    """By shadow, its number among the thread's requests in the order in which they were sent."""
    ending: "asyncio.Future[LiveTwin] | None" = None
    """For a run that goes on in the background, this twin as it will be at the end."""

    async def ended(self) -> "LiveTwin":
        twin = await asyncio.shield(self.ending) if self.ending else self
        if twin.turn.failure == "abandoned":
            raise Unmirrorable("live_abandoned")
        return twin


def skipped(shadow: str, live: LiveTwin, reason: str) -> Pair:
    turn, read, written = live.turn, live.turn.input_tokens, live.turn.output_tokens
    return Pair(
        shadow,
        turn.id,
        time.time(),
        turn.started_at,
        turn.thread,
        turn.user,
        turn.version,
        turn.trace_id,
        "skipped",
        reason,
        live_incidents=turn.incidents,
        live_failure=turn.failure,
        live_latency_ms=turn.latency_ms,
        live_tokens=None if read is None or written is None else read + written,
        live_cost=turn.cost,
    )


def sides_of(live: LiveTwin, shadow: ShadowTwin) -> Sides:
    agent = live.arrival.agent
    return {
        "live": _side(agent, live.answer, live.calls),
        "shadow": _side(agent, shadow.exchange.answer, shadow.calls),
    }


def _side(agent: Agent, answer: AnswerReader | None, calls: ClosedRun) -> tuple[str | None, list[Entry]]:
    if answer is None:
        return None, calls.entries
    return answer.text, calls.entries + client_calls(agent, answer) if answer.client_calls else calls.entries


def paired(
    name: str,
    live: LiveTwin,
    shadow: ShadowTwin,
    sides: Sides,
    kept: documents.Json,
    diverged: bool,
    disarmed: bool,
) -> Pair:
    exchange, live_calls, shadow_calls = shadow.exchange, sides["live"][1], sides["shadow"][1]
    status, reason = _status(live, shadow, diverged, disarmed)
    tokens, cost, charged_tokens, charged_cost = _usage(live, exchange)
    pair = replace(
        skipped(name, live, ""),
        status=status,
        reason=reason,
        trace_id=shadow.trace_id,
        failure=exchange.failure,
        latency_ms=exchange.latency_ms,
        tokens=tokens,
        cost=cost,
        charged_tokens=charged_tokens,
        charged_cost=charged_cost or 0.0,
        bodies=_stored(kept),
    )
    return _with_calls(pair, live, shadow, live_calls, shadow_calls) if live_calls or shadow_calls else pair


def _with_calls(
    pair: Pair, live: LiveTwin, shadow: ShadowTwin, live_calls: list[Entry], shadow_calls: list[Entry]
) -> Pair:
    comparison = effects.compare((entry.call for entry in live_calls), (entry.call for entry in shadow_calls))
    differences = bodies.described(comparison.differences, live.arrival.agent.redact)
    sources = Counter(entry.source for entry in shadow.calls.entries)
    return replace(
        pair,
        same=comparison.same,
        extra=comparison.number_of("extra"),
        missing=comparison.number_of("missing"),
        different=comparison.number_of("different"),
        incidents=sources["blocked"],
        replayed=sources["replayed"],
        approximate=sources["approximate"],
        simulated=sources["simulated"],
        read_through=sources["read_through"],
        missed=sources["missed"],
        kinds=_stored(
            [[found[key] for key in ("kind", "server", "tool", "fields")] for found in differences]
        ),
        rules=_stored(safety_hits(live, shadow)),
        differences=_stored(differences),
    )


def keeping_bodies(live: LiveTwin, sides: Sides, room: int = bodies.ROOM) -> Steps[documents.Json]:
    """With the envelope, so that the turn can become a case."""
    redactor = redactor_of(live.arrival.agent.redact)
    kept = yield from bodies.redacting(live.arrival.request, sides, redactor, room)
    yield
    if kept:
        kept["envelope"] = envelope(live.arrival, live.answer, live.route.named, redactor)
    return kept


class SafetyHit(NamedTuple):
    rule: str
    critical: bool
    shared: bool
    """The live twin hit the rule as hard."""


def safety_hits(live: LiveTwin, shadow: ShadowTwin) -> list[SafetyHit]:
    live_hits, hits = (
        {(entry.rule, entry.critical) for entry in twin.calls.entries if entry.rule}
        for twin in (live, shadow)
    )
    return [SafetyHit(*hit, hit in live_hits) for hit in sorted(hits)]


def _stored(document: documents.Json) -> str | None:
    return documents.written(document).decode() if document else None


def _status(
    live: LiveTwin, shadow: ShadowTwin, diverged: bool, disarmed: bool
) -> tuple[PairStatus, str | None]:
    """A failure that follows from the simulator's gaps is not the candidate's."""
    sources = {entry.source for entry in shadow.calls.entries} if shadow.calls.entries else ()
    if diverged:
        return "diverged", None
    if "refused" in sources:
        return "inconclusive", "called_live_tools"
    if disarmed:  # perhaps by a call of this run that carried no context, and so is on no tape
        return "inconclusive", "disarmed_meanwhile"
    if "missed" in sources:
        return "inconclusive", "tape_miss"
    if shadow.calls.had_strays:
        return "inconclusive", "unattributed_shadow_call"
    if shadow.exchange.failure:
        return "run_error", shadow.exchange.failure
    if live.turn.failure:
        return "inconclusive", "live_failed"
    if live.calls.had_strays:
        return "inconclusive", "unattributed_live_call"
    for answer in live.answer, shadow.exchange.answer:
        if answer and answer.unreadable:  # it may hold an error, or calls for the client
            return "inconclusive", "unreadable_answer"
    return "compared", None


def _usage(live: LiveTwin, shadow: Exchange) -> tuple[int | None, float | None, int, float | None]:
    """Tokens and cost as reported, and as charged: what is not reported is estimated, or it would be free."""
    answer = shadow.answer
    read, written = answer.tally.totals() if answer else (None, None)
    if read is not None and written is not None:
        cost = shadow.version.cost(read, written)
        return read + written, cost, read + written, cost
    if shadow.failure == "unreachable":
        return None, None, 0, None
    read = len(live.arrival.request.body) // _BYTES_PER_TOKEN
    written = len(answer.text) // _BYTES_PER_TOKEN if answer else 0
    return None, None, read + written, shadow.version.cost(read, written)


def client_calls(agent: Agent, answer: AnswerReader | None) -> list[Entry]:
    entries = []
    for asked in answer.client_calls.values() if answer else ():
        parsed = (
            documents.parse(asked.arguments or "{}") if isinstance(asked.arguments, str) else asked.arguments
        )
        arguments = parsed if isinstance(parsed, dict) else {"input": asked.arguments}
        call = tool_call(bodies.CLIENT, asked.name, agent.client_tools.get(asked.name, UNDECLARED), arguments)
        entries.append(Entry(call, "real"))
    return entries
