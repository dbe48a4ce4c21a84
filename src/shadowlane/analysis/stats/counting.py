"""Passes over millions of rows, a piece at a time, so that their temporaries stay in the processor's cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PIECE = 1 << 15


def pieces(rows: int, size: int | None = None) -> Iterator[slice]:
    size = size or _PIECE
    return (slice(start, start + size) for start in range(0, rows, size))


def sum_by(
    index: NDArray[Any], size: int, values: NDArray[Any] | None = None, less: float = 0
) -> NDArray[Any]:
    """As `np.bincount`, which would first copy both columns whole. It sums `values - less`, or else counts."""
    sums = np.zeros(size, np.int32 if values is None else float)
    for part in pieces(len(index)):
        added = np.int32(1) if values is None else np.subtract(values[part], less, dtype=float)
        np.add.at(sums, index[part].astype(np.intp), added)
    return sums
