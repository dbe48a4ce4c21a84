"""Numbers the distinct labels of a column, so that rows can be summed up by label.

Labels are told apart by 64-bit hashes: among ten million, any two collide with a chance of three in a million.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shadowlane.analysis.stats.counting import pieces

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that it keeps distinct keys distinct


@dataclass(frozen=True)
class Groups:
    """Numbered from zero in the order of their first rows, so that a file always gives the very same sums."""

    of_row: NDArray[Any]
    first_rows: NDArray[Any]


def groups_of(hashes: pl.Series) -> Groups:
    rows = np.arange(len(hashes), dtype=np.int32)
    first = _first_alike(hashes.to_numpy(), rows)
    first_rows = np.flatnonzero(first == rows)
    number = np.empty_like(rows)
    number[first_rows] = rows[: len(first_rows)]
    return Groups(number[first], first_rows)


def _first_alike(keys: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """For each key, the first row that has it. `rows` counts from zero.

    A key's leading bits name a slot, which its earliest row takes. Keys that find another in theirs try again.
    """
    bits = max(len(keys).bit_length() - 1, 1)
    owners = np.full(1 << bits, len(keys), np.int32)
    first, is_astray = np.empty_like(rows), np.empty(len(keys), bool)
    for part in pieces(len(keys)):
        slots = (keys[part] >> np.uint64(64 - bits)).view(np.int64)
        np.minimum.at(owners, slots, rows[part])
        first[part] = owners.take(slots)
        is_astray[part] = keys.take(first[part]) != keys[part]
    if (astray := np.flatnonzero(is_astray)).size:
        first[astray] = astray[_first_alike(keys[astray] * _MIXER, rows[: astray.size])]
    return first
