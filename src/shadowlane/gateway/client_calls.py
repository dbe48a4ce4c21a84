"""Puts together the tool calls that an answer asks its client to run."""

from dataclasses import dataclass

from msgspec import Struct

from shadowlane.core import documents
from shadowlane.core.config.answer_rules import ClientToolCalls
from shadowlane.core.documents import first
from shadowlane.core.ids import clean_id
from shadowlane.core.paths import finder


@dataclass(slots=True)
class ClientCall:
    name: str = ""
    arguments: documents.Json = ""
    """JSON text, or the value itself."""
    id: str | None = None


class ClientCalls(Struct, gc=False):
    _rules: ClientToolCalls
    _calls: dict[object, ClientCall] = {}
    _answered: set[str] = set()
    _last_key: object = None

    @property
    def asked(self) -> dict[object, ClientCall]:
        """Pieces that never get a name belong to something else, such as a tool that the provider runs."""
        return self._calls and {
            key: call for key, call in self._calls.items() if call.name and call.id not in self._answered
        }

    def read(self, document: documents.Json) -> list[ClientCall]:
        """The named calls that `document` added to."""
        if answered := self._rules.answered:
            self._answered.update(filter(None, map(clean_id, finder(*answered)(document))))
        calls = []
        for piece in finder(*self._rules.at)(document):
            calls.append(self._join(piece))
        return calls and [call for call in calls if call.name]

    def _join(self, piece: documents.Json) -> ClientCall:
        rules = self._rules
        key, name = clean_id(first(piece, *rules.key)), first(piece, *rules.name)
        if key or name:
            self._last_key = key or len(self._calls)
        call = self._calls.setdefault(self._last_key, ClientCall())
        call.name = call.name or str(name or "")
        call.id = call.id or clean_id(first(piece, *rules.id))
        arguments = first(piece, *rules.arguments)
        if isinstance(arguments, str) and isinstance(call.arguments, str):
            call.arguments += arguments
        elif arguments is not None:
            call.arguments = arguments
        return call
