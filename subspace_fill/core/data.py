"""What a model takes and what it returns."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import GOLDEN_RATIO, Floats, Ints, Mask, count_observed, mask_values
from .kernels.compilation import as_contiguous, compile_kernel


@dataclass(frozen=True)
class Dataset:
    """Rows of values, with what routes and orders them.

    Attributes:
        values: Shape (column_count, row_count). NaN marks a missing cell.
        groups: Each row's group index. It is negative for a group that the model was not fitted on.
        times: Each row's time. If given, each group's rows are contiguous and in time order.
        folds: The fold whose model is to predict each row. Negative or None selects the full model.
        uniforms: A variate in [0, 1) for each row. If given, a mixture predicts from one sampled component.
    """

    values: Floats
    groups: Ints | None = None
    times: Floats | None = None
    folds: Ints | None = None
    uniforms: Floats | None = None

    def __len__(self) -> int:
        return int(self.values.shape[1])

    @property
    def column_count(self) -> int:
        return len(self.values)

    def take_rows(self, rows: Ints | slice) -> Dataset:
        values = self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, axis=1)
        vectors = (self.groups, self.times, self.folds, self.uniforms)
        return Dataset(values, *(None if vector is None else vector[rows] for vector in vectors))  # type: ignore[arg-type]

    def with_values(self, values: Floats) -> Dataset:
        return Dataset(values, self.groups, self.times, self.folds, self.uniforms)

    def mask_cells(self, mask: Mask) -> Dataset:
        """Return the dataset with NaN under `mask`, which is broadcast to the shape of the values."""
        return self.with_values(mask_values(self.values, mask))

    def subsample_rows(self, row_count: int) -> Dataset:
        return self if len(self) <= row_count else self.take_rows(self.sample_indices(row_count))

    def sample_indices(self, row_count: int) -> Ints:
        """Return about `row_count` rows in evenly spread blocks, and the rows that have a rarely observed column."""
        if len(self) <= row_count:
            return np.arange(len(self))
        block_size = -(-row_count // hp.MIN_SAMPLE_SIZE)
        is_selected = np.arange(len(self)) // block_size * GOLDEN_RATIO % 1 < row_count / len(self)
        is_rare = count_observed(self.values[:, is_selected]) < block_size
        if is_rare.any():
            is_observed = ~np.isnan(self.values[is_rare])
            is_selected |= (is_observed & (is_observed.cumsum(axis=1) <= block_size)).any(axis=0)
        return np.flatnonzero(is_selected)


class PredictionMode(IntEnum):
    """Which moments to compute. Each mode includes the one before."""

    MEAN = 0  # the conditional mean of each missing cell
    VARIANCE = 1  # and its conditional variance
    LEAVE_ONE_OUT = 2  # and both for each observed cell, conditional on the rest of its row


@dataclass(frozen=True)
class Prediction:
    """The conditional distribution of cells. The arrays belong to the caller, which may modify them.

    A least-squares model gives NaN for what a row's observed cells do not determine.

    Attributes:
        mean: Shape (column_count, row_count). Except in mode LEAVE_ONE_OUT, an observed cell holds its own value.
        variance: The conditional variance of each predicted cell, in its column's squared units. It is never a scale
            parameter. It has no rows in mode MEAN.
        distance: Each row's squared Mahalanobis distance, over its observed cells.
        observed_count: The number of cells that each row was conditioned on.
    """

    mean: Floats
    variance: Floats
    distance: Floats
    observed_count: Floats

    @classmethod
    def allocate_empty(cls, column_count: int, row_count: int, mode: PredictionMode) -> Self:
        variance = np.empty((column_count, row_count if mode > PredictionMode.MEAN else 0))
        return cls(np.empty((column_count, row_count)), variance, np.empty(row_count), np.empty(row_count))

    def take_rows(self, rows: Ints) -> Prediction:
        variance = self.variance[:, rows] if self.variance.size else self.variance
        return Prediction(self.mean[:, rows], variance, self.distance[rows], self.observed_count[rows])

    def overwrite_rows(self, rows: Ints | slice, other: Prediction) -> None:
        self.mean[:, rows] = other.mean
        self.distance[rows] = other.distance
        self.observed_count[rows] = other.observed_count
        if self.variance.size:
            self.variance[:, rows] = other.variance

    def overwrite_where(self, mask: Mask, other: Prediction) -> None:
        np.copyto(self.mean, other.mean, where=mask)
        if self.variance.size:
            np.copyto(self.variance, other.variance, where=mask)

    def mix_with(self, other: Prediction, weight: float | Floats) -> None:
        """Become the mixture with `other` at `weight`, by the laws of total expectation and variance."""
        difference = other.mean - self.mean
        self.mean[:] += weight * difference
        self.distance[:] += weight * (other.distance - self.distance)
        if self.variance.size:
            self.variance[:] = (1 - weight) * (self.variance + weight * difference**2) + weight * other.variance

    def compute_z_scores(self, values: Floats) -> Floats:
        """Return each cell's residual over its standard deviation, or NaN for a missing cell."""
        return (values - self.mean) / np.sqrt(self.variance + 1e-300)

    def compute_log_losses(self, values: Floats) -> Floats:
        """Return each cell's negative log density, up to a constant, under a Student-t with the predicted moments."""
        degrees = hp.DEGREES_OF_FREEDOM
        tail_terms = (degrees + 1) * np.log1p(np.square(self.compute_z_scores(values)) / (degrees - 2))
        return (np.log(self.variance + 1e-300) + tail_terms) / 2


@dataclass(frozen=True)
class Evidence:
    """The leave-one-out predictions from which anomaly statistics are computed.

    Attributes:
        predictions: The first is conditional on the row alone. A time series adds one given its neighbours.
        segments: For a time series, an index that is constant within each unbroken run of rows.
        has_neighbors: The rows that were compared with neighbours in time.
        flatline: A score for repeated values that needs no calibration, and the column responsible.
    """

    predictions: tuple[Prediction, ...]
    segments: Ints | None = None
    has_neighbors: Mask | None = None
    flatline: tuple[Floats, Ints] | None = None


def find_max_z_scores(prediction: Prediction, values: Floats, scales: Floats) -> tuple[Floats, Ints]:
    """Return each row's largest (z-score / scale)^2 among the first `len(scales)` columns, and that column's index."""
    maxima = np.zeros(values.shape[1])
    columns = np.zeros(values.shape[1], np.int64)
    values, mean, variance = map(as_contiguous, (values, prediction.mean, prediction.variance))
    _write_max_z_scores(values, mean, variance, np.square(scales), maxima, columns)
    return maxima, columns


@compile_kernel
def _write_max_z_scores(
    values: Floats, mean: Floats, variance: Floats, squared_scales: Floats, maxima: Floats, columns: Ints
) -> None:
    for j in range(len(squared_scales)):
        for i in range(len(maxima)):
            residual = values[j, i] - mean[j, i]
            z_sq = residual * residual / (variance[j, i] * squared_scales[j])
            is_larger = z_sq > maxima[i]  # False for a missing cell.
            maxima[i] = z_sq if is_larger else maxima[i]
            columns[i] = j if is_larger else columns[i]
