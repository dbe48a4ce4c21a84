"""A user's file as columns of labels and numbers. Nothing is guessed: a doubtful cell is an error."""

import codecs
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import polars as pl

from shadowlane.analysis.offline import BadInput, listed, quoted
from shadowlane.analysis.offline.columns import PLACE, Wanted, numbered
from shadowlane.analysis.offline.csv_files import find_header, read_csv
from shadowlane.analysis.offline.groups import Groups, groups_of
from shadowlane.analysis.offline.json_files import read_json
from shadowlane.analysis.offline.numbers import Decimal, read_as, tidied

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
# Past this, floats skip whole numbers, and ids stored in them have run together.
_LARGEST_FLOAT_ID = {pl.Float32: 2**24, pl.Float64: 2**53}
_LARGEST_VALUE = 1e50  # sums of its cube stay finite
_MAY_COMPOSE = r"[^\x00-\u02ff]"  # normalising is slow, and changes no text without these


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    place_name: str = "row"
    decimal: Decimal | None = None  # as the user stated it
    points_are_decimal: bool = True  # false where the format leaves open that 1.234 is a thousand

    def labels(self, column: str, *, required: bool = True) -> pl.Series:
        """Ids and names stay text: "007" is not "7"."""
        cells = self.frame[column]
        if cells.dtype.is_float():
            limit = _LARGEST_FLOAT_ID[pl.Float32 if cells.dtype == pl.Float32 else pl.Float64]
            self._refuse_any(column, cells.abs() > limit, "is too large to be an exact id; store ids as text")
            cells = cells.cast(pl.String).str.strip_suffix(".0")
        elif cells.dtype == pl.Binary:
            cells = cells.bin.encode("hex")
        elif cells.dtype == pl.Duration:
            raise BadInput(f"column {quoted(column)} holds Duration values, not ids or names")
        cells = cells.cast(pl.String).str.strip_chars()
        if (
            cells.str.len_bytes().sum() != cells.str.len_chars().sum()
            and cells.str.contains(_MAY_COMPOSE).any()
        ):
            cells = cells.str.normalize("NFC")
        if required:
            self._refuse_any(column, cells.fill_null("") == "", "is empty; fill it in, or delete the row")
        return cells

    def groups(self, column: str, *, required: bool = True) -> tuple[Groups, pl.Series]:
        """The rows by their labels, and the label of each group. Each spelling is worked out once."""
        spelled = groups_of(self.frame[column].hash())
        first = replace(self, frame=self.frame[spelled.first_rows])
        labels = first.labels(column, required=required)
        if labels.equals(first.frame[column], check_dtypes=True):
            return spelled, labels
        alike = groups_of(labels.hash())
        return Groups(alike.of_row[spelled.of_row], spelled.first_rows[alike.first_rows]), labels[
            alike.first_rows
        ]

    def numbers(self, column: str) -> pl.Series:
        """Null where the value is missing."""
        cells = self.frame[column]
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64)
        elif cells.dtype.is_temporal():
            raise BadInput(f"column {quoted(column)} holds {cells.dtype.base_type()} values, not numbers")
        else:
            values = self._parse(column, cells.cast(pl.String))
        if values.is_nan().any():
            values = values.fill_nan(None)
        too_large = ~values.is_between(-_LARGEST_VALUE, _LARGEST_VALUE)
        self._refuse_any(column, too_large, f"is too large; the limit is {_LARGEST_VALUE:g}")
        return values

    def _parse(self, column: str, cells: pl.Series) -> pl.Series:
        if self.decimal != "comma":
            values = cells.cast(pl.Float64, strict=False)
            points_are_decimal = self.points_are_decimal or self.decimal == "point"
            if values.null_count() == cells.null_count() and points_are_decimal:
                return values
        # Words and ratings repeat, so each distinct cell is worked out once.
        distinct = cells.drop_nulls().unique()
        return cells.replace_strict(distinct, self._parse_distinct(column, distinct)).cast(pl.Float64)

    def _parse_distinct(self, column: str, distinct: pl.Series) -> pl.Series:
        text = tidied(distinct)
        scale = 1
        if text.str.ends_with("%").all():
            text, scale = text.str.strip_suffix("%").str.strip_chars(), 100
        conventions: list[Decimal] = [self.decimal] if self.decimal else ["point", "comma"]
        readings = [read_as(text, decimal) / scale for decimal in conventions]
        fitting = [values for values in readings if values.null_count() == text.null_count()]

        def refuse(cells: pl.Series, problem: str) -> NoReturn:
            self._refuse(
                column, self.frame[column].cast(pl.String).is_in(distinct.filter(cells).implode()), problem
            )

        if not fitting:
            unread = min(readings, key=pl.Series.null_count).is_null() & text.is_not_null()
            other_convention = any(
                read_as(text.filter(unread), each).is_not_null().all() for each in ("point", "comma")
            )
            refuse(
                unread, "has another decimal mark than the rest" if other_convention else "is not a number"
            )
        settled = self.points_are_decimal and not text.str.contains(",", literal=True).any()
        if not settled and not fitting[0].equals(fitting[-1]):
            problem = "could have a decimal or a thousands mark; pass --decimal point or --decimal comma"
            refuse(fitting[0] != fitting[-1], problem)
        return fitting[0]

    def _refuse_any(self, column: str, rows: pl.Series, problem: str) -> None:
        if rows.any():
            self._refuse(column, rows, problem)

    def _refuse(self, column: str, rows: pl.Series, problem: str) -> NoReturn:
        at = rows.arg_true()[0]
        row = self.frame.drop(PLACE).row(at, named=True)
        cells = {name: str(cell) for name, cell in row.items() if cell is not None and str(cell).strip()}
        value = (
            quoted(cells[column]) if column in cells else f"the cell beside {listed([*cells.values()][:1])}"
        )
        raise BadInput(
            f"{self.place_name} {self.frame[PLACE][at]}, column {quoted(column)}: {value} {problem}"
        )


