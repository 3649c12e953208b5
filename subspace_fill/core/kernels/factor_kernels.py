"""Kernels of the factor model: the posterior of each row's factors, and each column's regression on them."""

import numpy as np

from ..arrays import Floats
from .compilation import compile_kernel
from .tile_algebra import (
    JITTER,
    TILE,
    allocate_tiles,
    factorize_cholesky,
    invert_cholesky,
    multiply_tile,
    solve_cholesky,
)

_MIN_PIVOT = 1e-11  # With less of a direction in the observed cells, least squares has no unique solution.


def allocate_posterior_tiles(column_count: int, rank: int) -> tuple[Floats, ...]:
    """Return the workspace of `compute_factor_posterior`."""
    packed_size = rank * (rank + 1) // 2
    return tuple(allocate_tiles(column_count, column_count, column_count, packed_size, packed_size, rank, rank, 2))


@compile_kernel
def compute_factor_posterior(
    values: Floats,
    mean: Floats,
    noise_std: Floats,
    basis: Floats,
    basis_t: Floats,
    products_t: Floats,
    doubled_products: Floats,
    ridge: float,
    degrees_of_freedom: float,
    mode: int,
    predicted: Floats,
    variance: Floats,
    distance: Floats,
    observed_count: Floats,
    moments: Floats,
    tiles: tuple[Floats, ...],
) -> None:
    """Write the arrays of a `Prediction` and, if `moments` has rows for them, the factors' first and second moments.

    `basis` is the loadings divided by `noise_std`. The `products` are the packed outer products of its rows.
    `ridge` is the factors' prior precision: 1, or 0 for least squares.
    """
    column_count, row_count = values.shape
    rank = basis.shape[1]
    observed, residual, fitted, gram, inverse, latent_mean, scratch, totals = tiles
    prior_weight = degrees_of_freedom - 2.0
    for start in range(0, row_count, TILE):
        # Unsigned indices avoid Numba's wraparound test, which would stop these loops from vectorising.
        first = np.uint64(start)
        lane_count = np.uint64(min(TILE, row_count - start))
        for j in range(column_count):
            center = mean[j]
            weight = 1.0 / noise_std[j]
            for i in range(lane_count):
                value = (values[j, first + i] - center) * weight
                is_usable = abs(value) < 1e150  # False for NaN, infinity and values whose square overflows.
                observed[j, i] = 1.0 if is_usable else 0.0
                residual[j, i] = value if is_usable else 0.0
            for k in range(row_count - start, TILE):
                observed[j, k] = residual[j, k] = 0.0

        multiply_tile(products_t, observed, gram)
        multiply_tile(basis_t, residual, latent_mean)
        factorize_cholesky(gram, rank, ridge, _MIN_PIVOT)
        solve_cholesky(gram, latent_mean, np.int64(0), rank)
        multiply_tile(basis, latent_mean, fitted)

        for k in range(TILE):
            totals[0, k] = totals[1, k] = 0.0
        for a in range(rank):
            for k in range(TILE):
                totals[0, k] += ridge * latent_mean[a, k] * latent_mean[a, k]
        for j in range(column_count):
            for k in range(TILE):
                residual[j, k] = observed[j, k] * (residual[j, k] - fitted[j, k])
                totals[0, k] += residual[j, k] * residual[j, k]
                totals[1, k] += observed[j, k]
        for i in range(lane_count):
            distance[first + i] = totals[0, i]
            observed_count[first + i] = totals[1, i]
        for j in range(len(predicted)):
            center = mean[j]
            std = noise_std[j]
            for i in range(lane_count):
                value = values[j, first + i]
                estimate = center + std * fitted[j, i]
                predicted[j, first + i] = value if value == value else estimate

        for a in range(min(len(moments), rank)):
            for i in range(lane_count):
                moments[a, first + i] = latent_mean[a, i]
        if mode > 0 or len(moments) > rank:
            invert_cholesky(gram, rank, scratch, inverse)
        for a in range(rank if len(moments) > rank else 0):
            for b in range(a + 1):
                pair = a * (a + 1) // 2 + b
                for i in range(lane_count):
                    moments[rank + pair, first + i] = inverse[pair, i] + latent_mean[a, i] * latent_mean[b, i]
        if mode == 0:
            continue

        leverage = fitted  # The diagonal of the hat matrix.
        multiply_tile(doubled_products, inverse, leverage)
        leave_one_out = 1.0 if mode == 2 else 0.0
        for j in range(column_count):
            std = noise_std[j]
            marginal_variance = 1.0
            for a in range(rank):
                marginal_variance += basis[j, a] * basis[j, a]
            # A conditional variance never exceeds the marginal one.
            min_complement = 1.0 / marginal_variance if ridge > 0.0 else _MIN_PIVOT
            for i in range(lane_count):
                complement = 1.0 - leverage[j, i]
                inflation = leave_one_out / (complement if complement > min_complement else min_complement)
                # An undetermined row's residuals are NaN, which must not reach its observed cells in mode 1.
                predicted[j, first + i] -= std * residual[j, i] * inflation if mode == 2 else 0.0
                other_distance = totals[0, i] - residual[j, i] * residual[j, i] * inflation
                other_distance = other_distance if other_distance > 0.0 else 0.0
                variance_scale = (prior_weight + other_distance) / (prior_weight + totals[1, i] - observed[j, i])
                relative_variance = inflation if observed[j, i] > 0.0 else 1.0 + abs(leverage[j, i])
                variance[j, first + i] = std * std * variance_scale * relative_variance


@compile_kernel
def regress_columns(
    moment_sums: Floats,
    cross_sums: Floats,
    inverse_counts: Floats,
    means: Floats,
    ridges: Floats,
    out: Floats,
    gram: Floats,
    slopes: Floats,
) -> None:
    """Write each column's loadings, intercept and explained sum of squares into its row of `out`.

    `moment_sums` holds the factors' moments and `cross_sums` the factors times the column, both summed over the rows
    in which it is observed. An `inverse_counts` of 0 fits no intercept. `gram` and `slopes` are workspace tiles.
    """
    column_count, rank = cross_sums.shape
    for start in range(0, column_count, TILE):
        lane_count = min(TILE, column_count - start)
        for i in range(lane_count):
            j = start + i
            for a in range(rank):
                slopes[a, i] = out[j, a] = cross_sums[j, a] - means[j] * moment_sums[j, a]
                for b in range(a + 1):
                    pair = a * (a + 1) // 2 + b
                    centering = inverse_counts[j] * moment_sums[j, a] * moment_sums[j, b]
                    gram[pair, i] = moment_sums[j, rank + pair] - centering + ridges[j] * (a == b)
        factorize_cholesky(gram, rank, JITTER, 0.0)
        solve_cholesky(gram, slopes, np.int64(0), rank)
        for i in range(lane_count):
            j = start + i
            intercept = means[j]
            explained = 0.0
            for a in range(rank):
                intercept -= slopes[a, i] * moment_sums[j, a] * inverse_counts[j]
                explained += slopes[a, i] * (out[j, a] + ridges[j] * slopes[a, i])
                out[j, a] = slopes[a, i]
            out[j, rank] = intercept
            out[j, rank + 1] = explained
