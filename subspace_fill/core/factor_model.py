"""Factor analysis with missing cells: row = mean + loadings @ factors + noise.

The fit is parameter-expanded expectation maximisation (PX-EM), started from principal components.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, compute_means, compute_rms, count_observed, divide_safely, get_packed_indices
from .data import Dataset, Prediction, PredictionMode
from .kernels.compilation import as_contiguous, compile_kernel
from .kernels.factor_kernels import allocate_posterior_tiles, compute_factor_posterior, regress_columns
from .kernels.tile_algebra import TILE, allocate_tiles
from .model_selection import Candidate, Validator, has_stalled
from .parallel import sum_parallel
from .protocol import ConditionalModel

_GAUSSIAN_DEGREES_OF_FREEDOM = 1e200
_NO_MOMENTS = np.empty((0, 0))
_SKETCH_OVERSAMPLING = 8
_SKETCH_ITERATIONS = 3


@dataclass(frozen=True)
class FactorConfig:
    """What is requested of a fit.

    Attributes:
        rank: The number of factors, or None to select it.
        center: Whether the subspace has a mean, or passes through the origin.
        scale: Whether columns are scaled to unit variance.
        least_squares: Use one noise variance for all columns, and predict without shrinkage toward the mean.
    """

    rank: int | None = None
    center: bool = True
    scale: bool = True
    least_squares: bool = False

    @property
    def allows_mixtures(self) -> bool:
        return not (self.rank or self.least_squares) and self.center


@dataclass(frozen=True, eq=False)
class FactorModel(ConditionalModel):
    """A multivariate Student-t distribution with covariance loadings @ loadings.T + diag(noise_variance).

    Attributes:
        mean: Shape (column_count,), in the columns' units.
        loadings: Shape (column_count, rank). The factors have unit variance.
        noise_variance: Shape (column_count,).
        center: Whether `refit` estimates the mean, or holds it at zero.
        least_squares: Predict the nearest point of the subspace, with no shrinkage toward the mean.
        converged: Whether EM met its tolerance.
        degrees_of_freedom: The smaller it is, the more a row's distance inflates its conditional variances.
    """

    mean: Floats
    loadings: Floats
    noise_variance: Floats
    center: bool = True
    least_squares: bool = False
    converged: bool = True
    degrees_of_freedom: float = field(default_factory=lambda: hp.DEGREES_OF_FREEDOM)

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1])

    @cached_property
    def column_variance(self) -> Floats:
        return np.square(self.loadings).sum(axis=1) + self.noise_variance

    @cached_property
    def gaussian(self) -> Self:
        """The same model with conditional variances that do not depend on the observed values."""
        return replace(self, degrees_of_freedom=_GAUSSIAN_DEGREES_OF_FREEDOM)

    def compute_covariance(self) -> Floats:
        return self.loadings @ self.loadings.T + np.diag(self.noise_variance)

    def apply_affine(self, shift: Floats, scale: Floats) -> Self:
        """Return the model of `shift + scale * x`."""
        loadings = self.loadings * scale[:, None]
        noise_variance = self.noise_variance * scale**2
        return replace(self, mean=shift + scale * self.mean, loadings=loadings, noise_variance=noise_variance)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        return self._run_kernel(data.values, data.column_count, mode)

    def complete_values(self, values: Floats) -> Floats:
        """Return `values` with the conditional mean in each missing cell."""
        return self._run_kernel(values, len(values), PredictionMode.MEAN).mean

    def compute_distances(self, values: Floats) -> Prediction:
        """Return a prediction of no columns, which has each row's distance and observed count."""
        return self._run_kernel(values, 0, PredictionMode.MEAN)

    def transform(self, values: Floats) -> Floats:
        """Return each row's posterior mean of the factors, shape (rank, row_count)."""
        return self.compute_moments(values, self.rank)

    def compute_moments(self, values: Floats, moment_count: int) -> Floats:
        """Return each row's posterior factor means, followed by their packed second moments if the count allows."""
        moments = np.empty((moment_count, values.shape[1]))
        self._run_kernel(values, 0, PredictionMode.MEAN, moments)
        return moments

    def refit(
        self, data: Dataset, rng: np.random.Generator, rank: int | None = None, max_iter: int | None = None
    ) -> Self:
        """Run EM from this model, optionally at another `rank`. A column with no observed cell gets no loadings."""
        if not len(data):
            return self
        center = self.mean * self.center
        scale = np.sqrt(self.noise_variance if self.least_squares else self.column_variance)
        config = FactorConfig(rank or self.rank, self.center, least_squares=self.least_squares)
        start = self.apply_affine(-center / scale, 1 / scale)
        standardized = (data.values - center[:, None]) / scale[:, None]
        fitted = fit_factor_model(standardized, config, start, max_iter or hp.TRIAL_MAX_ITER).apply_affine(
            center, scale
        )
        is_unobserved = (count_observed(data.values) == 0) & (not self.least_squares)
        noise_variance = np.where(is_unobserved, self.column_variance, fitted.noise_variance)
        return replace(self, mean=fitted.mean, loadings=fitted.loadings, noise_variance=noise_variance)

    def _run_kernel(
        self, values: Floats, column_count: int, mode: PredictionMode, moments: Floats = _NO_MOMENTS
    ) -> Prediction:
        out = Prediction.allocate_empty(column_count, values.shape[1], mode)
        compute_factor_posterior(
            as_contiguous(values),
            *self._kernel_parameters,
            0.0 if self.least_squares else 1.0,
            self.degrees_of_freedom,
            int(mode),
            out.mean,
            out.variance,
            out.distance,
            out.observed_count,
            moments,
            allocate_posterior_tiles(len(values), self.rank),
        )
        return out

    @cached_property
    def _kernel_parameters(self) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
        noise_std = np.sqrt(self.noise_variance)
        basis = self.loadings / noise_std[:, None]
        if self.least_squares:  # Orthonormal, so that a small pivot means an unobserved direction.
            basis = np.linalg.qr(basis).Q
        a, b = get_packed_indices(self.rank)
        products = basis[:, a] * basis[:, b]
        return tuple(map(as_contiguous, (self.mean, noise_std, basis, basis.T, products.T, products * (2 - (a == b)))))  # type: ignore[return-value]


