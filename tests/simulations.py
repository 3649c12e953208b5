"""Random processes for the statistical tests. Arrays have shape (row_count, column_count), with NaN for missing."""

import numpy as np
import polars as pl


def to_frame(values):
    return pl.DataFrame(values, [f"c{j}" for j in range(values.shape[1])], orient="row").fill_nan(None)


def mask_at_random(values, fraction, rng):
    return np.where(rng.random(values.shape) < fraction, np.nan, values)


def mask_runs(values, fraction, run_length, rng):
    """Mask each block of `run_length` consecutive cells of a column with probability `fraction`."""
    block_count = len(values) // run_length + 1
    is_missing = np.repeat(rng.random((block_count, values.shape[1])) < fraction, run_length, axis=0)
    return np.where(is_missing[: len(values)], np.nan, values)


def simulate_ar1(shape, autocorrelation, rng):
    """Return standard normal columns with that lag-1 `autocorrelation`."""
    values = rng.normal(size=shape)
    for row in range(1, len(values) if autocorrelation else 0):
        values[row] = autocorrelation * values[row - 1] + np.sqrt(1 - autocorrelation**2) * values[row]
    return values


def simulate_low_rank(
    row_count, rng, column_count=12, rank=3, noise_std=0.2, degrees_of_freedom=None, autocorrelation=0.0, drift_std=0.0
):
    """The loadings depend on `column_count` and `rank` alone, so that two calls give two batches of one process."""
    shape = (row_count, column_count)
    loadings = np.random.default_rng([column_count, rank]).normal(size=(rank, column_count))
    noise = rng.normal(size=shape) if degrees_of_freedom is None else rng.standard_t(degrees_of_freedom, shape)
    values = simulate_ar1((row_count, rank), autocorrelation, rng) @ loadings + noise_std * noise
    return values + drift_std * simulate_ar1(shape, 0.99, rng) if drift_std else values


def simulate_curve(row_count, rng, noise_std=0.03):
    t = rng.uniform(-np.pi, np.pi, row_count)
    values = np.column_stack([t, np.sin(t), np.cos(t), np.sin(2 * t), np.cos(2 * t), t**2 / 4])
    return values + noise_std * rng.normal(size=values.shape)


def simulate_skewed(row_count, rng):
    return np.exp(0.5 * simulate_low_rank(row_count, rng, column_count=8, rank=2, noise_std=0.3))


def compute_scaled_rmse(filled, masked, actual):
    """Return the RMSE in column standard deviations, over the missing cells of rows that have an observed cell."""
    residuals = (filled.select(to_frame(actual).columns).to_numpy() - actual) / actual.std(axis=0)
    return np.sqrt(np.mean(residuals[np.isnan(masked) & ~np.isnan(masked).all(axis=1, keepdims=True)] ** 2))


def get_interval_bounds(filled, column_count):
    return [filled.select(f"c{j}_{side}" for j in range(column_count)).to_numpy() for side in ("lower", "upper")]


def compute_coverage(filled, actual, mask):
    """Return the fraction of the intervals under `mask` that contain the `actual` value."""
    lower, upper = get_interval_bounds(filled, actual.shape[1])
    return ((lower <= actual) & (actual <= upper))[mask & ~np.isnan(lower)].mean()