def read_table(path: Path, wanted: Wanted, decimal: Decimal | None = None) -> Table:
    """The wanted columns, without empty rows. The format goes by the file's extension."""
    try:
        table = _read(path, wanted, decimal)
    except OSError as error:
        raise BadInput(f"can't read {quoted(str(path))}: {error.strerror or error}") from error
    except UnicodeError as error:
        raise BadInput("the file is not UTF-8 text; save it as UTF-8 (in Excel, as 'CSV UTF-8')") from error
    if table.frame.is_empty():
        raise BadInput("the file has no rows of data")
    return table


def _read(path: Path, wanted: Wanted, decimal: Decimal | None) -> Table:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        raise BadInput("workbooks can't be read; save the sheet as CSV")
    if suffix in _PARQUET_SUFFIXES:
        return Table(_without_empty_rows(_read_parquet(path, wanted)), "row", decimal)
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if not data or data.isspace():
        raise BadInput("the file is empty")
    if suffix in _JSON_SUFFIXES:
        return Table(_without_empty_rows(read_json(data, wanted)), "record", decimal)
    header = find_header(data, wanted)
    return Table(_without_empty_rows(read_csv(data, header, wanted)), "row", decimal, header.separator == ",")


def _read_parquet(path: Path, wanted: Wanted) -> pl.DataFrame:
    with path.open("rb") as file:
        try:
            positions = wanted.positions(list(pl.read_parquet_schema(file)))
            frame = (
                pl.scan_parquet(file).select(**{name: pl.nth(at) for name, at in positions.items()}).collect()
            )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise BadInput(f"the file is not valid Parquet: {quoted(str(error))}") from error
    for name, kind in frame.schema.items():
        if kind.is_nested():
            raise BadInput(
                f"column {quoted(name)} holds {kind.base_type()} values; each must be a single value"
            )
    return numbered(frame, 1)


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    empty = pl.repeat(True, frame.height, eager=True)
    for cells in sorted(
        frame.drop(PLACE), key=lambda cells: cells.dtype == pl.String
    ):  # text is slowest to test
        empty &= cells.str.strip_chars().fill_null("") == "" if cells.dtype == pl.String else cells.is_null()
        if not empty.any():
            return frame
    return frame.filter(~empty)
