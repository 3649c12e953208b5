"""The regular time grid of each series, which is the rows of one group.

Times are counted in integer ticks, so that a multiple of a step is exact in every type.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ..config import MICROSECONDS_PER_UNIT, FitConfig
from ..core.arrays import Floats, Ints, Mask
from .keys import assign_groups, create_group_index, sort_times

_MAX_JITTER = 0.25  # In steps. A time delta that is this close to a multiple of the step is on the grid.
_MIN_REGULAR_FRACTION = 0.8  # Of a series' deltas. Random times have under half of theirs on any grid.
_MIN_MODE_FRACTION = 0.1  # A rarer delta is no evidence of a step: every delta is a multiple of the clock's resolution.
_MIN_DELTA_COUNT = 8  # A shorter series takes the table's step.
_MAX_SAMPLE_SIZE = 50_000  # The deltas from which a step is estimated.
_MAX_FLOAT_DIGITS = 15


@dataclass(frozen=True)
class TimeGrid:
    """The rows of a table in order of series and time. A pair is a row and the next one.

    Attributes:
        times: The time column.
        order: Each row's index in the table.
        series: Each row's series index, from 0.
        ticks: Each row's time.
        tick_size: In the units of `to_times`.
        deltas: The ticks between the rows of each pair, or 0 across series. A calendar month has its mean length.
        is_local_delta: The pairs whose delta is measured in local time, because the UTC offset changes between them.
        steps: Each series' step, in ticks.
        is_monthly: The series whose step is a number of calendar months.
        is_regular: The series that have a grid. The step of any other is only a typical delta.
    """

    times: pl.Series
    order: Ints
    series: Ints
    ticks: Ints
    tick_size: float
    deltas: Ints
    is_local_delta: Mask
    steps: Floats
    is_monthly: Mask
    is_regular: Mask

    @classmethod
    def from_keys(cls, keys: pl.DataFrame, config: FitConfig, default_step: float | None = None) -> Self:
        """Infer the grid.

        Args:
            keys: The group and time columns, with at least one row.
            config: It names them.
            default_step: For a table that is too short to show its step, in the units of `to_times`.
        """
        assert config.order_by
        groups = assign_groups(keys, config.by, create_group_index((), len(config.by))) if config.by else None
        order = sort_times(keys.get_column(config.order_by), groups)[1]
        order = np.arange(len(keys)) if order is None else order
        times = keys.get_column(config.order_by).alias("").gather(order)
        is_pair = np.ones(len(keys) - 1, bool) if groups is None else np.diff(groups[order]) == 0
        series = np.concatenate([[0], np.cumsum(~is_pair)])
        ticks, tick_size = to_ticks(times)
        deltas = np.diff(ticks) * is_pair
        is_monthly = np.zeros(series[-1] + 1, bool)
        if has_dates(times):
            deltas[is_pair & (deltas <= 0)] += round(MICROSECONDS_PER_UNIT["h"] / tick_size)  # A repeated hour.
            if (deltas * tick_size > 27 * MICROSECONDS_PER_UNIT["d"]).any():
                is_monthly, month_counts = _count_months(to_local_times(times), series, is_pair)
                month = round(MICROSECONDS_PER_UNIT["mo"] / tick_size)
                deltas = np.where(is_monthly[series[1:]], month_counts * month, deltas)
        unit = MICROSECONDS_PER_UNIT["d"] if times.dtype == pl.Date else tick_size  # The least step of this type.
        default_ticks = 0 if is_monthly.any() else round(round((default_step or 0) / unit) * unit / tick_size)
        steps, is_regular = _estimate_steps(deltas[is_pair], series[1:][is_pair], len(is_monthly), default_ticks)
        is_local_delta = np.zeros(len(deltas), bool)
        if getattr(times.dtype, "time_zone", None):
            local_deltas = np.diff(to_ticks(to_local_times(times))[0])
            pair_steps = steps[series[1:]]
            is_local_delta = (
                is_pair & (local_deltas > 0) & (local_deltas % pair_steps == 0) & (deltas % pair_steps != 0)
            )
            deltas = np.where(is_local_delta, local_deltas, deltas)
        return cls(times, order, series, ticks, tick_size, deltas, is_local_delta, steps, is_monthly, is_regular)

    @property
    def resolution(self) -> int:
        """The greatest number of ticks that divides every delta, such as a second's."""
        resolution = int(np.gcd.reduce(self.deltas))
        step = round(self.steps.min())
        return resolution if 0 < resolution <= step else math.gcd(resolution, step)  # A default step may be shorter.


def has_dates(times: pl.Series) -> bool:
    return times.dtype in (pl.Date, pl.Datetime)


def to_local_times(times: pl.Series) -> pl.Series:
    """Return dates or datetimes as naive local datetimes, with the same ticks per second."""
    return times.cast(pl.Datetime("ms")) if times.dtype == pl.Date else times.dt.replace_time_zone(None)


