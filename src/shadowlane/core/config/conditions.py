"""Tests of a JSON body or a stream event, and the words that give away an event which could pass one."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from shadowlane.core import documents, paths
from shadowlane.core.config.base import HotModel, JsonPath, one_or_many

Paths = Annotated[tuple[JsonPath, ...], BeforeValidator(one_or_many)]
Values = Annotated[tuple[JsonValue, ...], BeforeValidator(one_or_many)]
_NEVER_ESCAPED = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_ID_NAME = re.compile(r"id|.*(_id|Id)")


def _quoted(values: tuple[documents.Json, ...]) -> list[str]:
    plain = all(isinstance(value, str) and _NEVER_ESCAPED.fullmatch(value) for value in values)
    return [f'"{value}"' for value in values] if plain else []


def path_words(path: str) -> list[str]:
    """JSON with a value at `path` holds one of these. Keys that name ids are everywhere, so they come last."""
    steps = paths.steps(path)[::-1]
    keys = [step.keys for step in steps if step.kind == "key"]
    rarest_first = [step.values for step in steps if step.kind == "="]
    rarest_first += sorted(keys, key=lambda names: any(map(_ID_NAME.fullmatch, names)))
    return next(filter(None, map(_quoted, rarest_first)), [""])


class Condition(HotModel):
    """Every key given must hold."""

    event: str | None = None
    """The name of a server-sent event."""
    data: str | None = None
    """The whole data of a server-sent event, like [DONE]."""
    json_: JsonPath | None = Field(None, alias="json")
    """A field that is present, and neither null, false nor empty."""
    one_of: Values | None = None
    """The field has one of these values instead. A text that ends in * stands for all that begin like it."""
    none_of: Values | None = None

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if self.json_ is None and (self.one_of or self.none_of or not (self.event or self.data)):
            raise ValueError("give event, data or json; one_of and none_of go with json")
        if self.one_of is not None and self.none_of is not None:
            raise ValueError("give one_of or none_of, not both")
        if () in (self.one_of, self.none_of):
            raise ValueError("one_of and none_of need at least one value")
        return self

    @cached_property
    def _beginnings(self) -> tuple[str, ...]:
        listed = self.one_of or self.none_of or ()
        return tuple(item[:-1] for item in listed if isinstance(item, str) and item.endswith("*"))

    def telltale_words(self) -> list[str]:
        if self.event or self.data:
            return [self.event or (self.data or "").partition("\n")[0]]
        return _quoted(self.one_of or ()) or path_words(self.json_ or "")

    def holds(self, document: documents.Json, event: str | None = None, data: bytes = b"") -> bool:
        if (self.event and event != self.event) or (self.data and data != self.data.encode()):
            return False
        if self.json_ is None:
            return True
        for value in paths.finder(self.json_)(document):
            if listed := self.one_of or self.none_of:
                is_listed = value in listed or (isinstance(value, str) and value.startswith(self._beginnings))
                value = is_listed if self.one_of else not is_listed
            if value:
                return True
        return False


Conditions = Annotated[tuple[Condition, ...], BeforeValidator(one_or_many)]


def any_holds(
    conditions: tuple[Condition, ...], document: documents.Json, event: str | None = None, data: bytes = b""
) -> bool:
    for condition in conditions:  # noqa: SIM110 (a generator costs more than the tests themselves)
        if condition.holds(document, event, data):
            return True
    return False
