"""A fill is plausible or absent: signs, inequalities, rows of very different sizes, and columns that a group lacks."""

import numpy as np
import polars as pl
import pytest
from simulations import mask_at_random, simulate_low_rank, to_frame

import subspace_fill as sf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_late_column(rng):
    """The last column exists only late, and a straight line back from there crosses zero."""
    trend = np.linspace(1, 10, 400)[:, None]
    values = trend * [1, 3, 0.5, 8] + [2, 10, 1, -45] + 0.1 * rng.normal(size=(400, 4))
    values[:260, 3] = np.nan
    return values


@pytest.mark.parametrize("rank", ["auto", 1])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int32])
def test_column_keeps_its_sign(rng, dtype, sign, rank):
    frame = to_frame(simulate_late_column(rng)).with_columns(pl.col("c3").cast(dtype) * sign)
    model = sf.fit(frame, rank=rank)
    filled = sf.fill(frame, model=model, interval=0.99).select("c3", "c3_lower", "c3_upper")
    assert (sign * filled.to_numpy() > 0).all()
    assert (filled["c3_upper"] - filled["c3_lower"])[:100].min() > 1
    assert (sign * sf.draw(frame, 2, model=model)["c3"].to_numpy() > 0).all()


def test_declared_bound_overrides_inferred_sign(rng):
    filled = sf.fill(to_frame(simulate_late_column(rng)), rank=1, bounds={"c3": (-100, None)})
    assert filled["c3"][0] == pytest.approx(-37, abs=3)


def test_fill_beyond_unproven_bound_is_null(rng):
    def simulate_weather(lower, upper):
        return rng.uniform(lower, upper, (400, 1)) * [1, -4, -2] + [0, 300, 100] + rng.normal(size=(400, 3))

    model = sf.fit(to_frame(simulate_weather(6, 30)), rank=1)
    cold = simulate_weather(-15, -10)
    assert sf.fill(to_frame(cold).with_columns(c0=None), model=model)["c0"].null_count() == 400
    assert sf.fill(to_frame(cold).with_columns(c1=None), model=model)["c1"].null_count() == 0


def test_exact_difference_may_be_negative(rng):
    income, cost = rng.uniform(60, 100, 500), rng.uniform(10, 55, 500)
    model = sf.fit(to_frame(np.column_stack([income, cost, income - cost])))
    assert sf.fill(to_frame(np.array([[55, 58, np.nan]])), model=model)["c2"][0] == pytest.approx(-3, abs=0.01)


def test_rows_of_any_size_have_small_relative_errors(rng):
    actual = 10 ** rng.uniform(0, 5, (1500, 1)) * rng.lognormal([0, 1, 0.5, 2, 1], 0.1, (1500, 5))
    masked = mask_at_random(actual, 0.1, rng)
    ratios = (sf.fill(to_frame(masked)).to_numpy() / actual)[np.isnan(masked)]
    assert np.quantile(np.abs(np.log(ratios)), 0.95) < 0.35


def test_product_is_filled_accurately(rng):
    factors = rng.lognormal(1, 0.7, (300, 3))
    actual = np.column_stack([factors, factors[:, 0] * factors[:, 1] / factors[:, 2]])
    model = sf.fit(to_frame(actual * rng.normal(1, 0.002, actual.shape)))
    filled = sf.fill(to_frame(actual).with_columns(c3=None), model=model)["c3"].to_numpy()
    assert np.quantile(np.abs(filled / actual[:, 3] - 1), 0.9) < 0.02


def simulate_daily_range(rng):
    """Minimum, two readings and maximum, where a reading is often one of the ends."""
    samples = 15 + np.cumsum(rng.normal(size=(600, 1)), axis=0) + rng.normal(size=(600, 3))
    return np.column_stack([samples.min(axis=1), samples[:, 0], samples[:, 1], samples.max(axis=1)])


@pytest.mark.parametrize("options", [{}, {"rank": 1}, {"order_by": "t"}], ids=str)
def test_inequalities_hold_in_filled_rows(rng, options):
    masked = mask_at_random(simulate_daily_range(rng), 0.2, rng)
    frame = to_frame(masked[~np.isnan(masked).all(axis=1)]).with_row_index("t")
    model = sf.fit(frame, ["c0", "c1", "c2", "c3"], **options)
    filled = sf.fill(frame, model=model, interval=0.9)
    for result in (filled, sf.draw(frame, 2, model=model)):
        for name in ("c1", "c2"):
            assert result.select(pl.col(name).is_between("c0", "c3").all(ignore_nulls=False)).item()
    assert filled.select(pl.col("c1").is_between("c1_lower", "c1_upper").all(ignore_nulls=False)).item()


