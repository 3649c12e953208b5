"""`max_gap`: the runs of missing cells that are too long to be filled.

A run may be longer than any window of a stream, so runs are found in a pass of their own, and masked after filling.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ..column_names import select_column
from ..config import FitConfig, parse_duration
from ..core.arrays import Ints, Mask
from .conversion import with_series
from .time_grid import TimeGrid

_JITTER_TOLERANCE = 0.01  # The relative error of a step that was estimated from jittered times.


@dataclass(frozen=True)
class LongRuns:
    """The cells of a table that must stay null.

    Attributes:
        masks: For each column that has any, one bit per row of the table.
    """

    masks: dict[str, pl.Series]

    @classmethod
    def from_frame(
        cls,
        frame: pl.LazyFrame,
        names: Sequence[str],
        config: FitConfig,
        max_gap: str | int,
        default_step: float | None,
        context: pl.DataFrame | None = None,
    ) -> Self:
        """Find the runs. This holds the group and time columns in memory, and one bit for each other cell.

        Args:
            frame: The table.
            names: The columns to fill.
            config: It names the group and time columns.
            max_gap: A duration or a row count.
            default_step: See `TimeGrid.from_keys`.
            context: Adjacent rows of other tables, into which a run may extend.
        """
        indicators = [select_column(name).cast(pl.Float64).is_nan().fill_null(True) for name in names]
        columns = [*map(select_column, config.key_columns), *indicators]
        rows = frame.select(columns).collect()
        if not (row_count := len(rows)):
            return cls({})
        rows = rows if context is None else pl.concat([rows, context.select(columns)])
        grid = TimeGrid.from_keys(rows, config, default_step)
        is_pair = np.diff(grid.series) == 0
        masks = {}
        for name in names:
            is_missing = rows.get_column(name).to_numpy()[grid.order]
            is_continued = np.pad(is_missing[1:] & is_missing[:-1] & is_pair, 1)
            firsts = np.flatnonzero(is_missing & ~is_continued[:-1])
            lasts = np.flatnonzero(is_missing & ~is_continued[1:])
            lengths = lasts - firsts + 1
            is_long = lengths > max_gap if isinstance(max_gap, int) else _exceeds_duration(grid, firsts, lasts, max_gap)
            if is_long.any():
                mask = np.zeros(len(rows), bool)
                mask[grid.order[is_missing]] = np.repeat(is_long, lengths)
                masks[name] = pl.Series(mask[:row_count])
        return cls(masks)

    @property
    def cell_count(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks.values())

    def mask_fills(self, rows: pl.DataFrame, first_row: int, input_schema: pl.Schema) -> pl.DataFrame:
        """Return filled `rows`, which start at `first_row` of the table, without the runs' fills and intervals."""
        columns = []
        for name, mask in self.masks.items():
            indices = mask.slice(first_row, len(rows)).arg_true()
            for suffix, value in (("", None), ("_lower", None), ("_upper", None), ("_filled", False)):
                if not suffix or (name + suffix in rows.columns and name + suffix not in input_schema):
                    columns.append(rows.get_column(name + suffix).clone().scatter(indices, value))
        return with_series(rows, columns) if columns else rows


def _exceeds_duration(grid: TimeGrid, firsts: Ints, lasts: Ints, duration: str) -> Mask:
    """A run lasts from one step after the observation before it until the observation after it."""
    series = grid.series[firsts]
    steps = grid.steps[series]
    elapsed = np.concatenate([[0], np.cumsum(grid.deltas, dtype=float)])
    deltas = np.pad(grid.deltas, 1)
    # At an end of a series the delta is 0, and the run extends by one step.
    before, after = (np.where(delta > 0, delta, steps) for delta in (deltas[firsts], deltas[lasts + 1]))
    lengths = elapsed[lasts] - elapsed[firsts] + before + after - steps
    lengths = np.where(grid.is_regular[series], np.maximum(np.rint(lengths / steps), 1) * steps, lengths)
    tolerances = np.where(steps % grid.resolution == 0, 1e-9, _JITTER_TOLERANCE)
    is_long: Mask = lengths * grid.tick_size > parse_duration(duration) * (1 + tolerances)
    return is_long
