"""Kernels of the vector autoregression.

Row t gives one equation, e_t = sum over k of x_(t - lag_k) @ W_k, with standard normal e_t. The missing cells minimise
the sum of squares, so they solve P_mm x_m = -P_mo x_o: the hat-matrix equation for a whole segment of time. P_mm is
banded, and is factorised as L D L' while the equations are added in time order. The cells that are not yet eliminated
(the front) give the Kalman filter, and back substitution gives the smoother.

Arrays of rows have shape (row_count, column_count).
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .compilation import compile_kernel, compile_reduction, compile_subroutine

_MIN_PIVOT = 1e-12  # A cell that no equation determines stays finite.


class Equations(NamedTuple):
    """A row with few rows before it in its segment uses an earlier stage, which has fewer lags."""

    lags: Ints  # increasing, from 0
    stage_starts: Ints  # each stage's first index in `whiteners`, followed by their count
    whiteners: Floats  # (sum of the stages' lag counts, column_count, column_count): W


class _System(NamedTuple):
    """The upper band of P_mm and its right-hand side, for the missing cells of one segment in time order."""

    first_cells: Ints  # of each row, followed by the cell count
    columns: Ints
    offsets: Ints  # of each cell's diagonal entry in `band`
    band: Floats
    rhs: Floats


class _Workspace(NamedTuple):
    design: Floats  # the coefficients of the missing cells in one equation
    unweighted: Floats
    cells: Ints  # their indices in the system
    square: Floats  # a matrix of these cells
    transposed: Floats  # This and the next have the shape of the design's transpose.
    product: Floats
    front: Floats


class _Results(NamedTuple):
    """One segment's rows of the arguments of `solve_segments`."""

    mean: Floats
    variance: Floats
    innovations: Floats
    covariances: Floats


@compile_kernel
def compute_innovations(equations: Equations, values: Floats, bounds: Ints, out: Floats) -> None:
    """Add each row's e_t, with zero for missing cells. Segment i has the rows from bounds[i] to bounds[i + 1]."""
    whiteners = equations.whiteners
    for segment in range(len(bounds) - 1):
        for t in range(bounds[segment], bounds[segment + 1]):
            first, stop = _select_stage(equations, t - bounds[segment])
            for k in range(stop - first):
                source = np.uint64(t - equations.lags[k])
                for j in range(out.shape[1]):
                    value = values[source, j] if values[source, j] == values[source, j] else 0.0
                    for q in range(out.shape[1]):
                        out[t, q] += value * whiteners[np.uint64(first + k), j, q]


@compile_kernel
def solve_segments(
    equations: Equations,
    bounds: Ints,
    innovations: Floats,
    weights: Floats,
    causal: bool,
    mean: Floats,
    variance: Floats,
    covariances: Floats,
) -> None:
    """Replace the NaN in `mean` by conditional means. With `causal`, they are given no later row.

    Args:
        equations: The coefficients.
        bounds: As in `compute_innovations`.
        innovations: Its result, times `weights`. It receives the conditional means of e_t if `covariances` has rows.
        weights: For each row, a matrix that multiplies e_t. With no rows, the identity.
        causal: Filter, and do not smooth.
        mean: The values.
        variance: Receives the conditional variances. Unless `causal` or `covariances` has rows, it may have no rows.
        covariances: Zeros, which receive the conditional covariance of each e_t. It may have no rows.
    """
    column_count = mean.shape[1]
    size = len(equations.lags) * column_count
    design, unweighted = np.empty((2, size, column_count))
    transposed, product = np.empty((2, column_count, size))
    cells = np.empty(size, np.int64)
    square = np.empty((size, size))
    for segment in range(len(bounds) - 1):
        rows = slice(bounds[segment], bounds[segment + 1])
        system, width = _allocate_system(mean[rows], equations.lags[-1])
        front = np.empty((max(width * causal, 2), width + 1 + column_count))
        workspace = _Workspace(design, unweighted, cells, square, transposed, product, front)
        results = _Results(mean[rows], variance[rows], innovations[rows], covariances[rows])
        _run_filter(equations, system, weights[rows], causal, workspace, results)
        if not causal:
            _run_smoother(equations, system, workspace, results)


@compile_subroutine
def _run_filter(
    equations: Equations, system: _System, weights: Floats, causal: bool, workspace: _Workspace, results: _Results
) -> None:
    """Add the equations, and eliminate each cell after its last one. With `causal`, also write the results."""
    design, unweighted, cells, square, _, _, front = workspace
    mean, variance, innovations, covariances = results
    first_cells = system.first_cells
    eliminated = np.int64(0)
    for t in range(len(mean)):
        count = _gather_design(equations, t, system, unweighted if len(weights) else design, cells)
        if len(weights):
            _multiply_rows(unweighted, weights[t], count, mean.shape[1], mean.shape[1], False, design)
        _add_equation(system, design, cells[:count], innovations[t], square)
        columns = system.columns[first_cells[t] : first_cells[t + 1]]
        if causal and (count if len(covariances) else len(columns)):
            size = first_cells[t + 1] - eliminated
            _reduce_front(system, eliminated, size, design, cells[: count if len(covariances) else 0], front)
            if len(covariances):
                _filter_innovation(front, size, innovations[t], covariances[t])
            _solve_last_cells(front, size, columns, mean[t], variance[t])
        while eliminated < first_cells[max(t + 1 - equations.lags[-1], 0) if t + 1 < len(mean) else len(mean)]:
            _eliminate_cell(system, eliminated)
            eliminated += 1


