"""The randomness of multiple imputation: a counter-based generator, and the posterior of the model's parameters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .arrays import CellIndices, Floats, Ints, Mask, divide_safely
from .data import Dataset, Prediction
from .factor_model import FactorModel
from .intervals import IntervalCalibrator
from .support import ValueBounds

_STREAM_BITS = 20


@dataclass(frozen=True, eq=False)
class ParameterPosterior:
    """The sampling error of each column's regression on the factors, which the draws must vary too.

    Attributes:
        observed_counts: The number of training cells in each column.
        factor_means: Shape (column_count, rank): the factors' means over the rows in which the column was observed.
        factor_stds: Their standard deviations over those rows.
        group_fractions: Each group's fraction of the rows, followed by 1 for an unseen group.
    """

    observed_counts: Floats
    factor_means: Floats
    factor_stds: Floats
    group_fractions: Floats

    @classmethod
    def fit(cls, linear_model: FactorModel, data: Dataset, group_count: int) -> Self:
        is_observed = ~np.isnan(data.values)
        factors = np.nan_to_num(linear_model.transform(data.values)).T
        counts = is_observed.sum(axis=1, keepdims=True) * 1.0
        means = divide_safely(is_observed @ factors, counts)
        sum_squares = np.maximum(is_observed @ factors**2 - counts * means**2, 0.0)
        stds = np.sqrt((sum_squares + factors.var(axis=0)) / (counts + 1))  # One pseudo-row keeps them positive.
        sizes = np.empty(0) if data.groups is None else np.maximum(np.bincount(data.groups, minlength=group_count), 1)
        return cls(counts[:, 0], means, stds, np.append(sizes, len(data)) / len(data))

    def sample_parameters(
        self, linear_model: FactorModel, data: Dataset, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return an offset for each cell's z-score and a scale factor for each column's."""
        column_count, rank = self.factor_means.shape
        degrees = np.maximum(self.observed_counts - rank - 1, 3.0)  # The variance is finite from 3 on.
        scale_factors = np.sqrt(degrees / rng.chisquare(degrees))
        slopes = divide_safely(rng.normal(size=(column_count, rank)), self.factor_stds)
        intercepts = rng.normal(size=(column_count, len(self.group_fractions))) / np.sqrt(self.group_fractions)
        offsets = slopes @ np.nan_to_num(linear_model.transform(data.values))
        offsets -= (slopes * self.factor_means).sum(axis=1)[:, None]
        offsets += intercepts[:, [-1] if data.groups is None else np.maximum(data.groups, -1)]
        return offsets / np.sqrt(np.maximum(self.observed_counts, 1.0))[:, None], scale_factors


@dataclass(frozen=True)
class CalibratedSampler:
    """Implements `Sampler` for one draw of the parameters.

    Attributes:
        key: The generator's key.
        counters: A distinct integer for each row.
        is_overriding: The rows that override the inferred support.
        offsets: From `ParameterPosterior.sample_parameters`, as are `scale_factors`.
    """

    key: np.uint64
    counters: Ints
    is_overriding: Mask
    offsets: Floats
    scale_factors: Floats
    calibrator: IntervalCalibrator
    bounds: ValueBounds

    def take_rows(self, rows: Ints) -> Self:
        return replace(
            self, counters=self.counters[rows], is_overriding=self.is_overriding[rows], offsets=self.offsets[:, rows]
        )

    def generate_uniforms(self, rows: Ints, streams: Ints) -> Floats:
        return self._hash_counters(rows, 3 * streams)

    def generate_normals(self, rows: Ints, streams: Ints) -> Floats:
        """By the Box-Muller transform."""
        radius = np.sqrt(-2 * np.log1p(-self._hash_counters(rows, 3 * streams + 1)))
        return radius * np.cos(2 * np.pi * self._hash_counters(rows, 3 * streams + 2))

    def compute_values(self, prediction: Prediction, cells: CellIndices, normals: Floats) -> Floats:
        columns = cells[0]
        z_scores = (self.calibrator.map_normal_scores(columns, normals) + self.offsets[cells]) * self.scale_factors[
            columns
        ]
        fills = prediction.mean[cells]
        values = fills + z_scores * self.calibrator.compute_stds(prediction, cells)
        is_determined = prediction.variance[cells] < self.bounds.exact_variances[columns]
        return self.bounds.clip_cells(values, fills, columns, is_determined | self.is_overriding[cells[1]])

    def _hash_counters(self, rows: Ints, streams: Ints) -> Floats:
        """Return a variate in [0, 1) for each row and stream, by SplitMix64."""
        counters = ((self.counters[rows] << _STREAM_BITS) + streams).astype(np.uint64)
        state = self.key + counters * np.uint64(0x9E3779B97F4A7C15)
        for bits, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ (state >> np.uint64(bits))) * np.uint64(multiplier)
        return ((state ^ (state >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
