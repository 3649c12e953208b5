"""The distribution of holdout z-scores, from which intervals and draws are made."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from . import hyperparameters as hp
from .arrays import CellIndices, Floats, Ints, compute_means, compute_quantiles, count_observed, divide_safely
from .cross_fitting import Fold
from .data import Prediction, PredictionMode
from .factor_model import get_linear_model
from .model_selection import Holdout
from .parallel import map_parallel
from .protocol import ConditionalModel

_NORMAL_SCORES = np.linspace(-3.0, 3.0, 25)  # the grid on which quantiles are stored


@dataclass(frozen=True, eq=False)
class IntervalCalibrator:
    """Corrects a predicted standard deviation for its row's distance and for its column.

    A training row has a smaller distance than a new row without being predicted any better, hence the first.

    Attributes:
        log_distance_ratios: Knots of the distance correction.
        log_factors: The logarithm of that correction at each knot.
        normal_scores: Increasing, evenly spaced standard normal quantiles.
        quantiles: Shape (column_count, len(normal_scores)): the same quantiles of the corrected z-scores.
        gaussian_factors: For a time series, what widens each column's quantiles to a Gaussian's. Else ones.
        rmse: Each column's holdout root mean square error, or NaN if no cell could be withheld.
        baseline_rmse: The same for a fill with the column's mean.
        degrees_of_freedom: Regularises the distance ratio of a row with few observed cells.
    """

    log_distance_ratios: Floats
    log_factors: Floats
    normal_scores: Floats
    quantiles: Floats
    gaussian_factors: Floats
    rmse: Floats
    baseline_rmse: Floats
    degrees_of_freedom: float = field(default_factory=lambda: hp.DEGREES_OF_FREEDOM)

    @classmethod
    def fit(cls, folds: list[Fold], rng: np.random.Generator) -> Self:
        validation = np.hstack([fold.cleaned.values for fold in folds])
        row_count = validation.shape[1]
        repeat_count = int(np.clip(hp.TARGET_SAMPLE_SIZE / 2 / (hp.HOLDOUT_FRACTION * row_count), 1, hp.MAX_REPEATS))
        # In a wide table the columns lend each other their quantiles, and repeats would multiply the memory.
        repeat_count = min(repeat_count, max(int(hp.SAMPLE_CELLS / (hp.HOLDOUT_FRACTION * validation.size)), 1))
        tasks = [
            (fold.model, Holdout.sample(fold.cleaned, rng, is_for_training=False)) for fold in folds * repeat_count
        ]
        # A model fills its training rows as often as new ones, so both kinds have equal weight.
        in_sample = map_parallel(_compute_residuals, [(fold.model, fold.training) for fold in folds]) * repeat_count
        actual, residuals, z_scores, log_ratios = map(
            np.hstack, zip(*map_parallel(_compute_residuals, tasks), *in_sample, strict=True)
        )

        knots, log_factors = _fit_distance_correction(z_scores, log_ratios)
        z_scores /= np.exp(np.interp(log_ratios, knots, log_factors))
        # Too narrow an interval is the worse fault, so its scale is raised by about one standard error.
        quantiles = _estimate_quantiles(z_scores, count_observed(validation)) * (1 + row_count**-0.5)

        baseline_residuals = np.where(np.isnan(residuals), np.nan, actual - compute_means(validation)[:, None])
        is_tested = count_observed(residuals) > 0
        rmse, baseline_rmse = (
            np.where(is_tested, np.sqrt(compute_means(x**2)), np.nan) for x in (residuals, baseline_residuals)
        )
        gaussian_factors = np.ones(len(quantiles))
        if folds[0].model.context_row_count:
            is_central = np.abs(_NORMAL_SCORES) < hp.SIGNIFICANCE_Z
            widths = np.ptp(quantiles[:, is_central], axis=1) * np.exp(np.interp(0.0, knots, log_factors))
            gaussian_factors = 1 / np.clip(widths / np.ptp(_NORMAL_SCORES[is_central]), 1 / hp.OUTLIER_Z, 1)
        return cls(knots, log_factors, _NORMAL_SCORES, quantiles, gaussian_factors, rmse, baseline_rmse)

    def compute_interval(self, level: float) -> Floats:
        """Return each column's interval of corrected z-scores, shape (2, column_count). It always contains zero."""
        score = NormalDist().inv_cdf((1 + level) / 2)
        columns = np.arange(len(self.quantiles))
        lower, upper = (self.map_normal_scores(columns, np.full(len(columns), end)) for end in (-score, score))
        return np.array([np.minimum(lower, 0.0), np.maximum(upper, 0.0)])

    def map_normal_scores(self, columns: Ints, scores: Floats) -> Floats:
        """Return the corrected z-scores of `columns` at the same quantiles as the standard normal `scores`."""
        grid = self.normal_scores
        position = (np.clip(scores, grid[0], grid[-1]) - grid[0]) / (grid[1] - grid[0])
        knots = np.minimum(position.astype(int), len(grid) - 2)
        below, above = self.quantiles[columns, knots], self.quantiles[columns, knots + 1]
        return (below + (above - below) * (position - knots)) * np.maximum(np.abs(scores) / grid[-1], 1.0)

    def compute_stds(self, prediction: Prediction, cells: CellIndices) -> Floats:
        """Return the corrected standard deviations of `cells`."""
        log_ratios = _compute_log_distance_ratios(prediction, self.degrees_of_freedom)
        factors = np.exp(np.interp(log_ratios, self.log_distance_ratios, self.log_factors))
        columns, rows = cells
        stds = np.sqrt(prediction.variance[cells])
        if (self.gaussian_factors > 1).any():
            # One innovation has a narrow peak and heavy tails, but an outage's error is the sum of many.
            fractions = np.fmax(1 - divide_safely(self.rmse[columns], stds, 1.0), 0.0)
            stds *= 1 + (self.gaussian_factors[columns] - 1) * fractions
        return stds * factors[rows]