@compile_subroutine
def _run_smoother(equations: Equations, system: _System, workspace: _Workspace, results: _Results) -> None:
    design, _, cells, _, _, _, front = workspace
    mean, variance, innovations, covariances = results
    _substitute_back(system, len(variance) > 0, front[0], front[1])
    for t in range(len(mean)):
        for i in range(system.first_cells[t], system.first_cells[t + 1]):
            mean[t, system.columns[i]] = system.rhs[i]
            if len(variance):
                variance[t, system.columns[i]] = system.band[system.offsets[i]]
        count = _gather_design(equations, t, system, design, cells) if len(covariances) else 0
        if count:
            _smooth_innovation(system, workspace, count, innovations[t], covariances[t])


@compile_kernel
def _allocate_system(values: Floats, max_lag: int) -> tuple[_System, int]:
    """Also return the bandwidth."""
    row_count, column_count = values.shape
    first_cells = np.zeros(row_count + 1, np.int64)
    columns = np.empty(values.size + 1, np.int64)
    count = 0
    for t in range(row_count):
        for j in range(column_count):
            columns[count] = j
            count += values[t, j] != values[t, j]
        first_cells[t + 1] = count
    offsets = np.zeros(count + 1, np.int64)
    width = 0
    for t in range(row_count):
        stop = first_cells[min(t + max_lag + 1, row_count)]
        width = max(width, stop - first_cells[t])
        for i in range(first_cells[t], first_cells[t + 1]):
            offsets[i + 1] = offsets[i] + stop - i
    return _System(first_cells, columns, offsets, np.zeros(offsets[count]), np.zeros(count)), width


@compile_subroutine
def _select_stage(equations: Equations, position: int) -> tuple[int, int]:
    """Return the range of the whiteners of a row that has `position` rows before it."""
    starts = equations.stage_starts
    stage = len(starts) - 2
    while equations.lags[starts[stage + 1] - starts[stage] - 1] > position:
        stage -= 1
    return starts[stage], starts[stage + 1]


@compile_subroutine
def _gather_design(equations: Equations, t: int, system: _System, design: Floats, cells: Ints) -> int:
    """Write the missing cells of row t's equation and their coefficients, and return their count."""
    first, stop = _select_stage(equations, t)
    whiteners = equations.whiteners[first:stop]
    count = 0
    for k in range(len(whiteners) - 1, -1, -1):
        source = t - equations.lags[k]
        for i in range(system.first_cells[source], system.first_cells[source + 1]):
            j = np.uint64(system.columns[i])
            for q in range(design.shape[1]):
                design[count, q] = whiteners[k, j, q]
            cells[count] = i
            count += 1
    return count


@compile_subroutine
def _add_equation(system: _System, design: Floats, cells: Ints, residual: Floats, products: Floats) -> None:
    _multiply_rows(design, design, len(cells), len(cells), len(residual), True, products)
    for a in range(len(cells)):
        system.rhs[cells[a]] -= _multiply_vectors(design[a], residual)
        offset = system.offsets[cells[a]] - cells[a]
        for b in range(a, len(cells)):
            system.band[np.uint64(offset + cells[b])] += products[a, np.uint64(b)]


@compile_subroutine
def _eliminate_cell(system: _System, i: int | np.int64) -> None:
    """Subtract cell i's normal equation from those of the later cells."""
    entries = system.band[system.offsets[i] : system.offsets[i + 1]]
    entries[0] = pivot = max(entries[0], _MIN_PIVOT)
    for k in range(1, len(entries)):
        _add_multiple(system.band[system.offsets[i + k] :], -entries[k] / pivot, entries[k:])
        system.rhs[i + k] -= entries[k] / pivot * system.rhs[i]


@compile_subroutine
def _substitute_back(system: _System, with_inverse: bool, factor: Floats, product: Floats) -> None:
    """Turn `rhs` into the solution and, by Takahashi's recurrence, `band` into that of inv(P_mm)."""
    for i in range(len(system.rhs) - 1, -1, -1):
        entries = system.band[system.offsets[i] : system.offsets[i + 1]]
        size = len(entries)
        system.rhs[i] = (system.rhs[i] - _multiply_vectors(entries[1:], system.rhs[i + 1 :])) / entries[0]
        if not with_inverse:
            continue
        for k in range(size):
            factor[k] = entries[k] / entries[0]
            product[k] = 0.0
        for k in range(1, size):
            covariances = system.band[system.offsets[i + k] : system.offsets[i + k] + size - k]
            product[k] += _multiply_vectors(covariances, factor[k:])
            _add_multiple(product[k + 1 :], factor[k], covariances[1:])
        entries[0] = 1 / entries[0] + _multiply_vectors(factor[1:size], product[1:])
        for k in range(1, size):
            entries[k] = -product[k]


