"""Reads and writes a case file. Every fault comes back with its line, key and fix."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from shadowlane.console.cases.model import Case, Listing
from shadowlane.console.saving import replacing
from shadowlane.core.config.load import read_source
from shadowlane.core.config.problems import key_text, validation_problems
from shadowlane.core.documents import Json
from shadowlane.core.errors import UserError
from shadowlane.core.tools.spelling import whole_numbers

MAX_FILE_BYTES = 128 * 2**20
MAX_PROBLEMS = 20
_MAX_DEPTH = 64
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_ONLY_FOR_PEOPLE = {"owner", "confirmed_by", "note", "origin", "seen"}


@dataclass
class Suite:
    path: Path
    cases: dict[str, Case] = field(default_factory=dict)
    listings: dict[tuple[str, str], Listing] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    """Where each case begins."""

    @property
    def confirmed(self) -> list[Case]:
        return [case for case in self.cases.values() if case.status == "confirmed"]

    @property
    def version(self) -> str:
        """Of all that decides a replay. Drafts, notes, order and layout make no difference."""
        cases = {
            case.id: case.model_dump(exclude=_ONLY_FOR_PEOPLE, exclude_defaults=True)
            for case in self.confirmed
        }
        return digest([cases, {"/".join(key): found.listing for key, found in self.listings.items()}])

    def located(self, case: str, message: str) -> str:
        return f"{self.path}:{self.lines[case]}: `{case}`: {message}"

    def save(self) -> None:
        with (
            replacing(self.path) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            for record in (*self.listings.values(), *self.cases.values()):
                fields = record.model_dump(exclude_defaults=True)
                if isinstance(
                    record, Case
                ):  # these are there to be edited, so they show even at their defaults
                    fields = (
                        record.model_dump(include={"id", "agent", "status", "severity", "owner"}) | fields
                    )
                print(json.dumps(fields, ensure_ascii=False), file=file)


def digest(document: Json) -> str:
    spelled = json.dumps(whole_numbers(json.loads(json.dumps(document))), sort_keys=True)
    return hashlib.sha256(spelled.encode()).hexdigest()[:12]


def read_suite(path: Path) -> Suite:
    try:
        text = read_source(path, MAX_FILE_BYTES).decode("utf-8-sig")
    except UnicodeError:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    suite, problems = Suite(path), []
    for line, record in _records(path, text):
        problems += [f"{path}:{line}: {problem}" for problem in _add(suite, line, record)]
    refuse(problems)
    return suite


def refuse(problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - MAX_PROBLEMS:,} more"] if len(problems) > MAX_PROBLEMS else []
        raise UserError("\n".join(problems[:MAX_PROBLEMS] + more))


def _add(suite: Suite, line: int, record: Json) -> Iterator[str]:
    if not isinstance(record, dict):
        yield "a case must hold keys and values"
        return
    model = Listing if "listing" in record else Case
    try:
        found = model.model_validate({key: value for key, value in record.items() if value is not None})
    except ValidationError as error:
        yield from (f"{key_text(key)}: {text}" for key, text in validation_problems(error, model))
        return
    if isinstance(found, Listing):
        if suite.listings.setdefault((found.agent, found.server), found) != found:
            yield f"`{found.server}` has another listing above; keep one of them"
    elif found.id in suite.cases:
        yield f"id: the case on line {suite.lines[found.id]} is called `{found.id}` too; rename one of them"
    else:
        suite.cases[found.id], suite.lines[found.id] = found, line


def _records(path: Path, text: str) -> Iterator[tuple[int, Json]]:
    """One to a line or, as an editor's formatter leaves them, spread over several or gathered in a list."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_twins, parse_constant=_no_number)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    if text.lstrip().startswith("[") and text.endswith("]"):
        text = text.replace("[", " ", 1)[:-1]
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN_RECORDS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            record, end = decoder.raw_decode(text, start)
            _check_depth([record], _MAX_DEPTH)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            if text.startswith(("#", "//", "/*"), error.pos):
                place += ". JSON has no comments; use `note`, or make the case a draft"
            raise UserError(
                f"{path}:{line}: is not valid JSON: {error.msg.removesuffix(' at')} at {place}"
            ) from None
        except RecursionError:
            raise UserError(f"{path}:{line}: is nested too deeply") from None
        except ValueError as error:
            raise UserError(f"{path}:{line}: {error}") from None
        yield line, record


def _check_depth(value: Json, room: int) -> None:
    if not room:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_depth(item, room - 1)


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second `forbidden` would silently replace the first."""
    if len(fields := dict(pairs)) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        twin = next(key for key, after in pairwise(keys) if key == after)
        raise ValueError(f"`{twin}` is given twice; keep one of them")
    return fields


def _no_number(word: str) -> NoReturn:
    raise ValueError(f"JSON has no {word}; write null, or put it in quotes")
