"""A table before its cells are parsed (`RawTable`) and after (`Table`), and the matching of column names."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from ..column_names import format_names
from ..errors import ColumnError
from .storage import Format, get_format, get_output_suffix

# Two extra columns of a raw frame record each row's origin. They cannot collide with a header, whose names are trimmed.
FILE_INDEX = " file"
LINE_NUMBER = " line"
# A third is added with rows that no file holds. Their origin is that of a row of their group.
IS_INSERTED = " inserted"

type Cell = str | int | float | bool | dt.date | dt.time | dt.timedelta | None
type Grid = list[list[Cell]]


@dataclass(frozen=True)
class SourceLocation:
    """A line of a text file, or a row of a sheet or Parquet file. `number` counts from 1."""

    path: Path
    number: int
    unit: str = "line"
    sheet: str | None = None

    def __str__(self) -> str:
        sheet = f", sheet {self.sheet!r}" if self.sheet else ""
        return f"{self.path}{sheet}, {self.unit} {self.number}"


type ValueLocator = Callable[[str, str], SourceLocation]
"""Takes a column name and a value, and returns the value's first occurrence."""


@dataclass(frozen=True)
class Dialect:
    """The format of a text file.

    Attributes:
        separator: The field separator.
        encoding: The codec to write it with.
        newline: The line terminator.
        quoted_indices: The columns that are quoted although their content does not require it.
        is_fully_quoted: Whether every field is quoted, empty ones included.
        preamble: Titles, header and units, verbatim.
        footer: Totals and notes, verbatim.
    """

    separator: str = ","
    encoding: str = "utf_8"
    newline: str = "\n"
    quoted_indices: frozenset[int] = frozenset()
    is_fully_quoted: bool = False
    preamble: str = ""
    footer: str = ""


@dataclass(frozen=True)
class Sheet:
    """A worksheet.

    Attributes:
        name: Its name.
        grid: Every cell, with its type.
        decimal: The decimal mark of the numbers that are stored as text.
        temporal_dtypes: By column index, the type of each column that holds only dates or only times of day.
    """

    name: str
    grid: Grid
    decimal: str
    temporal_dtypes: Mapping[int, pl.DataType]


@dataclass(frozen=True)
class RawTable:
    """One file, split into cells that are not yet parsed.

    Attributes:
        path: The file.
        frame: The data rows, with the columns `names` and LINE_NUMBER. Cells are strings, except from Parquet.
        names: The unique column names.
        generated_names: Those of `names` whose header cell is blank.
        notices: What was assumed or skipped, as sentences for the user.
        dialect: The format of a text file.
        sheet: The worksheet of an Excel file.
        labels: The cells of the header and of the row of units.
    """

    path: Path
    frame: pl.LazyFrame
    names: Sequence[str]
    generated_names: frozenset[str] = frozenset()
    notices: Sequence[str] = ()
    dialect: Dialect | None = None
    sheet: Sheet | None = None
    labels: frozenset[str] = frozenset()

    def get_location(self, line_number: int) -> SourceLocation:
        unit = "line" if self.dialect else "row"
        return SourceLocation(self.path, line_number, unit, self.sheet.name if self.sheet else None)

    def get_temporal_dtype(self, name: str) -> pl.DataType | None:
        return self.sheet.temporal_dtypes.get(self.names.index(name)) if self.sheet and name in self.names else None

    def rename_columns(self, mapping: Mapping[str, str]) -> Self:
        changes = {old: new for old, new in mapping.items() if old != new}
        return replace(self, frame=self.frame.rename(changes), names=[changes.get(name, name) for name in self.names])


