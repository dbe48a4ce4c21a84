"""Numbers the distinct labels of a column, so that rows can be summed up by label.

Labels are told apart by 64-bit hashes: among ten million, any two collide with a chance of three in a million.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shadowlane.analysis.stats.counting import pieces

_PIECE = 1 << 18  # enough for threads to seldom wait on each other


@dataclass(frozen=True)
class Groups:
    """Numbered from zero in the order of their first rows, so that a file always gives the very same sums."""

    of_row: NDArray[Any]
    first_rows: NDArray[Any]


def groups_of(hashes: pl.Series) -> Groups:
    first_rows, keys = hashes.arg_unique().to_numpy(), hashes.to_numpy()
    if len(first_rows) == len(keys):
        return Groups(first_rows, first_rows)
    numbers = keys[first_rows].argsort().astype(np.int32)
    ordered = keys[first_rows[numbers]]
    # Hashes are spread evenly, so the leading bits of one all but give its place. A join takes thrice as long.
    bits = len(ordered).bit_length() + 1
    shift = np.uint64(64 - bits)
    sharing = np.bincount((ordered >> shift).view(np.int64), minlength=1 << bits).astype(np.int32)
    earliest, of_row = sharing.cumsum(dtype=np.int32) - sharing, np.empty(len(keys), np.int32)

    def find(part: slice) -> None:
        sought = keys[part]
        places = earliest.take((sought >> shift).view(np.int64)).astype(np.intp)
        astray = np.flatnonzero(ordered.take(places) != sought)
        while astray.size:
            places[astray] += 1
            astray = astray[ordered[places[astray]] != sought[astray]]
        of_row[part] = numbers.take(places)

    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        list(threads.map(find, pieces(len(keys), _PIECE)))
    return Groups(of_row, first_rows)
