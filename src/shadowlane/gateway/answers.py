"""Reads an agent's answer as it passes, by its profile's rules: how it ended, its usage, the ids it minted."""

from typing import NamedTuple

from shadowlane.core import documents
from shadowlane.core.config.answer_rules import AnswerRules
from shadowlane.core.config.conditions import any_holds
from shadowlane.core.http.events import Event, EventReader
from shadowlane.core.http.message import Headers, Request
from shadowlane.core.ids import clean_id
from shadowlane.core.paths import finder
from shadowlane.core.records import Failure
from shadowlane.gateway.client_calls import ClientCall, ClientCalls
from shadowlane.gateway.tally import Tally

_MAX_MINTED = 1000


class Source(NamedTuple):
    """Where an id was found. A live id and a shadow's are twins only if this is the same."""

    place: str
    local: bool = False


class AnswerReader:
    def __init__(
        self, rules: AnswerRules, request: Request, status: int, headers: Headers, keep_content: bool
    ) -> None:
        """With `keep_content`, every event is parsed for text and tool calls; otherwise only the few that matter."""
        self.status = status
        self.size = 0
        self.body = b""
        """Decoded; empty for a stream."""
        self.reached_end = False
        """It held one of the profile's `ends`."""
        self.is_complete = False
        """Its last byte has come."""
        self._reported_error = False
        self.minted: dict[str, Source] = {}
        """In order of appearance."""
        earlier = rules.messages.earlier if rules.messages else None
        self.tally = Tally(rules, earlier is not None and earlier.sent.holds(request.document), keep_content)
        self._rules = rules
        self._keep_content = keep_content
        self._events = EventReader(headers, rules.telltale, keep_content)
        self._calls = ClientCalls(rules.tool_calls) if keep_content and rules.tool_calls else None

    @property
    def text(self) -> str:
        return self.tally.text

    @property
    def client_calls(self) -> dict[object, ClientCall]:
        return self._calls.asked if self._calls else {}

    @property
    def tokens(self) -> int | None:
        read, written = self.tally.totals()
        return None if read is None or written is None else read + written

    @property
    def is_stream(self) -> bool:
        return self._events.is_stream

    @property
    def unreadable(self) -> bool:
        """Its encoding is unknown or it is too large, so nothing is known of what it says."""
        return self._events.unreadable

    @property
    def is_over(self) -> bool:
        """The agent has said all it will. Clients often hang up at this point."""
        return self.is_complete or self.reached_end or self._reported_error

    @property
    def failure(self) -> Failure | None:
        if self.status >= 400:
            return "server_error" if self.status >= 500 else "client_error"
        if self._reported_error:
            return "reported_error"
        awaited = self._events.is_stream and self._rules.ends and not self.unreadable
        return "incomplete" if awaited and not self.reached_end else None

    def feed(self, piece: bytes, last: bool) -> None:
        self.size += len(piece)
        for event in self._events.feed(piece, last):
            document = documents.parse(event.data)
            if self._keep_content and not self._rules.text:
                self.tally.say(event.data.decode("utf-8", "replace"))
            if self._events.is_stream:
                self._read(document, event)
            else:
                self.body = event.data
                # A list is the events of a stream, sent all at once.
                for item in document if isinstance(document, list) else (document,):
                    self._read(item, event)
        self.is_complete = last

    def _read(self, document: documents.Json, event: Event) -> None:
        """An event that is not wanted can only hold content."""
        rules = self._rules
        if event.is_wanted:
            self._note_ending(document, event)
        if document is None:
            return
        self.tally.read(document, event.is_wanted)
        if event.is_wanted:
            for path in rules.minted:
                if found := finder(path)(document):
                    self._mint(found, Source(path))
        if self._keep_content and (not self._events.is_stream or rules.content_telltale.any_in(event.data)):
            for path in rules.local_ids:
                if found := finder(path)(document):
                    self._mint(found, Source(path, local=True))
            for call in self._calls.read(document) if self._calls else ():
                self._mint([call.id], Source(f"call {call.name}", local=True))

    def _note_ending(self, document: documents.Json, event: Event) -> None:
        rules, name, data = self._rules, event.name, event.data
        if any_holds(rules.ends, document, name, data):
            self.reached_end = True
        elif self.reached_end and any_holds(rules.reopens, document, name, data):
            self.reached_end = False
        if any_holds(rules.errors, document, name, data):
            self._reported_error = True

    def _mint(self, values: list[documents.Json], source: Source) -> None:
        for found in map(clean_id, values):
            if found and len(self.minted) < _MAX_MINTED:
                self.minted.setdefault(found, source)
