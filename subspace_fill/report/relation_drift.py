"""Which columns no longer relate to the others as they did in the training data.

Each cell is predicted from the rest of its row. A column's residuals are then tested for an offset, a gain and
increased noise: in all rows, in each large group, and in the last rows of those.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from ..core import hyperparameters as hp
from ..core.arrays import MAX_MAGNITUDE, Floats, Ints, Mask
from ..core.data import Dataset, PredictionMode
from ..frame.model import Model
from .aggregates import RandomSample
from .formatting import format_group_key, format_list, format_number, format_percent, truncate_text

type DriftKind = Literal["offset", "gain", "noise"]

# Properties of the absolute value of a standard normal variable.
_HALF_NORMAL_MEAN = 0.8
_HALF_NORMAL_CDF_AT_ONE = 0.6827
_HALF_NORMAL_TAIL_QUANTILE = NormalDist().inv_cdf((1 + hp.TAIL_QUANTILE) / 2)

_MIN_OBSERVED_CELLS = 2  # A cell can be predicted only from another one.


@dataclass(frozen=True)
class ColumnDrift:
    """A change in a column's relation to the others.

    Attributes:
        column: Its name.
        kind: The largest kind of change.
        size: The effect size, in standard deviations of the column's residuals in the training data.
        offset: The mean residual, in the column's units.
        gain: The slope of its values against their predictions.
        scatter: The residuals' standard deviation, in the column's units.
        usual_scatter: The same in the training data.
        group: The group in which the effect is largest, if not in all rows.
        latest: The fraction of the last rows in which the effect is largest, if not in all rows.
        ambiguous_with: The columns that could be the cause instead.
        finding: The change, as a sentence.
    """

    column: str
    kind: DriftKind
    size: float
    offset: float
    gain: float
    scatter: float
    usual_scatter: float
    group: str | None
    latest: float | None
    ambiguous_with: list[str]
    finding: str


@dataclass(frozen=True)
class RowSubset:
    """Rows that are tested together.

    Attributes:
        row_indices: Ascending.
        reference_row_count: The number of training rows behind their predictions.
        group: The group's name, if they are of one group.
        tail_fraction: The fraction of the rows, if they are only the last ones.
    """

    row_indices: Ints
    reference_row_count: float
    group: str | None = None
    tail_fraction: float | None = None


@dataclass(frozen=True)
class DriftTestResult:
    """The result for one column in one subset. `ColumnDrift` describes the estimates."""

    kind: DriftKind
    is_significant: bool
    effect_size: float
    offset: float
    gain: float
    residual_std: float
    reference_std: float


type SubsetResults = dict[int, DriftTestResult]
"""The results in one subset, by column index."""


def to_dataset(sample: RandomSample, model: Model) -> Dataset:
    """Return the rows of `DetectionStats.row_sample` by position, with invalid cells masked."""
    items = sample.values[sample.values[:, 1] >= 0]  # An unseen group has no reference.
    items = items[np.argsort(items[:, 0], kind="stable")]
    # A logger that repeats its last row adds no information, but would turn that row's noise into offsets.
    is_repeated = (items[1:, 1:] == items[:-1, 1:]) | np.isnan(items[1:, 1:])
    items = np.delete(items, 1 + np.flatnonzero(is_repeated.all(axis=1)), axis=0)
    values, _ = model.fitted.preprocessor.transform_for_detection(np.ascontiguousarray(items[:, 2:].T))
    return Dataset(values, items[:, 1].astype(np.int64) if model.config.by else None)


def count_comparable_rows(data: Dataset) -> int:
    """Return the number of rows that have residuals, or 0 if they are too few to test."""
    row_count = int(np.count_nonzero((~np.isnan(data.values)).sum(axis=0) >= _MIN_OBSERVED_CELLS))
    return row_count if row_count >= hp.MIN_SAMPLE_SIZE else 0


def iterate_drifted_columns(data: Dataset, model: Model) -> Iterator[ColumnDrift]:
    """Yield the largest effect first. It biases the other columns' predictions, so its column is then masked."""
    subsets = list(_iterate_subsets(data, model))
    results = _test_subsets(data, subsets, model)
    while (largest := _find_largest_effect(results)) is not None:
        subset_index, column_index = largest
        before = results[subset_index]
        data = data.mask_cells(np.arange(data.column_count)[:, None] == column_index)
        results = _test_subsets(data, subsets, model)
        still_significant = {index for index, result in results[subset_index].items() if result.is_significant}
        min_effect_size = hp.MIN_ALTERNATIVE_EFFECT_RATIO * before[column_index].effect_size
        alternatives = [
            model.feature_names[index]
            for index, result in before.items()
            if result.effect_size > min_effect_size and index != column_index and index not in still_significant
        ]
        name = model.feature_names[column_index]
        yield _create_column_drift(name, before[column_index], subsets[subset_index], alternatives)


