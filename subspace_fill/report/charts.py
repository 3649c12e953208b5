"""The geometry of the report's charts. Coordinates are in percent, so that a chart scales and its text does not."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .anomalies import AnomalousRow
from .formatting import format_number
from .summary import ScoreSeries, Summary

MAX_TICK_COUNT = 4
_MAX_MAP_COLUMNS = 26
_MIN_BAR_HEIGHT = 12  # One missing cell in a wide bin must still be visible.

type Ticks = list[tuple[float, str]]
"""The coordinate and the label of each tick."""


@dataclass(frozen=True)
class Axis:
    """A linear scale from `lower` to `upper`."""

    lower: float
    upper: float

    def to_percent(self, value: float) -> float:
        return round(100 * min(max((value - self.lower) / (self.upper - self.lower), 0), 1), 2)

    def compute_ticks(self, offset: int = 0, min_step: float = 0) -> Ticks:
        """Return ticks at round values. `offset` is added to a value to give its label."""
        min_step = max((self.upper - self.lower) / (MAX_TICK_COUNT + 1), min_step)
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
        multiples = range(math.ceil((self.lower + offset) / step), math.floor((self.upper + offset) / step) + 1)
        return [(self.to_percent(k * step - offset), format_number(k * step, step)) for k in multiples]

    def compute_time_ticks(self) -> Ticks:
        """Return ticks in the coarsest calendar unit that gives three, for an axis in microseconds since 1970."""
        for unit in ("Y", "M", "D", "h", "m", "s", "ms", "us"):
            first, last = np.array([self.lower - 1, self.upper], np.int64).astype("M8[us]").astype(f"M8[{unit}]")
            if (count := int((last - first).astype(int))) >= 3:
                break
        times = first + np.arange(1, count + 1, max(math.ceil(count / MAX_TICK_COUNT), 1)).astype(f"m8[{unit}]")
        labels = [str(time).replace("T", " ") + (":00" if unit == "h" else "") for time in times]
        return list(zip(map(self.to_percent, times.astype("M8[us]").astype(np.int64).tolist()), labels, strict=True))


@dataclass(frozen=True)
class ScoreChart:
    """The scatter plot of scores, and the bar charts below it that share its x axis.

    Attributes:
        series: The data.
        threshold: The score or residual above which a row is flagged.
        x_axis: Over rows or time.
        y_axis: Over scores or residuals.
        bar_width: In the units of `x_axis`.
    """

    series: ScoreSeries
    threshold: float
    x_axis: Axis
    y_axis: Axis
    bar_width: float

    @classmethod
    def from_series(cls, series: ScoreSeries, threshold: float) -> Self:
        # With sparse times the majority of bins are empty, and bars one bin wide would be invisible.
        steps = np.diff(series.bin_starts)
        bar_width = max(series.bin_width, float(np.median(steps)) if len(steps) else 1.0)
        max_value = max((value for _, value in series.points), default=0.0)
        upper = min(max(1.5 * threshold, 1.05 * max_value), 5 * threshold or math.inf)
        x_axis = Axis(series.bin_starts[0], series.bin_starts[-1] + bar_width)
        return cls(series, threshold, x_axis, Axis(0, upper if 0 < upper < math.inf else 1.0), bar_width)

    @property
    def ticks(self) -> Ticks:
        if self.series.axis == "row":
            return self.x_axis.compute_ticks(offset=1, min_step=1)
        return self.x_axis.compute_time_ticks() if self.series.axis == "time" else self.x_axis.compute_ticks()

    def compute_points(self, flagged: bool) -> list[tuple[float, float]]:
        """Return the coordinates of the flagged rows, or of the others."""
        return [
            (self.x_axis.to_percent(position), round(100 - self.y_axis.to_percent(value), 1))
            for position, value in self.series.points
            if (value > self.threshold) == flagged
        ]

    def build_bar_path(self, counts: Sequence[int]) -> str:
        """Return an SVG path with a bar for each bin, whose height is its count as a fraction of its rows."""
        bars = []
        for start, count, row_count in zip(self.series.bin_starts, counts, self.series.row_counts, strict=True):
            if count:
                left = self.x_axis.to_percent(start)
                right = self.x_axis.to_percent(start + self.bar_width)
                bars.append(f"M{left} 100V{100 - max(round(100 * count / row_count), _MIN_BAR_HEIGHT)}H{right}V100z")
        return "".join(bars)


def build_histogram_path(counts: Sequence[int]) -> str:
    """Return the SVG path of a histogram's outline, scaled to its largest bin."""
    max_count = max(*counts, 1)
    width = 100 / len(counts)
    return "M0 100" + "".join(f"V{100 - 95 * count / max_count:.0f}h{width:.3f}" for count in counts) + "V100"


def select_map_columns(summary: Summary) -> list[str]:
    """Return the columns of the cell map: all, or else those that are most often suspect in the top anomalies."""
    names = [column.name for column in summary.columns]
    if len(names) <= _MAX_MAP_COLUMNS:
        return names
    main_counts = Counter(row.suspects[0].column for row in summary.worst if row.suspects)
    counts = Counter(suspect.column for row in summary.worst for suspect in row.suspects)
    selected = sorted(counts, key=lambda name: (-main_counts[name], -counts[name]))[:_MAX_MAP_COLUMNS]
    return [name for name in names if name in selected]


def classify_cell(row: AnomalousRow, name: str) -> str:
    """Return the CSS class of a cell in the cell map."""
    for suspect in row.suspects:
        if suspect.column == name:
            return "high" if suspect.observed > (suspect.expected or 0) else "low"
    return "missing" if name in row.missing_columns else "valid"
