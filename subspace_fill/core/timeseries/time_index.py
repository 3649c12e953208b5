"""The spacing of rows in time, and their positions on a regular grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import Floats, Ints, Mask
from ..data import Dataset

MAX_CONTEXT_STEPS = 1000  # Rows are solved in blocks of this many steps, with at most as many on either side.
HALO = 2 * MAX_CONTEXT_STEPS + 10  # No row informs one that is more rows or steps away, which bounds a stream's memory.
MAX_ABSENT_STEPS = 32  # A longer time without a row is shortened to this, which bounds the size of the grid.
_ANCHOR_CELL_COUNT = 8  # After this many observed cells of each column, earlier ones add nothing.


@dataclass(frozen=True)
class SamplingInterval:
    """The usual time between rows.

    Attributes:
        step: The usual time from one row to the next.
        max_step_ratio: Rows that are more steps apart are not adjacent.
        subdivision: The grid points in one step. Irregular times need several.
    """

    step: float
    max_step_ratio: float
    subdivision: int = 1

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        deltas = cls(1.0, 1.0).count_steps(data, slice(None, -1), slice(1, None), max_steps=np.inf)
        if not len(deltas := deltas[np.isfinite(deltas)]):
            return cls(1.0, 1.5)
        short_step, step, long_step = np.quantile(deltas, [0.2, 0.5, 0.7], method="lower")
        if 3 * short_step < 2 * step and np.isclose(deltas, short_step).mean() > hp.HOLDOUT_FRACTION:
            step = short_step  # The times are regular, and most rows are absent.
        # The other columns of a wide table show when a row was taken, and a finer grid would be slow.
        subdivision = max(
            min(round(step / short_step), hp.MAX_SUBDIVISION, hp.MAX_GRID_COLUMNS // data.column_count), 1
        )
        return cls(float(step), float(min(1.5 * long_step / step, 10.0)), subdivision)

    @property
    def grid_step(self) -> float:
        return self.step / self.subdivision

    def count_steps(
        self, data: Dataset, earlier: Ints | slice, later: Ints | slice, max_steps: float = MAX_CONTEXT_STEPS
    ) -> Floats:
        """Return the time between rows in steps. It is infinite across groups and beyond `max_steps`."""
        assert data.times is not None
        steps = (data.times[later] - data.times[earlier]) / self.step
        is_apart = steps > max_steps
        if data.groups is not None:
            is_apart |= data.groups[later] != data.groups[earlier]
        return np.where(is_apart, np.inf, steps)

    def assign_segments(self, data: Dataset) -> Ints:
        """Return an index for each row that stays the same until the series breaks."""
        is_break = self.count_steps(data, slice(None, -1), slice(1, None)) > self.max_step_ratio
        return np.concatenate([[0], np.cumsum(is_break)])[: len(data)]

    def find_series(self, data: Dataset, max_steps: float) -> Ints:
        """Return the first row of each series, followed by the row count. Over `max_steps` without a row end one."""
        steps = self.count_steps(data, slice(None, -1), slice(1, None), max_steps)
        return np.concatenate([[0], np.flatnonzero(np.isinf(steps)) + 1, [len(data)]])

    def assign_positions(self, data: Dataset, max_steps: float = MAX_ABSENT_STEPS) -> Ints:
        """Return each row's increasing grid position. A longer time between rows counts as `max_steps`."""
        steps = np.minimum(self.count_steps(data, slice(None, -1), slice(1, None)), max_steps)
        return np.append(0, np.maximum(np.rint(steps * self.subdivision), 1).astype(np.int64).cumsum())


