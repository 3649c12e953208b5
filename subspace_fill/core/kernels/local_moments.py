"""The mean and the covariance of an autoregression's innovations near each row.

On the training rows they are zero and the identity. Locally, the level wanders and the volatility changes.
"""

import numpy as np

from ..arrays import Floats, Ints
from .compilation import compile_kernel, compile_reduction, compile_subroutine


@compile_kernel
def estimate_local_moments(
    innovations: Floats,
    covariances: Floats,
    bounds: Ints,
    window: tuple[int, int],
    prior_count: float,
    means: Floats,
    weights: Floats,
) -> None:
    """Write each row's local mean, and a lower triangular matrix that whitens the local covariance.

    The mean is shrunk toward zero (James-Stein), and the covariance toward a multiple of the identity (Ledoit-Wolf).

    Args:
        innovations: Their conditional means, shape (row_count, column_count).
        covariances: Their conditional covariances. A row with none has no missing cell to solve for, and is skipped.
        bounds: Segment i has the rows from bounds[i] to bounds[i + 1].
        window: The numbers of rows before and after a row that are used.
        prior_count: Pseudo-observations of unit variance, and the degrees of freedom of one entry.
        means: Zeros.
        weights: Zeros.
    """
    column_count = innovations.shape[1]
    scatter, uncertainty, covariance = np.empty((3, column_count, column_count))
    total, entry_weights = np.empty((2, column_count))
    for segment in range(len(bounds) - 1):
        start, stop = bounds[segment], bounds[segment + 1]
        scatter[:] = uncertainty[:] = total[:] = 0.0
        fourth_moment = 0.0
        first = last = start + 1  # The first row has no predecessor, so it holds the level and not a change.
        for t in range(start, stop):
            while last < min(t + window[1] + 1, stop):
                fourth_moment += _add_row(innovations[last], covariances[last], 1.0, total, scatter, uncertainty)
                last += 1
            while first < t - window[0]:
                fourth_moment += _add_row(innovations[first], covariances[first], -1.0, total, scatter, uncertainty)
                first += 1
            if _compute_trace(covariances[t]) > 0:
                _shrink_moments(
                    last - first, total, scatter, uncertainty, fourth_moment, prior_count, means[t], covariance
                )
                _weigh_entries(innovations[t], covariances[t], means[t], covariance, prior_count, entry_weights)
                _invert_cholesky(covariance, weights[t])
                for r in range(column_count):
                    for q in range(column_count):
                        weights[t, r, q] *= entry_weights[q]


@compile_subroutine
def _add_row(
    innovation: Floats, covariance: Floats, sign: float, total: Floats, scatter: Floats, uncertainty: Floats
) -> float:
    """Add or remove a row, and return its signed fourth moment."""
    norm_sq = 0.0
    for r in range(len(total)):
        value = sign * innovation[r]
        total[r] += value
        norm_sq += value * value
        for q in range(len(total)):
            scatter[r, q] += value * innovation[q]
            uncertainty[r, q] += sign * covariance[r, q]
    return sign * norm_sq * norm_sq


@compile_subroutine
def _compute_trace(matrix: Floats) -> float:
    trace = 0.0
    for q in range(len(matrix)):
        trace += matrix[q, q]
    return trace


@compile_reduction
def _shrink_moments(
    row_count: int,
    total: Floats,
    scatter: Floats,
    uncertainty: Floats,
    fourth_moment: float,
    prior_count: float,
    mean: Floats,
    covariance: Floats,
) -> None:
    column_count = len(total)
    count = max(row_count, 1)
    sum_squares = _compute_trace(scatter)
    total_sq = 1e-300
    for q in range(column_count):
        total_sq += total[q] ** 2
    # Three columns' worth of chance excess keeps a single column's mean at zero unless it is significant.
    factor = max(1 - sum_squares * (1 + 3 / column_count) / total_sq, 0.0) * count / (count + prior_count)
    for q in range(column_count):
        mean[q] = factor * total[q] / count
    removed = factor * (2 - factor) / count
    observed_count = max(row_count * column_count - _compute_trace(uncertainty), 0.0)
    scale = (max(sum_squares - removed * total_sq, 0.0) + prior_count) / (observed_count + prior_count)

    scatter_sq = deviation_sq = 1e-300
    for r in range(column_count):
        for q in range(column_count):
            entry = (scatter[r, q] - removed * total[r] * total[q] + scale * uncertainty[r, q]) / count
            covariance[r, q] = entry
            scatter_sq += (scatter[r, q] / count) ** 2
            deviation_sq += (entry - scale * (r == q)) ** 2
    # Missing cells have already pulled their share of the covariance to the target.
    observed_fraction = observed_count / (count * column_count)
    sampling_variance = observed_fraction * max(fourth_moment / count - scatter_sq, 0.0) / count
    shrinkage = min(sampling_variance / deviation_sq + prior_count / (count + prior_count), 1.0)
    for r in range(column_count):
        for q in range(column_count):
            covariance[r, q] += shrinkage * (scale * (r == q) - covariance[r, q])


@compile_subroutine
def _weigh_entries(
    innovation: Floats, uncertainty: Floats, mean: Floats, covariance: Floats, degrees: float, out: Floats
) -> None:
    """Write the roots of Student-t weights, so that a jump or a spike does not spread into the cells beside it."""
    sum_squares = count = degrees
    for q in range(len(out)):
        out[q] = (innovation[q] - mean[q]) ** 2 / covariance[q, q]
        sum_squares += out[q]
        count += 1 - uncertainty[q, q]
    for q in range(len(out)):
        out[q] = np.sqrt((degrees + 1 - uncertainty[q, q]) / (degrees * sum_squares / count + out[q]))


@compile_reduction
def _invert_cholesky(matrix: Floats, inverse: Floats) -> None:
    """Write the inverse of the Cholesky factor, which overwrites the lower triangle of `matrix`."""
    for r in range(len(matrix)):
        inverse[r, r] = 1.0
        for q in range(r + 1):
            entry = matrix[r, q]
            for k in range(q):
                entry -= matrix[r, k] * matrix[q, k]
            matrix[r, q] = entry = entry / matrix[q, q] if q < r else np.sqrt(max(entry, 1e-300))
            for k in range(q + 1):
                inverse[r, k] = inverse[r, k] - entry * inverse[q, k] if q < r else inverse[r, k] / entry