def to_ticks(times: pl.Series) -> tuple[Ints, float]:
    """Return the times as integers, and the size of their unit in the units of `to_times`."""
    if times.dtype.is_temporal():
        times = to_local_times(times) if times.dtype == pl.Date else times
        return times.to_physical().to_numpy(), MICROSECONDS_PER_UNIT[getattr(times.dtype, "time_unit", "ns")]
    if times.dtype.is_integer() and not (integers := times.cast(pl.Int64, strict=False)).has_nulls():
        return integers.to_numpy(), 1.0
    values = times.cast(pl.Float64).to_numpy()
    stored = times.to_numpy() if times.dtype.is_float() else values
    max_digits = _MAX_FLOAT_DIGITS - math.ceil(math.log10(np.abs(values).max() or 1))
    exact_digits = (n for n in range(max_digits) if np.array_equal(values.round(n).astype(stored.dtype), stored))
    digits = next(exact_digits, max_digits)
    return np.rint(values * 10.0**digits).astype(np.int64), 10.0**-digits


def from_ticks(ticks: Ints, tick_size: float, dtype: pl.DataType) -> pl.Series:
    """Invert `to_ticks`."""
    if dtype == pl.Date:
        return pl.Series(ticks).cast(pl.Datetime("ms")).cast(dtype)
    if dtype.is_temporal() or tick_size == 1:
        return pl.Series(ticks).cast(dtype)
    return pl.Series(ticks / round(1 / tick_size) if tick_size < 1 else ticks * tick_size).cast(dtype)


def is_on_grid(deltas: Ints, steps: Floats | float) -> Mask:
    ratios = deltas / steps
    is_near: Mask = np.abs(ratios - np.maximum(np.rint(ratios), 1)) <= _MAX_JITTER
    return is_near


def _count_months(times: pl.Series, series: Ints, is_pair: Mask) -> tuple[Mask, Ints]:
    """Return the series that keep one day of the month and time of day, and the months between each pair's rows."""
    days = times.dt.day().to_numpy()
    is_last_day = days == times.dt.days_in_month().to_numpy()
    day_changes = np.diff(days)
    is_same_day = (day_changes == 0) | np.where(day_changes > 0, is_last_day[:-1], is_last_day[1:])
    month_counts = np.diff(times.dt.year().to_numpy().astype(np.int64) * 12 + times.dt.month().to_numpy()) * is_pair
    is_aligned = is_same_day & (month_counts > 0) & (np.diff(times.dt.time().to_physical().to_numpy()) == 0)
    pair_counts = np.bincount(series) - 1
    is_monthly = np.bincount(series[1:], is_aligned, len(pair_counts)) == pair_counts
    # A few rows of a daily table may be a month apart by chance.
    return is_monthly & ((pair_counts >= _MIN_DELTA_COUNT) | (2 * is_aligned.sum() > is_pair.sum())), month_counts


def _estimate_steps(deltas: Ints, series: Ints, series_count: int, default_step: int) -> tuple[Floats, Mask]:
    """Return each series' step, and whether it is regular. `series` is the ascending series index of each delta."""
    if not len(deltas):
        return np.full(series_count, float(default_step or 1)), np.ones(series_count, bool)
    table_step = _estimate_step(deltas)
    is_short = len(deltas) < _MIN_DELTA_COUNT
    if is_short and 0 < default_step < (1 - _MAX_JITTER) * table_step and is_on_grid(deltas, default_step).all():
        table_step = float(default_step)
    steps = np.full(series_count, table_step)
    counts = np.bincount(series, minlength=series_count)
    is_long = counts >= _MIN_DELTA_COUNT
    unit_counts = np.bincount(series, np.abs(deltas / table_step - 1) <= _MAX_JITTER, series_count)
    ends = np.cumsum(counts)
    for index in np.flatnonzero(is_long & (2 * unit_counts < counts)):
        steps[index] = _estimate_step(deltas[ends[index] - counts[index] : ends[index]])
    is_matched = is_on_grid(deltas, steps[series])
    fractions = np.bincount(series, is_matched, series_count) / np.maximum(counts, 1)
    return steps, np.where(is_long, fractions, is_matched.mean()) >= _MIN_REGULAR_FRACTION


def _estimate_step(deltas: Ints) -> float:
    """Return the most frequent delta. Unlike the median, it is still one step when most rows are absent."""
    if len(deltas) > _MAX_SAMPLE_SIZE:
        deltas = np.random.default_rng(0).choice(deltas, _MAX_SAMPLE_SIZE)
    deltas = np.sort(np.maximum(deltas, 1))
    values, counts = np.unique(deltas, return_counts=True)
    frequent = values[counts >= _MIN_MODE_FRACTION * len(deltas)]
    candidates = [values[counts.argmax()], frequent[0]] if len(frequent) else []
    # Jittered deltas are all different, so their mode is the densest cluster.
    cluster_sizes = np.searchsorted(deltas, deltas * (1 + _MAX_JITTER), "right") - np.arange(len(deltas))
    cluster_center = deltas[cluster_sizes.argmax() + cluster_sizes.max() // 2]
    for step in (*candidates, cluster_center):
        if np.mean(deltas % step == 0) >= _MIN_REGULAR_FRACTION and step in candidates:
            return float(step)
        mean_step = float(deltas[np.rint(deltas / step) == 1].mean())
        if is_on_grid(deltas, mean_step).mean() >= _MIN_REGULAR_FRACTION:
            return mean_step
    return float(np.median(deltas))
