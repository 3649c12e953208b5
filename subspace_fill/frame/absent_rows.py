"""The rows that are absent from a time grid, between the first and the last row of each series."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from ..column_names import select_column
from ..config import MICROSECONDS_PER_UNIT, FitConfig
from ..core.arrays import Floats, Ints, Mask
from ..errors import DataError
from .keys import SortOrder, detect_sort_order
from .model import Model
from .time_grid import TimeGrid, from_ticks, has_dates, is_on_grid, to_local_times, to_ticks

MAX_INSERTED_ROWS = 10_000_000
MAX_INSERTED_RATIO = 10  # To the table's rows. One mistyped year would otherwise insert millions.
ALWAYS_ALLOWED_ROWS = 100_000

_MIN_RECURRENCES = 3  # A weekday or time of day that was skipped this often, and never observed, is not on the grid.
_MAX_CHANCE_SLOTS = 0.01  # The expected number of those that rows absent at random would produce.
_COUNT_BLOCK_ROWS = 500_000


@dataclass(frozen=True)
class AbsentRows:
    """The rows to insert into a table, in the order of the result.

    Attributes:
        keys: Their group and time columns.
        positions: The index of the table's row before which each is inserted.
        neighbors: The index of the table's previous row in each one's series.
    """

    keys: pl.DataFrame
    positions: Ints
    neighbors: Ints


def get_model_step(model: Model | None) -> float | None:
    return model.fitted.time_series.interval.step if model and model.fitted.time_series else None


def find_absent_rows(
    frame: pl.LazyFrame, config: FitConfig, default_step: float | None, context: pl.DataFrame | None = None
) -> AbsentRows:
    """Return the absent rows. This holds the group and time columns in memory.

    Args:
        frame: The table.
        config: It names the group and time columns.
        default_step: See `TimeGrid.from_keys`.
        context: Adjacent rows of other tables. They are evidence of the grid, and no row is inserted next to them.
    """
    assert config.order_by
    keys = _select_keys(frame, config).collect()
    if keys.is_empty():
        return AbsentRows(keys, np.empty(0, np.int64), np.empty(0, np.int64))
    grid, counts = _count_by_pair(keys, config, default_step, context)
    _validate_grid(grid, counts, keys, config)
    pairs, times = _generate_times(grid, counts)
    neighbors = grid.order[pairs]
    ticks = to_ticks(times)[0] if has_dates(times) else times.rank("dense").to_numpy().astype(np.int64)
    table_times = keys.get_column(config.order_by).alias("")
    if config.by and (table_times.is_sorted() or table_times.is_sorted(descending=True)):  # Groups are interleaved.
        is_descending = not table_times.is_sorted()
        positions = table_times.search_sorted(times, "right", descending=is_descending).to_numpy().astype(np.int64)
        order = np.lexsort((neighbors, -ticks if is_descending else ticks, positions))
    else:
        is_reversed = grid.order[pairs + 1] < neighbors
        positions = neighbors + ~is_reversed
        order = np.lexsort((np.where(is_reversed, -ticks, ticks), neighbors, positions))
    columns = {name: keys.get_column(name).gather(neighbors[order]) for name in config.by}
    return AbsentRows(pl.DataFrame(columns | {config.order_by: times[order]}), positions[order], neighbors[order])


def count_absent_rows(frame: pl.LazyFrame, model: Model, row_count: int, context: pl.DataFrame | None = None) -> int:
    """Return the number of absent rows in the regular series. A large sorted table is read in blocks."""
    config = model.config
    if not (config.order_by and row_count):
        return 0
    keys = _select_keys(frame, config)
    block_count = -(-row_count // _COUNT_BLOCK_ROWS)
    is_streamed = block_count > 1 and detect_sort_order(keys, config.order_by, config.by) is not SortOrder.UNSORTED
    total = 0
    last_rows = keys.collect_schema().to_frame()
    for batch in keys.collect_batches(chunk_size=-(-row_count // block_count)) if is_streamed else [keys.collect()]:
        block = pl.concat([last_rows, batch])
        grid, counts = _count_by_pair(block, config, get_model_step(model), None if is_streamed else context)
        count = int(counts.sum(dtype=float))
        # Excluding weekends and nights requires every time in memory.
        total += count if count > MAX_INSERTED_ROWS else len(_generate_times(grid, counts)[0])
        if is_streamed:
            last_rows = block[grid.order[np.diff(grid.series, append=-1) != 0]]
    return total


def _select_keys(frame: pl.LazyFrame, config: FitConfig) -> pl.LazyFrame:
    return frame.select(map(select_column, config.key_columns))


def _count_by_pair(
    keys: pl.DataFrame, config: FitConfig, default_step: float | None, context: pl.DataFrame | None
) -> tuple[TimeGrid, Ints]:
    """Return the grid, and the number of its times that lie between the rows of each pair."""
    rows = keys if context is None else pl.concat([keys, _select_keys(context.lazy(), config).collect()])
    grid = TimeGrid.from_keys(rows, config, default_step)
    series = grid.series[1:]
    is_in_table = grid.order < len(keys)
    # Where a repeated hour starts again, the pass to which an absent row belongs is unknown.
    is_counted = grid.is_regular[series] & is_in_table[1:] & is_in_table[:-1] & (np.diff(grid.ticks) > 0)
    return grid, (np.clip(np.rint(grid.deltas / grid.steps[series]) - 1, 0, 2**53) * is_counted).astype(np.int64)


def _validate_grid(grid: TimeGrid, counts: Ints, keys: pl.DataFrame, config: FitConfig) -> None:
    if not grid.is_regular.all():
        row = keys.row(int(grid.order[np.searchsorted(grid.series, grid.is_regular.argmin())]), named=True)
        group = f" of the group {', '.join(str(row[name]) for name in config.by)}" if config.by else ""
        raise DataError(
            f"insert_missing_rows=True requires a regular step, but the times{group} in {config.order_by!r} have none. "
            "Omit it, or first resample the rows to a fixed step."
        )
    max_count = min(max(MAX_INSERTED_RATIO * len(keys), ALWAYS_ALLOWED_ROWS), MAX_INSERTED_ROWS)
    if (count := counts.sum(dtype=float)) > max_count:
        pair = int(counts.argmax())
        step = grid.steps[grid.series[pair]] * grid.tick_size
        step_text = timedelta(microseconds=step) if grid.times.dtype.is_temporal() else f"{step:g}"
        raise DataError(
            f"insert_missing_rows=True would insert {count:,.0f} rows, and the limit for a table of {len(keys):,} is "
            f"{max_count:,}. At a step of {step_text}, the longest gap in {config.order_by!r} is from "
            f"{grid.times[pair]} to {grid.times[pair + 1]}. Correct a wrong time, or split the table at that gap."
        )


def _generate_times(grid: TimeGrid, counts: Ints) -> tuple[Ints, pl.Series]:
    """Return each absent row's pair index and time."""
    pairs = np.repeat(np.arange(len(counts)), counts)
    if not len(pairs):
        return pairs, grid.times.clear()
    series = grid.series[pairs]
    step_counts = np.arange(len(pairs)) - (np.cumsum(counts) - counts)[pairs] + 1
    # Times continue from the earlier row, unless only the later one is in phase with its other neighbour.
    is_in_phase = np.pad(is_on_grid(grid.deltas, grid.steps[grid.series[1:]]), 1)
    is_backward = ~is_in_phase[pairs] & is_in_phase[pairs + 2] & ~is_in_phase[pairs + 1]
    is_monthly = grid.is_monthly[series]
    if is_monthly.any():  # A short month may have clipped the earlier row's day.
        days = grid.times.dt.day().to_numpy()
        is_backward = np.where(is_monthly, days[pairs] < days[pairs + 1], is_backward)
    anchors = pairs + is_backward
    offsets = (step_counts - is_backward * (counts[pairs] + 1)) * grid.steps[series]
    resolution = grid.resolution
    tick_offsets = np.rint(offsets / resolution).astype(np.int64) * resolution
    times = from_ticks(grid.ticks[anchors] + tick_offsets, grid.tick_size, grid.times.dtype)
    if not has_dates(times):
        return pairs, times
    if (is_local := is_monthly | grid.is_local_delta[pairs]).any():
        times = _add_calendar_offsets(grid, anchors, offsets).zip_with(pl.Series(is_local), times)
    if times.has_nulls():  # The clock skipped these local times.
        pairs = pairs[times.is_not_null().to_numpy()]
        times = times.drop_nulls()
    is_scheduled = ~_find_unscheduled_times(grid, pairs, times)
    return pairs[is_scheduled], times.filter(is_scheduled)


