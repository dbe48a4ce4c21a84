import numpy as np
import polars as pl
import pytest

from shadowlane.analysis.offline.groups import groups_of


@pytest.mark.parametrize(("rows", "distinct"), [(0, 1), (1, 1), (3, 3), (70_000, 2), (70_000, 50_000)])
def test_groups_are_numbered_in_the_order_of_their_first_rows(rows, distinct):
    keys = np.random.default_rng(rows).integers(distinct, size=rows, dtype=np.uint64)  # all share one slot
    numbers = {}
    expected = [numbers.setdefault(key, len(numbers)) for key in keys.tolist()]
    groups = groups_of(pl.Series(keys))
    assert groups.of_row.tolist() == expected
    assert groups.first_rows.tolist() == np.unique(expected, return_index=True)[1].tolist()
