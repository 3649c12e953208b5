"""Recognising a time series whose time column was not named. Fills that ignore its order are too confident."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..column_names import format_names, select_column
from ..core.arrays import Ints
from ..errors import DataError
from ..files import AmbiguousError, ReadError, ReadOptions, Table
from ..files.missing import MissingValues
from ..files.table import normalize_name
from ..files.timestamps import parse_time_column
from ..frame.conversion import select_columns, to_values
from ..frame.keys import assign_groups, create_group_index, sort_times, to_times

_SAMPLE_ROWS = 10_000
_MAX_COLUMNS = 50  # The columns that are tested for autocorrelation, and those that are tried as groups.
_MIN_PAIR_COUNT = 30  # With fewer consecutive values, chance often exceeds `_MIN_AUTOCORRELATION`.
_MIN_AUTOCORRELATION = 0.5
_MIN_AUTOCORRELATED_FRACTION = 1 / 3  # Of the columns.
_DATE_TEXT = re.compile(r"\s*(\d{1,4}[-/. ]\w+[-/. ]\d|\d{4}[-/]\d\d|\d\d?/\d{4}|[A-Za-z]{3,9} \d)")
_ISO_DATETIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d")
# A number under one of these names may be a time, but also a measured duration, so it is only suggested.
_TIME_NAMES = frozenset({"t", "time", "timestamp", "date", "datetime", "date time", "epoch", "unix time"})


@dataclass(frozen=True)
class DetectedTime:
    """The time column of a table whose rows depend on their neighbours in time.

    Attributes:
        table: The table with that column parsed, or None if the column cannot be used without more options.
        warning: For a fit that does not use it. It names the options.
    """

    table: Table | None
    warning: str


def detect_time_column(table: Table, options: ReadOptions, by: Sequence[str]) -> DetectedTime | None:
    """Return None unless the table has a time column, and its values are autocorrelated in that order."""
    sample = replace(table, raw_frame=table.raw_frame.head(_SAMPLE_ROWS).collect().lazy())
    rows = sample.frame.collect()
    missing = MissingValues.from_entries(options.missing, table.sources[0], table.raw_frame)
    excluded = {*by, *(options.numbers or ())}
    candidates = {
        name: times
        for name in rows.columns
        if name not in excluded and (times := _parse_sample_times(sample, rows[name], options, missing)) is not None
    }
    for name, times in candidates.items():
        series = rows.with_columns(times).filter(times.alias("").is_not_null())
        extra_group = _find_extra_group(series, name, by)
        value_names = [column for column in table.numeric_columns if column not in (name, extra_group)]
        if _is_autocorrelated(series, name, [*by, extra_group] if extra_group else by, value_names):
            break
    else:
        return None

    def reject_column(cause: str, *flags: str) -> DetectedTime:
        return DetectedTime(None, _format_warning(name, cause, *flags))

    if len(dates := [other for other, times in candidates.items() if not times.dtype.is_numeric()]) > 1:
        return reject_column(f"Its time could be any of {format_names(dates)}. ")
    if times.dtype.is_numeric():
        return reject_column(f"The numbers in {name!r} seem to be its time. ")
    if extra_group:
        return reject_column("It has several rows for each time. ", f"--by {','.join([*by, extra_group])!r}")
    try:
        parsed = parse_time_column(table, replace(options, time=(name,)), missing)
        keys = parsed.frame.select(map(select_column, (*by, name))).collect()
        sort_times(keys.get_column(name), _assign_series(keys, by))
    except AmbiguousError:
        return reject_column("Its dates can be read in two ways. ", "--day-first or --month-first")
    except ReadError:
        return reject_column("Some of its times are not dates, and must be corrected. ")
    except DataError:
        return reject_column("Some of its times are missing or repeated. Correct them, or name groups with --by. ")
    return DetectedTime(parsed, _format_warning(name, ""))


def _format_warning(name: str, cause: str, *flags: str) -> str:
    advice = " and ".join([f"--order-by {name!r}", *flags])
    return f"This is a time series, but its order was not used, so fills may be too confident. {cause}Pass {advice}."


def _parse_sample_times(
    sample: Table, column: pl.Series, options: ReadOptions, missing: MissingValues
) -> pl.Series | None:
    """Return the column as times, or None if it is no time column. An ambiguous date is read in either way."""
    values = column.alias("").drop_nulls()
    if len(values) <= _MIN_PAIR_COUNT:
        return None
    if column.dtype.is_numeric():
        is_time = normalize_name(column.name) in _TIME_NAMES and (values.is_sorted() or values.reverse().is_sorted())
        return column if is_time and values.is_finite().all() else None
    if not (column.dtype in (pl.Date, pl.Datetime) or (column.dtype == pl.String and _DATE_TEXT.match(values[0]))):
        return None
    # Detecting a format takes longer than filling a small table, and most tables with a date are no time series.
    if column.dtype == pl.String and _ISO_DATETIME.match(values[0]):
        texts = column.alias("").str.head(19).str.replace("T", " ")
        if 2 * (times := texts.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)).n_unique() > values.n_unique() > 2:
            return times.alias(column.name)
    for day_first in (options.day_first, True):
        try:
            parsed = parse_time_column(sample, replace(options, time=(column.name,), day_first=day_first), missing)
        except AmbiguousError:
            continue
        except ReadError:
            return None
        times = parsed.frame.select(select_column(column.name)).collect().to_series()
        return times if times.alias("").n_unique() > 2 else None
    return None


def _assign_series(rows: pl.DataFrame, by: Sequence[str]) -> Ints:
    return assign_groups(rows, by, create_group_index((), len(by))) if by else np.zeros(len(rows), np.int64)


def _find_extra_group(rows: pl.DataFrame, time: str, by: Sequence[str]) -> str | None:
    """In a panel or long table, return the column with the fewest values that tells apart the rows of one time."""

    def count_distinct(*names: str) -> int:
        return int(rows.select(pl.struct(map(select_column, names)).n_unique()).item())

    if count_distinct(time, *by) > 0.9 * len(rows):
        return None
    names = [name for name, dtype in rows.schema.items() if not (dtype.is_float() or dtype.is_nested())]
    sizes = {name: count_distinct(name) for name in names[:_MAX_COLUMNS] if name not in (time, *by)}
    groups = (name for name in sorted(sizes, key=sizes.__getitem__) if 3 * sizes[name] <= len(rows))
    return next((name for name in groups if count_distinct(time, name, *by) > 0.99 * len(rows)), None)


def _is_autocorrelated(rows: pl.DataFrame, time: str, by: Sequence[str], names: Sequence[str]) -> bool:
    """Test the lag-1 autocorrelation within groups. Ranks keep outliers and undeclared sentinels from deciding it."""
    if not names:
        return False
    times = to_times(rows.get_column(time))
    series = np.unique(_assign_series(rows, by), return_inverse=True)[1]
    order = np.lexsort((times, series))
    series = series[order]
    columns = select_columns(rows, names[:: 1 + len(names) // _MAX_COLUMNS])[order]
    correlations = []
    for ranks in to_values(columns.select(pl.all().cast(pl.Float64).fill_nan(None).rank())):
        is_observed = ~np.isnan(ranks)
        groups = series[is_observed]
        ranks = ranks[is_observed]
        is_pair = np.diff(groups) == 0
        steps = np.diff(ranks)[is_pair]
        # A row number is ordered too, and so is a constant.
        if len(steps) >= _MIN_PAIR_COUNT and not ((steps >= 0).all() or (steps <= 0).all()):
            residuals = ranks - (np.bincount(groups, ranks) / np.maximum(np.bincount(groups), 1))[groups]
            correlations.append((residuals[1:] * residuals[:-1])[is_pair].mean() / (residuals**2).mean())
    count = np.count_nonzero(np.array(correlations) > _MIN_AUTOCORRELATION)
    return bool(count >= max(_MIN_AUTOCORRELATED_FRACTION * len(correlations), 1))