@dataclass(frozen=True)
class TimeFormat:
    """How times are written as text.

    Attributes:
        columns: The time column, or a date column and a time-of-day column. Their cells are joined by a space.
        patterns: The strptime formats that occur.
    """

    columns: Sequence[str]
    patterns: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Table:
    """One or more files as a typed frame, with all that is needed to write them back.

    Attributes:
        numeric_columns: The columns to model: those requested, or else every numeric one that is no key or time.
        time_column: The column to order by. In `frame` it is a date, datetime or number.
        time_format: Its format, if it was parsed from text.
        row_count: The number of data rows.
        notices: What was assumed or skipped, as sentences for the user.
        sources: The files.
        raw_frame: The rows of `frame` as they are in the files, with FILE_INDEX and LINE_NUMBER.
        parse_expressions: For each column of `frame`, the expression that computes it from `raw_frame`.
        original_names: The name in the file of each column that the caller named differently.
        decimal: The decimal mark.
        decimal_digits: For each numeric column of a text file or sheet, its digits after the decimal mark. It is None
            for a column with no value.
    """

    numeric_columns: Sequence[str]
    time_column: str | None = None
    time_format: TimeFormat | None = None
    row_count: int
    notices: Sequence[str]
    sources: Sequence[RawTable] = field(repr=False)
    raw_frame: pl.LazyFrame = field(repr=False)
    parse_expressions: Mapping[str, pl.Expr] = field(repr=False)
    original_names: Mapping[str, str] = field(default_factory=dict, repr=False)
    decimal: str = field(default=".", repr=False)
    decimal_digits: Mapping[str, int | None] = field(default_factory=dict, repr=False)

    @property
    def frame(self) -> pl.LazyFrame:
        """The parsed columns, with null for a missing cell. A column that the options name has that name."""
        return self.raw_frame.select(expression.alias(name) for name, expression in self.parse_expressions.items())

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in self.sources]

    @property
    def format(self) -> Format:
        return get_format(self.paths[0])

    @property
    def suffix(self) -> str:
        """The suffix of an output in the input's format."""
        return get_output_suffix(self.paths[0])

    def locate_rows(self, row_indices: Sequence[int]) -> list[SourceLocation]:
        """Return the locations of rows of `frame`. Each call may scan the files, so pass all indices at once."""
        if out_of_range := [index for index in row_indices if not 0 <= index < self.row_count]:
            raise IndexError(f"Row {out_of_range[0]} is outside a table of {self.row_count} rows.")
        origins = self.raw_frame.select(FILE_INDEX, LINE_NUMBER).head(max(row_indices, default=0) + 1).with_row_index()
        matches = origins.filter(pl.col("index").is_in(list(row_indices))).collect()
        locations = {
            index: self.sources[file_index].get_location(line_number)
            for index, file_index, line_number in matches.rows()
        }
        return [locations[index] for index in row_indices]


def find_first_cell(
    raw_frame: pl.LazyFrame, sources: Sequence[RawTable], value: pl.Expr, predicate: pl.Expr
) -> tuple[SourceLocation, str]:
    """Return the location and the `value` of the first row that satisfies `predicate`, for an error message."""
    first_match = raw_frame.filter(predicate).select(FILE_INDEX, LINE_NUMBER, value).head(1).collect()
    file_index, line_number, text = first_match.row(0)
    return sources[file_index].get_location(line_number), text.strip()[:80]


def normalize_name(name: str) -> str:
    """Remove differences of letter case, spacing and Unicode form."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def make_unique_names(header: Sequence[str]) -> list[str]:
    """Return the trimmed names, with `column_3` for a blank one and `flow_2` for a duplicate."""
    trimmed = [cell.strip() for cell in header]
    reserved = set(trimmed)
    names: dict[str, None] = {}
    for position, cell in enumerate(trimmed, 1):
        stem = name = cell or f"column_{position}"
        occurrence = 1
        while name in names or (name != cell and name in reserved):
            occurrence += 1
            name = f"{stem}_{occurrence}"
        names[name] = None
    return list(names)


def match_names(requested: Iterable[str], available: Sequence[str], path: Path) -> dict[str, str]:
    """Map the name in the file of each requested column to the requested name."""
    by_normal_form: dict[str, list[str]] = {}
    for name in available:
        by_normal_form.setdefault(normalize_name(name), []).append(name)
    mapping: dict[str, str] = {}
    for name in requested:
        matches = by_normal_form.get(normalize_name(name), [])
        matches = [name] if name in matches else matches
        if not matches:
            raise ColumnError(f"{path} has no column {name!r}. Its columns are {format_names(available)}.")
        if len(matches) > 1:
            raise ColumnError(f"In {path}, {name!r} could be any of {format_names(matches)}. Give the exact name.")
        if mapping.setdefault(matches[0], name) != name:
            raise ColumnError(f"{mapping[matches[0]]!r} and {name!r} are the same column of {path}. Name it once.")
    return mapping
