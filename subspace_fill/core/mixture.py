"""A mixture of multivariate Student-t distributions, fitted by EM to incomplete rows.

Each component's leading axes are a local subspace, so the mixture follows curved and clustered data.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from . import hyperparameters as hp
from .arrays import MAX_MAGNITUDE, Floats, divide_safely
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorModel
from .kernels.compilation import as_contiguous
from .kernels.mixture_kernels import (
    Assignments,
    ComponentParameters,
    MomentAccumulator,
    Tile,
    accumulate_statistics,
    compute_log_densities,
    predict_mixture,
)
from .parallel import sum_parallel
from .protocol import ConditionalModel


class SufficientStatistics(NamedTuple):
    """The result of an E step, for each component. Sums and scatters are about the current means."""

    counts: Floats  # sums of responsibilities
    weight_sums: Floats  # sums of responsibilities times Student-t weights
    sums: Floats
    scatters: Floats


@dataclass(frozen=True, eq=False)
class StudentTMixture(ConditionalModel):
    """A mixture of standardised rows.

    Attributes:
        prior: The factor model of all rows, toward whose covariance the components are shrunk.
        weights: Shape (component_count,).
        means: Shape (component_count, column_count).
        scale_matrices: Shape (component_count, column_count, column_count).
        degrees_of_freedom: Shared by the components.
        top_k: The number of components that are evaluated exactly for each row.
    """

    prior: FactorModel
    weights: Floats
    means: Floats
    scale_matrices: Floats
    degrees_of_freedom: float = field(default_factory=lambda: hp.DEGREES_OF_FREEDOM)
    top_k: int = field(default_factory=lambda: hp.TOP_K)

    @classmethod
    def from_scale_matrix(cls, matrix: Floats, degrees_of_freedom: float) -> Self:
        """Return a single Student-t distribution with zero mean."""
        mean = np.zeros(len(matrix))
        prior = FactorModel(mean, np.zeros((len(matrix), 1)), np.diag(matrix), degrees_of_freedom=degrees_of_freedom)
        return cls(prior, np.ones(1), mean[None], matrix[None], degrees_of_freedom, 1)

    @property
    def component_count(self) -> int:
        return len(self.weights)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        # An outlier cell can push its row's true component down the ranking, so checks evaluate twice as many.
        top_k = self.top_k * (2 if mode == PredictionMode.LEAVE_ONE_OUT else 1)
        assignments = Assignments.select_top_components(data.values, self._distance_coefficients, top_k)
        if data.uniforms is not None:
            assignments = assignments.sample_pairs(self._compute_responsibilities(assignments), data.uniforms)
        out = Prediction.allocate_empty(data.column_count, len(data), mode)
        workspace = Tile.allocate_for(assignments), MomentAccumulator.allocate_for(data.column_count, len(data))
        predict_mixture(self._parameters, assignments, *workspace, int(mode), out.mean, out.variance, out.distance)
        out.observed_count[:] = (np.abs(data.values) < MAX_MAGNITUDE).sum(axis=0)
        return out

    def refit(self, data: Dataset, rng: np.random.Generator) -> StudentTMixture:
        """Start from new clusters, since the current ones were placed by rows that `data` may lack."""
        prior = self.prior.refit(data, rng, max_iter=hp.SHORT_EM_ITER)
        start = initialize_kmeans(prior.complete_values(data.values), prior, min(self.component_count, len(data)), rng)
        return fit_mixture(data.values, start, 2 * hp.SHORT_EM_ITER)

    def compute_statistics(self, values: Floats) -> SufficientStatistics:
        """Run the E step."""
        assignments = Assignments.select_top_components(values, self._distance_coefficients, self.top_k)
        responsibilities = self._compute_responsibilities(assignments, hp.EM_TEMPERATURE)
        indices = np.flatnonzero(responsibilities >= hp.MIN_RESPONSIBILITY)
        assignments = assignments.take_pairs(indices)
        responsibilities = responsibilities[indices]
        weight_sums = np.zeros(self.component_count)
        sums = np.zeros(self.means.shape)
        scatters = np.zeros(self.scale_matrices.shape)
        tile = Tile.allocate_for(assignments)
        accumulate_statistics(self._parameters, assignments, tile, responsibilities, weight_sums, sums, scatters)
        counts = np.bincount(assignments.components, responsibilities, self.component_count).astype(np.float64)
        return SufficientStatistics(counts, weight_sums, sums, scatters + np.tril(scatters, -1).mT)

    def _compute_responsibilities(self, assignments: Assignments, temperature: float = 1.0) -> Floats:
        if self.component_count == 1:
            return np.ones(len(assignments.rows))
        log_densities = np.empty(len(assignments.rows))
        compute_log_densities(self._parameters, assignments, Tile.allocate_for(assignments), log_densities)
        maxima = np.full(len(assignments.row_values), -np.inf)
        np.maximum.at(maxima, assignments.rows, log_densities)
        densities = np.exp((log_densities - maxima[assignments.rows]) / temperature)
        return densities / np.bincount(assignments.rows, densities)[assignments.rows]

    @cached_property
    def _distance_coefficients(self) -> Floats:
        """The coefficients of 1, x and x^2 in each component's deviance under a diagonal covariance."""
        variances = np.einsum("kjj->kj", self.scale_matrices)
        terms = [self.means**2 / variances + np.log(variances), -2 * self.means / variances, 1 / variances]
        return as_contiguous(np.stack(terms, axis=2).reshape(self.component_count, -1))

    @cached_property
    def _parameters(self) -> ComponentParameters:
        log_normalizers = np.log(self.weights) - np.linalg.slogdet(self.scale_matrices).logabsdet / 2
        precisions = np.linalg.inv(self.scale_matrices)
        symmetric = as_contiguous((precisions + precisions.mT) / 2)
        return ComponentParameters(as_contiguous(self.means), symmetric, log_normalizers, self.degrees_of_freedom)


