"""Evidence against a row that only its neighbours in time can give: spikes, persistent faults and flatlines."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import Floats, Ints, Mask, compute_ranges, compute_run_lengths
from ..data import Dataset, Evidence, Prediction, find_max_z_scores
from ..support import find_saturation_levels
from .time_index import shift_values

_PERSISTENCE_ROW_COUNT = 21
_MAX_FAINT_DISTANCE = 3.0  # per cell. A row beyond it shows its own fault, and must not pass it on
_MIN_RUN_LENGTH = 4
_MIN_MODE_FRACTION = 0.1
_MIN_LEVEL_COUNT = 6  # With fewer values a column is a state or a switch, and may stay constant for any time.


@dataclass(frozen=True)
class SpikeDetector:
    """Predicts each row from two disjoint sets of neighbours. A spike contradicts both, and its neighbour only one.

    Attributes:
        lag_sets: How many rows earlier each neighbour is; later, if negative.
        max_neighbor_distance: A row with a larger distance per observed cell is not used as a neighbour.
        max_neighbor_z: Nor is a row with a larger z-score.
    """

    lag_sets: tuple[tuple[int, ...], ...]
    max_neighbor_distance: float = field(default_factory=lambda: hp.MAX_NEIGHBOR_DISTANCE)
    max_neighbor_z: float = field(default_factory=lambda: hp.ERROR_Z)

    @classmethod
    def from_shape(cls, column_count: int, causal: bool) -> Self:
        if column_count > hp.MAX_GRID_COLUMNS:
            return cls(((1,), (2,) if causal else (-1,)))
        return cls(((1,), (2, 3)) if causal else ((1, 2), (-1, -2)))

    def find_usable_neighbors(self, values: Floats, alone: Prediction) -> Mask:
        is_outlier = alone.distance > self.max_neighbor_distance * (alone.observed_count + 5)
        return ~is_outlier & (find_max_z_scores(alone, values, np.full(len(values), self.max_neighbor_z))[0] <= 1)

    def combine_predictions(self, predictions: list[Prediction], values: Floats, alone: Prediction) -> Prediction:
        """Return the prediction with the smaller residual."""
        first, second = predictions
        use_first = np.abs(first.compute_z_scores(values)) < np.abs(second.compute_z_scores(values))
        use_first |= np.isnan(values) & (first.variance < second.variance)
        mean = np.where(use_first, first.mean, second.mean)
        variance = np.where(use_first, first.variance, second.variance)
        return Prediction(mean, variance, np.minimum(first.distance, second.distance), alone.observed_count)


def compute_persistence(evidence: Evidence, values: Floats) -> list[Floats]:
    """Return a row's distance, amplified if the rows before it were far too, as under a faint and lasting fault.

    The median of the last three rows caps the amplification, so one bad row has no effect and it ends with the fault.
    """
    if evidence.segments is None or len(evidence.predictions) < 2:
        return []
    prediction = evidence.predictions[1]
    distance = prediction.distance / np.maximum(prediction.observed_count, 1)
    faint = np.where((distance < _MAX_FAINT_DISTANCE) & (prediction.observed_count > 0), distance, 1.0)
    recent = np.array([shift_values(faint, evidence.segments, lag) for lag in range(1, _PERSISTENCE_ROW_COUNT + 1)])
    recent[np.isnan(recent)] = 1.0
    first, second, third = recent[:3]
    median = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    return [distance * np.maximum(np.minimum(sum(recent) / _PERSISTENCE_ROW_COUNT, median), 1.0) ** 3]


@dataclass(frozen=True, eq=False)
class FlatlineDetector:
    """Finds a sensor that repeats one value for longer than it does when it works.

    Attributes:
        min_lengths: For each column, the length from which a run of equal values is suspect.
        allowed_values: Shape (column_count, 3): values that may repeat, such as zero rainfall, padded with NaN.
        max_length: Longer runs are not told apart, which keeps a run within a stream's context.
        score_at_limit: The score of a run of the minimum length.
    """

    min_lengths: Floats
    allowed_values: Floats
    max_length: int = 250
    score_at_limit: float = 3.0

    @classmethod
    def fit(cls, data: Dataset, segments: Ints) -> Self:
        min_lengths = np.full(data.column_count, np.inf)
        saturation_levels = find_saturation_levels(data.values, compute_ranges(data.values))
        allowed_values = np.column_stack([np.full(data.column_count, np.nan), *saturation_levels])
        for j, column in enumerate(data.values):
            levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if len(levels) < _MIN_LEVEL_COUNT:
                continue
            if counts.max() > max(_MIN_MODE_FRACTION * counts.sum(), 3 * np.sort(counts)[-2]):
                allowed_values[j, 0] = levels[counts.argmax()]
            for k, level in enumerate(allowed_values[j]):
                allowed_values[j, k] = level if _is_revisited(column, level) else np.nan
            rows, runs = _assign_runs(column, allowed_values[j], segments)
            lengths = np.unique(runs[~np.isin(column[rows], allowed_values[j])], return_counts=True)[1]
            # One event must not set the limit that it is judged by, so the longest run is left out.
            if len(lengths) >= 20:
                usual_length = np.sort(lengths)[-2 - len(lengths) // 500]
                min_lengths[j] = (
                    max(3 * usual_length, _MIN_RUN_LENGTH) if 3 * usual_length <= cls.max_length else np.inf
                )
        return cls(min_lengths, allowed_values)

    def compute_scores(self, data: Dataset, segments: Ints, causal: bool) -> tuple[Floats, Ints]:
        """Return each row's score and the column responsible. The first value of a run was still a measurement."""
        scores = np.zeros(len(data))
        columns = np.zeros(len(data), np.int64)
        for j in np.flatnonzero(np.isfinite(self.min_lengths)):
            column = data.values[j]
            if not any((column[lag:] == column[:-lag]).any() for lag in range(1, 4)):  # Most columns never repeat.
                continue
            rows, runs = _assign_runs(column, self.allowed_values[j], segments)
            lengths = np.bincount(runs)
            if lengths.max(initial=0) >= (min_length := self.min_lengths[j]):
                positions = np.arange(1, len(runs) + 1) - (np.cumsum(lengths) - lengths)[runs]
                length = np.minimum(positions if causal else lengths[runs], self.max_length)
                score = np.where((length >= min_length) & (positions > 1), self.score_at_limit * length / min_length, 0)
                columns[rows[score > scores[rows]]] = j
                scores[rows] = np.maximum(scores[rows], score)
        return scores, columns


def _is_revisited(column: Floats, level: float) -> bool:
    """Return whether the column rests at `level` again and again. One or two long runs there are the fault itself."""
    lengths = compute_run_lengths(column[~np.isnan(column)] == level)
    return bool(np.sort(lengths)[:-2].sum() > hp.MAX_CONTAMINATION * lengths.sum())


def _assign_runs(column: Floats, allowed_values: Floats, segments: Ints) -> tuple[Ints, Ints]:
    """Return the observed rows, and the index of each one's run. Two missing rows do not end a run."""
    rows = np.flatnonzero(~np.isnan(column))
    values = column[rows]
    is_break = (np.diff(segments[rows]) != 0) | (np.diff(rows) > 3)
    is_start = is_break | (np.diff(values) != 0) | np.isin(values[1:], allowed_values)
    return rows, np.concatenate([[0], np.cumsum(is_start)])[: len(rows)]
