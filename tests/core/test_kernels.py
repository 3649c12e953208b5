"""Each compiled kernel against the dense reference."""

import numba
import numpy as np
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from subspace_fill.core.arrays import compute_means, compute_rms
from subspace_fill.core.data import Dataset, PredictionMode, find_max_z_scores
from subspace_fill.core.factor_model import FactorModel
from subspace_fill.core.kernels.factor_kernels import regress_columns
from subspace_fill.core.kernels.simd_math import compute_exp, compute_log
from subspace_fill.core.kernels.tile_algebra import allocate_tiles
from subspace_fill.core.mixture import StudentTMixture

MEAN, VARIANCE, LEAVE_ONE_OUT = PredictionMode
FAST_PROFILE = settings(max_examples=20, deadline=None, derandomize=True, database=None)
ANY_SHAPE = given(seed=st.integers(0, 999), column_count=st.integers(2, 11), fraction=st.sampled_from([0.0, 0.3, 0.8]))


def make_data(rng, column_count, missing_fraction, row_count=70):
    """By default there are more rows than one tile has, so that a partial tile is tested too."""
    shape = column_count, row_count
    return Dataset(np.where(rng.random(shape) < missing_fraction, np.nan, 2 * rng.normal(size=shape)))


def make_factor_model(rng, column_count):
    loadings = rng.normal(size=(column_count, rng.integers(1, column_count)))
    return FactorModel(rng.normal(size=column_count), loadings, rng.uniform(0.05, 1, column_count))


def make_mixture(rng, column_count, component_count):
    matrices = np.array([make_factor_model(rng, column_count).compute_covariance() for _ in range(component_count)])
    weights = rng.dirichlet(np.ones(component_count) * 5)
    means = rng.normal(size=(component_count, column_count))
    return StudentTMixture(make_factor_model(rng, column_count), weights, means, matrices)


def make_spherical_mixture(weights, means):
    component_count, column_count = means.shape
    prior = make_factor_model(np.random.default_rng(0), column_count)
    return StudentTMixture(prior, np.array(weights), means, np.repeat(np.eye(column_count)[None], component_count, 0))


def assert_student_t_moments(prediction, data, weights, means, scale_matrices, degrees):
    for i, row in enumerate(data.values.T):
        for j in range(data.column_count):
            mean, variance = reference.condition_mixture(weights, means, scale_matrices, degrees, row, j)
            assert np.isclose(prediction.mean[j, i], mean)
            assert np.isclose(prediction.variance[j, i], variance)


@FAST_PROFILE
@ANY_SHAPE
def test_factor_model_matches_student_t(seed, column_count, fraction):
    rng = np.random.default_rng(seed)
    model = make_factor_model(rng, column_count)
    data = make_data(rng, column_count, fraction)
    covariance = model.loadings @ model.loadings.T + np.diag(model.noise_variance)
    degrees = model.degrees_of_freedom
    prediction = model.predict(data, LEAVE_ONE_OUT)
    # The mixture is tested against the same formula, so `variance` has one meaning in both.
    assert_student_t_moments(prediction, data, [1], [model.mean], [covariance * (degrees - 2) / degrees], degrees)
    assert np.allclose(
        prediction.distance, [reference.compute_distance(model.mean, covariance, x) for x in data.values.T]
    )


@FAST_PROFILE
@ANY_SHAPE
def test_mixture_matches_student_t(seed, column_count, fraction):
    rng = np.random.default_rng(seed)
    model = make_mixture(rng, column_count, 4)
    data = make_data(rng, column_count, fraction, row_count=12)
    parameters = model.weights, model.means, model.scale_matrices, model.degrees_of_freedom
    assert_student_t_moments(model.predict(data, LEAVE_ONE_OUT), data, *parameters)


@FAST_PROFILE
@ANY_SHAPE
def test_prediction_modes_agree(seed, column_count, fraction):
    rng = np.random.default_rng(seed)
    data = make_data(rng, column_count, fraction)
    is_missing = np.isnan(data.values)
    for model in (make_factor_model(rng, column_count), make_mixture(rng, column_count, 1)):
        mean_only, with_variance, leave_one_out = (model.predict(data, mode) for mode in PredictionMode)
        assert np.array_equal(mean_only.mean[~is_missing], data.values[~is_missing])
        assert np.array_equal(mean_only.mean, with_variance.mean)
        assert np.allclose(mean_only.mean[is_missing], leave_one_out.mean[is_missing])
        assert np.allclose(with_variance.variance[is_missing], leave_one_out.variance[is_missing])


