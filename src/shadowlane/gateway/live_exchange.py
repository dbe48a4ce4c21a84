"""One live request on its way to a version: it notes the ids that the answer mints, and makes the turn's record."""

import logging
import time
from collections.abc import Awaitable

from multidict import istr

from shadowlane.core.config.agents import Version
from shadowlane.core.config.root import Config
from shadowlane.core.http.message import Headers
from shadowlane.core.ids import clean_id, new_id
from shadowlane.core.records import Turn
from shadowlane.core.runs import ClosedRun, OpenRun, Run
from shadowlane.core.telemetry.spans import Span
from shadowlane.gateway import transcripts
from shadowlane.gateway.arrivals import Arrival
from shadowlane.gateway.exchange import Exchange
from shadowlane.gateway.mirror.pairs import LiveTwin
from shadowlane.gateway.routing import Route, Router

log = logging.getLogger(__name__)
TURN_HEADER = istr("x-shadowlane-turn")
# An ended thread's version may have left the config.
_GONE = Version(url="http://gone", revision="unknown")


class LiveExchange(Exchange):
    def __init__(self, config: Config, router: Router, arrival: Arrival, route: Route, now: float) -> None:
        self.id = new_id()
        self.arrival = arrival
        self.route = route
        self.started_at = now
        self.trace_id = ""
        self.watch: transcripts.Watch | None = None
        self.span: Span | None = None
        self.run: OpenRun | None = None
        self.tickets: dict[str, int] | None = None
        self.status: int | None = None
        self.first_byte_ms: float | None = None
        self.will_be_resent = False
        self._aliased = 0
        self._mints = bool(arrival.answer_rules.minted) and arrival.kind != "follow_up"
        self._router = router
        agent, pin = arrival.agent, route.pin
        # A follow-up may bring a background run's answer.
        if arrival.agent_name in config.watched_agents and arrival.kind in ("turn", "follow_up"):
            self.watch = transcripts.watch(config, arrival.agent_name, pin.thread or self.id)
        Exchange.__init__(
            self, agent, agent.versions.get(pin.version, _GONE), bool(pin.shadows or self.watch)
        )

    def head(self, status: int, headers: Headers) -> Awaitable[None] | None:
        self.status, arrival = status, self.arrival
        if arrival.kind != "passthrough":
            Exchange.head(self, status, headers)
        if not (self.keep_content or arrival.rule.poll):  # thousands of open streams would each hold a prompt
            arrival.request.drop_body()
            self.request.drop_body()
        # Such as a framework's redirect for a trailing slash. The turn is the request that follows.
        if status in (307, 308) and headers.get("location", "").startswith("/"):
            self.will_be_resent = True
        elif arrival.kind == "turn":
            headers[TURN_HEADER] = self.id
        if arrival.scope and arrival.thread and self.route.fresh:
            return self._alias([arrival.thread.removeprefix(arrival.scope)])
        name = arrival.rule.minted_header
        minted = name and clean_id(headers.get(name, "").rpartition("/")[2])
        return self._alias([minted]) if minted else None

    def piece(self, data: bytes, last: bool) -> Awaitable[None] | None:
        if (answer := self.answer) is None:
            return None
        if self.first_byte_ms is None and (data or last):
            self.first_byte_ms = self._elapsed_ms()
        Exchange.piece(self, data, last)
        if not self._mints or len(answer.minted) == self._aliased:
            return None
        new, self._aliased = list(answer.minted.items())[self._aliased :], len(answer.minted)
        return self._alias([minted for minted, found in new if not found.local])

    def end(self, error: BaseException | None = None) -> None:
        try:
            Exchange.end(self, error)
        except Exception as fault:  # the turn must be recorded all the same
            log.exception("reading an answer failed")
            Exchange.end(self, error or fault)

    async def _alias(self, minted: list[str]) -> None:
        """Before the client sees an id, so that its next request finds the same version."""
        keys = [self.arrival.scoped(found) for found in minted]
        if self.arrival.scope:  # outcomes may leave it out
            keys += [found for found in minted if "/" not in found]
        if self.route.pin.thread:
            await self._router.add_aliases(self.route.pin, keys)

    def as_run(self, token: str) -> Run:
        pin = self.route.pin
        return Run(
            token,
            self.trace_id,
            "live",
            pin.agent,
            pin.version,
            self.id,
            pin.thread or None,
            self.keep_content,
            experiment=pin.experiment,
            arm=pin.arm,
        )

    def twin(self, calls: ClosedRun) -> LiveTwin:
        return LiveTwin(
            self.arrival, self.route, self.record(calls), self.answer, calls, self.span, self.tickets
        )

    def record(self, calls: ClosedRun) -> Turn:
        pin, user, entries = self.route.pin, self.arrival.user, calls.entries
        has_thread = self.route.named or user or self.arrival.thread
        thread, thread_started_at = (pin.thread or None, pin.created_at) if has_thread else (None, None)
        input_tokens, output_tokens = self.answer.tally.totals() if self.answer else (None, None)
        tool_errors = incidents = 0
        for entry in entries:
            tool_errors += entry.failed and entry.source == "real"
            incidents += entry.source == "blocked"
        # By position, since this many keywords would be passed through a dict.
        return Turn(
            self.id,
            self.started_at,
            time.time(),
            pin.agent,
            thread,
            thread_started_at,
            user,
            self.trace_id,
            pin.version,
            self.version.revision or self.version.fingerprint,
            pin.routing,
            pin.experiment,
            pin.arm,
            pin.unit,
            self.status,
            self.failure,
            self.latency_ms,
            self.first_byte_ms,
            input_tokens,
            output_tokens,
            self.version.cost(input_tokens, output_tokens),
            len(entries),
            tool_errors,
            incidents,
        )
