"""Dotted paths into JSON. A path is steps joined by dots:

    usage         that key, or that place in a list if it is a number
    a|b           each of these keys
    result?       that key if it is there; otherwise the step is left out
    *             every child
    **            the node with all that lies below it
    type=a|b      the node itself, if its `type` is one of these; `!=` if it is none of them

Every event of a mirrored stream is searched by several, so each is compiled to a function, a line for each step:

    def find(node_0):  # usage.*
     found = []
     if isinstance(node_0, dict) and (node_1 := node_0.get(given_3)) is not None:
      for node_2 in node_1 if isinstance(node_1, list) else node_1.values() if isinstance(node_1, dict) else ():
       if node_2 is not None: found.append(node_2)
     return found
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

Json = Any
_TEST = re.compile(r"([^!=]+)(!?=)(.+)")
# Each goes from node `a` to node `b`. What a user wrote stays out of the source: it is looked up by name.
_LINES = {
    "field": "if isinstance({a}, dict) and ({b} := {a}.get({key})) is not None:",
    "fields": "for {b} in map({a}.get, {keys}) if isinstance({a}, dict) else ():",
    "optional field": "if ({b} := {a}.get({key}, {a}) if isinstance({a}, dict) else {a}) is not None:",
    "first": "for {b} in {a}[:1] if isinstance({a}, list) else below({a}, {step}):",
    "*": "for {b} in {a} if isinstance({a}, list) else {a}.values() if isinstance({a}, dict) else ():",
    "**": "for {b} in descendants({a}):",
    "=": "if isinstance({b} := {a}, dict) and {a}.get({key}) in {values}:",
    "!=": "if isinstance({b} := {a}, dict) and {a}.get({key}) not in {values}:",
    "other": "for {b} in below({a}, {step}):",
}
_MOST_LINES = 16  # Python nests no more than 20 loops


class Step(NamedTuple):
    kind: Literal["key", "optional", "*", "**", "=", "!="]
    keys: tuple[str, ...] = ()
    values: tuple[Json, ...] = ()


@cache
def steps(path: str) -> tuple[Step, ...]:
    return tuple(map(_step, path.split("."))) if path else ()


def _step(text: str) -> Step:
    if text in ("*", "**"):
        return Step("*" if text == "*" else "**")
    if test := _TEST.fullmatch(text):
        values = tuple({"true": True, "false": False}.get(value, value) for value in test[3].split("|"))
        return Step("=" if test[2] == "=" else "!=", (test[1],), values)
    return Step("optional" if text.endswith("?") else "key", tuple(text.removesuffix("?").split("|")))


@cache
def finder(*paths: str) -> Callable[[Json], list[Json]]:
    """Gives every value that is not null: those of the first path in document order, then those of the next."""
    return _compiled(map(steps, paths))


def _compiled(routes: Iterable[tuple[Step, ...]]) -> Callable[[Json], list[Json]]:
    names: dict[str, Any] = {"below": _below, "descendants": _descendants}

    def name(value: object) -> str:
        names[given := f"given_{len(names)}"] = value
        return given

    lines = ["found = []"]
    for route in routes:
        for depth, step in enumerate(route[:_MOST_LINES]):
            given = {
                "step": step,
                "key": step.keys and step.keys[0],
                "keys": step.keys,
                "values": step.values,
            }
            named = {part: name(value) for part, value in given.items()}
            lines.append(" " * depth + _line(step).format(a=f"node_{depth}", b=f"node_{depth + 1}", **named))
        depth, rest = min(len(route), _MOST_LINES), route[_MOST_LINES:]
        keep = f"found += {name(_compiled([rest]))}" if rest else "found.append"
        lines.append(" " * depth + f"if node_{depth} is not None: {keep}(node_{depth})")
    exec("\n ".join(["def find(node_0):", *lines, "return found"]), names)
    find: Callable[[Json], list[Json]] = names["find"]
    return find


def _line(step: Step) -> str:
    kind, keys, _ = step
    if kind not in ("key", "optional"):
        return _LINES[kind]
    if any(map(str.isdecimal, keys)):
        return _LINES["first" if step == Step("key", ("0",)) else "other"]
    if kind == "optional":
        return _LINES["optional field" if len(keys) == 1 else "other"]
    return _LINES["field" if len(keys) == 1 else "fields"]


def keys_at(node: Json, step: Step) -> Iterable[Any]:
    """The keys or places of `node` that a step which is no test leads through."""
    kind, keys, _ = step
    if isinstance(node, dict):
        return node if kind == "*" else filter(node.__contains__, keys)
    if not isinstance(node, list):
        return ()
    if kind == "*":
        return range(len(node))
    return [int(key) for key in keys if key.isdecimal() and int(key) < len(node)]


def _below(node: Json, step: Step) -> list[Json]:
    return [node[key] for key in keys_at(node, step)] or ([node] if step.kind == "optional" else [])


def _descendants(node: Json) -> Iterator[Json]:
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            yield node
            pending.extend(reversed(node.values() if isinstance(node, dict) else node))