@compile_subroutine
def _smooth_innovation(
    system: _System, workspace: _Workspace, count: int, innovation: Floats, covariance: Floats
) -> None:
    """Add the missing cells' part to the mean and the covariance of e_t, after `_substitute_back`."""
    design, _, cells, inverse, transposed, product, _ = workspace
    column_count = len(innovation)
    for a in range(count):
        offset = system.offsets[cells[a]] - cells[a]
        for b in range(a, count):
            inverse[a, np.uint64(b)] = inverse[np.uint64(b), a] = system.band[np.uint64(offset + cells[b])]
        value = system.rhs[cells[a]]
        for q in range(column_count):
            innovation[q] += value * design[a, q]
            transposed[q, a] = design[a, q]
    _multiply_rows(transposed, inverse, column_count, count, count, False, product)
    _multiply_rows(product, transposed, column_count, column_count, count, False, covariance)


@compile_subroutine
def _reduce_front(
    system: _System, first: int | np.int64, size: int, design: Floats, cells: Ints, front: Floats
) -> None:
    """Run Gaussian elimination on a copy of the front, augmented by its right-hand side and by `design`."""
    stop = size + 1 + design.shape[1] * (len(cells) > 0)
    for a in range(size):
        for b in range(a, stop):
            front[a, b] = system.band[system.offsets[first + a] + b - a] if b < size else 0.0
        front[a, size] = system.rhs[first + a]
    for a in range(len(cells)):
        _add_multiple(front[cells[a] - first, size + 1 :], 1.0, design[a])
    for a in range(size):
        front[a, a] = pivot = max(front[a, a], _MIN_PIVOT)
        for b in range(a + 1, size):
            _add_multiple(front[b, b:], -front[a, b] / pivot, front[a, b:stop])


@compile_subroutine
def _filter_innovation(front: Floats, size: int, innovation: Floats, covariance: Floats) -> None:
    """As `_smooth_innovation`, from the reduced front."""
    for a in range(size):
        coefficients = front[a, size + 1 : size + 1 + len(innovation)]
        _add_multiple(innovation, front[a, size] / front[a, a], coefficients)
        for q in range(len(innovation)):
            _add_multiple(covariance[q], coefficients[q] / front[a, a], coefficients)


@compile_subroutine
def _solve_last_cells(front: Floats, size: int, columns: Ints, mean: Floats, variance: Floats) -> None:
    """Write the moments of the reduced front's last cells. Its unused lower triangle receives inv(L)."""
    first = size - len(columns)
    for a in range(size - 1, first - 1, -1):
        value = front[a, size] / front[a, a]
        total = 1 / front[a, a]
        for b in range(a + 1, size):
            value -= front[a, b] / front[a, a] * mean[columns[b - first]]
            entry = -front[a, b]
            for c in range(a + 1, b):
                entry -= front[a, c] * front[b, c]
            front[b, a] = entry / front[a, a]
            total += front[b, a] ** 2 / front[b, b]
        mean[columns[a - first]] = value
        variance[columns[a - first]] = total


@compile_reduction
def _multiply_rows(
    first: Floats, second: Floats, height: int, width: int, length: int, is_upper: bool, out: Floats
) -> None:
    """Compute the leading block of out = first @ second.T, or only its upper triangle.

    Eight sums share their loads, which is several times faster than one at a time for vectors this short.
    """
    for a in range(0, height, 2):
        a0, a1 = np.uint64(a), np.uint64(min(a + 1, height - 1))
        for b in range(a * is_upper, width, 4):
            b0, b1 = np.uint64(b), np.uint64(min(b + 1, width - 1))
            b2, b3 = np.uint64(min(b + 2, width - 1)), np.uint64(min(b + 3, width - 1))
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
            for k in range(length):
                s0 += first[a0, k] * second[b0, k]
                s1 += first[a0, k] * second[b1, k]
                s2 += first[a0, k] * second[b2, k]
                s3 += first[a0, k] * second[b3, k]
                t0 += first[a1, k] * second[b0, k]
                t1 += first[a1, k] * second[b1, k]
                t2 += first[a1, k] * second[b2, k]
                t3 += first[a1, k] * second[b3, k]
            out[a0, b0], out[a0, b1], out[a0, b2], out[a0, b3] = s0, s1, s2, s3
            out[a1, b0], out[a1, b1], out[a1, b2], out[a1, b3] = t0, t1, t2, t3


@compile_reduction
def _multiply_vectors(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compile_subroutine
def _add_multiple(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]
