"""Cellwise outlier detection, so that a gross error affects neither the fit nor the predictions for its row.

As in cellMCD, a cell is an outlier if its residual given the rest of its row exceeds its column's limit, and the fit
alternates with that test. A row's outliers are found by backward elimination. Where a step is in doubt, because a cell
is near its limit or two cells contradict each other equally, both outcomes are kept with weights. Predictions average
over them, and so are continuous in the values.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from . import hyperparameters as hp
from .arrays import (
    GOLDEN_RATIO,
    MAX_MAGNITUDE,
    Floats,
    Ints,
    compute_correlations,
    compute_quantiles,
    count_observed,
    mask_values,
)
from .contamination import find_heavy_tailed_columns, find_isolated_errors
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorConfig, FactorModel, compute_scaling, fit_factor_model, get_linear_model, select_rank
from .protocol import ConditionalModel, WrapperModel
from .sentinels import is_known_sentinel

_MAX_Z = 1e12  # The rounding errors of a larger cell would swamp the residuals of the others.


class _Hypotheses(NamedTuple):
    """Copies of rows, each with another set of cells masked. The weights of one row's copies sum to 1."""

    rows: Ints
    values: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class RobustModel(WrapperModel):
    """Masks the cells that the inner model's factor model contradicts, and predicts from the others.

    Attributes:
        model: A factor model or an ensemble.
        z_limits: For each column, the leave-one-out z-score beyond which a cell is an outlier.
        extrapolation_z_limits: The same for a cell that no other cell predicts.
        max_row_scale: The limits grow with a row's median marginal z-score, up to this factor.
        max_ordinary_z: The median from which they grow.
        max_unexplained_fraction: Of its column's variance, in a cell to which only the first limit applies.
        transition_width: The multiple of its limit by which a cell must exceed that limit to lose all weight.
        tie_tolerance: The relative difference within which two cells' squared z-scores share the elimination.
        marginal_weight: The relative bonus in that comparison for the cell that is furthest from its mean.
        max_hypothesis_count: The number of ways to continue a row's elimination that are kept at each step.
        max_masked_count: The number of cells that can be masked one by one in a row.
        max_masked_fraction: Once this much of a row is masked, its limits apply to marginal z-scores too.
        extreme_z: The marginal z-score beyond which a cell is masked if it is a customary sentinel, or if its row has
            more than `max_masked_count` outliers.
    """

    model: ConditionalModel
    z_limits: Floats
    extrapolation_z_limits: Floats
    max_row_scale: float
    max_ordinary_z: float = field(default_factory=lambda: hp.MAX_ORDINARY_ROW_Z)
    max_unexplained_fraction: float = field(default_factory=lambda: hp.MIN_EXTRAPOLATION_FRACTION)
    transition_width: float = field(default_factory=lambda: hp.OUTLIER_TRANSITION_WIDTH)
    tie_tolerance: float = field(default_factory=lambda: hp.OUTLIER_TIE_TOLERANCE)
    marginal_weight: float = field(default_factory=lambda: hp.OUTLIER_MARGINAL_WEIGHT)
    max_hypothesis_count: int = field(default_factory=lambda: hp.MAX_HYPOTHESIS_COUNT)
    max_masked_count: int = field(default_factory=lambda: hp.MAX_MASKED_CELLS)
    max_masked_fraction: float = field(default_factory=lambda: hp.MAX_MASKED_FRACTION)
    extreme_z: float = field(default_factory=lambda: hp.ERROR_Z)

    @property
    def linear_model(self) -> FactorModel:
        return self.model if isinstance(self.model, FactorModel) else get_linear_model(self.model)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        if mode == PredictionMode.LEAVE_ONE_OUT:
            return self.model.predict(data, mode)
        prediction = self.linear_model.predict(data, mode)
        is_candidate = self._compute_distance_ratios(prediction) > 1
        if self.model is not self.linear_model:  # It is slow, so it sees only the rows that have a cell to predict.
            is_incomplete = np.isnan(data.values).any(axis=0)
            if len(rows := np.flatnonzero(is_incomplete & ~is_candidate)):
                subset = data.take_rows(rows)
                part = self.model.predict(subset.mask_cells(np.abs(subset.values) > MAX_MAGNITUDE), mode)
                prediction.overwrite_rows(rows, _restore_observed(part, subset.values))
            is_candidate &= is_incomplete
        if len(rows := np.flatnonzero(is_candidate)):
            subset = data.take_rows(rows)
            hypotheses = self._eliminate_outliers(subset.values)
            parts = self.model.predict(subset.take_rows(hypotheses.rows).with_values(hypotheses.values), mode)
            prediction.overwrite_rows(rows, _restore_observed(_average_predictions(parts, hypotheses), subset.values))
        return prediction

    def mask_outliers(self, data: Dataset) -> Dataset:
        """Return `data` with NaN in the cells that `predict` ignores, wholly or in part."""
        values = data.values
        if len(rows := np.flatnonzero(self._compute_distance_ratios(self.linear_model.compute_distances(values)) > 1)):
            hypotheses = self._eliminate_outliers(values[:, rows])
            values = values.copy()
            values[:, rows] = np.minimum.reduceat(hypotheses.values, _find_first_indices(hypotheses.rows), axis=1)
        return data.with_values(mask_values(values, np.isinf(values)))

    def _compute_distance_ratios(self, prediction: Prediction) -> Floats:
        """Return each row's excess distance over the least that an outlier causes. Usually all are below 1."""
        chance_excess = 3 * np.sqrt(2 * len(self.z_limits))  # In a wide table this is more than one outlier adds.
        return (prediction.distance - prediction.observed_count) / max(0.6 * self.z_limits.min() ** 2, chance_excess)

    def _eliminate_outliers(self, values: Floats) -> _Hypotheses:
        """Return the hypotheses in which no cell is an outlier, in row order."""
        linear_model = self.linear_model
        with np.errstate(over="ignore"):
            marginal_z = np.abs(values - linear_model.mean[:, None]) / np.sqrt(linear_model.column_variance)[:, None]
        is_extreme = marginal_z > self.extreme_z
        is_invalid = marginal_z > _MAX_Z
        # A logger's error code in correlated columns would look like a movement along the subspace.
        is_invalid[is_extreme] |= is_known_sentinel(values[is_extreme])
        rows = np.arange(values.shape[1])
        values = np.where(is_invalid, np.nan, values)
        counts = count_observed(values, axis=0)
        weights = np.ones(len(rows))
        finished = []
        for _ in range(self.max_masked_count):
            probabilities = self._compute_probabilities(values, marginal_z[:, rows], counts[rows])
            remainders = 1 - probabilities.sum(axis=0)
            is_kept = remainders > 1 / _MAX_Z
            finished.append((rows[is_kept], values[:, is_kept], (weights * remainders)[is_kept]))
            parents, columns = np.nonzero(probabilities.T)
            weights = weights[parents] * probabilities[columns, parents]
            if len(parents) > probabilities.any(axis=0).sum():
                weights = _prune_weights(weights, rows[parents], self.max_hypothesis_count)
                kept = np.flatnonzero(weights)
                parents, columns, weights = parents[kept], columns[kept], weights[kept]
            rows = rows[parents]
            values = values[:, parents]
            values[columns, np.arange(len(rows))] = np.nan
            if not len(rows):
                break
        finished.append((rows, np.where(is_extreme[:, rows], np.nan, values), weights))
        merged = _Hypotheses(*(np.concatenate(arrays, axis=-1) for arrays in zip(*finished, strict=True)))
        order = np.argsort(merged.rows, kind="stable")
        return _Hypotheses(merged.rows[order], merged.values[:, order], merged.weights[order])

    def _compute_probabilities(self, values: Floats, marginal_z: Floats, counts: Ints) -> Floats:
        """Return the probability that each cell is masked next. `counts` includes the cells that are masked by now."""
        # A row that is large throughout has moved along the subspace, and its noise has grown with it. The Student-t
        # scale would let two outliers excuse each other, so this is a median, in which a masked cell counts as zero.
        marginal_z = np.where(np.isnan(values), 0.0, marginal_z)
        medians = np.sort(marginal_z, axis=0)[-1 - np.minimum(counts // 2, len(values) - 1), np.arange(len(counts))]
        row_scales = np.clip(medians * (counts > 1) / self.max_ordinary_z, 1.0, self.max_row_scale)

        prediction = self.linear_model.gaussian.predict(Dataset(values), PredictionMode.LEAVE_ONE_OUT)
        z_sq = np.fmax(np.square(prediction.compute_z_scores(values)), 0.0)
        # A cell that nothing predicts is not contradicted, and may be a valid extrapolation.
        unexplained_fractions = prediction.variance / self.linear_model.column_variance[:, None]
        weights = self._compute_transition(unexplained_fractions / self.max_unexplained_fraction)
        limits = (1 - weights) * self.z_limits[:, None] + weights * self.extrapolation_z_limits[:, None]
        limits *= row_scales
        # Where many cells are wrong, as in a shutdown, the others fit the subspace only by chance.
        is_wrong_row = counts - prediction.observed_count >= np.maximum(self.max_masked_fraction * counts, 2)
        if is_wrong_row.any():
            z_sq = np.maximum(z_sq, np.square(marginal_z) * is_wrong_row)
            limits = np.where(is_wrong_row, self.z_limits[:, None], limits)
        ratios = np.fmax.reduce(z_sq / np.square(limits), axis=0, initial=0.0)
        ratios = np.clip(self._compute_distance_ratios(prediction), 0.0, ratios)

        # Masking a cell lowers the row's squared distance by its squared z-score, so the largest is masked first.
        relative_z_sq = np.square(marginal_z / (marginal_z.max(axis=0) + 1e-300))
        priorities = z_sq * (1 + self.marginal_weight * relative_z_sq)
        shares = np.maximum(priorities - (1 - self.tie_tolerance) * priorities.max(axis=0), 0.0) ** 2
        return self._compute_transition(np.sqrt(ratios)) * shares / (shares.sum(axis=0) + 1e-300)

    def _compute_transition(self, ratios: Floats) -> Floats:
        """Return a smooth version of `ratios > 1`. A linear one would give interval ends an infinite slope."""
        positions = np.clip((ratios - 1) / self.transition_width, 0.0, 1.0)
        return positions**2 * (3 - 2 * positions)


def _find_first_indices(rows: Ints) -> Ints:
    """Return the index at which each distinct value of the sorted `rows` begins."""
    return np.flatnonzero(np.diff(rows, prepend=-1))


def _prune_weights(weights: Floats, rows: Ints, max_count: int) -> Floats:
    """Return at most `max_count` positive weights for each of the sorted `rows`, with the same sum.

    The next largest weight is subtracted from the others, so that one which drops out has already reached zero.
    """
    order = np.lexsort((-weights, rows))
    ranks = np.empty(len(rows), np.int64)
    ranks[order] = np.arange(len(rows)) - np.searchsorted(rows, rows)
    thresholds = np.bincount(rows, weights * (ranks == max_count))[rows]
    pruned = np.where(ranks < max_count, weights - thresholds + weights / _MAX_Z, 0.0)  # Equal weights stay positive.
    return pruned * np.bincount(rows, weights)[rows] / np.bincount(rows, pruned)[rows]


def _average_predictions(parts: Prediction, hypotheses: _Hypotheses) -> Prediction:
    """Return the moments of each row's mixture of hypotheses. `parts` has a row for each hypothesis."""
    starts = _find_first_indices(hypotheses.rows)
    if len(starts) == len(hypotheses.rows):
        return parts

    def compute_average(array: Floats) -> Floats:
        return np.add.reduceat(hypotheses.weights * array, starts, axis=-1)

    mean = compute_average(parts.mean)
    variance = parts.variance
    if variance.size:
        variance = compute_average(variance + np.square(parts.mean - mean[:, hypotheses.rows]))
    return Prediction(mean, variance, compute_average(parts.distance), compute_average(parts.observed_count))


def _restore_observed(prediction: Prediction, values: Floats) -> Prediction:
    return replace(prediction, mean=np.where(np.isnan(values), prediction.mean, values))


def fit_robust_model(
    data: Dataset, config: FactorConfig, rng: np.random.Generator
) -> tuple[RobustModel | FactorModel, Dataset]:
    """Fit one factor model, alternating with outlier masking. Least squares masks nothing.

    The first fit leaves out univariate outliers and a contaminated column's errors. Each of those cells returns unless
    the fitted model rejects it.

    Returns:
        The model, and `data` without the masked cells.
    """
    cleaned = data if config.least_squares else data.with_values(mask_univariate_outliers(data.values))
    center, scale = compute_scaling(cleaned.values, config)

    def standardize_values(data: Dataset) -> Dataset:
        values = data.values - center[:, None]
        values /= scale[:, None]
        return data.with_values(values)

    standardized = standardize_values(cleaned)
    rank = config.rank or select_rank(standardized, config, rng)
    linear_model = fit_factor_model(standardized.values, replace(config, rank=rank))
    if config.least_squares:
        return linear_model.apply_affine(center, scale), data

    rows = slice(None, None, max(2 * len(data) // hp.TARGET_SAMPLE_SIZE, 1))

    def predict_subsample() -> Prediction:
        return linear_model.predict(Dataset(standardized.values[:, rows].copy()), PredictionMode.LEAVE_ONE_OUT)

    prediction = predict_subsample()
    raw = standardized if cleaned.values is data.values else standardize_values(data)
    columns = find_heavy_tailed_columns(prediction.compute_z_scores(raw.values[:, rows]))
    is_error = find_isolated_errors(linear_model, raw.values, standardized.values, columns)
    if (is_contaminated := is_error.any(axis=1)).any():
        cleaned = cleaned.mask_cells(is_error)
        center, scale = compute_scaling(cleaned.values, config)
        standardized = standardize_values(cleaned)
        rank = config.rank or select_rank(standardized, config, rng)
        linear_model = fit_factor_model(standardized.values, replace(config, rank=rank))
        prediction = predict_subsample()

    def calibrate_limits() -> RobustModel:
        """Heavy tails widen the limits, so that valid extremes still count."""
        z_scores = np.abs(prediction.compute_z_scores(standardized.values[:, rows]))
        quantiles = np.fmax(compute_quantiles(z_scores, [hp.LIMIT_QUANTILE])[0], hp.MIN_LIMIT_QUANTILE_Z)
        z_limits = np.where(is_contaminated, hp.ERROR_LIMIT_RATIO, hp.OUTLIER_LIMIT_RATIO) * quantiles
        norms_sq = np.square(linear_model.transform(standardized.values)).sum(axis=0)
        if cleaned.values is not data.values:  # What remains of a shutdown's row would widen the limits for the next.
            norms_sq *= count_observed(cleaned.values, axis=0) == count_observed(data.values, axis=0)
        index = int(hp.FACTOR_NORM_QUANTILE * len(data))
        max_norm = hp.FACTOR_NORM_RATIO * float(np.partition(norms_sq, index)[index]) ** 0.5
        # In an exact relation any error is obvious. With a part missing, a large total only implies a large part.
        is_exact = linear_model.noise_variance < hp.NEARLY_EXACT_VARIANCE_RATIO * linear_model.column_variance
        z_limits = np.maximum(z_limits, max_norm * (is_exact & ~is_contaminated))
        extrapolation_z_limits = np.maximum(z_limits, hp.EXTRAPOLATION_Z_LIMIT * ~is_contaminated)
        max_row_scale = max(max_norm / rank**0.5 / hp.MAX_ORDINARY_ROW_Z, 1.0)
        return RobustModel(linear_model.apply_affine(center, scale), z_limits, extrapolation_z_limits, max_row_scale)

    model = calibrate_limits()
    for _ in range(hp.MAX_MASKING_ROUNDS):
        previous = cleaned.values
        values = model.mask_outliers(data).values
        if values is not data.values:  # No column may lose all of its cells.
            values = np.where(np.isnan(values).all(axis=1, keepdims=True), previous, values)
        cleaned = data.with_values(values)
        if values is previous or not (changed_count := (np.isnan(previous) != np.isnan(values)).sum()):
            break
        standardized = standardize_values(cleaned)
        if config.rank is None and changed_count > hp.MIN_CHANGED_FRACTION * len(data):
            rank = select_rank(standardized, config, rng)
        linear_model = fit_factor_model(standardized.values, replace(config, rank=rank), linear_model)
        prediction = predict_subsample()
        model = calibrate_limits()
    return model, cleaned


def mask_univariate_outliers(values: Floats) -> Floats:
    """Return `values` without the cells that lie far outside their column's middle quantiles."""
    row_count = values.shape[1]
    subsample = values
    if row_count > 2 * hp.UNIVARIATE_SAMPLE_ROWS:
        subsample = values.take(
            (np.arange(hp.UNIVARIATE_SAMPLE_ROWS) * GOLDEN_RATIO % 1 * row_count).astype(int), axis=1
        )
    levels = [hp.UNIVARIATE_QUANTILE, 1 / 2, 1 - hp.UNIVARIATE_QUANTILE]
    lower, median, upper = compute_quantiles(subsample, levels)
    for j in np.flatnonzero((lower == median) | (upper == median)):  # Mostly one value, as rainfall is.
        if len(others := values[j][np.abs(values[j] - median[j]) > 0]):
            quantiles = np.quantile([*others, median[j]], levels[::2])
            lower[j] = min(quantiles[0], median[j])
            upper[j] = max(quantiles[1], median[j])
    width = hp.UNIVARIATE_LIMIT_RATIO * (upper - lower)
    is_outlier = (values < (lower - width)[:, None]) | (values > (upper + width)[:, None])
    inliers = mask_values(values, is_outlier)
    if inliers is values:
        return values
    # Many far cells are errors if they occur in any kind of row, and a second mode if another column shows which.
    for j in np.flatnonzero(is_outlier.sum(axis=1) > hp.MIN_MODE_FRACTION * count_observed(values)):
        indicator = np.where(np.isnan(values[j]), np.nan, is_outlier[j])
        z_scores = np.abs(compute_correlations(indicator, inliers)) * np.sqrt(count_observed(inliers + indicator))
        if (z_scores > hp.ERROR_Z).any():
            is_outlier[j] = False
    return mask_values(values, is_outlier)
