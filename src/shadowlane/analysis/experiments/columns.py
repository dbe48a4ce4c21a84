"""Columns that only grow, and a way to find ids in them."""

import mmap
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shadowlane.analysis.stats.counting import pieces

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Fields = TypeVar("_Fields", bound="DataclassInstance")
_WIDER = (np.int8, np.int16, np.int32, np.float32, np.float64)


class Columns:
    """Rows keep their positions."""

    def __init__(self, numbers: str = "", **names_by_dtype: str) -> None:
        """Like `Columns(int32="unit thread")`. `numbers` take the narrowest type that holds them exactly."""
        self._numbers = numbers.split()
        self._arrays: dict[str, NDArray[Any]] = {
            name: np.empty(0, dtype)
            for dtype, names in [("int8", numbers), *names_by_dtype.items()]
            for name in names.split()
        }
        self.size = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name][: self.size]

    def append(self, frame: pl.DataFrame) -> None:
        if frame.height:
            start = self.size
            self.grow_to(start + frame.height)
            for name in self._arrays:
                if (values := frame[name].to_numpy()).any():
                    self.put(name, slice(start, self.size), values)

    def grow_to(self, size: int) -> None:
        """The new rows hold zeros."""
        for name, array in self._arrays.items():
            if len(array) < size:
                self._move(name, 2 * size, array.dtype)
        self.size = size

    def put(self, name: str, rows: slice | NDArray[Any], values: NDArray[Any]) -> None:
        array = self._arrays[name]
        if name in self._numbers and not _holds(array.dtype, values):
            wider = next(each for each in _WIDER if np.can_cast(array.dtype, each) and _holds(each, values))
            self._move(name, len(array), wider)
        self._arrays[name][rows] = values

    def rows_with(self, name: str, ids: pl.Series) -> pl.DataFrame:
        """The `position` of each row that holds one of these hashes, with its `id`, and of a few other rows.

        One quick scan, and no index to keep in memory.
        """
        column, hits = self[name], [np.empty(0, np.intp)]
        if len(ids) and self.size:
            bits = min(max(len(ids).bit_length() + 7, 16), 24)
            shift, wanted = np.uint64(64 - bits), np.zeros(1 << bits, bool)
            wanted[ids.drop_nulls().to_numpy() >> shift] = True
            for part in pieces(self.size):
                hits.append(part.start + np.flatnonzero(wanted.take((column[part] >> shift).view(np.int64))))
        positions = np.concatenate(hits)
        return pl.DataFrame({"id": column[positions], "position": positions.astype(np.int32)})

    def find(self, name: str, ids: pl.Series) -> pl.Series:
        """The first position of each hash, or null."""
        found = self.rows_with(name, ids)
        if found.is_empty():
            return pl.Series("position", dtype=pl.Int32).clear(len(ids))
        found = found.unique("id", keep="first")
        return ids.to_frame("id").join(found, on="id", how="left", maintain_order="left")["position"]

    def update(self, key: str, frame: pl.DataFrame) -> None:
        """Writes the frame's other columns into the rows that have its keys."""
        positions = self.find(key, frame[key])
        for values in frame.drop(key).filter(positions.is_not_null()):
            self.put(values.name, positions.drop_nulls().to_numpy(), values.to_numpy())

    def at(self, name: str, positions: pl.Series) -> pl.Series:
        return pl.Series(self[name][positions.to_numpy()])

    def by_name(self) -> Mapping[str, NDArray[Any]]:
        return {name: self[name] for name in self._arrays}

    def as_fields_of(self, kind: type[_Fields]) -> _Fields:
        return kind(**{field.name: self[field.name] for field in fields(kind)})

    def _move(self, name: str, room: int, dtype: Any) -> None:
        # Pages of its own: zeros that were never written take no memory, and what is outgrown leaves no hole.
        pages = mmap.mmap(-1, room * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
        old, self._arrays[name] = self[name], np.frombuffer(pages, dtype)
        if old.any():
            self._arrays[name][: self.size] = old


def _holds(dtype: Any, values: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return dtype == np.float64 or np.array_equal(values.astype(dtype), values, equal_nan=True)