def test_outlier_cell_imposes_no_inequality(rng):
    values = simulate_daily_range(rng)
    row = np.array([[values[9, 0], np.nan, values[9, 2], -5000.0]])
    assert sf.fill(to_frame(row), model=sf.fit(to_frame(values)))["c1"][0] == pytest.approx(values[9, 1], abs=4)


def test_absent_group_column_needs_row_support(rng):
    groups = np.arange(900) % 3
    actual = np.column_stack([simulate_low_rank(900, rng, column_count=6, rank=2), rng.normal(size=900)])
    masked = actual.copy()
    masked[groups == 2, 5:] = np.nan
    masked[0, 6] = np.nan
    frame = to_frame(masked).with_columns(group=groups)
    model = sf.fit(frame, by="group")
    for result in (sf.fill(frame, model=model), sf.draw(frame, 1, model=model)):
        assert result["c6"].is_null().to_list() == (groups == 2).tolist()
        assert np.corrcoef(result["c5"].to_numpy()[groups == 2], actual[groups == 2, 5])[0, 1] > 0.8


@pytest.mark.parametrize("seed", range(2))
def test_group_constant_column_beside_absent_columns(seed):
    """Daily statistics of three quantities. The count is constant within each, and one has no quartiles."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(3), 120)
    season = 1 + 0.5 * np.sin(np.arange(360) / 19)
    samples = (np.array([200.0, 30.0, 10.0])[groups] * season)[:, None] * rng.lognormal(0, 0.4, (360, 40))
    quantiles = np.quantile(samples, [0, 1, 0.05, 0.25, 0.75, 0.95], axis=1).T
    actual = np.column_stack([np.array([60.0, 25.0, 4.0])[groups], samples.mean(axis=1), quantiles])
    masked = actual.copy()
    masked[groups == 2, 4:] = np.nan
    masked[[5, 130, 250], 0] = np.nan
    frame = to_frame(masked).with_columns(group=groups)
    model = sf.fit(frame, by="group")
    filled = sf.fill(frame, model=model).drop("group").to_numpy()
    assert filled[:, 0] == pytest.approx(actual[:, 0], abs=0.01)
    absent = filled[groups == 2, 4:]
    assert (np.isnan(absent) | ((absent >= actual[groups == 2, 2:3]) & (absent <= actual[groups == 2, 3:4]))).all()
    assert sf.flag(frame, model=model)["subspace_flag"].mean() < 0.05


def test_fill_interpolates_between_dose_levels(rng):
    def simulate_responses(doses):
        responses = np.outer(doses, [2.0, -1.0]) + np.outer(doses**2, [0.03, 0.02]) + [10, 60]
        return np.column_stack([doses, responses + 0.1 * rng.normal(size=responses.shape)])

    model = sf.fit(to_frame(simulate_responses(rng.choice([0.0, 10.0, 20.0], 600))))
    assert model.fitted.is_nonlinear
    actual = simulate_responses(np.linspace(2, 18, 17))
    filled = sf.fill(to_frame(actual).with_columns(c1=None, c2=None), model=model).to_numpy()
    assert np.abs(filled - actual).max() < 3  # The nearest level's response is off by up to 15.


def test_inequality_is_ignored_beyond_column_range(rng):
    """The narrow first column lies below the wide second one by accident."""
    narrow = rng.uniform(0, 1, 400)
    wide = narrow + 0.01 + rng.exponential(30, 400)
    values = np.column_stack([narrow, wide, 50 + simulate_low_rank(400, rng, column_count=3, rank=1)])
    bounds = sf.fit(to_frame(values), rank=1).fitted.bounds
    assert (0, 1) in bounds.inequalities
    observed = np.array([[np.nan, np.nan], [0.2, -20.0], *np.full((3, 2), 50.0)])
    completed = np.nan_to_num(observed, nan=0.5)
    assert bounds.enforce_inequalities(completed, observed, np.isnan(observed))[0].tolist() == [0.2, 0.5]