def initialize_kmeans(
    completed: Floats, prior: FactorModel, component_count: int, rng: np.random.Generator
) -> StudentTMixture:
    """Return a mixture at the k-means centroids of `completed`, which has no missing cell."""
    row_count = completed.shape[1]
    means = completed[:, rng.choice(row_count, component_count, replace=False)].T
    # Random column weights make the members of an ensemble partition the rows differently.
    metric = rng.lognormal(sigma=hp.METRIC_LOG_STD, size=len(completed))
    for _ in range(hp.SHORT_EM_ITER):
        labels = (completed.T @ (metric * means).T - (metric * means**2).sum(axis=1) / 2).argmax(axis=1)
        sizes = np.bincount(labels, minlength=component_count)
        sums = np.stack([np.bincount(labels, column, component_count) for column in completed], axis=1)
        means = sums / np.maximum(sizes, 1)[:, None]
    # Completed cells have no residual variance, so the scatter is shrunk toward the prior's covariance.
    deviations = completed - means[labels].T
    prior_weight = 1.0 if component_count == 1 else hp.INITIAL_SHRINKAGE
    covariance = (1 - prior_weight) * deviations @ deviations.T / row_count + prior_weight * prior.compute_covariance()
    return StudentTMixture(prior, (sizes + 1) / row_count, means, np.repeat(covariance[None], component_count, 0))


def fit_mixture(values: Floats, start: StudentTMixture, max_iter: int) -> StudentTMixture:
    """Run `max_iter` EM iterations from `start`, and drop the components whose mean would disclose a row."""
    mixture = start
    prior_covariance = start.prior.compute_covariance()
    for _ in range(max_iter):
        mixture = _run_em_step(mixture, values, prior_covariance)
    sizes = mixture.weights * values.shape[1]
    is_kept = sizes >= min(hp.MIN_CLUSTER_ROWS / 2, sizes.max())
    return replace(
        mixture,
        weights=mixture.weights[is_kept],
        means=mixture.means[is_kept],
        scale_matrices=mixture.scale_matrices[is_kept],
    )


def _run_em_step(mixture: StudentTMixture, values: Floats, prior_covariance: Floats) -> StudentTMixture:
    column_count, row_count = values.shape
    operation_count = values.size * (column_count + 50) * min(mixture.component_count, mixture.top_k)
    counts, weight_sums, sums, scatters = sum_parallel(
        lambda rows: mixture.compute_statistics(values[:, rows]), row_count, operation_count
    )
    mean_shifts = divide_safely(sums, weight_sums[:, None])
    scatters -= mean_shifts[:, :, None] * sums[:, None, :]
    prior_row_count = column_count / 2
    pooled = (scatters.sum(axis=0) + prior_row_count * prior_covariance) / (weight_sums.sum() + prior_row_count)
    matrices = pooled[None] if mixture.component_count == 1 else _shrink_covariances(pooled, scatters, counts)
    floor = hp.NOISE_FLOOR * (1 + np.einsum("kjj->kj", matrices))[:, :, None] * np.eye(column_count)
    return replace(
        mixture,
        weights=(counts + 1 / 2) / row_count,
        means=mixture.means + mean_shifts,
        scale_matrices=matrices + floor,
    )


def _shrink_covariances(pooled: Floats, scatters: Floats, counts: Floats) -> Floats:
    """Shrink toward the pooled correlations at each component's own variances, so that a set point stays narrow."""
    pooled_variances = np.diag(pooled)
    variances = np.einsum("kjj->kj", scatters) + hp.VARIANCE_PRIOR_ROWS * pooled_variances
    scale_factors = np.sqrt(variances / (counts + hp.VARIANCE_PRIOR_ROWS)[:, None] / pooled_variances)
    target = pooled * scale_factors[:, :, None] * scale_factors[:, None, :]
    prior_row_count = 2 + hp.CORRELATION_PRIOR_ROWS * len(pooled)
    return (scatters + prior_row_count * target) / (counts + prior_row_count)[:, None, None]
