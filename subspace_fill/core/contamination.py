"""High-breakdown detection of errors that are so many that a fit would absorb them: in one column, or in one run."""

from typing import NamedTuple

import numpy as np

from . import hyperparameters as hp
from .arrays import (
    Floats,
    Ints,
    Mask,
    compute_correlations,
    compute_means,
    compute_quantiles,
    count_observed,
    divide_safely,
    zero_missing,
)
from .data import Dataset, PredictionMode
from .factor_model import FactorModel

_ONE_STD_FRACTION = 0.683
_RUN_GRID_SIZE = 150


def find_heavy_tailed_columns(z_scores: Floats) -> list[int]:
    """Return the columns that may hold many errors, given a sample of leave-one-out z-scores."""
    low, *eighths, high = compute_quantiles(z_scores, [1 - hp.TAIL_QUANTILE, *np.arange(1, 8) / 8, hp.TAIL_QUANTILE])
    # The shortest half, since errors on one side can reach a quartile.
    half_widths = np.subtract(eighths[4:], eighths[:3]).min(axis=0)
    tail_lengths = np.maximum(high - eighths[3], eighths[3] - low)
    return [int(j) for j in np.flatnonzero(2 * tail_lengths > hp.MIN_TAIL_RATIO * half_widths)]


def find_isolated_errors(model: FactorModel, values: Floats, cleaned: Floats, columns: list[int]) -> Mask:
    """Return the gross errors in each of `columns` that has many. `model` was fitted to `cleaned`, which has most.

    A valid extreme residual occurs among similar rows, whose residuals are large too. An error occurs anywhere.
    """
    is_error = np.zeros(values.shape, bool)
    rows = slice(None, None, values.shape[1] // hp.TARGET_SAMPLE_SIZE + 1)
    for j in columns:
        if regression := _fit_error_limit(model, cleaned[:, rows], j, values[j, rows]):
            regressors, stds = _compute_regressors(model, cleaned, j, regression.partners)
            is_error[j] = np.abs(values[j] - regression.coefficients @ regressors) > regression.limit * stds
    return is_error


class _ErrorLimit(NamedTuple):
    partners: Ints
    coefficients: Floats
    limit: float  # on the residual over the model's standard deviation


def _compute_regressors(model: FactorModel, values: Floats, column: int, partners: Ints) -> tuple[Floats, Floats]:
    """Return the factors, the `partners` and a constant, all without `column`, and its standard deviations."""
    values = values.copy()
    values[column] = np.nan
    prediction = model.gaussian.predict(Dataset(values), PredictionMode.VARIANCE)
    regressors = np.vstack([model.transform(values), prediction.mean[partners], np.ones(values.shape[1])])
    return regressors, np.sqrt(prediction.variance[column])


def _fit_error_limit(model: FactorModel, values: Floats, column: int, observed: Floats) -> _ErrorLimit | None:
    """Regress the column robustly on the others, and return None unless many of its residuals are isolated."""
    if np.count_nonzero(~np.isnan(values[column])) < 2 * hp.MIN_SAMPLE_SIZE:
        return None
    values = values[:, ~np.isnan(observed)]
    observed = observed[~np.isnan(observed)]
    # The errors may have hidden a factor that the column shares with one or two others.
    correlations = np.abs(compute_correlations(values[column], values))
    correlations[column] = -1
    partners = np.argsort(-correlations)[: min(2, len(values) - 1)]
    regressors, stds = _compute_regressors(model, values, column, partners)
    coefficients = _fit_trimmed_regression(regressors / stds, observed / stds, ~np.isnan(values[column]))
    residuals = observed - coefficients @ regressors
    z_scores = np.abs(residuals / stds)
    is_suspect = z_scores > hp.ERROR_Z * _compute_deviations(residuals / stds)[1]
    min_count = max(hp.MIN_ERROR_FRACTION * len(observed), hp.MIN_CLUSTER_ROWS)
    # In a column that nothing predicts, such as rainfall, the same residuals are just its distribution.
    if not min_count <= is_suspect.sum() < len(observed) / 2 or not (
        residuals[~is_suspect].var() < hp.MAX_UNEXPLAINED_FRACTION * observed[~is_suspect].var()
    ):
        return None

    suspects = np.flatnonzero(is_suspect)
    is_partner_missing = np.isnan(values[partners])
    points = np.vstack([regressors, hp.OUTLIER_Z * is_partner_missing])
    distances = np.square(points).sum(axis=0) - 2 * points[:, suspects].T @ points
    distances[np.arange(len(suspects)), suspects] = np.inf
    neighbors = np.argpartition(distances, hp.NEIGHBOR_COUNT, axis=1)[:, : hp.NEIGHBOR_COUNT]

    def is_clustered(is_large: Mask) -> bool:
        """Return whether large residuals are commoner among each other's neighbours than among all rows."""
        pairs = is_large[neighbors[is_large[suspects]]]
        expected = is_large.mean() * pairs.size
        return bool(pairs.sum() > hp.MAX_NEIGHBOR_RATIO * expected + hp.SIGNIFICANCE_Z * np.sqrt(expected))

    if is_clustered(is_suspect):  # The valid residuals have local scales, and errors may lie beyond those.
        local_stds = np.quantile(z_scores[neighbors], _ONE_STD_FRACTION, axis=1, method="lower")
        is_suspect[suspects] = z_scores[suspects] > hp.ERROR_Z * local_stds
    limit = hp.ERROR_LIMIT_RATIO * np.quantile(z_scores[~is_suspect], 0.98)
    # A heavy tail thins out, so it has more cells just below the limit than beyond it.
    error_count = int((z_scores > limit).sum())
    is_contaminated = error_count >= max(min_count, int((z_scores > limit / 2).sum()) - error_count)
    # Errors show best where the prediction is precise. A tail in the other rows alone belongs to their missing cells.
    precise_count = int((z_scores[stds <= np.median(stds)] > limit).sum())
    is_contaminated &= 2 * precise_count > error_count - hp.OUTLIER_Z * error_count**0.5
    is_isolated = is_contaminated and not is_clustered(z_scores > limit)
    return _ErrorLimit(partners, coefficients, limit) if is_isolated else None


def _fit_trimmed_regression(regressors: Floats, targets: Floats, initial: Mask) -> Floats:
    """Return the coefficients by least trimmed squares (concentration steps), refitted on all cells that they fit."""
    variables = np.vstack([regressors, targets])

    def fit_subset(is_kept: Mask) -> Floats:
        moments = (regressors * is_kept) @ variables.T
        gram = moments[:, :-1]
        return np.linalg.solve(gram + np.diag(gram.diagonal() * hp.NOISE_FLOOR + 1e-300), moments[:, -1])

    coefficients = fit_subset(initial)
    for step in range(2 * hp.SHORT_EM_ITER):
        deviations, std = _compute_deviations(targets - coefficients @ regressors)
        z_limit = 1.0 if step < hp.SHORT_EM_ITER else hp.OUTLIER_Z
        coefficients = fit_subset(deviations <= z_limit * std)
    return coefficients


def _compute_deviations(values: Floats) -> tuple[Floats, float]:
    """Return the absolute deviations from the median, and their 68% quantile: a robust standard deviation."""
    deviations = np.abs(values - np.partition(values, len(values) // 2)[len(values) // 2])
    index = int(_ONE_STD_FRACTION * len(values))
    return deviations, float(np.partition(deviations, index)[index])


def find_shifted_runs(model: FactorModel, data: Dataset, rng: np.random.Generator) -> Mask:
    """Return the runs of consecutive rows that start and end abruptly, and lie far from a fit of the other rows.

    `data` has no outlier cells, and `model` was fitted to it. If such runs are many, the table is just sorted by kind.
    """
    in_run = np.zeros(len(data), bool)
    for _ in range(hp.MAX_REPEATS if len(data) >= hp.MIN_BIN_SIZE / 2 else 0):
        remaining = np.flatnonzero(~in_run)
        subset = data.take_rows(remaining)
        model = model.refit(subset, rng) if in_run.any() else model
        if not len(rows := _find_shifted_run(model, subset, rng)):
            return in_run
        in_run[remaining[rows]] = True
        if in_run.mean() > hp.MAX_CONTAMINATION:
            break
    return np.zeros(len(data), bool)


def _find_shifted_run(model: FactorModel, data: Dataset, rng: np.random.Generator) -> Ints:
    start, stop = _scan_windows(model, data.values)
    size = stop - start
    others = np.r_[:start, stop : len(data)]
    if not size or not count_observed(data.values[:, others]).all():
        return np.zeros(0, np.int64)
    # The scan's grid is coarse, so the rows beside the window are left out of the fit too.
    margin = size // 2
    outside = np.r_[: max(start - margin, 0), stop + margin : len(data)]
    prediction = model.refit(data.take_rows(outside), rng).compute_distances(data.values)
    distances = prediction.distance / np.maximum(prediction.observed_count, 1)
    is_far = distances > np.quantile(distances[outside], hp.TAIL_QUANTILE)

    # The run is the stretch around the window's middle in which far rows outnumber the others by the most.
    gains = np.append(0, np.cumsum(np.where(is_far, 1, -1) * (prediction.observed_count > 0)))
    middle = (start + stop) // 2
    start, stop = middle - int(gains[middle::-1].argmin()), middle + int(gains[middle:].argmax())
    edge = hp.MIN_CLUSTER_ROWS
    if stop - start < 2 * edge or is_far[start:stop].mean() < 3 / 4 or _is_labelled(data.values, start, stop):
        return np.zeros(0, np.int64)
    steps = [
        (distances[start : start + edge], distances[max(start - edge, 0) : start]),
        (distances[stop - edge : stop], distances[stop : stop + edge]),
    ]
    is_abrupt = all(np.median(a) > hp.MIN_STEP_RATIO * np.median(b) for a, b in steps if len(b))
    return np.arange(start, stop if is_abrupt else start)


def _is_labelled(values: Floats, start: int, stop: int) -> bool:
    """Return whether a column of few values has one for the run alone, which makes the run a class of its own."""
    lower, upper = compute_quantiles(values[:, start:stop], [1 / 4, 3 / 4])
    for column, value in zip(values[lower == upper], lower[lower == upper], strict=True):
        is_exclusive = (column == value).sum() < 2 * (stop - start)
        if is_exclusive and len(np.unique(column)) <= hp.MIN_SAMPLE_SIZE:
            return True
    return False


def _scan_windows(model: FactorModel, values: Floats) -> tuple[int, int]:
    """Return the window whose mean differs most from those of the windows beside it, or an empty one if by chance."""
    row_count = values.shape[1]
    edges = np.unique(np.linspace(0, row_count, _RUN_GRID_SIZE + 1).astype(int))
    centered = values - compute_means(values)[:, None]
    sums, counts = (
        np.pad(np.add.reduceat(x, edges[:-1], axis=1, dtype=float).cumsum(axis=1), [(0, 0), (1, 0)])
        for x in (zero_missing(centered), ~np.isnan(centered))
    )
    block_count = len(edges) - 1
    lengths = np.unique(np.geomspace(1, hp.MAX_CONTAMINATION * block_count, hp.MAX_BIN_COUNT).astype(int))
    starts, lengths = np.array([(start, n) for n in lengths for start in range(block_count - n + 1)]).T
    stops = starts + lengths
    first, last = np.maximum(starts - lengths, 0), np.minimum(stops + lengths, block_count)
    inner_sums, inner_counts = (x[:, stops] - x[:, starts] for x in (sums, counts))
    outer_sums, outer_counts = (
        sums[:, last] - sums[:, first] - inner_sums,
        counts[:, last] - counts[:, first] - inner_counts,
    )
    differences = divide_safely(inner_sums, inner_counts, np.nan) - divide_safely(outer_sums, outer_counts, np.nan)
    sizes = edges[stops] - edges[starts]
    effective_sizes = sizes * (1 - sizes / (edges[last] - edges[first]))
    statistics = effective_sizes * model.compute_distances(model.mean[:, None] + differences).distance
    best = int(np.argmax(np.nan_to_num(statistics) * (sizes >= hp.MIN_CLUSTER_ROWS)))
    is_significant = statistics[best] > 2 * len(values) + hp.MIN_SAMPLE_SIZE
    return int(edges[starts[best]]), int(edges[stops[best] if is_significant else starts[best]])
