"""The Gaussian process of some columns of a series: a square-root scale, seasons and an autoregression."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import MAX_MAGNITUDE, Floats, Ints, Mask, compute_means, compute_ranges, divide_safely
from ..data import Dataset, Prediction, PredictionMode
from ..factor_model import FactorConfig, compute_scaling
from ..mixture import StudentTMixture
from ..protocol import Sampler
from .autoregression import Autoregression, fit_autoregression
from .seasons import Season, fit_seasons
from .time_index import MAX_ABSENT_STEPS, MAX_CONTEXT_STEPS, SamplingInterval, TimeGrid, shift_values, split_window

_MAX_DEVIATION = 1e6  # standard deviations. Products of larger ones could overflow.


@dataclass(frozen=True, eq=False)
class RootScaler:
    """Standardises 2x / (1 + sqrt(1 + curvature * |x|)), which is linear near zero and then grows as a square root.

    A column with no curvature is only standardised. Every field has shape (column_count,).
    """

    curvature: Floats
    center: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, use_roots: bool) -> Self:
        """The noise of counts and concentrations grows with their level, which a square root undoes."""
        curvature = divide_safely(
            use_roots * (compute_ranges(values)[0] >= 0.0) / hp.ROOT_OFFSET, compute_means(values)
        )
        unscaled = cls(curvature, np.zeros(len(values)), np.ones(len(values)))
        return cls(curvature, *compute_scaling(unscaled.transform(values, MAX_MAGNITUDE), FactorConfig()))

    def transform(self, values: Floats, limit: float = _MAX_DEVIATION) -> Floats:
        values = np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        if self.curvature.any():
            values = 2 * values / (1 + np.sqrt(1 + self.curvature[:, None] * np.abs(values)))
        return np.clip((values - self.center[:, None]) / self.scale[:, None], -limit, limit)

    def inverse_transform(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the median and, by the delta method, the variance."""
        roots = self.center[:, None] + self.scale[:, None] * mean
        variance = variance * self.scale[:, None] ** 2
        if not self.curvature.any():
            return roots, variance
        excess = self.curvature[:, None] / 4 * np.abs(roots)
        # The second term keeps the variance of a prediction near zero, where the slope vanishes.
        return roots * (1 + excess), variance * ((1 + 2 * excess) ** 2 + variance * self.curvature[:, None] ** 2 / 8)