def get_linear_model(model: ConditionalModel) -> FactorModel:
    """Return the factor model that describes the whole table, which is the first in the tree."""
    return next(model.find_models(FactorModel))


def compute_scaling(values: Floats, config: FactorConfig) -> tuple[Floats, Floats]:
    """Return each column's center and scale."""
    center = compute_means(values) * config.center
    scale = compute_rms(values, center)
    return center, np.where((scale > 0) & config.scale, scale, 1.0)


def select_rank(data: Dataset, config: FactorConfig, rng: np.random.Generator) -> int:
    """Return the rank with the lowest penalised holdout error. `data` is standardised."""
    # A subset of a wide table's columns shows every factor that is worth its penalty.
    data = data.with_values(data.values[:: data.column_count // hp.MAX_SELECTION_COLUMNS or 1])
    data = data.subsample_rows(hp.MAX_VALIDATION_ROWS // 2)  # A factor model needs fewer rows than a mixture.
    max_rank = max(min(data.column_count - 1, len(data) - 2, hp.MAX_AUTO_RANK), 1)
    validator = Validator(data, rng)
    ranks: list[int] = []
    losses: list[float] = []
    previous: Candidate | None = None

    def fit_next_rank(train: Dataset, index: int, _: np.random.Generator) -> FactorModel:
        start = get_linear_model(previous.models[index]) if previous else None
        return fit_factor_model(train.values, replace(config, rank=ranks[-1]), start, hp.TRIAL_MAX_ITER)

    while max_rank not in ranks and not has_stalled(losses):
        ranks.append(min(max(len(ranks) + 1, round(hp.RANK_GROWTH * max(ranks, default=0))), max_rank))
        (previous,) = validator.evaluate([fit_next_rank])
        losses.append((previous.mse + hp.NOISE_FLOOR) * (1 + hp.MIN_IMPROVEMENT * ranks[-1]))
    return ranks[int(np.argmin(losses))]


class ColumnStatistics(NamedTuple):
    """What every EM iteration needs of the data, computed once."""

    indicators: Floats  # 1 for an observed cell and 0 for a missing one
    values: Floats  # 0 in missing cells
    counts: Floats
    means: Floats
    sum_squares: Floats
    noise_floor: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        indicators, zeroed = np.empty((2, *values.shape))
        _split_missing(as_contiguous(values), indicators, zeroed)
        counts = indicators.sum(axis=1)
        sum_squares = np.vecdot(zeroed, zeroed)
        noise_floor = hp.NOISE_FLOOR * np.where(sum_squares, divide_safely(sum_squares, counts), 1)
        return cls(indicators, zeroed, counts, divide_safely(zeroed.sum(axis=1), counts), sum_squares, noise_floor)


@compile_kernel
def _split_missing(values: Floats, indicators: Floats, zeroed: Floats) -> None:
    for j in range(values.shape[0]):
        for i in range(values.shape[1]):
            value = values[j, i]
            indicators[j, i] = 1.0 if value == value else 0.0
            zeroed[j, i] = value if value == value else 0.0


def fit_factor_model(
    values: Floats, config: FactorConfig, start: FactorModel | None = None, max_iter: int | None = None
) -> FactorModel:
    """Fit by EM to standardised values.

    Args:
        values: Shape (column_count, row_count).
        config: Its `rank` must be set.
        start: The initial model. If its rank differs, it only completes the values for the initialisation.
        max_iter: By default `MAX_ITER`.
    """
    assert config.rank
    values = Dataset(values).subsample_rows(2 * hp.MAX_SAMPLE_ROWS).values  # Many groups make a larger sample.
    statistics = ColumnStatistics.from_values(values)
    if start is None and config.rank > 2 and statistics.counts.min() < statistics.counts.max() / 2:
        # Completed with its mean, a mostly missing column would get a factor of its own and keep it.
        start = fit_factor_model(values, replace(config, rank=config.rank // 2), max_iter=hp.TRIAL_MAX_ITER)
    model = start and replace(start, least_squares=False)
    if model is None or model.rank != config.rank:
        model = _initialize_pca(values, statistics, config, model)
    converged = False
    tolerance = hp.TOLERANCE * np.sqrt(2 / min(values.shape[1], hp.MIN_SAMPLE_ROWS))
    for _ in range(max_iter or hp.MAX_ITER):
        previous = model
        model = _run_em_step(model, values, statistics, config)
        if converged := bool(np.abs(np.log(previous.noise_variance / model.noise_variance)).mean() < tolerance):
            break
    return replace(model, center=config.center, least_squares=config.least_squares, converged=converged)


def _initialize_pca(
    values: Floats, statistics: ColumnStatistics, config: FactorConfig, start: FactorModel | None
) -> FactorModel:
    """Return the principal components of the values, completed by `start` or else by the column means."""
    assert config.rank
    column_count, row_count = values.shape
    if start:
        centered = start.complete_values(values)
        mean = centered.mean(axis=1) * config.center
        centered -= mean[:, None]
        observed_fraction = np.ones(column_count)
    else:
        mean = statistics.means * config.center
        centered = statistics.values - mean[:, None]
        centered *= statistics.indicators
        observed_fraction = np.maximum(statistics.counts / row_count, 1 / 2)
    axes = _compute_leading_axes(centered, config.rank)
    loadings = axes * np.linalg.norm(axes.T @ centered, axis=1) / np.sqrt(row_count)
    total = np.vecdot(centered, centered) / row_count
    explained = np.square(loadings).sum(axis=1)
    # Completing with means shrinks the loadings by the observed fraction, and adds the difference to the noise.
    min_noise = hp.INITIAL_SHRINKAGE * np.maximum(total - explained, 0.0)
    noise = np.maximum(total - explained / observed_fraction, min_noise) / observed_fraction
    if config.least_squares:
        noise = np.full(column_count, max(noise.mean(), statistics.noise_floor.mean()))
    else:
        noise += hp.INITIAL_SHRINKAGE * total * divide_safely(noise.sum(), total.sum())
        noise = np.maximum(noise, statistics.noise_floor)
    return FactorModel(mean, loadings / observed_fraction[:, None], noise)


def _compute_leading_axes(matrix: Floats, rank: int) -> Floats:
    """Return the first left singular vectors. A wide table uses randomised subspace iteration, to bound memory."""
    if len(matrix) <= max(TILE, 2 * rank):
        return np.linalg.eigh(matrix @ matrix.T).eigenvectors[:, ::-1][:, :rank]
    sketch = np.random.default_rng(0).normal(size=(len(matrix), rank + _SKETCH_OVERSAMPLING))
    for _ in range(_SKETCH_ITERATIONS):
        sketch = np.linalg.qr(matrix @ (matrix.T @ sketch)).Q
    return sketch @ _compute_leading_axes(sketch.T @ matrix, sketch.shape[1])[:, :rank]


def _run_em_step(model: FactorModel, values: Floats, statistics: ColumnStatistics, config: FactorConfig) -> FactorModel:
    rank = model.rank
    column_count, row_count = values.shape
    a, b = get_packed_indices(rank)

    # E step: the factors' posterior moments, summed over the rows in which each column is observed.
    def sum_moments(rows: slice) -> tuple[Floats, Floats, Floats]:
        moments = model.compute_moments(values[:, rows], rank + len(a))
        moment_sums = statistics.indicators[:, rows] @ moments.T
        return moment_sums, statistics.values[:, rows] @ moments[:rank].T, moments.sum(axis=1) / row_count

    moment_sums, cross_sums, mean_moments = sum_parallel(sum_moments, row_count, values.size * len(a))

    # M step: a ridge regression for each column. The ridge vanishes with the noise, so exact data stays exact.
    means = statistics.means * config.center
    inverse_counts = config.center / np.maximum(statistics.counts, 1.0)
    prior_row_count = hp.EXACT_VARIANCE_RATIO if config.least_squares else hp.PRIOR_SAMPLE_SIZE
    ridges = prior_row_count * model.noise_variance / model.column_variance
    fitted = np.empty((column_count, rank + 2))
    regress_columns(moment_sums, cross_sums, inverse_counts, means, ridges, fitted, *allocate_tiles(len(a), rank))
    loadings = fitted[:, :rank]
    residual_sum_sq = np.maximum(statistics.sum_squares - statistics.counts * means**2 - fitted[:, rank + 1], 0.0)

    # Parameter expansion: restoring the factors' zero mean and unit covariance saves hundreds of iterations.
    factor_mean = mean_moments[:rank] * config.center
    second_moments = np.empty((rank, rank))
    second_moments[a, b] = second_moments[b, a] = mean_moments[rank:]
    root = np.linalg.cholesky(second_moments - factor_mean[:, None] * factor_mean)
    noise_variance = _estimate_noise(residual_sum_sq, statistics, config)
    return FactorModel(fitted[:, rank] + loadings @ factor_mean, loadings @ root, noise_variance)


def _estimate_noise(residual_sum_sq: Floats, statistics: ColumnStatistics, config: FactorConfig) -> Floats:
    floor = statistics.noise_floor
    if config.least_squares:
        return np.full(len(floor), max(residual_sum_sq.sum() / max(statistics.counts.sum(), 1), floor.mean()))
    # Shrink toward the median noise fraction, or a few rows could make a column look exact. The shrinkage is on the
    # log scale, so that an exact column stays exact among noisy ones.
    noise = np.maximum(divide_safely(residual_sum_sq, statistics.counts), floor)
    median = np.sort(noise / floor)[(len(noise) - 1) // 2] * floor
    return noise * (median / noise) ** (hp.PRIOR_SAMPLE_SIZE / (statistics.counts + hp.PRIOR_SAMPLE_SIZE))
