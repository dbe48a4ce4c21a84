"""Passes over millions of rows, a piece at a time, so that their temporaries stay in the processor's cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PIECE = 1 << 15


def pieces(rows: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE) for start in range(0, rows, _PIECE))


def sum_by(index: NDArray[Any], size: int, values: NDArray[Any] | None = None) -> NDArray[Any]:
    """As `np.bincount`, which would first copy both columns whole. Without `values`, it counts."""
    sums = np.zeros(size, np.int32 if values is None else float)
    for part in pieces(len(index)):
        added = np.int32(1) if values is None else values[part].astype(float)
        np.add.at(sums, index[part].astype(np.intp), added)
    return sums
