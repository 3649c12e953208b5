"""Cumulative columns, such as meters: the model sees their rates, and their levels are rebuilt from its predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..data import Dataset, Evidence, Prediction, PredictionMode
from ..preprocessing import ColumnSpec, Preprocessor, mask_sentinels
from ..protocol import ConditionalModel, Sampler
from .levels import DISTANCES, NORMAL_SCORES, LevelCalibration, LevelInterpolator, compute_increments
from .readings import CumulativeParameters, Readings, Transition

MIN_CANCELLATION_Z = 6.0  # standard deviations. Below it a reading is never called wrong by the other columns.
CANCELLATION_QUANTILE = 0.98  # of the training scores. It leaves room for some wrong readings among them.
CANCELLATION_MARGIN = 3.0  # ratio of the limit to that quantile, for loads that switch between two rows
CALIBRATION_ROW_COUNT = 6000  # rows in one holdout, which bounds the time
CALIBRATION_TOTAL_ROWS = 18_000  # rows in all holdouts: about 300 runs
MAX_CALIBRATION_REPEATS = 12  # holdouts. More would withhold the same cells again.
MAX_HOLDOUT_RUN_LENGTH = 100  # rows. Beyond it the widths are extrapolated.
MIN_RUNS_PER_DISTANCE = 12  # withheld runs. Fewer give no usable scale.
SCALE_LEVEL = 0.9  # The scale at each distance is exact for intervals at this level.
WIDTH_EXPONENT_RANGE = (0.15, 0.5)  # of distance, in that extrapolation. Rates drift, at worst all the same way.
PRIOR_RUN_COUNT = 3.0  # The weight of normal quantiles, in runs beyond the quantile.
MAX_SCORED_DISTANCE = 4.0  # rows. `Model.accuracy` describes short gaps, as it does for other columns.

# Prediction uses these, so they are part of what a stored model means.
_EXTREME_RATE_Z = 3.0  # standard deviations. Such a rate makes the other cells of its row look wrong.
_SCALAR_COUNT = len(CumulativeParameters._fields)
_UNIFORM_STREAM = 2**17  # Beyond the streams of the predictor's draws.


class CumulativeColumn(NamedTuple):
    """A column's index in the table, its index among the features if its rate is one, and its parameters."""

    column: int
    feature: int | None
    parameters: CumulativeParameters
    calibration: LevelCalibration

    def get_rates(self, values: Floats) -> Floats:
        """Return the column's row of an array of features, or NaN if it has none."""
        return np.full(values.shape[1], np.nan) if self.feature is None else values[self.feature]


class EncodedTable(NamedTuple):
    """Rows as the model sees them.

    Attributes:
        features: With the rates of cumulative columns.
        readings: The trusted readings of each cumulative column.
        is_wrong: The input cells that the readings on both sides contradict.
        is_unconfirmed: The input cells at a jump that no other reading supports.
    """

    features: Dataset
    readings: list[Readings]
    is_wrong: Mask
    is_unconfirmed: Mask


