"""How shared values are written for Redis, and the large ones that this worker has already unpacked."""

import json
from typing import Any, NamedTuple

import msgspec

from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.ids import random_hex
from shadowlane.core.shared import Space, T

STAMP_BYTES = 17
_PACKED, _STAMPED = b"#", b"@"  # neither can begin JSON
_LARGE_BYTES = 2048
_KEPT_BYTES = 32 * 2**20
_encoder = msgspec.msgpack.Encoder(enc_hook=str)


def new_stamp() -> bytes:
    return _STAMPED + random_hex(STAMP_BYTES - 1).encode()


def stamp_of(stored: bytes) -> bytes | None:
    return stored[:STAMP_BYTES] if stored.startswith(_STAMPED) else None


def pack(space: Space[T], value: T) -> bytes:
    """A large value begins with a stamp of its own, by which a worker can tell that it has it already."""
    try:
        content = _content(space, value)
    except (ValueError, RecursionError) as error:
        raise StoreUnavailable(f"Redis can't hold this value: {type(error).__name__}") from None
    return new_stamp() + content if len(content) > _LARGE_BYTES else content


def _content(space: Space[T], value: T) -> bytes:
    try:
        if space.type is not float:  # Redis adds to those, so they stay text
            return _PACKED + _encoder.encode(value)
    except (UnicodeEncodeError, OverflowError):
        pass  # tool arguments can hold half an emoji or a huge integer, which only this slower JSON carries
    return json.dumps(msgspec.to_builtins(value, enc_hook=str), separators=(",", ":")).encode()


def unpack(space: Space[T], stored: bytes) -> T:
    content = stored[STAMP_BYTES:] if stamp_of(stored) else stored
    if content.startswith(_PACKED):
        return msgspec.msgpack.decode(memoryview(content)[1:], type=space.type)
    return msgspec.convert(json.loads(content), space.type)


class Copy(NamedTuple):
    stamp: bytes
    value: Any
    size: int


class Copies:
    """By key. They hold users' content, so one that goes unused from one `age` to the next is dropped."""

    def __init__(self) -> None:
        self._young: dict[str, Copy] = {}
        self._old: dict[str, Copy] = {}
        self._young_bytes = 0

    def get(self, key: str) -> Copy | None:
        if copy := self._old.get(key):
            self.put(key, copy)
        return copy or self._young.get(key)

    def put(self, key: str, copy: Copy) -> None:
        self.drop(key)
        if self._young_bytes > _KEPT_BYTES:
            self.age()
        self._young[key] = copy
        self._young_bytes += copy.size

    def drop(self, key: str) -> None:
        self._old.pop(key, None)
        if copy := self._young.pop(key, None):
            self._young_bytes -= copy.size

    def age(self) -> None:
        self._old, self._young, self._young_bytes = self._young, {}, 0