def _add_calendar_offsets(grid: TimeGrid, anchors: Ints, offsets: Floats) -> pl.Series:
    """Add `offsets` ticks to the local times of the rows `anchors`, as whole months in a monthly series."""
    local_times = to_local_times(grid.times)
    series = grid.series[anchors]
    starts = local_times.gather(anchors)
    times = from_ticks(to_ticks(starts)[0] + np.rint(offsets).astype(np.int64), grid.tick_size, starts.dtype)
    if grid.is_monthly.any():
        month_counts = np.rint(offsets * grid.tick_size / MICROSECONDS_PER_UNIT["mo"]).astype(np.int64)
        months = starts.dt.offset_by(pl.Series(month_counts).cast(pl.String) + "mo")
        is_month_end = np.bincount(grid.series, (local_times != local_times.dt.month_end()).to_numpy()) == 0
        months = months.dt.month_end().zip_with(pl.Series(is_month_end[series]), months)
        times = months.zip_with(pl.Series(grid.is_monthly[series]), times)
    if zone := getattr(grid.times.dtype, "time_zone", None):
        return times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return times.cast(grid.times.dtype)


def _find_unscheduled_times(grid: TimeGrid, pairs: Ints, times: pl.Series) -> Mask:
    """Return the `times` on a weekday or at a time of day that their series always skips, such as weekends."""
    day = round(MICROSECONDS_PER_UNIT["d"] / grid.tick_size)
    ticks = to_ticks(to_local_times(pl.concat([grid.times, times])))[0]
    series = np.concatenate([grid.series, grid.series[pairs]])
    days = ticks // day
    steps = grid.steps[series]
    slots_per_day = np.maximum(np.rint(day / steps), 1)
    row_count = len(grid.times)
    cycles = []
    for period, slots in ((7 * day, days % 7), (day, np.rint(ticks % day / steps) % slots_per_day)):
        keys = series * (int(slots.max()) + 1) + slots.astype(np.int64)
        observed_keys = np.unique(keys[:row_count])
        cycles.append((period, keys[row_count:], ~np.isin(keys[row_count:], observed_keys), len(observed_keys)))
    random_count = np.count_nonzero(~np.any([is_unobserved for _, _, is_unobserved, _ in cycles], axis=0))
    absent_fraction = random_count / (random_count + row_count)
    is_unscheduled = np.zeros(len(pairs), bool)
    for period, keys, is_unobserved, slot_count in cycles:
        # A longer gap skips every slot, so it is no evidence of a schedule.
        is_evidence = is_unobserved & (grid.deltas[pairs] < period)
        skips = pl.DataFrame({"key": keys[is_evidence], "pair": pairs[is_evidence]}).unique()
        skipped_keys, counts = np.unique(skips["key"].to_numpy(), return_counts=True)
        is_significant = (counts >= _MIN_RECURRENCES) & (slot_count * absent_fraction**counts < _MAX_CHANCE_SLOTS)
        is_unscheduled |= np.isin(keys, skipped_keys[is_significant])
    return is_unscheduled
