"""One request to one version of an agent, live or shadow: what is sent, and how it went."""

import time
from collections.abc import Awaitable

from shadowlane.core import documents
from shadowlane.core.config.agents import Agent, Version
from shadowlane.core.config.answer_rules import AnswerRules
from shadowlane.core.http.connection import Unreachable, UpstreamError
from shadowlane.core.http.message import Headers, Request
from shadowlane.core.records import Failure
from shadowlane.gateway.answers import AnswerReader

_READ_AT_ONCE_BYTES = 2048


def with_overrides(request: Request, version: Version, headers: dict[str, str], is_turn: bool) -> Request:
    if is_turn and version.body and isinstance(request.document, dict):
        request = request.with_document(documents.merged(request.document, version.body))
    return request.with_headers(headers) if headers else request


class Exchange:
    """A tap on the answer that times and reads it."""

    request: Request
    rules: AnswerRules

    def __init__(self, agent: Agent, version: Version, keep_content: bool) -> None:
        self.agent = agent
        self.version = version
        self.keep_content = keep_content
        self.answer: AnswerReader | None = None
        self.failure: Failure | None = None
        self.latency_ms = 0.0
        self._began = time.perf_counter()
        self._unread = b""
        self._has_all = False

    @property
    def cost(self) -> float | None:
        return self.version.cost(*self.answer.tally.totals()) if self.answer else None

    def begin(self, request: Request, rules: AnswerRules) -> None:
        """`request` is what goes to the version, overrides and all."""
        self.request, self.rules = request, rules

    def head(self, status: int, headers: Headers) -> Awaitable[None] | None:
        self.answer = AnswerReader(self.rules, self.request, status, headers, self.keep_content)
        return None

    def piece(self, data: bytes, last: bool) -> Awaitable[None] | None:
        """Only an answer that may mint ids is read piece by piece. In bulk it costs less."""
        if self.answer is None:
            return None
        self._unread += data
        self._has_all = last
        if self.rules.minted or (len(self._unread) > _READ_AT_ONCE_BYTES and not last):
            self._read(self.answer)
        return None

    def _read(self, answer: AnswerReader) -> None:
        """What fails to be read is not tried again."""
        unread, has_all = self._unread, self._has_all
        self._unread, self._has_all = b"", False
        answer.feed(unread, has_all)

    def end(self, error: BaseException | None = None) -> None:
        self.latency_ms = self._elapsed_ms()
        if self.answer and (self._unread or self._has_all):
            self._read(self.answer)
        if self.answer and (error is None or self.answer.is_over or self.answer.status >= 400):
            self.failure = self.answer.failure
        elif isinstance(error, UpstreamError):
            self.failure = "unreachable" if isinstance(error, Unreachable) else "broken"
        else:
            self.failure = "timeout" if isinstance(error, TimeoutError) else "abandoned"

    def end_later(self, outcome: AnswerReader | Failure) -> None:
        """For a background run: the answer that told how it ended, or why there is none."""
        self.latency_ms = self._elapsed_ms()
        if isinstance(outcome, str):
            self.failure = outcome
        else:
            outcome.minted = (self.answer.minted if self.answer else {}) | outcome.minted
            self.answer, self.failure = outcome, outcome.failure

    def _elapsed_ms(self) -> float:
        return (time.perf_counter() - self._began) * 1000
