"""The key columns: group keys as indices, and the time column as numbers."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
import polars as pl

from ..column_names import select_column
from ..core.arrays import Floats, Ints
from ..core.model import GroupKey
from ..errors import ColumnError, DataError
from .local_time import separate_repeated_hours

MAX_GROUPS = 100_000


class SortOrder(Enum):
    """How a time series' rows are arranged."""

    BY_TIME = auto()
    BY_GROUP = auto()  # each group's rows contiguous and in time order
    UNSORTED = auto()


def format_keys(by: Sequence[str], schema: pl.Schema) -> list[pl.Expr]:
    """Keys are compared as text, so a group is the same as String, Categorical or Enum, and as 7 or 7.0."""
    return [_format_key(select_column(name), schema[name]).alias(f"key{k}") for k, name in enumerate(by)]


def _format_key(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Datetime):  # Its unit and zone only say how the same instant is stored.
        key = (key.dt.convert_time_zone("UTC") if dtype.time_zone else key).dt.cast_time_unit("us")
    text = key.cast(pl.String)
    if dtype.is_decimal():
        text = text.str.replace(r"(\.\d+?)0+$", "${1}")
    return text if dtype.is_integer() else text.str.replace(r"^(-?\d+)\.0$", "${1}")


def create_group_index(keys: Sequence[GroupKey], key_count: int) -> pl.DataFrame:
    """Return a lookup table from keys to group indices."""
    return pl.DataFrame(keys, {f"key{k}": pl.String for k in range(key_count)}, orient="row").with_row_index("group")


def assign_groups(frame: pl.DataFrame, by: Sequence[str], group_index: pl.DataFrame) -> Ints:
    """Return each row's group index. Each group that is not in `group_index` gets its own negative one."""
    keys = frame.lazy().select(select_column(name).alias(f"raw{k}") for k, name in enumerate(by))
    raw_names = keys.collect_schema().names()
    text_names = group_index.columns[1:]
    groups = (
        keys.unique()  # Formatting every row's key would take longer than filling the row.
        .with_columns(format_keys(raw_names, keys.collect_schema()))
        .join(group_index.lazy(), on=text_names, how="left", nulls_equal=True)
        .select(
            *raw_names, pl.col("group").cast(pl.Int64).fill_null(-pl.struct(text_names).rank("dense").cast(pl.Int64))
        )
    )
    joined = keys.join(groups, on=raw_names, how="left", nulls_equal=True, maintain_order="left")
    return np.asarray(joined.select("group").collect().to_series().to_numpy())


def validate_time_dtype(name: str, dtype: pl.DataType) -> None:
    if not (dtype.is_numeric() or dtype.is_temporal()):
        raise ColumnError(
            f"order_by={name!r} is {dtype}, not a date, time or number. Parse it first, as with str.to_datetime()."
        )


def to_times(series: pl.Series) -> Floats:
    """Return numbers unchanged and temporal values in microseconds, so that a model does not depend on their unit."""
    name = series.name
    series = series.alias("")  # Polars would take a name such as ^a$ for a pattern.
    if series.dtype == pl.Time or getattr(series.dtype, "time_unit", None) == "ns":
        numbers = series.to_physical() // 1000 + series.to_physical() % 1000 / 1000
    elif series.dtype == pl.Date or series.dtype == pl.Datetime:
        numbers = series.dt.epoch("us")
    elif series.dtype.is_temporal():
        numbers = series.dt.total_microseconds()
    else:
        numbers = series
    times = np.asarray(numbers.cast(pl.Float64).to_numpy())
    if missing_count := np.count_nonzero(~np.isfinite(times)):
        raise DataError(
            f"The time column {name!r} has no value in {missing_count:,} rows. "
            "Give them a time, or process them separately without order_by=. Drop them only if they hold no data."
        )
    return times


def sort_times(series: pl.Series, groups: Ints | None) -> tuple[Floats, Ints | None]:
    """Return each row's time, and the permutation that sorts the rows by group and time or None if they are sorted.

    The times are those of `to_times`, except in an hour that a naive local time repeats.
    """
    times = to_times(series)
    labels = np.zeros(len(times), np.int64) if groups is None else groups
    label_steps = np.diff(labels)
    if not ((label_steps < 0) | ((label_steps == 0) & (np.diff(times) <= 0))).any():
        return times, None
    order = np.lexsort((times, labels))
    is_naive = isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone is None
    if is_naive and (separated := separate_repeated_hours(times, labels, order)) is not times:
        times = separated
        order = np.lexsort((times, labels))
    if len(duplicates := np.flatnonzero((np.diff(times[order]) == 0) & (np.diff(labels[order]) == 0))):
        remedy = (
            "Name the column that tells them apart with by=" if groups is None else "Add what tells them apart to by="
        )
        count = f" ({len(duplicates):,} rows repeat an earlier time)" if len(duplicates) > 1 else ""
        cause = " The end of daylight saving time does not explain it." if is_naive else ""
        raise DataError(
            f"Two rows have {series.name!r} = {series[int(order[duplicates[0]])]}, so their order is unknown{count}."
            f"{cause} {remedy}. Drop a row only if it is a copy of the other."
        )
    return times, order


def detect_sort_order(frame: pl.LazyFrame, order_by: str, by: Sequence[str]) -> SortOrder:
    is_decrease = select_column(order_by) < select_column(order_by).shift()
    if not frame.select(is_decrease.any()).collect().item():
        return SortOrder.BY_TIME
    if by:
        key = pl.struct(map(select_column, by))
        is_start = key.ne_missing(key.shift())
        counts = frame.select(runs=is_start.sum(), groups=key.n_unique(), decreases=(is_decrease & ~is_start).sum())
        run_count, group_count, decrease_count = counts.collect().row(0)
        if run_count == group_count and not decrease_count:
            return SortOrder.BY_GROUP
    return SortOrder.UNSORTED