def _iterate_subsets(data: Dataset, model: Model) -> Iterator[RowSubset]:
    """Yield all rows first. A change in one group, or one that began late, is diluted among them."""
    table = model.table
    subsets = [RowSubset(np.arange(len(data)), table.row_count)]
    if data.groups is not None and np.count_nonzero(sizes := np.bincount(data.groups)) > 1:
        for group in np.argsort(-sizes, kind="stable")[: hp.MAX_TESTED_GROUPS]:
            if sizes[group] >= hp.MIN_SUBSET_ROWS:
                name = format_group_key(table.group_keys[group])
                row_indices = np.flatnonzero(data.groups == group)
                subsets.append(RowSubset(row_indices, table.row_count / len(table.group_keys), name))
    for subset in subsets:
        yield subset
        for fraction in hp.TAIL_FRACTIONS:
            if (row_count := int(fraction * len(subset.row_indices))) >= hp.MIN_SUBSET_ROWS:
                yield replace(subset, row_indices=subset.row_indices[-row_count:], tail_fraction=fraction)


def _test_subsets(data: Dataset, subsets: list[RowSubset], model: Model) -> list[SubsetResults]:
    return list(map(LeaveOneOutPredictions.from_data(data, model).test_subset, subsets))


def _find_largest_effect(results: list[SubsetResults]) -> tuple[int, int] | None:
    """Return the indices of the subset and the column. Among similar effects, the earlier subset is preferred."""
    largest = None
    min_effect_size = 0.0
    for subset_index, by_column in enumerate(results):
        sizes = {index: result.effect_size for index, result in by_column.items() if result.is_significant}
        if sizes and sizes[column_index := max(sizes, key=sizes.__getitem__)] > min_effect_size:
            largest = subset_index, column_index
            min_effect_size = hp.MIN_SUBSET_EFFECT_RATIO * sizes[column_index]
    return largest


@dataclass(frozen=True, eq=False)
class LeaveOneOutPredictions:
    """Each cell's distribution given the rest of its row. All arrays have shape (column_count, row_count).

    Attributes:
        observed: The cell.
        expected: Its predictive mean.
        std: Its predictive standard deviation.
        row_scale: The factor by which the Student-t model widened `std`, because the rest of the row fits poorly.
        is_valid: Whether the cell has a residual.
    """

    observed: Floats
    expected: Floats
    std: Floats
    row_scale: Floats
    is_valid: Mask

    @classmethod
    def from_data(cls, data: Dataset, model: Model) -> Self:
        fitted = model.fitted
        assert fitted.anomaly
        prediction = fitted.row_model.predict(data, PredictionMode.LEAVE_ONE_OUT)
        z_scores = np.clip(prediction.compute_z_scores(data.values), -MAX_MAGNITUDE, MAX_MAGNITUDE)
        prior_weight = fitted.linear_model.degrees_of_freedom - 2
        row_scale = np.sqrt(
            (prior_weight + prediction.distance) / (prior_weight + prediction.observed_count - 1 + z_scores**2)
        )
        # A column's holdout residuals may have been larger than the model's variance implies.
        variance_inflation = np.maximum(fitted.anomaly.z_quantiles[0] / _HALF_NORMAL_TAIL_QUANTILE, 1)[:, None]
        std = np.sqrt(prediction.variance * variance_inflation + 1e-300)
        is_valid = np.isfinite(row_scale) & (prediction.observed_count >= _MIN_OBSERVED_CELLS)
        return cls(data.values, prediction.mean, std, row_scale, is_valid)

    def test_subset(self, subset: RowSubset) -> SubsetResults:
        """Test the columns with the largest residuals."""
        rows = subset.row_indices
        columns = {}
        mean_abs_z = {}
        for index in np.flatnonzero(self.is_valid[:, rows].sum(axis=1) >= hp.MIN_SAMPLE_SIZE).tolist():
            cells = index, rows[self.is_valid[index, rows]]
            # An outlier row may widen its own `std`. If the majority of rows do, that is the drift to be detected.
            std = self.std[cells] / max(np.median(self.row_scale[cells]) / hp.MAX_MEDIAN_ROW_SCALE, 1)
            columns[index] = self.observed[cells], self.expected[cells], std
            abs_residuals = np.minimum(np.abs(self.observed[cells] - self.expected[cells]), hp.MAX_ABS_Z * std)
            mean_abs_z[index] = np.mean(abs_residuals / std)
        selected = sorted(mean_abs_z, key=lambda index: -mean_abs_z[index])[: hp.MAX_TESTED_COLUMNS]
        # Residuals that are smaller than the minimum effect contain none, so their tests are skipped.
        return {
            index: _test_column(*columns[index], subset) for index in selected if mean_abs_z[index] > hp.MIN_OFFSET_Z
        }


