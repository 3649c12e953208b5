"""Array types, and NaN-aware column statistics.

A table is an array of shape (column_count, row_count), so that each column is contiguous. NaN marks a missing cell.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from .kernels.compilation import as_contiguous, compile_kernel, compile_reduction

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]
type CellIndices = tuple[Ints, Ints]  # column indices and row indices

MAX_MAGNITUDE = 1e100  # A larger value cannot be squared safely, and counts as infinite.
GOLDEN_RATIO = 0.6180339887498949  # Its multiples modulo 1 are a low-discrepancy sequence.


def divide_safely(numerator: Floats, denominator: Floats | Ints, default: float = 0.0) -> Floats:
    """Divide where the denominator is positive, and return `default` elsewhere."""
    if (denominator > 0).all():
        return numerator / denominator
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.divide(numerator, denominator, out=np.full(shape, default), where=denominator > 0)


def zero_missing(values: Floats) -> Floats:
    """Replace NaN by zero. Unlike `np.where`, this has no branch to mispredict."""
    result = np.fmax(values, 0.0)
    result += np.fmin(values, 0.0)
    return result


def mask_values(values: Floats, mask: Mask) -> Floats:
    """Return a copy with NaN under `mask`, or `values` itself if the mask is empty."""
    return np.where(mask, np.nan, values) if mask.any() else values


def find_cells(mask: Mask) -> CellIndices:
    """As `np.nonzero`, which is several times slower on two axes than on one."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def count_observed(values: Floats, axis: int = 1) -> Ints:
    """Count the cells that are not NaN in each column, or with `axis=0` in each row."""
    return (~np.isnan(values)).sum(axis=axis)


def compute_run_lengths(mask: Mask) -> Ints:
    """Return the length of each run of True along the last axis."""
    return np.diff(np.flatnonzero(np.diff(mask, prepend=False, append=False)))[::2]


def split_by_label(labels: Ints) -> list[tuple[int, Ints]]:
    """Return each distinct label with the indices at which it occurs."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order])) + 1
    return [(int(labels[indices[0]]), indices) for indices in np.split(order, starts) if len(indices)]


@cache
def get_packed_indices(size: int) -> tuple[Ints, ...]:
    """Return the row and column indices of a packed symmetric matrix."""
    return np.tril_indices(size)


def compute_ranges(values: Floats) -> Floats:
    """Return each column's minimum and maximum, shape (2, column_count)."""
    return np.array([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])


def compute_means(values: Floats) -> Floats:
    """Return each column's mean, or 0 for a column with no observed cell."""
    return _compute_moments(values, np.zeros(len(values)))[0]


def compute_rms(values: Floats, center: Floats) -> Floats:
    """Return each column's root mean square deviation from `center`."""
    return np.sqrt(_compute_moments(values, center)[1])


def compute_correlations(column: Floats, others: Floats) -> Floats:
    """Return the correlation of `column` with each of `others`, over the rows in which both are observed."""
    pairs = (np.where(np.isnan(others), np.nan, column), others + 0 * column)
    x, y = (values - compute_means(values)[:, None] for values in pairs)
    return divide_safely(compute_means(x * y), np.sqrt(compute_means(x * x)) * np.sqrt(compute_means(y * y)))


def compute_quantiles(values: Floats, levels: list[float] | Floats) -> Floats:
    """Return each column's quantiles, shape (len(levels), column_count). Far faster than `np.nanquantile`."""
    ordered = np.sort(values, axis=1) if values.size else np.full((len(values), 1), np.nan)
    position = np.outer(levels, np.maximum(count_observed(values) - 1, 0))
    below, above = (ordered[np.arange(len(values)), rounding(position).astype(int)] for rounding in (np.floor, np.ceil))
    return below + (above - below) * (position % 1)


def _compute_moments(values: Floats, center: Floats) -> Floats:
    moments = np.empty((2, len(values)))
    _write_moments(as_contiguous(values), as_contiguous(center), moments)
    return moments


@compile_kernel
def _write_moments(values: Floats, center: Floats, moments: Floats) -> None:
    for j in range(len(values)):
        moments[0, j], moments[1, j] = _compute_column_moments(values[j], center[j])


@compile_reduction
def _compute_column_moments(column: Floats, center: float) -> tuple[float, float]:
    count = first = second = 0.0
    for i in range(len(column)):
        is_observed = column[i] == column[i]
        deviation = column[i] - center if is_observed else 0.0
        count += 1.0 if is_observed else 0.0
        first += deviation
        second += deviation * deviation
    return first / max(count, 1.0), second / max(count, 1.0)
