"""The autoregression's kernels against dense linear algebra."""

import numpy as np
import pytest

from subspace_fill.core.kernels.banded_kernels import solve_segments
from subspace_fill.core.kernels.local_moments import estimate_local_moments
from subspace_fill.core.timeseries.autoregression import Autoregression

LAGS = (0, 1, 2, 7)
LAG_COUNTS = (1, 2, 4)
BOUNDS = np.array([0, 1, 6, 36])


@pytest.fixture(params=[(1, 0.3), (3, 0.1), (3, 0.9), (5, 0.5)], ids=str)
def case(request):
    """A random autoregression, and values with scattered missing cells and an outage."""
    column_count, missing_fraction = request.param
    rng = np.random.default_rng(column_count)
    whiteners = 0.3 / column_count * rng.normal(size=(sum(LAG_COUNTS), column_count, column_count))
    whiteners[np.cumsum(LAG_COUNTS) - LAG_COUNTS] += np.eye(column_count)
    values = rng.normal(size=(BOUNDS[-1], column_count))
    values[rng.random(values.shape) < missing_fraction] = np.nan
    values[20:29] = np.nan
    return Autoregression(LAGS, LAG_COUNTS, whiteners), values


def build_dense_operator(model, bounds):
    """Return the matrix that maps all cells to all innovations."""
    size = model.column_count
    stages = np.split(model.whiteners, np.cumsum(model.lag_counts)[:-1])
    operator = np.zeros((bounds[-1], size, bounds[-1], size))
    for t in range(bounds[-1]):
        position = t - bounds[bounds <= t].max()
        stage = [stage for stage in stages if model.lags[len(stage) - 1] <= position][-1]
        for lag, whitener in zip(model.lags, stage, strict=False):
            operator[t, :, t - lag] = whitener.T
    return operator.reshape(bounds[-1] * size, -1)


def solve_dense(operator, values):
    """Return the completed values and the covariance of all cells."""
    flat = values.ravel().copy()
    is_missing = np.isnan(flat)
    precision = (operator.T @ operator)[: flat.size, : flat.size]
    covariance = np.zeros(precision.shape)
    covariance[np.ix_(is_missing, is_missing)] = np.linalg.inv(precision[np.ix_(is_missing, is_missing)])
    flat[is_missing] = -(covariance @ precision[:, ~is_missing] @ flat[~is_missing])[is_missing]
    return flat, covariance


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_solver_matches_dense_reference(case, causal, is_weighted):
    model, values = case
    row_count, size = values.shape
    weights = np.eye(size) + is_weighted * 0.2 * np.random.default_rng(0).normal(size=(row_count, size, size))
    operator = (weights @ build_dense_operator(model, BOUNDS).reshape(row_count, size, -1)).reshape(values.size, -1)
    innovations = np.matvec(weights, model.compute_innovations(values, BOUNDS))
    mean, variance = values.copy(), np.zeros(values.shape)
    covariances = np.zeros((0 if is_weighted else row_count, size, size))
    solve_segments(
        model.equations, BOUNDS, innovations, weights[: row_count * is_weighted], causal, mean, variance, covariances
    )
    for t in range(row_count):
        stop = (t + 1 if causal else row_count) * size
        cells = slice(t * size, (t + 1) * size)
        completed, covariance = solve_dense(operator[:stop, :stop], values.ravel()[:stop])
        np.testing.assert_allclose(mean[t], completed[cells], atol=1e-9)
        np.testing.assert_allclose(variance[t], np.diag(covariance)[cells], atol=1e-9)
        if not is_weighted:
            equation = operator[cells, :stop]
            np.testing.assert_allclose(innovations[t], equation @ completed, atol=1e-9)
            np.testing.assert_allclose(covariances[t], equation @ covariance @ equation.T, atol=1e-9)


def test_draws_have_dense_covariance(case):
    model, values = case
    draw_count = 2000
    bounds = np.append(0, np.cumsum(np.tile(np.diff(BOUNDS), draw_count)))
    draws = model.sample_cells(np.tile(values, (draw_count, 1)), bounds, np.random.default_rng(0)).reshape(
        draw_count, -1
    )
    completed, covariance = solve_dense(build_dense_operator(model, BOUNDS), values)
    np.testing.assert_allclose(draws.mean(axis=0), completed, atol=0.1 * covariance.max() ** 0.5)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.15 * covariance.max())


def test_covariance_round_trips():
    root = np.random.default_rng(0).normal(size=(2, 2))
    covariance = np.kron(0.8 ** np.abs(np.subtract.outer(range(3), range(3))), root @ root.T)
    model = Autoregression.from_covariance(covariance, 2)
    np.testing.assert_allclose(model.compute_covariance(3), covariance)
    assert model.estimate_growth_rate() == pytest.approx(0.8)


def test_explosive_model_is_damped():
    model = Autoregression((0, 1), (1, 2), np.array([1.0, 1.0, -1.05]).reshape(3, 1, 1))
    assert model.limit_growth(1.0).estimate_growth_rate() == pytest.approx(1.0)


def test_local_moments_follow_level_and_covariance():
    rng = np.random.default_rng(0)
    innovations = rng.normal(size=(2000, 3))
    innovations[1000:] = innovations[1000:] @ np.array([[3.0, 2.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 0.5]]) + 2
    means, weights = np.zeros((2000, 3)), np.zeros((2000, 3, 3))
    covariances = np.tile(1e-9 * np.eye(3), (2000, 1, 1))
    estimate_local_moments(innovations, covariances, np.array([0, 2000]), (200, 200), 20.0, means, weights)
    whitened = np.matvec(weights, innovations - means)
    assert np.abs(means[:800]).mean() < 0.02
    np.testing.assert_allclose(means[1200:].mean(axis=0), 2, atol=0.25)
    np.testing.assert_allclose(np.corrcoef(whitened[1200:].T), np.eye(3), atol=0.2)
    np.testing.assert_allclose(whitened[1200:, 0].std(), 1, atol=0.15)
