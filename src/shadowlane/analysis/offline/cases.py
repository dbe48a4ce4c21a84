"""From a row per trial to a row per case, each with both versions' scores."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from shadowlane.analysis.offline import BadInput, listed, quoted
from shadowlane.analysis.offline.columns import PLACE, Wanted, folded
from shadowlane.analysis.offline.groups import groups_of
from shadowlane.analysis.offline.numbers import Decimal
from shadowlane.analysis.offline.table import Table, read_table
from shadowlane.analysis.stats.results import Interval

SIDES = ("base", "cand")
DEFAULT_PRIORITY_COLUMN = "priority"


@dataclass(frozen=True)
class Layout:
    """Which columns hold what, and how to read a score."""

    base: str
    cand: str
    cluster: str | None = None
    case: str | None = None
    priority: str | None = None
    p0: str = "P0"
    pass_at: float | None = None
    lower_is_better: bool = False
    decimal: Decimal | None = None


@dataclass(frozen=True)
class Cases:
    # `name`, `cluster` (numbered from zero) and `p0`; then `base`, the mean score, with `base_trials` and
    # `base_passes`; and the same for `cand`.
    frame: pl.DataFrame
    scale: Interval
    is_binary: bool
    has_pass_mark: bool
    name_prefix: str  # "row " where the file gives cases no names


def read_cases(path: Path, layout: Layout) -> Cases:
    if folded(layout.base) == folded(layout.cand):
        raise BadInput("--base and --cand name the same column")
    named = (layout.base, layout.cand, layout.cluster, layout.case, layout.priority)
    optional = () if layout.priority else (DEFAULT_PRIORITY_COLUMN,)
    table = read_table(path, Wanted(tuple(filter(None, named)), optional), layout.decimal)

    trials = pl.DataFrame({"base": table.numbers(layout.base), "cand": table.numbers(layout.cand)})
    scores = pl.concat(trials.get_columns())
    if scores.null_count() == len(scores):
        raise BadInput("no row has a score")
    is_binary = bool(((scores == 0) | (scores == 1)).all())
    scale = (
        Interval(0.0, 1.0)
        if is_binary
        else Interval(*scores.to_frame("s").select(low=pl.min("s"), high=pl.max("s")).row(0))
    )
    p0 = _p0_rows(table, layout)
    pass_at = layout.pass_at
    if pass_at is None and is_binary:
        pass_at = 0.0 if layout.lower_is_better else 1.0
    if pass_at is None and p0.any():
        raise BadInput("the scores are not just pass or fail, so P0 cases need --pass-at to say which pass")

    rows, names = pl.int_range(table.frame.height, eager=True), table.frame[PLACE]
    if layout.case:
        cases, names = table.groups(layout.case)
        rows = pl.Series(cases.of_row)
    clusters = pl.Series(table.groups(layout.cluster)[0].of_row) if layout.cluster else rows
    trials = trials.with_columns(name=rows, cluster=clusters, p0=p0)
    frame = by_case(trials, pass_at, layout.lower_is_better, grouped=bool(layout.case))
    frame = frame.with_columns(name=names.gather(frame["name"]))
    return Cases(frame, scale, is_binary, pass_at is not None, "" if layout.case else f"{table.place_name} ")


def by_case(
    trials: pl.DataFrame, pass_at: float | None, lower_is_better: bool = False, *, grouped: bool = True
) -> pl.DataFrame:
    """The frame of `Cases`, from rows of `name`, `cluster`, `p0` and the two scores."""
    trials = trials.with_columns(cluster=_numbered(trials["cluster"]))
    for side in SIDES:
        mark = pl.lit(pass_at, pl.Float64)
        passes = pl.col(side) <= mark if lower_is_better else pl.col(side) >= mark
        trials = trials.with_columns(
            pl.col(side).is_not_null().cast(pl.UInt32).alias(f"{side}_trials"),
            passes.fill_null(False).cast(pl.UInt32).alias(f"{side}_passes"),
        )
    if grouped:
        trials = trials.group_by("cluster", "name", maintain_order=True).agg(
            pl.col(SIDES).mean(), pl.col("^.*_(trials|passes)$").sum(), pl.col("p0").any()
        )
    return trials


def _numbered(labels: pl.Series) -> pl.Series:
    if labels.dtype.is_integer():
        return labels
    return pl.Series(groups_of(labels.hash()).of_row)


def _p0_rows(table: Table, layout: Layout) -> pl.Series:
    column = layout.priority or DEFAULT_PRIORITY_COLUMN
    if column not in table.frame.columns:
        return pl.repeat(False, table.frame.height, eager=True)
    rows, labels = table.groups(column, required=False)
    labels = labels.fill_null("")
    distinct: list[str] = labels.unique().sort().to_list()
    marked = re.compile(re.escape(folded(layout.p0)) + r"(\.?$|[\s:(-])")  # also "P0 - critical"
    matching = [label for label in distinct if marked.match(folded(label))]
    if layout.priority and not matching:
        raise BadInput(
            f"no case has {quoted(layout.p0)} in column {quoted(column)}, which holds {listed(distinct)}; "
            "--p0 sets the label"
        )
    return labels.is_in(matching).gather(rows.of_row)
