"""Lays a shadow's own writes over what it reads afterwards, as the config declares."""

import json
from collections.abc import Iterator

from shadowlane.core import documents, expressions
from shadowlane.core.config.tools import Overlay, ToolServer
from shadowlane.core.documents import Json
from shadowlane.core.tools.calls import UNDECLARED, Entry, ToolCall, same_value
from shadowlane.core.tools.spelling import whole_numbers
from shadowlane.simulator.results import Format, Unsimulable


def render(template: Json, variables: dict[str, Json]) -> Json:
    """With sorted keys, since CEL returns a map's in a different order each time."""
    value = expressions.render(template, variables)
    try:
        return whole_numbers(json.loads(json.dumps(value, sort_keys=True, allow_nan=False)))
    except (TypeError, ValueError):
        raise Unsimulable("an expression gave a value that JSON can't hold; wrap it in string()") from None


class Overlays:
    """For one read."""

    def __init__(self, read: ToolCall, server: ToolServer, format: Format) -> None:
        self._read = read
        self._server = server
        self._format = format

    def of(self, write: Entry) -> list[Overlay]:
        """Those by which `write` changes this read."""
        return [overlay for overlay in self._declared(write) if self._picks(overlay, write)]

    def may_be_changed_by(self, write: Entry) -> bool:
        """By a declared overlay or, where there is none for this read, by naming the same thing."""
        if self._declared(write):
            return bool(self.of(write))
        asked = set(_scalars(self._read.arguments))
        return not asked or not asked.isdisjoint(_scalars(write.call.arguments))

    def applied(self, document: Json, writes: list[Entry]) -> Json:
        for write in writes:
            for overlay in self.of(write):
                changes = render(overlay.set, self._variables(write, document))
                if isinstance(overlay.set, dict) and not isinstance(document, dict):
                    raise Unsimulable("an overlay sets fields, and the read's result is not a JSON object")
                document = documents.merged(document, changes) if isinstance(overlay.set, dict) else changes
        return document

    def _declared(self, write: Entry) -> list[Overlay]:
        if write.call.server != self._read.server:
            return []
        overlays = self._server.tools.get(write.call.tool, UNDECLARED).overlay
        return [overlay for overlay in overlays if overlay.read == self._read.tool]

    def _picks(self, overlay: Overlay, write: Entry) -> bool:
        asked = self._read.arguments
        if overlay.where is None:
            wanted = {name: value for name, value in write.call.arguments.items() if name in asked}
            if asked and not wanted:  # or a refund of one order would show on them all
                raise Unsimulable(
                    f"it shares no argument with `{write.call.tool}`, so that overlay needs `where`"
                )
        else:
            wanted = render(overlay.where, self._variables(write, None))
        return all(name in asked and same_value(asked[name], value) for name, value in wanted.items())

    def _variables(self, write: Entry, current: Json) -> dict[str, Json]:
        result = write.result and self._format.read(write.result)
        return {"args": write.call.arguments, "result": result, "current": current}


def _scalars(document: Json) -> Iterator[str]:
    """The outermost first, since ids are usually there."""
    pending = [document]
    for value in pending:
        if isinstance(value, (dict, list)):
            pending += value.values() if isinstance(value, dict) else value
        elif not (value is None or isinstance(value, bool) or value == ""):
            yield str(value)