def _test_column(observed: Floats, expected: Floats, std: Floats, subset: RowSubset) -> DriftTestResult:
    """Return the largest kind of change in cells that are in row order. `std` is their reference standard deviation."""
    residuals = observed - expected
    centered_expected = expected - np.median(expected)
    gain = _estimate_gain(residuals, expected)
    detrended = residuals - (gain - 1) * centered_expected
    abs_deviations = np.abs(detrended - np.median(detrended))
    # The model has its own estimation error, from training rows that were as autocorrelated as these.
    critical_z = hp.DRIFT_Z * math.sqrt(1 + len(residuals) / subset.reference_row_count)
    small_sample_multiplier = max(math.sqrt(hp.DRIFT_TARGET_SAMPLE_SIZE / len(residuals)), 1)
    multiplier = min(small_sample_multiplier, hp.MAX_SMALL_SAMPLE_MULTIPLIER)
    multiplier *= hp.TAIL_THRESHOLD_MULTIPLIER if subset.tail_fraction else 1.0

    z_scores = _winsorize_values(residuals / std)
    # Signs in place of a regression, in which a gross error in another column would have high leverage.
    signed_z_scores = (z_scores - z_scores.mean()) * np.sign(centered_expected)
    # A count of large deviations is insensitive to a few gross errors.
    is_large = (abs_deviations / std > hp.MIN_NOISE_RATIO).astype(float)
    is_noisy = is_large.mean() > 1 - _HALF_NORMAL_CDF_AT_ONE + critical_z * _estimate_standard_error(is_large)
    noise_ratio = _estimate_std(abs_deviations / std)
    tests: dict[DriftKind, tuple[bool, float]] = {
        "offset": _test_mean(z_scores, multiplier * hp.MIN_OFFSET_Z, critical_z),
        "gain": _test_mean(signed_z_scores, multiplier * hp.MIN_GAIN_Z, critical_z),
        # The mean absolute value of the added noise is on the scale of the other two effects.
        "noise": (bool(is_noisy), _HALF_NORMAL_MEAN * math.sqrt(max(noise_ratio**2 - 1, 0))),
    }
    kind = max(tests, key=tests.__getitem__)
    is_significant, effect_size = tests[kind]
    residual_std = _estimate_std(abs_deviations)
    return DriftTestResult(
        kind=kind,
        is_significant=is_significant,
        effect_size=effect_size,
        offset=float(_winsorize_values(residuals).mean()),
        gain=gain,
        residual_std=residual_std,
        reference_std=residual_std / (noise_ratio or 1),
    )


