"""Prints configuration.md from the config models."""

import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from shadowlane.core.config import base
from shadowlane.core.config.root import Config

HEAD = """# Configuration

Every key of `shadowlane.yaml`. An unknown key is an error. `make reference` generates this page.

A duration has a unit, like `500ms`, `30s`, `15m`, `24h` or `7d`, and so has a size, like `32MB`. A secret is the value
itself or `{env: NAME}`. A name is up to 64 letters, digits, `.`, `_` and `-`.
"""
MODELS = (BaseModel, base.HotModel)
NAMED = {
    "duration": base.Duration,
    "size": base.Size,
    "secret": base.Secret,
    "URL": base.Url,
    "host:port": base.ListenAddress,
    "name": base.Name,
}
PLAIN = {str: "text", int: "whole number", float: "number", bool: "true or false", Path: "path"}
UNITS = {
    "duration": (("d", 86400), ("h", 3600), ("m", 60), ("s", 1), ("ms", 0.001)),
    "size": (("GB", 2**30), ("MB", 2**20), ("KB", 2**10), ("B", 1)),
}


def kind(annotation, marks, models):
    """In words. Adds the models that it meets to `models`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return kind(arguments[0], [*marks, *arguments[1:]], models)
    for word, named in NAMED.items():
        if get_args(named)[-1] in marks:
            return word
    if origin in (Union, UnionType):
        return " or ".join(kind(one, [], models) for one in arguments if one is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is dict:
        return f"mapping to {kind(arguments[1], [], models)}"
    if origin in (tuple, list):
        return f"list of {kind(arguments[0], [], models)}"
    if isinstance(annotation, type) and issubclass(annotation, MODELS):
        if annotation not in models:
            models.append(annotation)
        return f"[{annotation.__name__}](#{annotation.__name__.lower()})"
    return PLAIN.get(annotation, "any value")


def default(field, word):
    value: Any = field.default
    if field.is_required():
        return "required"
    if value is None or isinstance(value, MODELS) or value in ({}, (), ""):
        return ""
    if word in UNITS and value:
        return next(f"`{value / size:g}{unit}`" for unit, size in UNITS[word] if value / size % 1 == 0)
    if isinstance(value, base.Address):
        return f"`{value.host}:{value.port}`"
    return f"`{value if isinstance(value, str | Path) else json.dumps(value, default=str)}`"


def page():
    models, lines = [Config], [HEAD]
    for model in models:
        lines += [f"## {model.__name__}", ""]
        lines += [" ".join(model.__doc__.split()), ""] if model.__doc__ else []
        lines += ["| key | value | default | meaning |", "|---|---|---|---|"]
        for name, field in base.fields_of(model).items():
            word = kind(field.annotation, field.metadata, models)
            meaning = " ".join((field.description or "").split()).replace("|", "\\|")
            lines.append(f"| `{field.alias or name}` | {word} | {default(field, word)} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
