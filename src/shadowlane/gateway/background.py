"""Follows runs that go on after their request has been answered, so that a turn is measured to its real end."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote, urljoin

from shadowlane.core import documents
from shadowlane.core.config.profile import PLACEHOLDER, Poll, RequestRule
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.message import Headers, Origin, Request, origin
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.ids import clean_id
from shadowlane.gateway.answers import AnswerReader
from shadowlane.gateway.arrivals import Arrival
from shadowlane.gateway.exchange import Exchange

MAX_FOLLOWED_RUNS = 10_000
MAX_FOLLOWED_BYTES = 128 * 2**20
MAX_FOLLOWED_SECONDS = 3600
_PAUSE_SECONDS = (0.05, 15.0)  # between polls, at least and at most
CLIENT_SILENCE_SECONDS = 60
_NOT_FOR_A_POLL = re.compile(
    r"content-(length|encoding|digest|md5)|(x-)?idempotency-key|x-.*method(-override)?", re.I
)


class BackgroundRun:
    def __init__(self, exchange: Exchange, poll: Poll, ids: dict[str, str]) -> None:
        self.exchange = exchange
        self.ids = ids
        self.first_pause = poll.after
        self._poll = _poll_request(poll, exchange.request, ids)
        self._told: AnswerReader | None = None
        self._heard = asyncio.Event()

    @classmethod
    def of(cls, exchange: Exchange, rule: RequestRule) -> "BackgroundRun | None":
        """The run that the exchange's answer left going, if any."""
        poll, answer = rule.poll, exchange.answer
        if poll is None or answer is None or exchange.failure or answer.reached_end:
            return None
        if not (document := documents.parse(answer.body)):
            return None
        ids = {}
        for path in poll.paths:
            if (found := clean_id(documents.first(document, path))) is None:
                return None
            ids[path] = found
        return cls(exchange, poll, ids)

    def tell(self, answer: AnswerReader) -> None:
        """What the client has just been told about this run."""
        if answer.reached_end:
            self._told = answer
        self._heard.set()

    async def outcome(self, upstreams: Upstreams, place: Origin, pause: float) -> AnswerReader | None:
        """The answer that tells how the run ended; None if the agent won't say. Asks only while the client doesn't."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._heard.wait(), pause)
            if self._told:
                return self._told
            if self._heard.is_set():
                self._heard.clear()
            elif answer := await self._ask(upstreams, place):
                if answer.reached_end or (answer.status < 300 and not self.exchange.rules.ends):
                    return answer
                if answer.failure or answer.status >= 300:
                    return self._told
            pause = min(max(1.25 * pause, _PAUSE_SECONDS[0]), _PAUSE_SECONDS[1])

    async def outcome_from_client(self) -> AnswerReader | None:
        """For when the agent refuses our polls: the turn's credentials may have expired, or be good only once."""
        with suppress(TimeoutError):
            while not self._told:
                await asyncio.wait_for(self._heard.wait(), CLIENT_SILENCE_SECONDS)
                self._heard.clear()
        return self._told

    async def _ask(self, upstreams: Upstreams, place: Origin) -> AnswerReader | None:
        """None after a fault that may pass. A poll only reads, so it is safe to repeat."""
        try:
            status, headers, body = await upstreams.fetch(place, self._poll)
        except UpstreamError:
            return None
        if status >= 500 or status in (408, 429):
            return None
        asked = self.exchange
        answer = AnswerReader(asked.rules, asked.request, status, headers, asked.keep_content)
        answer.feed(body, True)
        return answer


def _poll_request(poll: Poll, sent: Request, ids: dict[str, str]) -> Request:
    """With the turn's headers and query, since the agent lets only the run's owner ask."""
    link = PLACEHOLDER.sub(lambda name: quote(ids[name[1]], safe=""), poll.url)
    target = urljoin(sent.path.rstrip("/"), link) if link else sent.path
    if sent.query:
        target += ("&" if "?" in target else "?") + sent.query
    headers = Headers([pair for pair in sent.headers.items() if not _NOT_FOR_A_POLL.fullmatch(pair[0])])
    if poll.body is None:
        return Request("GET", target, headers)
    body = documents.map_text(poll.body, lambda text: PLACEHOLDER.sub(lambda name: ids[name[1]], text))
    return Request("POST", target, headers).with_document(body)


class BackgroundRuns:
    """The live runs that this process accepted. When another process gets the client's poll, this one asks too."""

    def __init__(self, upstreams: Upstreams) -> None:
        self._upstreams = upstreams
        self._runs: dict[tuple[str, str], BackgroundRun] = {}
        self._number = self._bytes = 0

    def tell(self, follow_up: Arrival, answer: AnswerReader) -> None:
        for reference in follow_up.references:
            if run := self._runs.get((follow_up.agent_name, reference)):
                run.tell(answer)

    @contextmanager
    def listening(self, turn: Arrival, run: BackgroundRun) -> Iterator[None]:
        keys = [(turn.agent_name, turn.scoped(found)) for found in run.ids.values()]
        self._runs |= dict.fromkeys(keys, run)
        self._number, self._bytes = self._number + 1, self._bytes + len(turn.request.body)
        try:
            yield
        finally:
            self._number, self._bytes = self._number - 1, self._bytes - len(turn.request.body)
            for key in keys:
                if self._runs.get(key) is run:
                    del self._runs[key]

    async def follow(self, turn: Arrival, run: BackgroundRun) -> None:
        """Ends the run's exchange. A run whose end is never learned is `abandoned`, not a success."""
        exchange, limit = run.exchange, turn.agent.timeout
        answer, timed_out = None, False
        try:
            if self._number <= MAX_FOLLOWED_RUNS and self._bytes <= MAX_FOLLOWED_BYTES:
                async with asyncio.timeout(limit or MAX_FOLLOWED_SECONDS):
                    answer = await run.outcome(self._upstreams, origin(exchange.version.url), run.first_pause)
                    if answer is None and exchange.rules.ends:
                        limit = None  # from here on, a run may end in time without our hearing of it
                        answer = await run.outcome_from_client()
        except TimeoutError:
            timed_out = bool(limit)
        finally:
            exchange.end_later(answer or ("timeout" if timed_out else "abandoned"))
