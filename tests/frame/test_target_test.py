import tracemalloc

import numpy as np
import polars as pl
import pytest
from tables import WORKED_EXAMPLE, set_cells

import subspace_fill as sf

MISSING_ROWS = [3, 10, 11, 25]


def make_target_frame(row_count=40, target_noise_std=0.0):
    """Return a frame, its six noisy basis columns of rank 2, and its target, which combines the same factors."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, 2))
    basis = factors @ rng.normal(size=(2, 6)) + 0.01 * rng.normal(size=(row_count, 6))
    target = factors @ [1.0, 2.0] + target_noise_std * rng.normal(size=row_count)
    return set_cells(pl.DataFrame(basis).with_columns(x=target), MISSING_ROWS, x=None), basis, target


def test_fills_solve_fixed_point_equation():
    frame, basis, target = make_target_frame(target_noise_std=0.3)
    left_vectors = np.linalg.svd(basis)[0][:, :2]
    hat_matrix = left_vectors @ left_vectors.T
    observed_rows = np.setdiff1d(np.arange(40), MISSING_ROWS)
    target[MISSING_ROWS] = np.linalg.solve(
        np.eye(4) - hat_matrix[np.ix_(MISSING_ROWS, MISSING_ROWS)],
        hat_matrix[np.ix_(MISSING_ROWS, observed_rows)] @ target[observed_rows],
    )
    test = frame.lazy().subspace.target_test("x", rank=2)
    np.testing.assert_allclose(test.filled, target)
    np.testing.assert_allclose(test.predicted, hat_matrix @ target)
    np.testing.assert_allclose(test.iterates(60, start=100.0)[-1], target[MISSING_ROWS])
    assert test.iterates(1, start=100.0) != pytest.approx(test.iterates(1))


def test_statistics_match_definitions():
    frame, basis, _ = make_target_frame(target_noise_std=0.05)
    test = sf.target_test(frame, "x", rank=2)
    vectors, singular_values, _ = np.linalg.svd(basis)
    x = test.filled.to_numpy()
    real_error = np.sqrt((singular_values[2:] ** 2).sum() / (40 * 4))
    apparent_error = np.sqrt(((x - test.predicted.to_numpy()) ** 2).mean())
    predicted_error = real_error * np.linalg.norm(vectors[:, :2].T @ x / singular_values[:2])
    target_error = np.sqrt(apparent_error**2 - predicted_error**2)
    assert test.statistics == pytest.approx(
        {
            "RE": real_error,
            "IND": real_error / 16,
            "AET": apparent_error,
            "REP": predicted_error,
            "RET": target_error,
            "SPOIL": target_error / predicted_error,
        }
    )


def test_verdict_follows_spoil():
    tests = [
        sf.target_test(make_target_frame(target_noise_std=target_noise_std)[0], "x", rank=2)
        for target_noise_std in np.geomspace(1e-3, 1, 25)
    ]
    assert {test.verdict for test in tests} == {"accept", "doubtful", "reject"}
    for test in tests:
        assert test.verdict == ("accept" if test.spoil < 3 else "reject" if test.spoil > 6 else "doubtful")


def test_default_rank_is_estimated():
    assert sf.target_test(make_target_frame()[0], "x").rank == 2


def test_complete_target_has_empty_iterates():
    test = sf.target_test(WORKED_EXAMPLE, "c", basis=["a", "b"], rank=2)
    assert test.iterates(3).shape == (3, 0)
    assert test.filled.to_list() == WORKED_EXAMPLE["c"].to_list()


def test_exactly_determined_target_is_untestable():
    frame = set_cells(WORKED_EXAMPLE, [0, 4], y=None)
    assert sf.target_test(frame, "y", basis=["a", "b", "c"], rank=2).verdict == "untestable"


def test_memory_is_subquadratic():
    frame = make_target_frame(row_count=5_000)[0]
    tracemalloc.start()
    test = sf.target_test(frame, "x", rank=2)
    test.iterates(5)
    assert test.verdict == "accept"
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 5_000**2 / 20


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (set_cells(WORKED_EXAMPLE, [0, 1, 2], x=None), {}, "no unique solution"),
        (pl.DataFrame({"a": [1, 2, 0], "b": [2, 4, 1], "c": [3, 6, 1], "x": [1, 2, None]}), {}, "no unique solution"),
        (WORKED_EXAMPLE, {"rank": 3}, "rank=3"),
        (WORKED_EXAMPLE, {"basis": ["a", "y"]}, "'y' has no value in row 2"),
        (WORKED_EXAMPLE, {"basis": ["a", "x"]}, "own basis"),
        (WORKED_EXAMPLE.drop("x"), {}, "no column 'x'"),
        (WORKED_EXAMPLE.clear(), {}, "no rows"),
        (set_cells(WORKED_EXAMPLE, [0], x=np.inf), {}, "infinite"),
    ],
)
def test_invalid_input_raises(frame, options, message):
    with pytest.raises(sf.SubspaceError, match=message):
        sf.target_test(frame, "x", **{"basis": ["a", "b", "c"], "rank": 2, **options})