@dataclass(frozen=True, eq=False)
class SeriesProcess:
    """The scaled values are the sum of the seasons and of the autoregression.

    Attributes:
        interval: The spacing of its rows.
        scaler: Standardises the values.
        seasons: Their periodic means.
        autoregression: Of the deviations from these, in steps of the grid.
        degrees_of_freedom: Of the Student-t distribution of a row given its neighbours.
    """

    interval: SamplingInterval
    scaler: RootScaler
    seasons: tuple[Season, ...]
    autoregression: Autoregression
    degrees_of_freedom: float = field(default_factory=lambda: hp.DEGREES_OF_FREEDOM)

    @classmethod
    def fit(
        cls,
        data: Dataset,
        interval: SamplingInterval,
        scaler: RootScaler,
        periods: tuple[float, ...],
        lags: tuple[int, ...],
        rng: np.random.Generator,
        start: Autoregression | None = None,
    ) -> Self:
        assert data.times is not None
        values = scaler.transform(data.values)
        seasons = fit_seasons(data.with_values(values), periods, interval.step)
        deviations = values - sum(season.compute_means(data.times) for season in seasons)
        grid = TimeGrid.for_training(data, interval)
        return cls(
            interval,
            scaler,
            seasons,
            fit_autoregression(grid.scatter_values(deviations), grid.bounds, lags, rng, start),
        )

    @property
    def column_count(self) -> int:
        return self.autoregression.column_count

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        periods = tuple(season.period for season in self.seasons)
        start = self.autoregression
        refitted = self.fit(data, self.interval, self.scaler, periods, start.lags, rng, start)
        return refitted.with_local_rows(start.local_row_count)

    def with_local_rows(self, row_count: int) -> Self:
        return replace(self, autoregression=replace(self.autoregression, local_row_count=row_count))

    def predict_cells(self, data: Dataset, causal: bool) -> tuple[Floats, Floats]:
        """Return the conditional means and variances, which are valid in the missing cells."""
        deviations, seasonal, grid = self._prepare_grid(data, causal)
        results = self.autoregression.predict_cells(grid.scatter_values(deviations), grid.bounds, causal)
        variance = np.zeros(deviations.shape)
        grid.gather_values(results[0], deviations)
        grid.gather_values(results[1], variance)
        return self.scaler.inverse_transform(deviations + seasonal, variance)

    def sample_scores(self, data: Dataset, causal: bool, sampler: Sampler, streams: Ints) -> Floats:
        """Return the z-scores of one joint draw of the missing cells. `streams` has an index for each column."""
        deviations, _, grid = self._prepare_grid(data, causal)
        # An absent row takes its variates from the row before it.
        points = np.arange(grid.bounds[-1])
        previous = np.searchsorted(grid.points, points, side="right") - 1
        stream_count = MAX_ABSENT_STEPS * self.interval.subdivision
        normals = sampler.generate_normals(
            grid.rows[previous, None], streams * stream_count + (points - grid.points[previous])[:, None]
        )
        mean, variance = self.autoregression.predict_cells(
            grid.scatter_values(deviations), grid.bounds, causal, normals
        )
        grid.gather_values(divide_safely(mean, np.sqrt(variance)), deviations)
        return deviations

    def predict_from_neighbors(self, data: Dataset, lags: tuple[int, ...], is_usable: Mask) -> Prediction:
        """Leave each cell out, given the rest of its row and the rows at `lags` that are usable.

        The distance is what the row adds to that of its neighbours, and the observed count is theirs.
        """
        seasonal = self._compute_seasonal_means(data)
        deviations = self.scaler.transform(data.values) - seasonal
        segments = self.interval.assign_segments(data)
        neighbors = np.vstack([shift_values(np.where(is_usable, deviations, np.nan), segments, lag) for lag in lags])
        joint_model, neighbor_model = self._get_window_models(tuple(lag * self.interval.subdivision for lag in lags))
        joint = joint_model.predict(Dataset(np.vstack([deviations, neighbors])), PredictionMode.LEAVE_ONE_OUT)
        given = neighbor_model.predict(Dataset(neighbors), PredictionMode.MEAN)
        count = self.column_count
        mean, variance = self.scaler.inverse_transform(joint.mean[:count] + seasonal, joint.variance[:count])
        if self.scaler.curvature.any():  # An observed cell keeps the z-score that it has on the root scale.
            slopes_sq = divide_safely(np.square(data.values - mean), np.square(deviations - joint.mean[:count]))
            variance = np.where(slopes_sq > 0, slopes_sq * joint.variance[:count], variance)
        distance = (joint.distance - given.distance) * (1 - 2 / self.degrees_of_freedom)
        return Prediction(mean, variance, distance, given.observed_count)

    def _prepare_grid(self, data: Dataset, causal: bool) -> tuple[Floats, Floats, TimeGrid]:
        seasonal = self._compute_seasonal_means(data)
        before, _ = split_window(self.autoregression.local_row_count, causal)
        margin = self.autoregression.lags[-1] + before + MAX_ABSENT_STEPS
        grid = TimeGrid.for_prediction(data, self.interval, margin, causal)
        return self.scaler.transform(data.values) - seasonal, seasonal, grid

    def _compute_seasonal_means(self, data: Dataset) -> Floats:
        assert data.times is not None
        return sum((season.compute_means(data.times) for season in self.seasons), np.zeros((1, 1)))

    @cached_property
    def _window_models(self) -> dict[tuple[int, ...], list[StudentTMixture]]:
        return {}

    def _get_window_models(self, lags: tuple[int, ...]) -> list[StudentTMixture]:
        """Return the distribution of a row and its neighbours at `lags`, and that of the neighbours alone."""
        if lags not in self._window_models:
            rows = max(0, *lags) - np.array([0, *lags])
            cells = (rows[:, None] * self.column_count + np.arange(self.column_count)).ravel()
            covariance = self.autoregression.compute_covariance(int(rows.max()) + 1)[np.ix_(cells, cells)]
            scale_matrix = covariance * (1 - 2 / self.degrees_of_freedom)
            self._window_models[lags] = [
                StudentTMixture.from_scale_matrix(scale_matrix[first:, first:], self.degrees_of_freedom)
                for first in (0, self.column_count)
            ]
        return self._window_models[lags]


def list_lags(
    column_count: int, interval: SamplingInterval, periods: tuple[float, ...], causal: bool
) -> tuple[int, ...]:
    """Return the short lags, and those around the first multiples of the shortest period that the bandwidth allows."""
    max_lag = min(hp.MAX_BANDWIDTH // column_count, MAX_CONTEXT_STEPS // 2)
    lags = set(range(min(hp.SHORT_LAG_COUNT, max_lag // 2) + 1))
    max_lag //= 3 if causal else 1
    for cycle in range(1, hp.SEASONAL_LAG_CYCLES + 1) if periods else ():
        if (lag := round(cycle * min(periods) / interval.grid_step)) < max_lag:
            lags |= {lag - 1, lag, lag + 1}
    return tuple(sorted(lags))
