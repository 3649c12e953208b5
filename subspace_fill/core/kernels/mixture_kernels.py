"""Kernels of the Student-t mixture.

`Assignments.select_top_components` pairs each row with its nearest components. `condition_on_observed` then solves
P_mm x_m = -P_mo x_o for a tile of pairs, where P is the component's precision matrix, m the missing cells and o the
observed ones: the hat-matrix equation, with P in place of I - H. The other kernels reduce those solutions to log
densities, predictions or sufficient statistics.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..arrays import MAX_MAGNITUDE, Floats, Ints
from .compilation import as_contiguous, compile_kernel, compile_reduction, compile_subroutine
from .simd_math import compute_exp, compute_log
from .tile_algebra import (
    JITTER,
    TILE,
    allocate_tiles,
    factorize_cholesky,
    invert_cholesky,
    multiply_tile,
    solve_cholesky,
    solve_lower,
)

MAX_COMPONENT_COUNT = 256  # A component index is one byte.
_INDEX_MASK = MAX_COMPONENT_COUNT - 1


class ComponentParameters(NamedTuple):
    """A mixture in the form that the kernels read."""

    means: Floats  # (component_count, column_count)
    precisions: Floats  # (component_count, column_count, column_count)
    log_normalizers: Floats  # log(weight / sqrt(determinant))
    degrees_of_freedom: float


class Assignments(NamedTuple):
    """(row, component) pairs, sorted by component and then by missing count, so that a tile's lanes do equal work."""

    row_values: Floats  # (row_count, column_count), since a pair reads one whole row
    max_missing_count: int
    rows: Ints
    components: NDArray[np.uint8]

    @classmethod
    def select_top_components(cls, values: Floats, coefficients: Floats, top_k: int) -> Self:
        """Pair each row with the `top_k` components of smallest diagonal-covariance distance.

        That distance is the component's row of `coefficients` times each observed cell's 1, x and x^2.
        """
        row_values = np.empty(values.shape[::-1])
        missing_counts = np.zeros(len(row_values), np.int16)
        nearest = np.empty((len(row_values), min(top_k, len(coefficients))), np.uint8)
        tiles = tuple(allocate_tiles(3 * len(values), len(coefficients), nearest.shape[1]))
        _find_nearest(as_contiguous(values), coefficients, row_values, missing_counts, nearest, tiles)
        order = missing_counts.argsort(kind="stable")  # A radix sort, for integers this small.
        components = nearest.take(order, axis=0).ravel()
        unsorted = cls(row_values, int(missing_counts.max(initial=0)), order.repeat(nearest.shape[1]), components)
        return unsorted.take_pairs(components.argsort(kind="stable"))

    def take_pairs(self, indices: Ints) -> Self:
        return self._replace(rows=self.rows[indices], components=self.components[indices])

    def sample_pairs(self, responsibilities: Floats, uniforms: Floats) -> Self:
        """Keep one pair for each row, by inverting the distribution function of its responsibilities."""
        by_row = self.rows.argsort(kind="stable").reshape(len(uniforms), len(self.rows) // max(len(uniforms), 1))
        selected = (responsibilities[by_row[:, :-1]].cumsum(axis=1) <= uniforms[:, None]).sum(axis=1)
        return self.take_pairs(np.sort(by_row[np.arange(len(uniforms)), selected]))


class Tile(NamedTuple):
    """Workspace for the pairs of one component. A lane with fewer missing cells is padded with an identity block."""

    missing_counts: Ints
    missing_columns: Ints
    centered: Floats  # the completed rows minus the component's mean
    precision_residual: Floats  # P @ centered
    factor: Floats  # the Cholesky factor of P_mm
    inverse: Floats  # of P_mm
    scratch: Floats
    distance: Floats  # the squared Mahalanobis distance of the observed cells
    degrees_of_freedom: Floats  # of the conditional distribution
    log_density: Floats  # weighted, and up to a constant for each row

    @classmethod
    def allocate_for(cls, assignments: Assignments) -> Self:
        column_count = assignments.row_values.shape[1]
        size = assignments.max_missing_count
        packed_size = size * (size + 1) // 2
        integers, *matrices, vectors = allocate_tiles(
            1 + column_count, column_count, column_count, packed_size, packed_size, size, 3
        )
        return cls(integers.view(np.int64)[0], integers.view(np.int64)[1:], *matrices, *vectors)


class MomentAccumulator(NamedTuple):
    """A streaming log-sum-exp of each cell's moments over components. The row's distance is an extra, last cell."""

    weights: Floats  # This and the next two are of the current tile.
    means: Floats
    variances: Floats
    running_max: Floats  # the row's largest log weight so far. Weights are relative to it, so none overflows
    rescale_factor: Floats  # for the row's earlier totals, after `running_max` has risen
    row_maxima: Floats  # `running_max` of every row
    totals: Floats  # (row_count, column_count + 1, 3): sums of weights, weighted means and weighted second moments

    @classmethod
    def allocate_for(cls, column_count: int, row_count: int) -> Self:
        size = column_count + 1
        *moments, vectors = allocate_tiles(size, size, size, 2)
        return cls(*moments, *vectors, np.full(row_count, -1e300), np.zeros((row_count, size, 3)))  # type: ignore[call-arg]


@compile_kernel
def _find_nearest(
    values: Floats,
    coefficients: Floats,
    row_values: Floats,
    missing_counts: NDArray[np.int16],
    nearest: NDArray[np.uint8],
    tiles: tuple[Floats, ...],
) -> None:
    """Write `nearest`, the transpose of `values` with infinite cells as NaN, and each row's count of NaN."""
    powers, distances, smallest = tiles
    for start in range(0, len(row_values), TILE):
        first = np.uint64(start)
        lane_count = np.uint64(min(TILE, len(row_values) - start))
        for j in range(len(values)):
            for i in range(lane_count):
                value = values[j, first + i]
                is_observed = abs(value) < MAX_MAGNITUDE
                row_values[first + i, j] = value if is_observed else np.nan
                missing_counts[first + i] += not is_observed
                value = value if is_observed else 0.0
                powers[3 * j, i] = 1.0 if is_observed else 0.0
                powers[3 * j + 1, i] = value
                powers[3 * j + 2, i] = value**2
        multiply_tile(coefficients, powers, distances)

        for slot in range(len(smallest)):
            for k in range(TILE):
                smallest[slot, k] = np.inf
        for component in range(len(coefficients)):
            # The component index is stored in the low bits, so that the insertion sort moves one value.
            for k in range(TILE):
                bits = np.float64(distances[component, k]).view(np.int64)
                distances[component, k] = np.int64(bits & ~_INDEX_MASK | component).view(np.float64)
            for slot in range(len(smallest)):
                for k in range(TILE):
                    old, new = smallest[slot, k], distances[component, k]
                    smallest[slot, k] = new if new < old else old
                    distances[component, k] = old if old > new else new
        for slot in range(len(smallest)):
            for i in range(lane_count):
                nearest[first + i, slot] = np.float64(smallest[slot, i]).view(np.int64) & _INDEX_MASK


@compile_subroutine
def condition_on_observed(
    parameters: ComponentParameters, assignments: Assignments, start: int | np.int64, tile: Tile
) -> tuple[int, int]:
    """Solve one tile of pairs from index `start`. Return the lane count and the largest missing count."""
    k = assignments.components[start]
    missing_counts = tile.missing_counts
    missing_columns = tile.missing_columns
    centered = tile.centered
    lane_count = size = 0
    pair_count = min(TILE, len(assignments.components) - start)
    while lane_count < pair_count and assignments.components[start + lane_count] == k:
        row = np.uint64(assignments.rows[start + lane_count])
        missing_count = np.uint64(0)
        for j in range(len(centered)):
            value = assignments.row_values[row, j]
            centered[j, lane_count] = value - parameters.means[k, j] if value == value else 0.0
            missing_columns[missing_count, lane_count] = j
            missing_count += np.uint64(value != value)
        missing_counts[lane_count] = missing_count
        size = max(size, np.int64(missing_count))  # type: ignore[assignment]
        lane_count += 1
    for i in range(lane_count, TILE):
        missing_counts[i] = 0

    precision = parameters.precisions[k]
    solution = tile.scratch
    multiply_tile(precision, centered, tile.precision_residual)
    for a in range(size):
        for b in range(a + 1):
            for i in range(TILE):
                entry = precision[np.uint64(missing_columns[a, i]), np.uint64(missing_columns[b, i])]
                tile.factor[a * (a + 1) // 2 + b, i] = entry if a < missing_counts[i] else 1.0 if a == b else 0.0
        for i in range(TILE):
            entry = tile.precision_residual[np.uint64(missing_columns[a, i]), i]
            solution[a, i] = -entry if a < missing_counts[i] else 0.0
    factorize_cholesky(tile.factor, size, JITTER, 0.0)
    solve_cholesky(tile.factor, solution, np.int64(0), size)
    for i in range(lane_count):
        for a in range(missing_counts[i]):
            centered[np.uint64(missing_columns[a, i]), i] = solution[a, i]

    for i in range(TILE):
        tile.distance[i] = 0.0
        tile.log_density[i] = parameters.log_normalizers[k]
    for j in range(len(centered)):
        for i in range(TILE):
            tile.distance[i] += centered[j, i] * tile.precision_residual[j, i]
    for a in range(size):
        for i in range(TILE):
            log_std = compute_log(tile.factor[a * (a + 3) // 2, i])
            tile.log_density[i] += log_std if a < missing_counts[i] else 0.0
    for i in range(TILE):
        tile.distance[i] = distance = tile.distance[i] if tile.distance[i] > 0.0 else 0.0
        tile.degrees_of_freedom[i] = degrees = parameters.degrees_of_freedom + len(centered) - missing_counts[i]
        tile.log_density[i] -= 0.5 * degrees * compute_log(parameters.degrees_of_freedom + distance)
    return lane_count, size


@compile_kernel
def compute_log_densities(parameters: ComponentParameters, assignments: Assignments, tile: Tile, out: Floats) -> None:
    """Write each pair's weighted log density of the observed cells."""
    start = np.int64(0)
    while start < len(out):
        lane_count, _ = condition_on_observed(parameters, assignments, start, tile)
        for i in range(lane_count):
            out[start + i] = tile.log_density[i]
        start += lane_count


@compile_kernel
def accumulate_statistics(
    parameters: ComponentParameters,
    assignments: Assignments,
    tile: Tile,
    responsibilities: Floats,
    weight_sums: Floats,
    sums: Floats,
    scatters: Floats,
) -> None:
    """Add each completed row, with its Student-t weight, to its components' moments about their current means.

    Only the lower triangles of `scatters` are written.
    """
    weights = tile.log_density  # The responsibilities are known, so this array is free.
    start = np.int64(0)
    while start < len(assignments.rows):
        lane_count, size = condition_on_observed(parameters, assignments, start, tile)
        k = assignments.components[start]
        invert_cholesky(tile.factor, size, tile.scratch, tile.inverse)
        for i in range(lane_count):
            responsibility = responsibilities[start + i]
            weights[i] = (
                responsibility * tile.degrees_of_freedom[i] / (parameters.degrees_of_freedom + tile.distance[i])
            )
            weight_sums[k] += weights[i]
            for a in range(tile.missing_counts[i]):
                j = np.uint64(tile.missing_columns[a, i])
                for b in range(a + 1):
                    covariance = tile.inverse[a * (a + 1) // 2 + b, i]
                    scatters[k, j, np.uint64(tile.missing_columns[b, i])] += responsibility * covariance
        for i in range(lane_count, TILE):
            weights[i] = 0.0
        _add_weighted_rows(tile.centered, weights, sums[k], scatters[k])
        start += lane_count


@compile_reduction
def _add_weighted_rows(centered: Floats, weights: Floats, sums: Floats, scatter: Floats) -> None:
    for j in range(len(centered)):
        total = 0.0
        for i in range(TILE):
            total += weights[i] * centered[j, i]
        sums[j] += total
        for c in range(j + 1):
            total = 0.0
            for i in range(TILE):
                total += weights[i] * centered[j, i] * centered[c, i]
            scatter[j, c] += total


@compile_kernel
def predict_mixture(
    parameters: ComponentParameters,
    assignments: Assignments,
    tile: Tile,
    accumulator: MomentAccumulator,
    mode: int,
    predicted: Floats,
    variance: Floats,
    distance: Floats,
) -> None:
    """Average the components' conditional moments of each cell, weighted by the density of the rest of its row."""
    start = np.int64(0)
    last = len(predicted)
    first_cell = 0 if mode == 2 else last
    while start < len(assignments.rows):
        lane_count, size = condition_on_observed(parameters, assignments, start, tile)
        k = assignments.components[start]
        for i in range(TILE):
            accumulator.weights[last, i] = tile.log_density[i]
            accumulator.means[last, i] = tile.distance[i]
        if mode > 0:
            invert_cholesky(tile.factor, size, tile.scratch, tile.inverse)
        if mode == 2:
            _predict_leave_one_out(parameters, k, tile, size, accumulator)
        _exponentiate_weights(accumulator, assignments, start, lane_count, first_cell)
        for i in range(lane_count):
            row = np.uint64(assignments.rows[start + i])
            variance_scale = (parameters.degrees_of_freedom + tile.distance[i]) / (tile.degrees_of_freedom[i] - 2.0)
            for a in range(tile.missing_counts[i]):
                j = np.uint64(tile.missing_columns[a, i])
                accumulator.weights[j, i] = accumulator.weights[last, i]
                accumulator.means[j, i] = parameters.means[k, j] + tile.centered[j, i]
                accumulator.variances[j, i] = tile.inverse[a * (a + 3) // 2, i] * variance_scale
                if mode < 2:
                    _accumulate_cell(accumulator, row, j, i)
            for cell in range(first_cell, last + 1):
                _accumulate_cell(accumulator, row, np.uint64(cell), i)
        start += lane_count

    for index, totals in enumerate(accumulator.totals):
        distance[index] = totals[last, 1] / totals[last, 0]
        for cell in range(last):
            is_predicted = totals[cell, 0] > 0.0
            mean = totals[cell, 1] / totals[cell, 0]
            predicted[cell, index] = mean if is_predicted else assignments.row_values[index, cell]
            if mode > 0:
                second_moment = totals[cell, 2] / totals[cell, 0]
                # Beside an extreme cell, the subtraction cancels to rounding error.
                variance[cell, index] = max(second_moment - mean * mean, 1e-15 * second_moment) if is_predicted else 0.0


@compile_subroutine
def _exponentiate_weights(
    accumulator: MomentAccumulator, assignments: Assignments, start: int | np.int64, lane_count: int, first_cell: int
) -> None:
    """Convert the log weights of the cells from `first_cell` on into weights relative to each row's maximum."""
    weights = accumulator.weights
    running_max = accumulator.running_max
    for i in range(lane_count):
        running_max[i] = accumulator.rescale_factor[i] = accumulator.row_maxima[np.uint64(assignments.rows[start + i])]
    for j in range(first_cell, len(weights)):
        for i in range(TILE):
            running_max[i] = weights[j, i] if weights[j, i] > running_max[i] else running_max[i]
    for j in range(first_cell, len(weights)):
        for i in range(TILE):
            weights[j, i] = compute_exp(weights[j, i] - running_max[i])
    for i in range(TILE):
        accumulator.rescale_factor[i] = compute_exp(accumulator.rescale_factor[i] - running_max[i])
    for i in range(lane_count):
        accumulator.row_maxima[np.uint64(assignments.rows[start + i])] = running_max[i]


@compile_subroutine
def _accumulate_cell(accumulator: MomentAccumulator, row: np.uint64, j: np.uint64, i: int) -> None:
    totals = accumulator.totals
    factor = accumulator.rescale_factor[i]
    weight = accumulator.weights[j, i]
    mean = accumulator.means[j, i]
    totals[row, j, 0] = factor * totals[row, j, 0] + weight
    totals[row, j, 1] = factor * totals[row, j, 1] + weight * mean
    totals[row, j, 2] = factor * totals[row, j, 2] + weight * (accumulator.variances[j, i] + mean * mean)


@compile_subroutine
def _predict_leave_one_out(
    parameters: ComponentParameters, k: int, tile: Tile, size: int, accumulator: MomentAccumulator
) -> None:
    """Write component k's moments and log weight for each observed cell, as if that cell were missing."""
    precision = parameters.precisions[k]
    prior_degrees = parameters.degrees_of_freedom
    cross = tile.scratch
    schur = accumulator.variances  # the diagonal of P_oo - P_om inv(P_mm) P_mo
    multiply_tile(precision, tile.centered, tile.precision_residual)
    for j in range(len(precision)):
        diagonal = precision[j, j]
        mean = parameters.means[k, j]
        for a in range(size):
            for i in range(TILE):
                entry = precision[j, np.uint64(tile.missing_columns[a, i])]
                cross[a, i] = entry if a < tile.missing_counts[i] else 0.0
        solve_lower(tile.factor, cross, np.int64(0), size)
        for i in range(TILE):
            schur[j, i] = diagonal
        for a in range(size):
            for i in range(TILE):
                schur[j, i] -= cross[a, i] * cross[a, i]
        for i in range(TILE):
            cell_precision = schur[j, i] if schur[j, i] > 1e-14 * diagonal else 1e-14 * diagonal
            residual = tile.precision_residual[j, i] / cell_precision
            with_cell = prior_degrees + tile.distance[i]
            without_cell = with_cell - residual * tile.precision_residual[j, i]
            without_cell = without_cell if without_cell > prior_degrees else prior_degrees
            degrees = tile.degrees_of_freedom[i]
            accumulator.means[j, i] = mean + tile.centered[j, i] - residual
            accumulator.variances[j, i] = without_cell / (cell_precision * (degrees - 3.0))
            accumulator.weights[j, i] = tile.log_density[i] + 0.5 * (
                degrees * compute_log(with_cell / without_cell) + compute_log(without_cell / cell_precision)
            )
