"""A vector autoregression of standardised series with missing cells, fitted by stochastic EM.

Arrays of rows have shape (row_count, column_count), and consecutive rows of a segment are one step apart. Segment i has
the rows from bounds[i] to bounds[i + 1].
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import GOLDEN_RATIO, Floats, Ints, count_observed
from ..kernels.banded_kernels import Equations, compute_innovations, solve_segments
from ..kernels.compilation import as_contiguous
from ..kernels.local_moments import estimate_local_moments
from .time_index import MAX_CONTEXT_STEPS, split_window

_BATCH_ENTRIES = 500_000  # in the matrices of the rows that are solved together, so that they stay in the cache
_NO_ROWS = np.empty((0, 0))
_NO_MATRICES = np.empty((0, 0, 0))
_RIDGE_PENALTIES = np.geomspace(1e-5, 1e3, 25)[:, None]


@dataclass(frozen=True, eq=False)
class Autoregression:
    """The innovations e_t = sum over k of x_(t - lags[k]) @ W_k are standard normal.

    Attributes:
        lags: Increasing, from 0.
        lag_counts: Of each stage. The first rows of a segment use the stages with fewer lags.
        whiteners: Shape (sum(lag_counts), column_count, column_count): W, stage after stage.
        local_row_count: The rows around a row that give the local mean and covariance of its innovation, or 0.
        prior_count: Pseudo-observations that shrink these toward the training rows'.
        max_innovation: A row with a larger root mean square innovation counts in them as if it had this one.
    """

    lags: tuple[int, ...]
    lag_counts: tuple[int, ...]
    whiteners: Floats
    local_row_count: int = field(default_factory=lambda: hp.LOCAL_ROW_COUNT)
    prior_count: float = field(default_factory=lambda: hp.LOCAL_PRIOR_COUNT)
    max_innovation: float = field(default_factory=lambda: hp.ERROR_Z)

    @classmethod
    def from_covariance(cls, covariance: Floats, column_count: int) -> Self:
        """Solve the Yule-Walker equations, given the covariance of consecutive rows from the latest to the earliest."""
        current = slice(column_count)
        stages = []
        for stop in range(column_count, len(covariance) + 1, column_count):
            lagged = slice(column_count, stop)
            coefficients = np.linalg.solve(covariance[lagged, lagged], covariance[lagged, current])
            residual = covariance[current, current] - covariance[current, lagged] @ coefficients
            stages.append(_compute_whiteners(coefficients, residual))
        return cls(tuple(range(len(stages))), tuple(range(1, len(stages) + 1)), np.concatenate(stages))

    @property
    def column_count(self) -> int:
        return int(self.whiteners.shape[1])

    @cached_property
    def equations(self) -> Equations:
        return Equations(np.array(self.lags), np.cumsum([0, *self.lag_counts]), as_contiguous(self.whiteners))

    def predict_cells(
        self, values: Floats, bounds: Ints, causal: bool, normals: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the completed values and their variances. Given `normals`, return a draw's deviations instead.

        A first pass gives the local moments of the innovations, and a second one solves under those.
        """
        mean = values.copy()
        variance = np.zeros(values.shape)
        innovations = self.compute_innovations(values, bounds)
        if not self.local_row_count:
            residuals = innovations if normals is None else normals
            solve_segments(self.equations, bounds, residuals, _NO_MATRICES, causal, mean, variance, _NO_MATRICES)
            return mean, variance
        window = split_window(self.local_row_count, causal)
        batches = bounds[:-1] * self.column_count**2 // _BATCH_ENTRIES
        for first, last in pairwise([*np.flatnonzero(np.diff(batches, prepend=-1)), len(batches)]):
            rows = slice(bounds[first], bounds[last])
            batch = bounds[first : last + 1] - bounds[first]
            expected = innovations[rows].copy()
            means = np.zeros(expected.shape)
            covariances, weights = np.zeros((2, *expected.shape, self.column_count))
            solve_segments(
                self.equations, batch, expected, _NO_MATRICES, causal, values[rows].copy(), variance[rows], covariances
            )
            expected /= np.maximum(np.sqrt(np.square(expected).mean(axis=1, keepdims=True)) / self.max_innovation, 1)
            estimate_local_moments(expected, covariances, batch, window, self.prior_count, means, weights)
            residuals = np.matvec(weights, innovations[rows] - means) if normals is None else normals[rows]
            solve_segments(self.equations, batch, residuals, weights, causal, mean[rows], variance[rows], _NO_MATRICES)
        return mean, variance

    def sample_cells(self, values: Floats, bounds: Ints, rng: np.random.Generator) -> Floats:
        """Return `values` with the missing cells drawn jointly, by perturbing the right-hand side."""
        completed = values.copy()
        innovations = self.compute_innovations(values, bounds) + rng.standard_normal(values.shape)
        solve_segments(self.equations, bounds, innovations, _NO_MATRICES, False, completed, _NO_ROWS, _NO_MATRICES)
        return completed

    def compute_innovations(self, values: Floats, bounds: Ints) -> Floats:
        innovations = np.zeros(values.shape)
        compute_innovations(self.equations, as_contiguous(values), bounds, innovations)
        return innovations

    def compute_covariance(self, row_count: int) -> Floats:
        """Return the covariance of the cells of `row_count` consecutive rows, in time order."""
        size = row_count * self.column_count
        unit_vectors = np.eye(size).reshape(-1, self.column_count)
        whitener = self.compute_innovations(unit_vectors, np.arange(size + 1) * row_count).reshape(size, size)
        root = np.linalg.inv(whitener)
        return root.T @ root

    def estimate_growth_rate(self) -> float:
        """Return the factor by which a forecast grows in each step, in the long run: the spectral radius."""
        first, *others = self.whiteners[-len(self.lags) :]
        if not others:
            return 0.0
        coefficients = -np.vstack(others) @ np.linalg.inv(first)
        max_lag = self.lags[-1]
        step_count = max(MAX_CONTEXT_STEPS // 4, 4 * max_lag)
        offsets = -np.array(self.lags[1:])
        forecast = np.empty((max_lag + step_count, self.column_count))
        forecast[-max_lag:] = np.random.default_rng(0).normal(size=(max_lag, self.column_count))
        for _ in range(2):  # The first round leaves only the slowest modes.
            forecast[:max_lag] = forecast[-max_lag:] / (np.linalg.norm(forecast[-max_lag:]) + 1e-300)
            for t in range(max_lag, len(forecast)):
                forecast[t] = forecast[t + offsets].ravel() @ coefficients
        return float(np.linalg.norm(forecast[-max_lag:]) ** (1 / step_count))

    def truncate_lags(self, lag_count: int) -> Self:
        """Return the model of the stage that has `lag_count` lags."""
        lag_counts = self.lag_counts[: self.lag_counts.index(lag_count) + 1]
        return replace(
            self, lags=self.lags[:lag_count], lag_counts=lag_counts, whiteners=self.whiteners[: sum(lag_counts)]
        )

    def prune_lags(self) -> Self:
        """Drop the last lags if they improve no column's forecast, nor its fill from the rest of its row."""
        first_whiteners = self.whiteners[self.equations.stage_starts[:-1]]
        variances = np.hstack(
            [np.square(np.linalg.inv(first_whiteners)).sum(axis=1), 1 / np.square(first_whiteners).sum(axis=2)]
        )
        is_sufficient = (variances <= variances[-1] * (1 + hp.MIN_LAG_GAIN)).all(axis=1)
        return self.truncate_lags(self.lag_counts[max(int(is_sufficient.argmax()), min(len(variances) - 1, 1))])

    def limit_growth(self, max_rate: float) -> Self:
        """Return a model whose forecasts grow by at most `max_rate` in a step.

        Damping pulls every column toward its mean, so lags that make the model explode are dropped first.
        """
        rate = self.estimate_growth_rate()
        if rate > max_rate * (1 + 2 * hp.MIN_LAG_GAIN) and len(self.lag_counts) > 2:
            return self.truncate_lags(self.lag_counts[-2]).limit_growth(max_rate)
        lags = np.concatenate([self.lags[:count] for count in self.lag_counts])
        return replace(self, whiteners=self.whiteners * (max(rate / max_rate, 1.0) ** -lags)[:, None, None])


def fit_autoregression(
    values: Floats, bounds: Ints, lags: tuple[int, ...], rng: np.random.Generator, start: Autoregression | None = None
) -> Autoregression:
    """Alternate between drawing the missing cells and regressing on the completed rows.

    Args:
        values: Standardised, with NaN in the missing cells.
        bounds: The segments.
        lags: Those that few rows can use are dropped.
        rng: The random generator.
        start: A fit to similar values, from which few iterations suffice.
    """
    values, bounds = _limit_operations(values, bounds, lags[-1])
    positions = np.arange(len(values)) - np.repeat(bounds[:-1], np.diff(bounds))
    max_lag = np.sort(positions)[-max(len(values) // 2, min(hp.MIN_SAMPLE_SIZE, -(-3 * len(values) // 4)))]
    lags = tuple(lag for lag in lags if lag <= max_lag)
    short_lags = tuple(lag for k, lag in enumerate(lags) if lag == k)
    observed_fractions = count_observed(values.T) / len(values)
    missing_fraction = 1 - observed_fractions.mean()

    def fit_completed(completed: Floats, lags: tuple[int, ...], lag_counts: set[int]) -> Autoregression:
        rows = np.flatnonzero(positions >= lags[-1])
        # A draw from a rough model may explode at the end of a segment.
        completed = np.where(np.isnan(values), np.clip(completed, -hp.ERROR_Z, hp.ERROR_Z), values)
        lagged = completed[rows[:, None] - lags].reshape(len(rows), -1)
        counts = tuple(sorted(count for count in {1, *lag_counts, len(lags)} if count <= len(lags)))
        sample_sizes = np.maximum(len(rows) * observed_fractions, 1.0)
        gram = lagged.T @ lagged / len(rows)
        stages = [_regress_lags(gram, lags[:count], sample_sizes) for count in counts]
        return Autoregression(lags, counts, np.concatenate(stages))

    completed = values
    if missing_fraction:
        model = start or fit_completed(_draw_initial_values(values, bounds, rng), short_lags, {2})
        # EM converges at the rate of the missing information, and the short lags are cheap.
        for _ in range(0 if start else round(hp.SERIES_EM_ITER * missing_fraction)):
            model = fit_completed(model.sample_cells(values, bounds, rng), short_lags, {2})
        model = fit_completed(model.sample_cells(values, bounds, rng), lags, {2, len(short_lags)})
        completed = model.sample_cells(values, bounds, rng)
    run_ends = {k + 1 for k, (lag, following) in enumerate(pairwise(lags)) if following > lag + 1}
    # A trend may grow, but only by a small factor over the length of a segment.
    max_rate = 1 + (len(bounds) - 1) / len(values)
    return fit_completed(completed, lags, {2, 3, 4, *run_ends}).prune_lags().limit_growth(max_rate)


def _limit_operations(values: Floats, bounds: Ints, max_lag: int) -> tuple[Floats, Ints]:
    """Return as many evenly spread segments as the time budget allows, unless a column would lose most of its cells."""
    missing_count = np.isnan(values).sum()
    operation_count = missing_count * (missing_count / len(values) * max_lag) ** 2 / 2
    fraction = max(hp.MAX_SERIES_OPERATIONS / max(operation_count, 1), hp.MIN_SAMPLE_ROWS / len(values))
    is_kept = np.arange(len(bounds) - 1) * GOLDEN_RATIO % 1 < fraction
    kept = values[np.repeat(is_kept, np.diff(bounds))]
    if (count_observed(kept.T) < fraction / 2 * count_observed(values.T)).any():
        return values, bounds
    return kept, np.append(0, np.diff(bounds)[is_kept].cumsum())


def _draw_initial_values(values: Floats, bounds: Ints, rng: np.random.Generator) -> Floats:
    """Complete the columns one by one, each as a regression on those before it plus an autoregression of its own.

    EM hardly moves in a column that is seldom observed, so the start must already have its relations and roughness.
    """
    completed = np.zeros(values.shape)
    counts = count_observed(values.T)
    for j in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        rows = np.flatnonzero(~np.isnan(values[:, j]))
        if len(rows) == len(values):
            completed[:, j] = values[:, j]
            continue
        # Changes, since the levels of any two wandering series correlate by chance.
        changes, targets = np.diff(completed[rows], axis=0), np.diff(values[rows, j])
        gram = changes.T @ changes
        ridges = np.diag(gram) * len(gram) / len(rows) + hp.NOISE_FLOOR
        slopes = np.linalg.solve(gram + np.diag(ridges), changes.T @ targets)
        explained = np.square(changes @ slopes).sum()
        chance = hp.SIGNIFICANCE_Z * len(gram) / len(rows) * targets @ targets
        regression = completed @ slopes * (1 - chance / explained if explained > chance else 0.0)
        regression += np.mean(values[rows, j] - regression[rows])
        completed[:, j] = regression + _draw_column(values[:, j] - regression, rows, bounds, rng)
    return completed


def _draw_column(column: Floats, rows: Ints, bounds: Ints, rng: np.random.Generator) -> Floats:
    """Draw the missing cells from AR(1) plus white noise, matched to the variogram of the observed `rows`."""
    variance = np.square(column[rows]).mean() + hp.NOISE_FLOOR

    def measure_variogram(offset: int) -> tuple[float, float]:
        distances = rows[offset:] - rows[:-offset]
        is_usual = distances <= 2 * np.median(distances)
        changes = (column[rows[offset:]] - column[rows[:-offset]])[is_usual]
        return distances[is_usual].mean(), np.square(changes).mean() / variance / 2 + hp.NOISE_FLOOR

    offsets = [offset for offset in (1, 2, 4, 8) if len(rows) > 2 * offset]
    distances, variogram = np.transpose([measure_variogram(offset) for offset in offsets] or [(1.0, 1.0)])
    if len(offsets) > 1 and variogram[1] > hp.MIN_SMOOTH_RATIO * variogram[0]:
        return np.interp(np.arange(len(column)), rows, column[rows])
    decay_rates = np.geomspace(hp.OUTLIER_Z, hp.EXACT_VARIANCE_RATIO, 100)[:, None, None]
    # With noise, the short lags would not reach from one observation to the next.
    max_nugget = min(variogram[0], 1) * min(hp.SHORT_LAG_COUNT / distances[0], 1)
    nuggets = np.linspace(0, 0.99 * max_nugget, 12)[:, None]
    fits = 1 - (1 - nuggets) * np.exp(-decay_rates * distances)
    losses = (np.square(np.log(fits / variogram)) / distances).sum(axis=2)
    rate_index, nugget_index = np.unravel_index(losses.argmin(), losses.shape)
    lags = np.abs(np.subtract.outer(*[np.arange(hp.SHORT_LAG_COUNT + 1)] * 2))
    correlations = np.where(lags, (1 - nuggets[nugget_index]) * np.exp(-decay_rates[rate_index] * lags), 1.0)
    return Autoregression.from_covariance(variance * correlations, 1).sample_cells(column[:, None], bounds, rng)[:, 0]


def _regress_lags(gram: Floats, lags: tuple[int, ...], sample_sizes: Floats) -> Floats:
    """Return the whiteners of a regression with a Minnesota prior, given the second moments of the lagged rows.

    A column's own lags are nearly free, and are fitted by generalised least squares. Lags of other columns get a ridge
    penalty, which is chosen for each principal component of the innovations by its marginal likelihood.
    """
    column_count = len(sample_sizes)
    sample_size = sample_sizes.mean()
    size = len(lags) * column_count
    gram = gram[:size, :size] + hp.NOISE_FLOOR * np.eye(size)
    identity = np.eye(column_count)

    def compute_residual_covariance(coefficients: Floats) -> Floats:
        operator = np.vstack([identity, -coefficients])
        covariance = operator.T @ gram @ operator
        # The target holds the conditional variances, so that an exact relation stays exact.
        target = np.diag(1 / np.diag(np.linalg.inv(covariance)))
        return covariance + (target - covariance) / (1 + sample_size / (hp.INNOVATION_PRIOR_ROWS * column_count))

    regressors = gram[column_count:, column_count:]
    products = gram[column_count:, :column_count]
    own, cross = np.zeros((2, *products.shape))
    cell_lags = np.repeat(lags[1:], column_count)
    cells = indices, columns = np.arange(len(own)), np.arange(len(own)) % column_count
    own_penalties = np.diag(hp.OWN_LAG_PENALTY / sample_size * np.minimum(cell_lags, hp.SHORT_LAG_COUNT) ** 2)
    prior_stds = np.maximum(1 / cell_lags, hp.MIN_CROSS_LAG_STD)[:, None]
    eigenvalues, axes = np.linalg.eigh(regressors * prior_stds * prior_stds.T)
    eigenvalues = np.maximum(eigenvalues, 0.0)
    axes *= prior_stds
    precision = identity
    for step in range(3 if len(indices) else 0):
        weighted = regressors * precision[np.ix_(columns, columns)]
        own[cells] = np.linalg.solve(weighted + own_penalties, ((products - regressors @ cross) @ precision)[cells])
        if step:
            covariance = compute_residual_covariance(own)
            stds = np.sqrt(np.diag(covariance))[:, None]
            basis = np.linalg.eigh(covariance / stds / stds.T).eigenvectors / stds
            residuals = np.vstack([identity, -own]) @ basis
            projections = axes.T @ gram[column_count:] @ residuals
            inverses = 1 / (eigenvalues + _RIDGE_PENALTIES)
            unexplained = np.vecdot(residuals.T, residuals.T @ gram) - inverses @ projections**2
            deviances = np.log(np.maximum(unexplained, 1e-300)) / (1 / sample_sizes @ np.square(basis * stds))
            deviances += np.log1p(eigenvalues / _RIDGE_PENALTIES).sum(axis=1, keepdims=True)
            cross = axes @ (inverses[deviances.argmin(axis=0)].T * projections) @ np.linalg.inv(basis)
        precision = np.linalg.inv(compute_residual_covariance(own + cross))
    return _compute_whiteners(own + cross, compute_residual_covariance(own + cross))


def _compute_whiteners(coefficients: Floats, covariance: Floats) -> Floats:
    """Return W, given the stacked coefficients of the lagged rows and the covariance of the residuals.

    The root is symmetric, so that the result does not depend on the order of the columns.
    """
    stds = np.sqrt(np.diag(covariance))[:, None]
    eigenvalues, axes = np.linalg.eigh(covariance / stds / stds.T)
    root = axes / np.sqrt(np.maximum(eigenvalues, hp.NOISE_FLOOR)) @ axes.T / stds
    return (np.vstack([np.eye(len(root)), -coefficients]) @ root).reshape(-1, *root.shape)