def _test_mean(z_scores: Floats, min_effect_size: float, critical_z: float) -> tuple[bool, float]:
    """Return whether the absolute mean significantly exceeds `min_effect_size`, and the absolute mean."""
    sampling_margin = critical_z * _estimate_standard_error(z_scores)
    autocorrelation_margin = hp.AUTOCORRELATED_STD_MULTIPLIER * _estimate_autocorrelated_std(z_scores)
    # Variance beyond that in the training data is itself a change, so it does not widen the margin.
    margin = max(sampling_margin, autocorrelation_margin) / max(z_scores.std(), 1)
    effect_size = abs(float(z_scores.mean()))
    return bool(effect_size > min_effect_size + margin), effect_size


def _estimate_std(abs_deviations: Floats) -> float:
    """Return a robust standard deviation, which is consistent for a normal distribution."""
    return float(np.quantile(abs_deviations, _HALF_NORMAL_CDF_AT_ONE))


def _winsorize_values(values: Floats) -> Floats:
    median = np.median(values)
    clip_width = hp.WINSORIZE_Z * _estimate_std(np.abs(values - median))
    return np.asarray(np.clip(values, median - clip_width, median + clip_width))


def _estimate_gain(residuals: Floats, expected: Floats) -> float:
    """Return the slope of Tukey's resistant line, which joins the medians of the outer thirds."""
    lower, _, upper = np.array_split(np.argsort(expected, kind="stable"), 3)
    span = np.median(expected[upper]) - np.median(expected[lower])
    return float(1 + (np.median(residuals[upper]) - np.median(residuals[lower])) / span) if span else 1.0


def _estimate_standard_error(series: Floats) -> float:
    """Return the standard error of the mean by batch means, with an AR(1) correction for their autocorrelation."""
    means = np.array([block.mean() for block in np.array_split(series, hp.BLOCK_COUNT)]) - series.mean()
    correlation = np.clip(means[1:] @ means[:-1] / (means @ means or 1), 0, hp.MAX_BLOCK_AUTOCORRELATION)
    variance = means.var(ddof=1) / hp.BLOCK_COUNT * (1 + correlation) / (1 - correlation)
    return float(np.sqrt(max(variance, series.var() / len(series))))


def _estimate_autocorrelated_std(series: Floats) -> float:
    """Return the square root of the lag-1 autocovariance, after subtracting its standard error under independence."""
    centered = series - series.mean()
    standard_error = series.var() / math.sqrt(len(series))
    return math.sqrt(max(np.mean(centered[1:] * centered[:-1]) - standard_error, 0))


def _create_column_drift(name: str, result: DriftTestResult, subset: RowSubset, alternatives: list[str]) -> ColumnDrift:
    group = f" in {truncate_text(subset.group)}" if subset.group else ""
    tail_fraction = subset.tail_fraction
    period = f", most clearly in the last {format_percent(tail_fraction)} of the rows" if tail_fraction else ""
    caveat = f" The change could instead be in {format_list(alternatives, 3)}." if alternatives else ""
    return ColumnDrift(
        column=name,
        kind=result.kind,
        size=result.effect_size,
        offset=result.offset,
        gain=result.gain,
        scatter=result.residual_std,
        usual_scatter=result.reference_std,
        group=subset.group,
        latest=tail_fraction,
        ambiguous_with=alternatives,
        finding=f"{truncate_text(name)}{group} {_describe_change(result)}{period}.{caveat}",
    )


def _describe_change(result: DriftTestResult) -> str:
    def format_magnitude(value: float) -> str:
        return format_number(abs(value), abs(value) / 10)

    if result.kind == "offset":
        direction = "higher" if result.offset > 0 else "lower"
        return f"reads about {format_magnitude(result.offset)} {direction} than the other columns suggest"
    if result.kind == "noise":
        return (
            f"has become noisy: it differs by ±{format_magnitude(result.residual_std)} from what the others suggest, "
            f"against ±{format_magnitude(result.reference_std)}"
        )
    if abs(result.gain) < hp.MAX_STUCK_GAIN:
        return "no longer follows the other columns"
    if result.gain < 0:
        return "moves the opposite way to what the other columns suggest"
    return f"varies {format_number(result.gain, abs(result.gain - 1) / 10)} times as much as the other columns suggest"
