"""Short-lived state that listeners share: open runs, their tool calls, and each mirrored thread's progress."""

import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_ABSENT = (None, 0.0)


@dataclass(frozen=True, eq=False)
class Space(Generic[T]):
    """A family of keys whose values share a type, and expire `seconds` after their last change."""

    name: str
    type: type[T]
    seconds: float


class SharedState:
    """Each method is one atomic step. Values are immutable. `fleet.shared` is the same in Redis."""

    def __init__(self) -> None:
        self._spaces: defaultdict[Space[Any], dict[str, tuple[Any, float]]] = defaultdict(dict)

    @property
    def outages(self) -> int:
        """A running count. State that was used across a change in it may have missed something."""
        return 0

    @property
    def is_settled(self) -> bool:
        """False during an outage, and until every worker has had time to catch up after it."""
        return True

    async def get(self, space: Space[T], key: str) -> T | None:
        value: T | None = self._value(space, key)
        return value

    async def put(self, space: Space[T], key: str, value: T) -> None:
        self._set(space, key, value)

    async def add(self, space: Space[T], key: str, value: T) -> bool:
        """Set the key if it is absent, and say whether it was."""
        if absent := self._value(space, key) is None:
            self._set(space, key, value)
        return absent

    async def delete(self, space: Space[T], key: str) -> bool:
        """Says whether it was there."""
        return self._spaces[space].pop(key, None) is not None

    async def increase(self, space: Space[float], key: str, by: float = 1) -> float:
        total: float = (self._value(space, key) or 0) + by
        self._set(space, key, total)
        return total

    async def items(self, space: Space[T], key: str) -> list[T]:
        return list(self._value(space, key) or ())

    async def append(self, space: Space[T], key: str, value: T, at: int | None = None) -> int | None:
        """The new item's index; None, and no change, if that would not be `at`."""
        items = self._value(space, key) or []
        if at is not None and at != len(items):
            return None
        items.append(value)
        self._set(space, key, items)
        return len(items) - 1

    async def replace(self, space: Space[T], key: str, index: int, value: T) -> None:
        """Does nothing once the list is gone."""
        if index < len(items := self._value(space, key) or []):
            items[index] = value

    async def drop_expired(self) -> None:
        now = time.monotonic()
        for entries in self._spaces.values():
            for key, _ in list(takewhile(lambda entry: entry[1][1] < now, entries.items())):
                del entries[key]

    def _value(self, space: Space[Any], key: str) -> Any:
        return self._spaces[space].get(key, _ABSENT)[0]

    def _set(self, space: Space[Any], key: str, value: object) -> None:
        entries = self._spaces[space]
        entries.pop(key, None)  # keeps each space in order of expiry
        entries[key] = (value, time.monotonic() + space.seconds)
