"""Every figure of the five-row example, as a target test on columns and as a fill of the transposed table."""

import numpy as np
import polars as pl
import pytest
from tables import WORKED_EXAMPLE

import subspace_fill as sf

HAT_TIMES_266 = [
    [54, -48, 58, -44, 62],
    [-48, 87, -22, 113, 4],
    [58, -22, 82, 2, 106],
    [-44, 113, 2, 159, 48],
    [62, 4, 106, 48, 150],
]
X_TEST, Y_TEST = (sf.target_test(WORKED_EXAMPLE, name, basis=["a", "b", "c"], rank=2) for name in "xy")
TRAINING_DATA, BATCH = (WORKED_EXAMPLE.select(list(names)).transpose() for names in ("abc", "xy"))
PROJECTION_OPTIONS = {"rank": 2, "method": "project", "center": False, "scale": False}


def test_hat_matrix_values():
    np.testing.assert_allclose(266 * X_TEST.hat_matrix(), HAT_TIMES_266, atol=1e-10)


def test_first_iterate_values():
    assert X_TEST.iterates(3).ravel() == pytest.approx([1.609023, 2.570807, 3.145708], abs=5e-7)
    assert Y_TEST.iterates(4).ravel() == pytest.approx([0.541353, 0.708237, 0.759682, 0.775541], abs=5e-7)


def test_filled_values():
    assert X_TEST.filled.to_list() == pytest.approx([1, 2, 3, 4, 5], abs=1e-12)
    assert Y_TEST.filled.to_list() == pytest.approx([1, 1, 18 / 23, 1, 1], abs=1e-12)


@pytest.mark.parametrize(("test", "limit", "iteration_count"), [(X_TEST, "4", 27), (Y_TEST, "0.782609", 13)])
def test_iteration_count_for_six_digits(test, limit, iteration_count):
    assert [f"{value:.6g}" for value in test.iterates(iteration_count).ravel()].index(limit) == iteration_count - 1


@pytest.mark.parametrize(("test", "limit", "ratio"), [(X_TEST, 4, 159 / 266), (Y_TEST, 18 / 23, 82 / 266)])
def test_convergence_rate_equals_leverage(test, limit, ratio):
    errors = test.iterates(6).ravel() - limit
    assert errors[1:] / errors[:-1] == pytest.approx([ratio] * 5)


def test_coordinates_and_residuals():
    assert np.abs(X_TEST.coordinates) == pytest.approx([6.47289, 3.61962], abs=5e-6)
    assert np.abs(Y_TEST.coordinates) == pytest.approx([1.68858, 0.944249], abs=5e-6)
    assert (X_TEST.residual, Y_TEST.residual) == pytest.approx((0, 0.932505), abs=5e-7)


def test_noiseless_data_has_verdicts():
    assert (X_TEST.statistics["RE"], X_TEST.verdict, Y_TEST.verdict) == (
        pytest.approx(0, abs=1e-12),
        "accept",
        "reject",
    )
    assert not np.isnan([X_TEST.spoil, Y_TEST.spoil]).any()


def test_mean_fill_differs():
    assert WORKED_EXAMPLE.select("x", "y").mean().row(0) == (2.75, 1)


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
def test_default_fill_recovers_value(frame_type):
    filled = frame_type(WORKED_EXAMPLE).subspace.fill(["a", "b", "c", "x"], rank=2).lazy().collect()
    assert filled[3, "x"] == pytest.approx(4, abs=1e-4)
    assert filled[2, "y"] is None


def test_transposed_fills_match():
    filled = BATCH.subspace.fill(model=TRAINING_DATA.subspace.fit(**PROJECTION_OPTIONS))
    np.testing.assert_allclose(filled, [[1, 2, 3, 4, 5], [1, 1, 18 / 23, 1, 1]], atol=1e-7)


def test_transposed_residuals_match():
    model = TRAINING_DATA.subspace.fit(**PROJECTION_OPTIONS)
    assert BATCH.subspace.flag(model=model)["subspace_residual"].to_list() == pytest.approx([0, 0.932505], abs=5e-7)
    assert BATCH.subspace.flag(model=model, max_residual=0.9325)["subspace_flag"].to_list() == [False, True]
    assert BATCH.subspace.flag(model=model, max_residual=0.9326)["subspace_flag"].to_list() == [False, False]
