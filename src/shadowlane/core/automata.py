"""Tells whether a text holds a pattern, many times faster than `re`, on the engine that comes with Pydantic."""

from collections.abc import Callable, Iterable

from pydantic_core import SchemaValidator, core_schema

_NOTHING = r"[^\s\S]"


def automaton(pattern: str) -> Callable[[str | bytes], bool]:
    """For a pattern in Rust's syntax. It finds nothing in a text that is not valid Unicode or UTF-8."""
    return SchemaValidator(
        core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
    ).isinstance_python


class Words:
    def __init__(self, words: Iterable[str]) -> None:
        spelled = ["".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words]
        self._finds = automaton("|".join(spelled) if spelled else _NOTHING)

    def any_in(self, data: bytes) -> bool:
        return self._finds(data.decode("latin-1"))  # as which any bytes are valid
