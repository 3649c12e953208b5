"""The model of a time series: Gaussian processes in time, averaged with the nonlinear model of single rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import MAX_MAGNITUDE, Floats, Ints, Mask, divide_safely, find_cells
from ..data import Dataset, Evidence, Prediction, PredictionMode
from ..ensemble import Ensemble
from ..factor_model import get_linear_model
from ..linearization import MahalanobisDistance, linearize_model
from ..protocol import ConditionalModel, Sampler, WrapperModel
from .anomaly import FlatlineDetector, SpikeDetector
from .routing import ProcessTable
from .time_index import HALO, MAX_CONTEXT_STEPS, SamplingInterval, split_window

type Moments = tuple[Floats, Floats]  # the means and the variances of some cells


@dataclass(frozen=True, eq=False)
class TimeSeriesModel(WrapperModel):
    """Predicts a cell by its process and by its row, with weights in proportion to their precisions.

    Attributes:
        model: Predicts a row from its own cells.
        interval: The spacing of the rows.
        causal: Use earlier rows only.
        flatline_detector: Scores repeated values.
        row_odds: For each column, the row model's weight over the process's, where both are equally precise.
        processes: None if the rows are independent.
        spike_detector: Compares a row with its neighbours.
        max_lag: The largest lag that was fitted.
        max_empty_steps: A row with no observed cell is filled within this many steps of one that has some.
        max_disagreement: The z-score of the two predictions' difference at which the row odds are halved.
        local_row_count: The rows whose distances show whether the series has left the row model's training rows.
        max_repeated_z: A value that repeats beyond this marginal z-score is an error code, and not a level.
        max_shift_z: So is any value beyond this one.
        min_shift_length: The consecutive outliers that make a level.
    """

    model: ConditionalModel
    interval: SamplingInterval
    causal: bool
    flatline_detector: FlatlineDetector
    row_odds: Floats
    processes: ProcessTable | None = None
    spike_detector: SpikeDetector | None = None
    max_lag: int = 0
    max_empty_steps: float = field(default_factory=lambda: hp.MIN_EMPTY_STEPS)
    max_disagreement: float = field(default_factory=lambda: hp.MAX_DISAGREEMENT)
    local_row_count: int = field(default_factory=lambda: hp.LOCAL_ROW_COUNT)
    max_repeated_z: float = field(default_factory=lambda: hp.ERROR_Z)
    max_shift_z: float = field(default_factory=lambda: 2 * hp.EXTRAPOLATION_Z_LIMIT)
    min_shift_length: int = field(default_factory=lambda: hp.MIN_CLUSTER_ROWS)

    @property
    def context_row_count(self) -> int:
        return HALO

    @property
    def context_duration(self) -> float:
        """The time beyond which one row cannot affect another."""
        intervals = [self.interval, *(process.interval for process in self.processes or ())]
        return HALO * max(interval.step * interval.max_step_ratio for interval in intervals)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        if mode == PredictionMode.LEAVE_ONE_OUT:
            return self.model.predict(data, mode)
        if self.processes and len(data):
            is_infinite = np.isinf(data.values)
            prediction = self._predict_in_time(self.processes, data.mask_cells(is_infinite))
            np.copyto(prediction.mean, data.values, where=is_infinite)
        else:
            prediction = self.model.predict(data, mode)
        self._restore_isolated_rows(prediction.mean, data)
        return prediction if mode else replace(prediction, variance=prediction.variance[:, :0])

    def mix_moments(
        self, columns: Ints, process: Moments, row: Moments, odds: Floats, remoteness: Floats | float = 0.0
    ) -> Moments:
        """Return the weighted average of the two predictions of some cells.

        Far from its column's observed cells, the process has summed many small errors of its coefficients. So with
        `remoteness`, a row that is more precise takes over, however much the two disagree.
        """
        mean, variance = process
        is_predicted = np.isfinite(row[0] + row[1])
        difference = np.where(is_predicted, row[0] - mean, 0.0)
        row_variance = np.where(is_predicted, row[1], variance) + 1e-300
        ratio = np.minimum(variance, MAX_MAGNITUDE * row_variance) / row_variance
        agreement = 1 / (1 + np.square(difference / self.max_disagreement) / (variance + row_variance))
        # A row that says little about a cell would only pull it toward the mean.
        explained = np.maximum(1 - row_variance / get_linear_model(self.model).column_variance[columns], 0.0)
        weight = 1 - 1 / (1 + is_predicted * explained * ratio * (odds * agreement + remoteness * ratio))
        return mean + weight * difference, (1 - weight) * (variance + weight * difference**2) + weight * row_variance

    def compute_evidence(self, data: Dataset) -> Evidence:
        alone = self.model.predict(data, PredictionMode.LEAVE_ONE_OUT)
        if self._distance_model:
            alone = replace(alone, distance=self._distance_model.predict(data, PredictionMode.MEAN).distance)
        segments = self.interval.assign_segments(data)
        flatline = self.flatline_detector.compute_scores(data, segments, self.causal)
        if not (self.spike_detector and self.processes):
            return Evidence((alone,), segments, flatline=flatline)
        is_usable = self.spike_detector.find_usable_neighbors(data.values, alone)
        predictions = [
            self.processes.predict_from_neighbors(data, self.model, lags, is_usable)
            for lags in self.spike_detector.lag_sets
        ]
        joint = self.spike_detector.combine_predictions(predictions, data.values, alone)
        has_neighbors = np.all([prediction.observed_count > 0 for prediction in predictions], axis=0)
        return Evidence((alone, joint), segments, has_neighbors, flatline)

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        model = self.model.refit(data, rng)
        return replace(self, model=model, processes=self.processes and self.processes.refit(data, model, rng))

    def sample(self, data: Dataset, sampler: Sampler) -> Floats:
        """Draw each cell at its marginal quantile, with the normal scores of a joint draw from its process."""
        if not (self.processes and len(data)):
            self._restore_isolated_rows(values := self.model.sample(data, sampler), data)
            return values
        prediction = self.predict(data, PredictionMode.VARIANCE)
        scores = self.processes.sample_scores(self.mask_outliers(data), self.model, self.causal, sampler)
        cells = find_cells(np.isnan(data.values) & ~np.isnan(prediction.mean))
        values = data.values.copy()
        values[cells] = sampler.compute_values(prediction, cells, scores[cells])
        return values

    def sum_nearby_rows(self, data: Dataset, values: Floats | Mask) -> Floats:
        """Sum each of `values`, shape (count, row_count), over the local rows of each row's series."""
        series = self.interval.find_series(data, MAX_CONTEXT_STEPS)
        rows = np.arange(len(data))
        before, after = split_window(self.local_row_count, self.causal)
        firsts = np.maximum(rows - before, np.repeat(series[:-1], np.diff(series)))
        stops = np.minimum(rows + after + 1, np.repeat(series[1:], np.diff(series)))
        sums = np.pad(np.cumsum(values, axis=1, dtype=float), [(0, 0), (1, 0)])
        return sums[:, stops] - sums[:, firsts]

    @cached_property
    def _distance_model(self) -> ConditionalModel | None:
        """Mixtures follow the path that the history took, which a valid series may leave. The factor model does not."""
        return linearize_model(self.model, MahalanobisDistance) if any(self.model.find_models(Ensemble)) else None

    def _measure_row_fit(self, data: Dataset, prediction: Prediction) -> Floats:
        """Return 1 for a row among rows like the training rows, and less the larger their distances are."""
        distances = divide_safely(np.nan_to_num(prediction.distance), prediction.observed_count)
        sums = self.sum_nearby_rows(data, np.array([np.log1p(distances), prediction.observed_count > 0]))
        return np.maximum(np.expm1(divide_safely(*sums)), 1.0) ** -3.0

    def _predict_in_time(self, processes: ProcessTable, data: Dataset) -> Prediction:
        cleaned = self.mask_outliers(data)
        mean, variance = processes.predict_cells(cleaned, self.model, self.causal)
        prediction = self.model.predict(data, PredictionMode.VARIANCE)
        cells = columns, rows = find_cells(np.isnan(data.values))
        is_outlier = np.isnan(cleaned.values) & ~np.isnan(data.values)
        distances = np.full(len(rows), MAX_CONTEXT_STEPS * 1.0)
        shifts = np.zeros(len(rows))
        for j, (start, stop) in enumerate(pairwise(np.searchsorted(columns, np.arange(data.column_count + 1)))):
            if start < stop and len(observed := np.flatnonzero(~np.isnan(data.values[j]))):
                neighbors, steps = self._find_neighbors(data, rows[start:stop], observed)
                distances[start:stop] = steps.min(axis=0, initial=MAX_CONTEXT_STEPS)
                if is_outlier[j].sum() >= self.min_shift_length:
                    ends = self._measure_shifts(data, j, observed, is_outlier[j], mean[j])[neighbors]
                    is_shifted = ((ends != 0) | np.isinf(steps)).all(axis=0)
                    shifts[start:stop] = is_shifted * divide_safely((ends / steps).sum(axis=0), (1 / steps).sum(axis=0))
        row_fit = self._measure_row_fit(data, prediction)[rows]
        fills, prediction.variance[cells] = self.mix_moments(
            columns,
            (mean[cells], variance[cells]),
            (prediction.mean[cells], prediction.variance[cells]),
            row_fit * self.row_odds[columns],
            row_fit * np.square(2 * distances / self.local_row_count).clip(max=1),
        )
        prediction.mean[cells] = fills + shifts
        return prediction

    def _measure_shifts(self, data: Dataset, column: int, rows: Ints, is_outlier: Mask, expected: Floats) -> Floats:
        """Return the residual of each of the observed `rows` that lies in a run of similar outliers, and else zero.

        Such a run is a shifted level, which its own column's fills follow. The others ignore it, as it may be a fault.
        """
        linear_model = get_linear_model(self.model)
        values = np.clip(data.values[column, rows], -MAX_MAGNITUDE, MAX_MAGNITUDE)
        residuals = values - expected[rows]
        z_scores = np.abs(values - linear_model.mean[column]) / np.sqrt(linear_model.column_variance[column])
        is_continued = is_outlier[rows[:-1]] & is_outlier[rows[1:]]
        is_continued &= z_scores[1:] < np.where(np.diff(values) == 0, self.max_repeated_z, self.max_shift_z)
        is_continued &= np.abs(np.diff(residuals)) < np.abs(residuals[1:]) / 2
        is_continued &= np.isfinite(self.interval.count_steps(data, rows[:-1], rows[1:], self.local_row_count))
        runs = np.append(0, np.cumsum(~is_continued))
        lengths = np.arange(len(runs)) - runs.searchsorted(runs) + 1 if self.causal else np.bincount(runs)[runs]
        return residuals * (lengths >= self.min_shift_length)

    def _restore_isolated_rows(self, completed: Floats, data: Dataset) -> None:
        """Undo the fills of the empty rows that nothing informs, in place. A season informs them all."""
        if self.max_empty_steps < np.inf:
            has_observation = np.isfinite(data.values).any(axis=0)
            empty, observed = np.flatnonzero(~has_observation), np.flatnonzero(has_observation)
            steps = self._find_neighbors(data, empty, observed)[1].min(axis=0) if len(observed) else np.inf
            rows = empty[np.broadcast_to(steps > self.max_empty_steps, empty.shape)]
            completed[:, rows] = data.values[:, rows]

    def _find_neighbors(self, data: Dataset, rows: Ints, others: Ints) -> tuple[Ints, Floats]:
        """Return the indices of the `others` before and after each row, and the steps to them: infinite if unusable."""
        index = np.searchsorted(others, rows)
        before, after = indices = np.clip([index - 1, index], 0, len(others) - 1)
        steps = (
            self.interval.count_steps(data, others[before], rows),
            self.interval.count_steps(data, rows, others[after]),
        )
        return indices, np.where([index > 0, (index < len(others)) & (not self.causal)], steps, np.inf)