@dataclass(frozen=True)
class TimeGrid:
    """Segments of evenly spaced points, on which an absent row is a row of missing cells. They may share rows.

    Attributes:
        bounds: Segment i has the points from bounds[i] to bounds[i + 1].
        rows: The dataset's rows, once for each segment that has them.
        points: The point of each.
        is_output: Whether a row takes its result from that point.
    """

    bounds: Ints
    rows: Ints
    points: Ints
    is_output: Mask

    @classmethod
    def for_training(cls, data: Dataset, interval: SamplingInterval) -> Self:
        """Cut the series into disjoint segments of bounded length."""
        positions = interval.assign_positions(data)
        # A shortened gap would look like a jump, so it ends the series unless such gaps are the usual steps.
        steps = interval.count_steps(data, slice(None, -1), slice(1, None))
        usual_steps = np.quantile(np.append(steps[np.isfinite(steps)], 0), hp.MIN_CONSISTENT_FRACTION)
        series = interval.find_series(data, max(MAX_ABSENT_STEPS, 2 * float(usual_steps)))
        blocks = (positions - np.repeat(positions[series[:-1]], np.diff(series))) // (2 * MAX_CONTEXT_STEPS)
        edges = np.union1d(series, np.flatnonzero(np.diff(blocks)) + 1)
        return cls._from_ranges(positions, edges[:-1], edges[:-1], edges[1:], edges[1:])

    @classmethod
    def for_prediction(cls, data: Dataset, interval: SamplingInterval, margin: int, causal: bool) -> Self:
        """Return a segment for each block with a missing cell. It extends by at least `margin` rows, if there are any.

        Blocks start at fixed times, so a result does not depend on where a stream is cut.
        """
        assert data.times is not None
        series = interval.find_series(data, MAX_CONTEXT_STEPS)
        edges = np.union1d(series, np.flatnonzero(np.diff(data.times // (MAX_CONTEXT_STEPS * interval.step))) + 1)
        is_missing = np.isnan(data.values)
        has_missing = np.logical_or.reduceat(is_missing.any(axis=0), edges[:-1])
        starts, stops = edges[:-1][has_missing], edges[1:][has_missing]
        elapsed = interval.assign_positions(data, MAX_CONTEXT_STEPS)
        reach = MAX_CONTEXT_STEPS * interval.subdivision
        indices = np.searchsorted(series, starts, side="right")
        min_firsts = np.maximum(series[indices - 1], elapsed.searchsorted(elapsed[starts] - reach))
        min_firsts = np.maximum(min_firsts, starts - MAX_CONTEXT_STEPS)
        max_lasts = np.minimum(series[indices], elapsed.searchsorted(elapsed[stops - 1] + reach))
        max_lasts = stops if causal else np.minimum(max_lasts, stops + MAX_CONTEXT_STEPS)
        firsts, lasts = starts - margin, stops + margin
        for is_observed in ~is_missing:  # A sparse column extends the segment to its nearest cells within reach.
            rows = np.append(np.flatnonzero(is_observed), len(data))
            earliest = np.maximum(rows.searchsorted(starts) - _ANCHOR_CELL_COUNT, rows.searchsorted(min_firsts))
            latest = np.minimum(rows.searchsorted(stops) + _ANCHOR_CELL_COUNT, rows.searchsorted(max_lasts)) - 1
            firsts = np.minimum(firsts, rows[earliest])
            lasts = np.maximum(lasts, np.where(latest < 0, 0, rows[latest] + 1))
        return cls._from_ranges(
            interval.assign_positions(data), np.maximum(firsts, min_firsts), starts, stops, np.minimum(lasts, max_lasts)
        )

    @classmethod
    def _from_ranges(cls, positions: Ints, firsts: Ints, starts: Ints, stops: Ints, lasts: Ints) -> Self:
        """Each segment has the rows from first to last, and gives the results of those from start to stop."""
        bounds = np.append(0, np.cumsum(positions[lasts - 1] - positions[firsts] + 1))
        sizes = lasts - firsts
        rows = np.arange(sizes.sum()) + np.repeat(lasts - sizes.cumsum(), sizes)
        points = positions[rows] + np.repeat(bounds[:-1] - positions[firsts], sizes)
        return cls(bounds, rows, points, (np.repeat(starts, sizes) <= rows) & (rows < np.repeat(stops, sizes)))

    def scatter_values(self, values: Floats) -> Floats:
        """Return shape (point_count, column_count), given shape (column_count, row_count)."""
        result = np.full((self.bounds[-1], len(values)), np.nan)
        result[self.points] = values.T[self.rows]
        return result

    def gather_values(self, results: Floats, out: Floats) -> None:
        """The inverse of `scatter_values`. It leaves the rows of no segment as they are."""
        out.T[self.rows[self.is_output]] = results[self.points[self.is_output]]


def split_window(row_count: int, causal: bool) -> tuple[int, int]:
    """Return how many of a row's `row_count` local rows lie before it, and how many after it."""
    return (row_count, 0) if causal else (row_count // 2, row_count // 2)


def shift_values(values: Floats, segments: Ints, lag: int) -> Floats:
    """Return the values from `lag` rows earlier (later, if negative), or NaN where the series breaks in between."""
    out = np.empty_like(values)
    count = max(values.shape[-1] - abs(lag), 0)
    source, target = (slice(count), slice(lag, None)) if lag >= 0 else (slice(-lag, None), slice(count))
    out[..., target] = values[..., source]
    is_broken: Mask = np.ones(values.shape[-1], bool)
    is_broken[target] = segments[target] != segments[source]
    out[..., np.flatnonzero(is_broken)] = np.nan
    return out