class _HoldoutResiduals(NamedTuple):
    """Arrays with a row for each column, which hold its withheld cells and then padding with NaN residuals."""

    actual: Floats
    residuals: Floats
    z_scores: Floats
    log_distance_ratios: Floats


def _compute_residuals(task: tuple[ConditionalModel, Holdout]) -> _HoldoutResiduals:
    model, holdout = task
    rows = np.flatnonzero(holdout.mask.any(axis=0))
    if model.context_row_count:
        prediction = model.predict(holdout.train, PredictionMode.VARIANCE).take_rows(rows)
    else:
        prediction = model.predict(holdout.train.take_rows(rows), PredictionMode.VARIANCE)
    actual = holdout.actual[:, rows]
    # An exactly determined cell errs by far less than the noise floor, and would narrow the other cells' intervals.
    is_exact = prediction.variance < hp.EXACT_VARIANCE_RATIO * get_linear_model(model).column_variance[:, None]
    z_scores = np.where(is_exact, np.nan, prediction.compute_z_scores(actual))
    log_ratios = _compute_log_distance_ratios(prediction, hp.DEGREES_OF_FREEDOM)
    # Each column's withheld cells move to the front, since whole rows would multiply a wide table's memory.
    is_withheld = holdout.mask[:, rows]
    order = np.argsort(~is_withheld, axis=1, kind="stable")[:, : is_withheld.sum(axis=1).max()]
    arrays = (actual, actual - prediction.mean, z_scores)
    actual, residuals, z_scores = (np.take_along_axis(array, order, axis=1) for array in arrays)
    return _HoldoutResiduals(actual, residuals, z_scores, log_ratios[order])


def _compute_log_distance_ratios(prediction: Prediction, degrees_of_freedom: float) -> Floats:
    prior_weight = degrees_of_freedom - 2
    return np.log((prior_weight + prediction.distance) / (prior_weight + prediction.observed_count))


def _fit_distance_correction(z_scores: Floats, log_ratios: Floats) -> tuple[Floats, Floats]:
    """Return the median log distance ratio and the log scale of the z-scores, in equally filled bins of that ratio."""
    is_valid = ~np.isnan(z_scores)
    z_scores = z_scores[is_valid]
    log_ratios = log_ratios[is_valid]
    bin_count = min(len(z_scores) // hp.MIN_BIN_SIZE, hp.MAX_BIN_COUNT)
    if bin_count < 2:
        return np.zeros(1), np.zeros(1)
    bins = np.array_split(np.argsort(log_ratios, kind="stable"), bin_count)
    knots = np.array([np.median(log_ratios[cells]) for cells in bins])
    return knots, np.log([_estimate_scale(z_scores[cells]) for cells in bins])


def _estimate_scale(z_scores: Floats) -> float:
    return max(float(np.quantile(np.abs(z_scores), hp.SCALE_QUANTILE)), 1e-6)


def _estimate_quantiles(z_scores: Floats, observed_counts: Ints) -> Floats:
    """Return each column's quantiles, shrunk toward those of all columns where few of its cells lie beyond them."""
    levels = np.array([NormalDist().cdf(score) for score in _NORMAL_SCORES])
    # A few wide pseudo-observations take over where hardly any cell could be withheld.
    pseudo_observations = np.linspace(_NORMAL_SCORES[0], _NORMAL_SCORES[-1], hp.PRIOR_SAMPLE_SIZE)
    pooled = compute_quantiles(np.append(z_scores, pseudo_observations)[None], levels)[:, 0]
    # A column with few training cells is overfitted, which the other columns' z-scores do not show.
    inflation = 1 + hp.MIN_SAMPLE_SIZE / np.maximum(observed_counts, 1) ** 1.5
    pooled = pooled * np.maximum(inflation / np.median(inflation), 1.0)[:, None]
    own = np.nan_to_num(compute_quantiles(z_scores, levels).T)
    tail_counts = np.minimum(count_observed(z_scores), observed_counts)[:, None] * np.minimum(levels, levels[::-1])
    return np.sort((tail_counts * own + hp.PRIOR_SAMPLE_SIZE * pooled) / (tail_counts + hp.PRIOR_SAMPLE_SIZE), axis=1)
