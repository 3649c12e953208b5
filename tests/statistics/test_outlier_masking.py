"""Fills beside outlier cells: continuous in the values, and independent of a cell that is far beyond its limit."""

import numpy as np
import pytest
from simulations import compute_scaled_rmse, mask_at_random, simulate_curve, simulate_low_rank, to_frame

import subspace_fill as sf
from subspace_fill.core.data import Dataset
from subspace_fill.core.factor_model import FactorConfig
from subspace_fill.core.robust import fit_robust_model


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sweep_cell(model, row, column, cell_values):
    """Return the fill of the last column and its interval, shape (3, len(cell_values))."""
    rows = np.tile(row, (len(cell_values), 1))
    rows[:, column] = cell_values
    rows[:, -1] = np.nan
    name = f"c{len(row) - 1}"
    return (
        sf.fill(to_frame(rows), model=model, interval=0.9).select(name, f"{name}_lower", f"{name}_upper").to_numpy().T
    )


def assert_continuous(model, row, column, start, stop):
    """Subdivide the interval with the largest step twice. Unlike a slope, a jump does not shrink."""
    largest_steps = []
    for _ in range(3):
        cell_values = np.linspace(start, stop, 201)
        steps = np.abs(np.diff(sweep_cell(model, row, column, cell_values))).max(axis=0)
        start, stop = cell_values[steps.argmax() : steps.argmax() + 2]
        largest_steps.append(steps.max())
    assert largest_steps[-1] < 1e-3 * largest_steps[0]


SIMULATIONS = {
    "linear": lambda rng: simulate_low_rank(600, rng, column_count=6, rank=2),
    "curve": lambda rng: simulate_curve(600, rng) - [0, 0, 0, 0, 0, 1],
    "pair": lambda rng: rng.normal(size=(600, 1)) + 0.1 * rng.normal(size=(600, 3)),
}


@pytest.mark.parametrize("kind", SIMULATIONS)
def test_fill_is_continuous_through_outlier_limit(rng, kind):
    values = SIMULATIONS[kind](rng)
    model = sf.fit(to_frame(values))
    for column, std in enumerate(values.std(axis=0)[:-1]):
        assert_continuous(model, values[0], column, -45 * std, 45 * std)
        fills = sweep_cell(model, values[0], column, [np.nan, -45 * std, 45 * std, 1e9, 1e200])[0]
        assert fills[1:] == pytest.approx(fills[0])


def test_fill_is_continuous_between_two_suspects(rng):
    """The first two cells contradict each other, and the one that is further from the mean changes."""
    model = sf.fit(to_frame(SIMULATIONS["pair"](rng)), rank=1)
    row = np.array([0.0, -2.0, np.nan])
    assert sweep_cell(model, row, 0, [1.0, 4.0])[0] == pytest.approx([1, -2], abs=0.2)
    assert_continuous(model, row, 0, 1.0, 4.0)


@pytest.mark.parametrize("outlier_count", [3, 30])
def test_fill_ignores_many_outliers_in_one_row(rng, outlier_count):
    model = sf.fit(to_frame(simulate_low_rank(400, rng, column_count=50)), rank=3)
    actual = simulate_low_rank(20, rng, column_count=50)
    corrupted = actual.copy()
    corrupted[:, :outlier_count] = 300.0
    corrupted[:, -1] = np.nan
    assert compute_scaled_rmse(sf.fill(to_frame(corrupted), model=model), corrupted, actual) < 0.3


def test_large_rows_keep_their_cells(rng):
    """Noise is proportional to a row's size, so the residuals of the largest rows exceed the limits of the others."""
    values = rng.lognormal(0, 1.3, 3000) * rng.lognormal(0, 0.2, (40, 3000))
    _, cleaned = fit_robust_model(Dataset(values), FactorConfig(1), rng)
    assert np.isnan(cleaned.values[:, np.argsort(values.sum(axis=0))[-10:]]).mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_one_sided_errors_beyond_a_quartile_are_masked(seed):
    """A fifth of the rows can be a quarter of a column's observed cells."""
    rng = np.random.default_rng(seed)
    values = mask_at_random(simulate_low_rank(300, rng), 0.1, rng).T.copy()
    wrong_rows = rng.permutation(np.flatnonzero(~np.isnan(values[4])))[:70]
    values[4, wrong_rows] += rng.uniform(4, 8, 70)
    _, cleaned = fit_robust_model(Dataset(values), FactorConfig(3), rng)
    assert np.isnan(cleaned.values[4, wrong_rows]).mean() > 0.97