@FAST_PROFILE
@ANY_SHAPE
def test_least_squares_matches_lstsq(seed, column_count, fraction):
    rng = np.random.default_rng(seed)
    model = make_factor_model(rng, column_count)
    data = make_data(rng, column_count, fraction)
    projection = FactorModel(model.mean, model.loadings, np.ones(column_count), least_squares=True)
    for row, completed in zip(data.values.T, projection.predict(data, MEAN).mean.T, strict=True):
        is_observed = ~np.isnan(row)
        if is_observed.sum() < model.rank:
            assert np.isnan(completed[~is_observed]).all()
        elif np.linalg.cond(model.loadings[is_observed]) < 1e3:
            factors = np.linalg.lstsq(model.loadings[is_observed], (row - model.mean)[is_observed])[0]
            assert np.allclose(completed[~is_observed], (model.mean + model.loadings @ factors)[~is_observed])


def test_top_k_contains_true_component():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(60, 6)) * 30
    values = means.T + rng.normal(size=(6, 60))
    values[0] = np.nan
    prediction = make_spherical_mixture(np.full(60, 1 / 60), means).predict(Dataset(values), MEAN)
    assert np.allclose(prediction.mean[0], means[:, 0], atol=0.1)


@FAST_PROFILE
@ANY_SHAPE
def test_e_step_includes_conditional_covariance(seed, column_count, fraction):
    rng = np.random.default_rng(seed)
    model = make_mixture(rng, column_count, 1)
    values = make_data(rng, column_count, fraction).values
    counts, *statistics = model.compute_statistics(values)
    expected = reference.compute_statistics(model.means[0], model.scale_matrices[0], model.degrees_of_freedom, values.T)
    assert np.isclose(counts[0], values.shape[1])
    for actual_sum, expected_sum in zip(statistics, expected, strict=True):
        assert np.allclose(actual_sum[0], expected_sum)


def test_max_z_scores_match_numpy():
    rng = np.random.default_rng(0)
    data = make_data(rng, 7, 0.3)
    scales = rng.uniform(1, 3, 7)
    prediction = make_factor_model(rng, 7).predict(data, LEAVE_ONE_OUT)
    squares = np.nan_to_num((data.values - prediction.mean) ** 2 / prediction.variance / scales[:, None] ** 2)
    maxima, columns = find_max_z_scores(prediction, data.values, scales)
    assert np.allclose(maxima, squares.max(axis=0))
    assert np.array_equal(columns, squares.argmax(axis=0))


def test_column_moments_skip_missing_cells():
    values = make_data(np.random.default_rng(0), 5, 0.3).values
    assert np.allclose(compute_means(values), np.nanmean(values, axis=1))
    assert np.allclose(compute_rms(values, compute_means(values)), np.nanstd(values, axis=1))


def test_component_sampling_follows_weights():
    mixture = make_spherical_mixture([0.2, 0.5, 0.3], np.array([[0.0, -5.0], [0.0, 0.0], [0.0, 5.0]]))
    data = Dataset(np.tile([[0.0], [np.nan]], 1000), uniforms=np.linspace(0, 1, 1000, endpoint=False))
    drawn = mixture.predict(data, VARIANCE).mean[1]
    assert np.allclose(np.unique(drawn.round(6), return_counts=True), [[-5, 0, 5], [200, 500, 300]], atol=1)


def test_leave_one_out_ignores_extreme_cell():
    mixture = make_spherical_mixture([0.5, 0.5], np.array([[0.0] * 40, [9.0] * 40]))
    row = np.append(np.full(39, 9.0), -1e6)
    assert np.isclose(mixture.predict(Dataset(row[:, None]), LEAVE_ONE_OUT).mean[-1, 0], 9.0)


def test_simd_math_matches_numpy():
    compute_both = numba.njit(lambda x: (compute_log(x), compute_exp(np.log(x))))
    numbers = np.geomspace(1e-200, 1e200, 2001)
    logs, powers = np.array([compute_both(x) for x in numbers]).T
    assert np.allclose(logs, np.log(numbers), rtol=0, atol=1e-12)
    assert np.allclose(powers, numbers, rtol=1e-11, atol=0)


def test_regress_columns_matches_ridge_regression():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3, 50))
    values = make_data(rng, 70, 0.3, row_count=50).values
    ridges = rng.uniform(0, 2, 70)
    indicators = np.isfinite(values) * 1.0
    a, b = np.tril_indices(3)
    sums = indicators @ np.vstack([factors, factors[a] * factors[b]]).T, np.nan_to_num(values) @ factors.T
    fitted = np.empty((70, 5))
    regress_columns(
        *sums, 1 / indicators.sum(axis=1), np.nanmean(values, axis=1), ridges, fitted, *allocate_tiles(6, 3)
    )
    for column, ridge, result in zip(values, ridges, fitted, strict=True):
        y = column[~np.isnan(column)]
        x = np.vstack([factors, np.ones(50)]).T[~np.isnan(column)]
        solution = np.linalg.solve(x.T @ x + np.diag([ridge] * 3 + [0]), x.T @ y)
        assert np.allclose(result, [*solution, np.sum((y - y.mean()) ** 2) - np.sum((y - x @ solution) ** 2)])
