import numpy as np
import polars as pl
import pytest
from simulations import (
    compute_coverage,
    compute_scaled_rmse,
    mask_at_random,
    mask_runs,
    simulate_curve,
    simulate_low_rank,
    to_frame,
)
from tables import assert_flagged

import subspace_fill as sf


def to_ordered_frame(values):
    return to_frame(values).with_row_index("t")


def simulate_sensors(row_count, rng):
    """Return autocorrelated factors, plus an independent drift in each column."""
    return simulate_low_rank(row_count, rng, noise_std=0.05, autocorrelation=0.97, drift_std=0.4)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("rank", "max_rmse_ratio"), [("auto", 0.7), (3, 0.8)])
def test_ordered_fill_beats_unordered_and_interpolation(rng, rank, max_rmse_ratio):
    actual = simulate_sensors(2000, rng)
    masked = mask_runs(mask_at_random(actual, 0.15, rng), 0.05, 24, rng)
    interpolated = to_frame(masked).interpolate().fill_null(strategy="forward").fill_null(strategy="backward")
    unordered_rmse = compute_scaled_rmse(sf.fill(to_frame(masked), rank=rank), masked, actual)
    baseline_rmse = min(unordered_rmse, compute_scaled_rmse(interpolated, masked, actual))
    filled = sf.fill(to_ordered_frame(masked), rank=rank, order_by="t")
    assert compute_scaled_rmse(filled, masked, actual) < max_rmse_ratio * baseline_rmse


@pytest.mark.parametrize("simulate_process", [simulate_low_rank, simulate_curve])
def test_independent_rows_select_no_context(rng, simulate_process):
    actual = simulate_process(1000, rng)
    masked = mask_at_random(actual, 0.15, rng)
    model = sf.fit(to_ordered_frame(masked), order_by="t")
    assert model.context == 0
    ordered_rmse = compute_scaled_rmse(sf.fill(to_ordered_frame(masked), model=model), masked, actual)
    assert ordered_rmse < 1.02 * compute_scaled_rmse(sf.fill(to_frame(masked)), masked, actual)


def test_missing_run_uses_boundary_residuals(rng):
    training_data = simulate_sensors(3000, rng)
    actual = simulate_sensors(400, rng)
    actual[:, 0] += 1.0  # An offset over the whole batch, which only this column's observed cells reveal.
    masked = actual.copy()
    masked[180:220, 0] = np.nan
    ordered = sf.fill(to_ordered_frame(masked), model=sf.fit(to_ordered_frame(training_data), order_by="t"))
    unordered = sf.fill(to_frame(masked), model=sf.fit(to_frame(training_data)))
    assert compute_scaled_rmse(ordered, masked, actual) < 0.5 * compute_scaled_rmse(unordered, masked, actual)


@pytest.mark.parametrize("causal", [False, True])
def test_intervals_cover_scattered_cells_and_runs(rng, causal):
    actual = simulate_sensors(4000, rng)
    in_missing_run = np.isnan(mask_runs(actual, 0.08, 24, rng))
    masked = np.where(in_missing_run, np.nan, mask_at_random(actual, 0.1, rng))
    filled = sf.fill(to_ordered_frame(masked), order_by="t", causal=causal, interval=0.9)
    assert 0.85 <= compute_coverage(filled, actual, in_missing_run) <= 0.95
    assert 0.85 <= compute_coverage(filled, actual, np.isnan(masked) & ~in_missing_run) <= 0.95


@pytest.fixture(scope="module", params=[False, True], ids=["noncausal", "causal"])
def model(request):
    training_data = simulate_low_rank(6000, np.random.default_rng(1), noise_std=0.1, autocorrelation=0.98)
    return sf.fit(to_ordered_frame(training_data), order_by="t", causal=request.param)


def flag_values(values, model):
    return sf.flag(to_ordered_frame(values), model=model)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.2])
def test_false_positive_rate_holds_under_autocorrelation(rng, model, missing_fraction):
    batch = mask_at_random(simulate_low_rank(20_000, rng, noise_std=0.1, autocorrelation=0.98), missing_fraction, rng)
    assert 0.005 <= flag_values(batch, model)["subspace_flag"].mean() <= 0.018


@pytest.mark.parametrize("anomaly", ["jump within subspace", "outlier cell"])
def test_spike_is_flagged_without_neighbors(rng, model, anomaly):
    values = simulate_low_rank(4000, rng, noise_std=0.1, autocorrelation=0.98)
    spikes = np.arange(20, 3980, 20)
    if anomaly == "outlier cell":
        values[spikes, 3] += 2.5
    else:  # Each such row is an inlier without its neighbours.
        values[spikes] = -values[spikes] + simulate_low_rank(len(spikes), rng, noise_std=0)
    flags = flag_values(values, model)["subspace_flag"].to_numpy()
    assert flags[spikes].mean() > 0.85
    assert flags[np.add.outer(spikes, [-2, -1, 1, 2])].mean() < 0.04


def test_in_range_flatline_is_flagged(rng, model):
    values = simulate_low_rank(300, rng, noise_std=0.1, autocorrelation=0.9999)
    values[100:130, 5] = values[100, 5]
    result = flag_values(values, model)
    assert_flagged(result, range(104, 130))
    flatline = result.filter(pl.col("t").is_between(104, 129))
    assert (flatline["subspace_suspect"] == "c5").all()
    explanation = sf.explain(to_ordered_frame(values), model=model)
    assert explanation.filter(row=115, column="c5")["reason"].to_list() == ["stuck"]
    assert "c5 seems stuck at" in sf.report(to_ordered_frame(values), model=model).html


def test_drawn_run_is_autocorrelated(rng):
    actual = simulate_sensors(1500, rng)
    masked = mask_runs(actual, 0.1, 40, rng)
    drawn = sf.draw(to_ordered_frame(masked), 1, order_by="t").select(to_frame(actual).columns).to_numpy()
    in_missing_run = np.isnan(masked[1:]) & np.isnan(masked[:-1])
    assert np.diff(drawn - actual, axis=0)[in_missing_run].std() < 0.7 * (drawn - actual)[np.isnan(masked)].std()


@pytest.mark.parametrize("causal", [False, True])
def test_draws_match_intervals_in_runs(rng, causal):
    actual = simulate_sensors(3000, rng)
    masked = actual.copy()
    masked[np.arange(3000) // 50 % 5 == 2, 2:] = np.nan
    model = sf.fit(to_ordered_frame(masked), order_by="t", causal=causal, rank=3)
    filled = sf.fill(to_ordered_frame(masked), model=model, interval=0.9)
    draws = sf.draw(to_ordered_frame(masked), 3, model=model)
    drawn = draws.drop("t", "subspace_draw").to_numpy().reshape(3, *actual.shape)
    coverages = [compute_coverage(filled, values, np.isnan(masked)) for values in drawn]
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.04)
    assert np.abs(drawn).max() < 1.6 * np.abs(actual).max()
    assert np.corrcoef(drawn[0].T) == pytest.approx(np.corrcoef(actual.T), abs=0.12)
