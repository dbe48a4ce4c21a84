"""Faults in a document, each tied to a key and worded with its fix."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from shadowlane.core.config.base import HotModel, fields_of

Key = tuple[str | int, ...]
Problems = Iterator[tuple[Key, str]]

_WORDING = {
    "missing": "is required; add it",
    "string_type": "must be text; put it in quotes",
    "invalid_key": "a key must be text; put it in quotes",
    "model_type": "must hold keys and values",
    "dataclass_type": "must hold keys and values",
    "dict_type": "must hold keys and values",
    "tuple_type": "must be a list",
    "list_type": "must be a list",
}


def key_text(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def no_such(what: str, name: object, known: Iterable[str]) -> str:
    names = list(known)
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"there is no {what} `{name}`; did you mean `{close[0]}`?"
    return f"there is no {what} `{name}`; " + (
        f"use one of {', '.join(names)}" if names else "none is declared"
    )


def under(prefix: Key, problems: Problems) -> Problems:
    return ((prefix + key, message) for key, message in problems)


def _model_in(annotation: Any) -> type | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel | HotModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _keys_at(model: type, key: Key) -> list[str]:
    """The keys allowed in the mapping that `key` leads to."""
    named_entry = False
    for part in key:
        fields = {field.alias or name: field for name, field in fields_of(model).items()}
        if named_entry or part not in fields:
            named_entry = False
            continue
        annotation = fields[str(part)].annotation
        named_entry = getattr(annotation, "__origin__", None) is dict
        model = _model_in(annotation) or model
    return [field.alias or name for name, field in fields_of(model).items()]


def validation_problems(error: ValidationError, model: type[BaseModel]) -> Problems:
    details = error.errors(include_url=False)
    for detail in details:
        key = tuple(part for part in detail["loc"] if part != "[key]")
        if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            yield key, no_such("key", key[-1], _keys_at(model, key[:-1]))
        elif detail["type"] == "too_short":
            # An entry that failed is also missed in the count, which would only confuse.
            if not any(other["loc"][: len(key)] == key and other is not detail for other in details):
                yield key, f"needs at least {detail['ctx']['min_length']}; add more"
        else:
            message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
            yield key, _WORDING.get(detail["type"], message)
