import numpy as np
import polars as pl
import pytest
from simulations import (
    compute_scaled_rmse,
    mask_at_random,
    mask_runs,
    simulate_curve,
    simulate_low_rank,
    simulate_skewed,
    to_frame,
)
from tables import assert_filled

import subspace_fill as sf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_auto_selects_single_subspace(rng, rank):
    model = sf.fit(to_frame(mask_at_random(simulate_low_rank(3000, rng, column_count=16, rank=rank), 0.2, rng)))
    assert (model.rank, model.members["subspaces"].to_list(), model.converged) == (rank, [1], True)


def test_curved_data_selects_mixture(rng):
    actual = simulate_curve(1500, rng)
    masked = mask_at_random(actual, 0.15, rng)
    model = sf.fit(to_frame(masked))
    assert model.members["subspaces"].max() >= 8
    linear_rmse = min(compute_scaled_rmse(sf.fill(to_frame(masked), rank=rank), masked, actual) for rank in (2, 4))
    assert compute_scaled_rmse(sf.fill(to_frame(masked), model=model), masked, actual) < 0.4 * linear_rmse


def test_skewed_columns_are_log_transformed(rng):
    members = sf.fit(to_frame(mask_at_random(simulate_skewed(2000, rng), 0.2, rng))).members
    assert members.filter(pl.col("logged").list.len() > 0)["weight"].sum() > 0.5


def test_prefitted_model_gives_same_fills(rng):
    masked = to_frame(mask_at_random(simulate_curve(400, rng), 0.2, rng))
    expected = sf.fill(masked, seed=3)
    assert sf.fill(masked, model=sf.fit(masked, seed=3)).equals(expected)
    assert_filled(expected, masked, masked.columns)


@pytest.mark.parametrize("unrelated_count", [0, 3])
def test_fill_extrapolates_beyond_training_range(rng, unrelated_count):
    x = np.linspace(1, 10, 60)
    training_data = np.column_stack([x, 2 * x + 0.01 * rng.normal(size=60), rng.normal(size=(60, unrelated_count))])
    batch = to_frame(np.array([[50, np.nan, *[0.0] * unrelated_count]]))
    assert sf.fill(batch, model=sf.fit(to_frame(training_data)))["c1"][0] == pytest.approx(100, rel=0.03)


def test_fill_recovers_censored_upper_tail(rng):
    actual = simulate_low_rank(1500, rng, noise_std=0.05)
    actual[:, -1] = actual[:, -1] ** 2  # so that a mixture is selected
    masked = actual.copy()
    masked[actual[:, 0] > np.quantile(actual[:, 0], 0.7), 0] = np.nan
    assert compute_scaled_rmse(sf.fill(to_frame(masked)), masked, actual) < 0.15


@pytest.mark.parametrize("pattern", ["half", "runs", "no complete row"])
def test_fill_handles_structured_missingness(rng, pattern):
    actual = simulate_low_rank(1500, rng)
    if pattern == "runs":
        masked = mask_runs(actual, 0.25, 300, rng)
    else:
        masked = mask_at_random(actual, 0.5 * (pattern == "half"), rng)
    masked[np.arange(1500), rng.integers(12, size=1500)] = np.nan
    assert compute_scaled_rmse(sf.fill(to_frame(masked)), masked, actual) < 0.4


@pytest.mark.parametrize("rank", ["auto", 3])
@pytest.mark.parametrize(
    "corrupt_values", [lambda x: x + 80, lambda x: -999.0, lambda x: x * 1e6 + 1e5, lambda x: x + 9]
)
def test_fill_is_robust_to_outliers(rng, rank, corrupt_values):
    actual = simulate_low_rank(1500, rng)
    masked = mask_at_random(actual, 0.15, rng)
    corrupted = masked.copy()
    cells = (rng.choice(1500, 75, replace=False), rng.integers(12, size=75))
    corrupted[cells] = np.where(np.isnan(masked[cells]), np.nan, corrupt_values(masked[cells]))
    clean_rmse, corrupted_rmse = (
        compute_scaled_rmse(sf.fill(to_frame(values), rank=rank), masked, actual) for values in (masked, corrupted)
    )
    assert corrupted_rmse < 1.1 * clean_rmse


def test_frequent_sentinel_is_ignored(rng):
    actual = 50 + simulate_low_rank(1200, rng)
    masked = mask_at_random(actual, 0.1, rng)
    corrupted = masked.copy()
    corrupted[:400, :2] = np.where(np.isnan(masked[:400, :2]), np.nan, -999)
    assert compute_scaled_rmse(sf.fill(to_frame(corrupted)), masked, actual) < 0.25


def test_skewed_extremes_remain_evidence(rng):
    size = np.exp(1.3 * rng.normal(size=3000))
    actual = size[:, None] * np.arange(1, 6) * np.exp(0.05 * rng.normal(size=(3000, 5)))
    masked = mask_at_random(actual, 0.1, rng)
    largest = np.argsort(size)[-6:]
    masked[largest] = actual[largest]
    masked[largest, 0] = np.nan
    assert np.allclose(sf.fill(to_frame(masked))["c0"].to_numpy()[largest], actual[largest, 0], rtol=0.25)


def test_small_groups_benefit_from_partial_pooling(rng):
    groups = np.repeat(np.arange(60), 10)
    actual = simulate_low_rank(600, rng) + rng.normal(size=(60, 12))[groups]
    masked = mask_at_random(actual, 0.15, rng)
    frame = to_frame(masked).with_columns(group=groups)
    cols = to_frame(masked).columns
    partial_pooling_rmse = compute_scaled_rmse(sf.fill(frame, cols, rank=3, by="group"), masked, actual)
    filled_separately = frame.select(pl.struct(cols).subspace.fill(rank=3).over("group").struct.unnest())
    no_pooling_rmse = compute_scaled_rmse(filled_separately, masked, actual)
    full_pooling_rmse = compute_scaled_rmse(sf.fill(frame, cols, rank=3), masked, actual)
    assert partial_pooling_rmse < 0.7 * min(no_pooling_rmse, full_pooling_rmse)


@pytest.mark.parametrize("rank", ["auto", 2])
def test_heterogeneous_groups_get_separate_subspaces(rng, rank):
    groups = np.repeat(np.arange(80), 50)
    actual = np.einsum("ir,irc->ic", rng.normal(size=(4000, 2)), rng.normal(size=(80, 2, 8))[groups])
    actual += 0.1 * rng.normal(size=actual.shape)
    masked = mask_at_random(actual, 0.15, rng)
    frame = to_frame(masked).with_columns(group=groups)
    model = sf.fit(frame, rank=rank, by="group")
    assert compute_scaled_rmse(sf.fill(frame, model=model), masked, actual) < 0.15
    assert 0.004 < sf.flag(frame, model=model)["subspace_flag"].mean() < 0.02
