"""Finding undeclared sentinels: numbers such as -999 that stand for a missing value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..column_names import format_names, select_column
from ..core.sentinels import detect_sentinels
from .missing import format_missing_flags
from .table import Table

SAMPLE_CELLS = 2_000_000
_MIN_SAMPLE_ROWS = 1000
_SLICE_COUNT = 8
_MAX_ADVISED_COLUMNS = 20


@dataclass(frozen=True)
class Sentinel:
    """A detected sentinel.

    Attributes:
        value: The number.
        counts: Its occurrences in each column where it was detected. In the others it may be a measurement.
        is_in_all_columns: Whether it was detected in each of several searched columns.
    """

    value: float
    counts: Mapping[str, int]
    is_in_all_columns: bool = field(default=False, compare=False)

    @property
    def message(self) -> str:
        return (
            f"{_format_value(self.value)} looks like a code for a missing value, but was not declared as one. "
            f"Cells that hold it: {sum(self.counts.values()):,}, in {format_names(list(self.counts), 5)}."
        )

    def __str__(self) -> str:
        value = _format_value(self.value)
        entries = [value] if self.is_in_all_columns else [f"{name}={value}" for name in self.counts]
        suffix = " The next run lists the other columns." if entries[_MAX_ADVISED_COLUMNS:] else ""
        return f"{self.message} If it is one, pass {format_missing_flags(entries[:_MAX_ADVISED_COLUMNS])}.{suffix}"


def find_sentinels(table: Table) -> list[Sentinel]:
    """Return the undeclared sentinels, each with the columns where it is one. A large table is sampled.

    Args:
        table: Its `numeric_columns` are searched.
    """
    if not table.numeric_columns:
        return []
    columns = list(map(select_column, table.numeric_columns))
    sample_size = _get_sample_size(len(columns))
    frame = table.frame.select(columns)
    if table.format == "parquet" and table.row_count > sample_size:  # Slices avoid a scan of the whole file.
        slice_length = sample_size // _SLICE_COUNT
        starts = np.linspace(0, table.row_count - slice_length, _SLICE_COUNT, dtype=int).tolist()
        sample = pl.concat(frame.slice(start, slice_length).collect() for start in starts)
    else:  # Rows are sampled before they are parsed, which dominates the cost.
        raw_sample = _sample_rows(table.raw_frame, table.row_count, sample_size)
        sample = replace(table, raw_frame=raw_sample).frame.select(columns).collect()
    return _detect_and_count(sample, frame)


def find_frame_sentinels(frame: pl.LazyFrame, row_count: int) -> list[Sentinel]:
    """As `find_sentinels`, for a frame of numeric columns."""
    sample = _sample_rows(frame, row_count, _get_sample_size(len(frame.collect_schema())))
    return _detect_and_count(sample.collect(), frame)


def _get_sample_size(column_count: int) -> int:
    return max(_MIN_SAMPLE_ROWS, SAMPLE_CELLS // column_count)


def _sample_rows(frame: pl.LazyFrame, row_count: int, sample_size: int) -> pl.LazyFrame:
    return frame.gather_every(1 + row_count // (sample_size + 1))


def _detect_and_count(sample: pl.DataFrame, frame: pl.LazyFrame) -> list[Sentinel]:
    values = np.array([_to_finite_values(series.alias("")) for series in sample])
    names_by_value: dict[float, list[str]] = {}
    for name, sentinels in zip(sample.columns, detect_sentinels(values), strict=True):
        for value in sentinels:
            names_by_value.setdefault(value, []).append(name)
    return [
        Sentinel(value, _count_occurrences(frame, names, value), is_in_all_columns=len(names) == sample.width > 1)
        for value, names in sorted(names_by_value.items())
    ]


def _count_occurrences(frame: pl.LazyFrame, names: Sequence[str], value: float) -> dict[str, int]:
    schema = frame.collect_schema()
    counts = frame.select(
        (select_column(name).cast(pl.Float32 if schema[name] == pl.Float32 else pl.Float64) == value).sum()
        for name in names
    )
    return counts.collect().row(0, named=True)


def _to_finite_values(series: pl.Series) -> NDArray[np.float64]:
    """Return the cells as floats, with NaN for each that is not finite."""
    if series.dtype == pl.Float32:  # A direct cast would turn -999.9 into -999.900024.
        series = series.cast(pl.String)
    values = series.cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def _format_value(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")  # The sum turns -0.0 into 0.0.