@dataclass(frozen=True, eq=False)
class CumulativeCodec:
    """Maps readings to rates and back. It is false, and does nothing, if there is no cumulative column."""

    preprocessor: Preprocessor
    columns: tuple[CumulativeColumn, ...]
    causal: bool

    @classmethod
    def from_preprocessor(cls, preprocessor: Preprocessor, causal: bool) -> Self:
        columns = []
        for j, spec in enumerate(preprocessor.columns):
            if spec.type == "cumulative":
                parameters = CumulativeParameters(*spec.parameters[:_SCALAR_COUNT])
                feature = int(np.searchsorted(preprocessor.feature_columns, j)) if parameters.rate_variance else None
                calibration = LevelCalibration.from_parameters(spec.parameters[_SCALAR_COUNT:])
                columns.append(CumulativeColumn(j, feature, parameters, calibration))
        return cls(preprocessor, tuple(columns), causal)

    def __bool__(self) -> bool:
        return bool(self.columns)

    def encode_table(self, data: Dataset, features: Floats, row_model: ConditionalModel | None) -> EncodedTable:
        """Write the rates into `features`, which is the preprocessor's output for `data`.

        Given a `row_model`, the other columns are evidence against a reading too.
        """
        is_wrong, is_unconfirmed = np.zeros((2, *data.values.shape), bool)
        table = EncodedTable(data.with_values(features), [], is_wrong, is_unconfirmed)
        for column in self.columns:
            j = column.column
            values = mask_sentinels(self.preprocessor.columns[j : j + 1], data.values[j : j + 1])[0]
            table.readings.append(Readings.from_column(data, values, column.parameters))
        for k, readings in enumerate(table.readings):
            if not self.causal:
                readings = self._drop_readings(table, k, readings.find_excursions(), table.is_wrong)
            self._drop_readings(table, k, readings.find_unconfirmed_readings(self.causal), table.is_unconfirmed)
        if self and row_model and not self.causal:
            for k, scores in enumerate(self._compute_cancellation_scores(table, row_model)):
                # The reading beside a wrong one shares an increment with it.
                is_peak = (scores >= np.roll(scores, 1)) & (scores >= np.roll(scores, -1))
                self._drop_readings(table, k, is_peak & (scores > self.columns[k].parameters.max_z), table.is_wrong)
        return table

    def find_valid_increments(self, table: EncodedTable, evidence: Evidence, suspects: Ints) -> Mask:
        """Return the large rates that may have flagged their row, although the next reading continues from theirs."""
        is_valid = np.zeros(table.features.values.shape, bool)
        for (_, feature, parameters, _), readings in zip(self.columns, table.readings, strict=True):
            if feature is not None and not self.causal:
                rates = table.features.values[feature]
                is_extreme = rates > parameters.mean_rate + _EXTREME_RATE_Z * parameters.rate_variance**0.5
                is_valid[feature, readings.rows[:-1]] = readings.transitions[1:] <= Transition.RESTART
                is_valid[feature] &= np.any([rates > p.mean[feature] for p in evidence.predictions], axis=0)
                is_valid[feature] &= is_extreme | (suspects == feature)
        return is_valid

    def add_implied_rates(self, table: EncodedTable, prediction: Prediction) -> Dataset | None:
        """Return the features with the rates that the readings around each gap imply, or None if no cell can gain."""
        values = table.features.values.copy()
        for column, interpolator in self._iterate_interpolators(table):
            if column.feature is not None and column.parameters.max_row_distance == 1:
                rates = interpolator.compute_rates(prediction.mean[column.feature], prediction.variance[column.feature])
                values[column.feature, interpolator.rows] = np.where(rates <= column.parameters.max_rate, rates, np.nan)
        is_missing = np.isnan(values)
        has_new_rate = (np.isnan(table.features.values) & ~is_missing).any(axis=0)
        return table.features.with_values(values) if is_missing[:, has_new_rate].any() else None

    def write_fills(
        self, results: list[Floats], table: EncodedTable, prediction: Prediction, level: float | None, bounds: Floats
    ) -> None:
        """Write the fills into the first of `results`, and given a `level`, the ends of intervals into the others."""
        for column, interpolator in self._iterate_interpolators(table):
            means, variances = map(column.get_rates, (prediction.mean, prediction.variance))
            estimates = interpolator.impute_levels(means, variances, column.calibration, level)
            if level is not None:
                _widen_to_unconfirmed(estimates, interpolator, table.is_unconfirmed[column.column], column.column)
            for result, values in zip(results, estimates, strict=True):
                _write_missing_cells(result, interpolator, column.column, values, bounds)

    def write_draws(
        self,
        result: Floats,
        table: EncodedTable,
        prediction: Prediction,
        drawn: Floats,
        sampler: Sampler,
        bounds: Floats,
    ) -> None:
        """Write the levels that follow from the `drawn` features into `result`."""
        for column, interpolator in self._iterate_interpolators(table):
            uniforms = sampler.generate_uniforms(
                interpolator.rows, _UNIFORM_STREAM + 2 * column.column + np.arange(2)[:, None]
            )
            means, variances, rates = map(column.get_rates, (prediction.mean, prediction.variance, drawn))
            levels = interpolator.sample_levels(means, variances, rates, uniforms)
            _write_missing_cells(result, interpolator, column.column, levels, bounds)

    def fit_cancellation_limits(self, data: Dataset, row_model: ConditionalModel) -> tuple[ColumnSpec, ...]:
        """Return the table's columns, with the limit beyond which the other columns contradict a reading."""
        data = data.subsample_rows(CALIBRATION_ROW_COUNT)
        table = self.encode_table(data, self.preprocessor.transform(data.values), None)
        columns = []
        for column, scores in zip(self.columns, self._compute_cancellation_scores(table, row_model), strict=True):
            limit = CANCELLATION_MARGIN * np.quantile(np.append(scores, 0.0), CANCELLATION_QUANTILE)
            columns.append(column._replace(parameters=column.parameters._replace(max_z=max(limit, MIN_CANCELLATION_Z))))
        return self._update_specs(columns)

    def calibrate_intervals(
        self, data: Dataset, predictor: ConditionalModel, rng: np.random.Generator
    ) -> tuple[ColumnSpec, ...]:
        """Return the table's columns, with the errors that withheld runs of readings show."""
        data = data.subsample_rows(CALIBRATION_ROW_COUNT)
        complete = self.encode_table(data, self.preprocessor.transform(data.values), None)
        actual = np.where(complete.is_wrong | complete.is_unconfirmed, np.nan, data.values)
        samples: list[list[Floats]] = [[] for _ in self.columns]
        for _ in range(int(np.clip(CALIBRATION_TOTAL_ROWS // len(data), 1, MAX_CALIBRATION_REPEATS))):
            values = data.values.copy()
            for column in self.columns:
                values[column.column, _sample_runs(len(data), rng)] = np.nan
            table = self.encode_table(data.with_values(values), self.preprocessor.transform(values), None)
            prediction = predictor.predict(table.features, PredictionMode.VARIANCE)
            for column, readings, parts in zip(self.columns, table.readings, samples, strict=True):
                for causal in (True,) if self.causal else (True, False):
                    interpolator = LevelInterpolator.from_readings(readings, causal)
                    parts.append(_score_holdout(column, interpolator, prediction, actual[column.column], causal))
        return self._update_specs(
            [
                _fit_calibration(column, np.hstack(parts), readings, self.causal)
                for column, parts, readings in zip(self.columns, samples, complete.readings, strict=True)
            ]
        )

    def _drop_readings(self, table: EncodedTable, index: int, mask: Mask, dropped: Mask) -> Readings:
        """Move the readings under `mask` from `table` to `dropped`, and write the rates of the others."""
        column = self.columns[index]
        dropped[column.column, table.readings[index].rows[mask]] = True
        table.readings[index] = readings = table.readings[index].drop_readings(mask)
        if column.feature is not None:
            table.features.values[column.feature] = readings.compute_rates()
        return readings

    def _compute_cancellation_scores(self, table: EncodedTable, row_model: ConditionalModel) -> list[Floats]:
        prediction = row_model.predict(table.features, PredictionMode.LEAVE_ONE_OUT)
        return [
            readings.compute_cancellation_scores(
                *compute_increments(readings, column.get_rates(prediction.mean), column.get_rates(prediction.variance))
            )
            for column, readings in zip(self.columns, table.readings, strict=True)
        ]

    def _iterate_interpolators(self, table: EncodedTable) -> Iterator[tuple[CumulativeColumn, LevelInterpolator]]:
        for column, readings in zip(self.columns, table.readings, strict=True):
            if len(readings.rows) < len(table.features):
                yield column, LevelInterpolator.from_readings(readings, self.causal)

    def _update_specs(self, columns: list[CumulativeColumn]) -> tuple[ColumnSpec, ...]:
        specs = list(self.preprocessor.columns)
        for column in columns:
            parameters = (*map(float, column.parameters), *column.calibration.to_parameters())
            specs[column.column] = replace(specs[column.column], parameters=parameters)
        return tuple(specs)


def _write_missing_cells(
    target: Floats, interpolator: LevelInterpolator, column: int, values: Floats, bounds: Floats
) -> None:
    """A wrong reading is interpolated too, but only a repair replaces it."""
    is_missing = np.isnan(interpolator.readings.data.values[column, interpolator.rows])
    target[column, interpolator.rows[is_missing]] = np.clip(values[is_missing], *bounds[:, column])


def _widen_to_unconfirmed(
    estimates: list[Floats], interpolator: LevelInterpolator, is_unconfirmed: Mask, column: int
) -> None:
    """Extend the intervals after an unconfirmed reading to the levels that follow if it is right, in place."""
    fills, lower, upper = estimates
    entries = np.arange(len(fills))
    latest = np.maximum.accumulate(np.where(is_unconfirmed[interpolator.rows], entries, -1))
    cells = np.flatnonzero((latest >= 0) & (interpolator.last_entries[latest] == interpolator.last_entries))
    readings = interpolator.readings.data.values[column, interpolator.rows[latest[cells]]]
    lower[cells] = np.minimum(lower[cells], readings)
    upper[cells] += np.fmax(readings - fills[latest[cells]], 0.0)


def _sample_runs(row_count: int, rng: np.random.Generator) -> Mask:
    """Return runs of log-uniform lengths, each followed by at least as many rows that are kept."""
    max_length = np.clip(row_count / 8, 2, MAX_HOLDOUT_RUN_LENGTH)
    lengths = (max_length ** rng.random(row_count // 2 + 1)).astype(np.int64)
    kept_lengths = lengths + rng.integers(1, 5, len(lengths))
    edges = np.cumsum(np.column_stack([kept_lengths, lengths]))
    return np.searchsorted(edges, np.arange(row_count), side="right") % 2 == 1


def _score_holdout(
    column: CumulativeColumn, interpolator: LevelInterpolator, prediction: Prediction, actual: Floats, causal: bool
) -> Floats:
    """Return the error, standard deviation, distance, kind, segment end and `causal` of each withheld cell."""
    levels = interpolator.estimate_levels(column.get_rates(prediction.mean), column.get_rates(prediction.variance))
    actual = actual[interpolator.rows]
    errors = actual - levels.mean
    # Intervals allow for restarts and rollovers separately.
    is_scored = interpolator.is_missing & (actual >= levels.minimum) & (actual <= levels.maximum) & ~np.isnan(errors)
    fields = [
        errors,
        levels.std,
        levels.distances,
        levels.is_two_sided,
        interpolator.last_entries,
        np.full(len(actual), causal),
    ]
    return np.array(fields)[:, is_scored]


def _fit_calibration(column: CumulativeColumn, sample: Floats, readings: Readings, causal: bool) -> CumulativeColumn:
    errors, stds, distances, kinds, segments, is_causal = sample
    log_scales, quantiles = LevelCalibration.create_default()
    normal = NormalDist()
    levels = np.array([normal.cdf(score) for score in NORMAL_SCORES])
    for kind in range(2):
        cells = np.flatnonzero((kinds == kind) & (stds > 0))
        z_scores = errors[cells] / stds[cells]
        log_distances = np.log(distances[cells])
        bins = np.rint(log_distances / np.log(DISTANCES[1]))
        knots = []
        for index in np.unique(bins):
            in_bin = bins == index
            if np.count_nonzero(np.diff(segments[cells[in_bin]])) >= MIN_RUNS_PER_DISTANCE:
                scale = np.quantile(np.abs(z_scores[in_bin]), SCALE_LEVEL) / normal.inv_cdf((1 + SCALE_LEVEL) / 2)
                knots.append((log_distances[in_bin].mean(), np.log(max(scale, 1e-6))))
        if not knots:
            continue
        x, y = np.array(knots).T
        exponent = np.clip((y[-1] - y[-2]) / (x[-1] - x[-2]) if len(x) > 1 else np.inf, *WIDTH_EXPONENT_RANGE)
        log_scales[kind] = np.interp(np.log(DISTANCES), x, y) + exponent * np.maximum(np.log(DISTANCES) - x[-1], 0)
        z_scores /= np.exp(np.interp(log_distances, np.log(DISTANCES), log_scales[kind]))
        # The cells of one run share their error, so each has a part of one run's weight.
        weights = 1 / distances[cells]
        own = np.quantile(z_scores, levels, weights=weights, method="inverted_cdf")
        tail_counts = min(weights.sum(), len(readings.rows)) * np.minimum(levels, 1 - levels)
        quantiles[kind] = np.sort(
            (tail_counts * own + PRIOR_RUN_COUNT * NORMAL_SCORES) / (tail_counts + PRIOR_RUN_COUNT)
        )
    parameters = column.parameters
    if len(scored := errors[(is_causal == causal) & (distances <= MAX_SCORED_DISTANCE)]):
        parameters = parameters._replace(rmse=np.sqrt(np.mean(scored**2)), baseline_rmse=readings.values.std())
    return column._replace(parameters=parameters, calibration=LevelCalibration(log_scales, quantiles))
