"""The attributes of units, by which a readout is sliced."""

from collections import defaultdict

import msgspec
import numpy as np
import polars as pl

from shadowlane.analysis.experiments.columns import Columns
from shadowlane.analysis.experiments.evidence import Attribute

MAX_SLICES = 20
_NO_LABEL = "(none)"


class Attributes:
    def __init__(self, names: tuple[str, ...] | None) -> None:
        """None takes every name that a unit has."""
        self._names = names
        self._found: defaultdict[str, _Labels] = defaultdict(_Labels)
        self._units = 0

    def add(self, documents: pl.Series) -> None:
        """A JSON object for each new unit."""
        distinct = documents.unique()
        place = documents.replace_strict(distinct, np.arange(len(distinct))).to_numpy()
        parsed = [msgspec.json.decode(text) for text in distinct]
        self._units += len(documents)
        for name in {name for each in parsed for name in each} if self._names is None else self._names:
            codes = self._found[name].codes_of(pl.Series([_label(each.get(name)) for each in parsed]))
            self._found[name].units.grow_to(self._units)
            self._found[name].units.put("code", slice(self._units - len(place), self._units), codes[place])

    def forget(self, units: np.ndarray) -> None:
        for name, labels in list(self._found.items()):
            labels.units.grow_to(self._units)
            labels.forget(units)
            if self._names is None and not labels.units["code"].any():
                del self._found[name]

    def sliced(self) -> dict[str, Attribute]:
        return {name: self._found[name].commonest(self._units) for name in sorted(self._found)}


class _Labels:
    def __init__(self) -> None:
        self.units = Columns("code")
        self._labels = pl.Series([_NO_LABEL])

    def codes_of(self, labels: pl.Series) -> np.ndarray:
        new = labels.filter(~labels.is_in(self._labels.implode())).unique()
        if len(new):
            self._labels = pl.concat([self._labels, new], rechunk=True)
        return labels.replace_strict(self._labels, np.arange(len(self._labels))).to_numpy()

    def forget(self, units: np.ndarray) -> None:
        """A label goes with the last unit that had it."""
        codes = self.units["code"]
        if codes[units].any():
            codes[units] = 0
            is_used = np.bincount(codes, minlength=len(self._labels)) > 0
            is_used[0] = True
            codes[:], self._labels = (is_used.cumsum() - 1)[codes], self._labels.filter(is_used)

    def commonest(self, units: int) -> Attribute:
        """Those each get a slice, and the rest share one."""
        self.units.grow_to(units)
        counts = np.bincount(self.units["code"], minlength=len(self._labels))
        sizes = pl.DataFrame({"label": self._labels, "count": counts}).with_row_index().filter(counts > 0)
        top = sizes.sort("count", "label", descending=[True, False]).head(MAX_SLICES)
        slice_of = np.full(len(counts), top.height, np.int8)
        slice_of[top["index"].to_numpy()] = np.arange(top.height)
        return Attribute(
            [*top["label"], *["(other)"] * (sizes.height > MAX_SLICES)], slice_of[self.units["code"]]
        )


def _label(value: object) -> str:
    if value is None:
        return _NO_LABEL
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
