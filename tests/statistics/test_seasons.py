"""Seasons, outages, sparse columns and irregular times."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulations import compute_coverage, mask_at_random, simulate_ar1, simulate_low_rank, to_frame

import subspace_fill as sf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_seasonal(times, period, rng):
    """Return three columns with a peaked profile, a wandering level and noise."""
    profile = np.exp(1.5 * np.sin(2 * np.pi * times[:, None] / period + np.arange(3) / 2))
    return profile + 0.4 * simulate_ar1((len(times), 3), 0.98, rng) + 0.1 * rng.normal(size=profile.shape)


def mask_outages(values, length, spacing):
    return np.where(
        (np.arange(len(values)) % spacing >= spacing - length - 5)[:, None]
        & (np.arange(len(values)) % spacing < spacing - 5)[:, None],
        np.nan,
        values,
    )


def to_series(values, times):
    return to_frame(values).with_columns(t=times)


def compute_rmse(filled, masked, actual):
    values = filled[:, : actual.shape[1]].to_numpy() if isinstance(filled, pl.DataFrame) else filled
    return np.sqrt(np.mean(np.square(values - actual)[np.isnan(masked)]))


def interpolate_columns(masked, times):
    return np.column_stack([np.interp(times, times[~np.isnan(c)], c[~np.isnan(c)]) for c in masked.T])


@pytest.mark.parametrize(("period", "is_irregular"), [(24, False), (7, False), (12.42, False), (31.7, True)])
def test_outages_follow_inferred_season(rng, period, is_irregular):
    times = np.cumsum(rng.exponential(size=2000)) if is_irregular else np.arange(2000.0)
    actual = simulate_seasonal(times, period, rng)
    masked = mask_outages(actual, 30, 173)
    model = sf.fit(to_series(masked, times), order_by="t", rank=1)
    assert model.periods == pytest.approx([period], rel=0.002)
    filled = sf.fill(to_series(masked, times), model=model, interval=0.9)
    assert compute_rmse(filled, masked, actual) < 0.3 * compute_rmse(interpolate_columns(masked, times), masked, actual)
    assert 0.83 < compute_coverage(filled, actual, np.isnan(masked)) < 0.97


def test_calendar_seasons_fill_later_batch(rng):
    hours = np.arange(24 * 7 * 14.0)
    actual = simulate_seasonal(hours, 24, rng) - 2 * (hours % 168 >= 120)[:, None]
    masked = actual.copy()
    masked[-80:-10] = np.nan
    frame = to_series(masked, hours).with_columns(t=datetime(2025, 1, 6) + pl.duration(hours=pl.col("t").cast(int)))
    model = sf.fit(frame[:-168], order_by="t", rank=1)
    assert model.periods == ["1d", "1w"]
    assert compute_rmse(sf.fill(frame[-168:], model=model), masked[-168:], actual[-168:]) < 0.55


def test_given_periods_replace_inference(rng):
    times = np.arange(600.0)
    actual = simulate_seasonal(times, 100, rng)
    masked = mask_outages(actual, 60, 270)
    with_season, without = (sf.fit(to_series(masked, times), order_by="t", rank=1, periods=p) for p in ([100], []))
    assert (with_season.periods, without.periods) == ([100], [])
    assert compute_rmse(sf.fill(to_series(masked, times), model=with_season), masked, actual) < 0.6


@pytest.mark.parametrize("autocorrelation", [0.0, 0.9, 0.999])
def test_noise_has_no_season(autocorrelation):
    for seed in range(3):
        values = simulate_ar1((1500, 4), autocorrelation, np.random.default_rng(seed)) + np.arange(1500)[:, None] / 900
        assert sf.fit(to_series(values, np.arange(1500)), order_by="t", rank=1).periods == []


def test_groups_keep_their_own_seasons(rng):
    times = np.arange(1300.0)
    actual = np.vstack([simulate_seasonal(times, period, rng) for period in (24, 60)])
    masked = mask_outages(actual, 30, 260)
    frame = to_series(masked, np.tile(times, 2)).with_columns(site=np.repeat(["a", "b"], 1300))
    assert compute_rmse(sf.fill(frame, by="site", order_by="t", rank=1), masked, actual) < 0.45


@pytest.mark.parametrize("spacing", [3, 20])
@pytest.mark.parametrize(("kind", "max_ratio"), [("wandering", 1.06), ("noisy", 1.0), ("related", 0.3)])
def test_seldom_logged_column_is_filled(rng, spacing, kind, max_ratio):
    times = np.arange(2000.0)
    actual = simulate_ar1((2000, 3), 0.995, rng) + (kind == "noisy") * 0.3 * rng.normal(size=(2000, 3))
    if kind == "related":
        actual = simulate_ar1((2000, 1), 0.9, rng) + 0.03 * rng.normal(size=(2000, 3))
    masked = actual.copy()
    masked[times % spacing > 0, 0] = np.nan
    filled = sf.fill(to_series(masked, times), order_by="t", interval=0.9)
    line_rmse = compute_rmse(interpolate_columns(masked, times), masked, actual)
    assert compute_rmse(filled, masked, actual) < max_ratio * line_rmse
    assert compute_coverage(filled, actual, np.isnan(masked)) > 0.78


def test_irregular_times_beat_interpolation(rng):
    times = np.cumsum(rng.exponential(size=1500))
    kernel_centers = np.arange(0, 1600, 4)
    actual = np.exp(-np.square(times[:, None] - kernel_centers) / 60) @ rng.normal(size=(len(kernel_centers), 3))
    masked = mask_at_random(actual, 0.15, rng)
    filled = sf.fill(to_series(masked, times), order_by="t", rank=1)
    assert compute_rmse(filled, masked, actual) < compute_rmse(interpolate_columns(masked, times), masked, actual)


@pytest.mark.parametrize("shift", [0.3, 3.0, 20.0])
def test_fills_follow_shifted_level(rng, shift):
    history, actual = np.split(simulate_low_rank(1500, rng, 6, 2, noise_std=0.05, autocorrelation=0.95), [1200])
    model = sf.fit(to_series(history, np.arange(1200)), order_by="t")
    actual[:, 0] += shift
    masked = mask_at_random(actual, 0.1, rng)
    errors = np.abs(sf.fill(to_series(masked, np.arange(300)), model=model)[:, :6].to_numpy() - actual)
    assert np.median(errors[np.isnan(masked[:, 0]), 0]) < 0.2
    assert np.median(errors[:, 1:][np.isnan(masked[:, 1:])]) < 0.15


def test_intervals_follow_volatility(rng):
    actual = np.cumsum(rng.normal(size=(3000, 2)) * np.where(np.arange(3000) // 500 % 2, 5, 1)[:, None], axis=0)
    masked = mask_at_random(actual, 0.15, rng)
    filled = sf.fill(to_series(masked, np.arange(3000)), order_by="t", interval=0.9)
    for is_volatile in (0, 1):
        is_selected = np.isnan(masked) & (np.arange(3000) // 500 % 2 == is_volatile)[:, None]
        assert 0.84 < compute_coverage(filled, actual, is_selected) < 0.97


@pytest.mark.parametrize("causal", [False, True])
def test_long_outage_ignores_distant_rows(rng, causal):
    """A stream gives a row only this much context, so the result must not depend on more."""
    actual = np.cumsum(rng.normal(size=(9000, 2)), axis=0)
    masked = mask_at_random(actual, 0.1, rng)
    masked[1500:7500, 0] = np.nan
    masked[1500:7500:700, 0] = actual[1500:7500:700, 0]
    frame = to_series(masked, np.arange(9000))
    model = sf.fit(frame[:1500], order_by="t", rank=1, causal=causal)
    halo = model.fitted.predictor.context_row_count
    expected = sf.fill(frame, model=model, interval=0.9)[3990:5010]
    assert_frame_equal(
        sf.fill(frame[3990 - halo : 5010 + halo], model=model, interval=0.9)[halo:-halo], expected, rel_tol=1e-9
    )
    assert expected["c0"].null_count() == 0


def test_wide_table_uses_blocks_of_columns(rng):
    actual = simulate_low_rank(300, rng, 70, 2, noise_std=0.05, autocorrelation=0.9, drift_std=0.5)
    masked = mask_at_random(actual, 0.05, rng)
    ordered = compute_rmse(sf.fill(to_series(masked, np.arange(300)), order_by="t", rank=2), masked, actual)
    assert ordered < 0.5 * compute_rmse(sf.fill(to_frame(masked), rank=2), masked, actual)


def test_single_run_at_maximum_is_flagged(rng):
    values = simulate_low_rank(1000, rng, 3, 2, autocorrelation=0.9)
    values[600:660, 0] = values[:, 0].max()
    explanation = sf.explain(to_series(values, np.arange(1000)), order_by="t", rank=1)
    assert set(explanation.filter(reason="stuck", column="c0")["row"]) >= set(range(601, 660))


@pytest.mark.parametrize("wrong_values", [[3276.7, 3276.6], [30.0, 32.0], [-999.0] * 8])
def test_wrong_values_beside_gap_are_ignored(rng, wrong_values):
    actual = simulate_low_rank(600, rng, 4, 2, noise_std=0.1, autocorrelation=0.95)
    model = sf.fit(to_series(actual, np.arange(600)), order_by="t", rank=2)
    masked = actual.copy()
    masked[300 - len(wrong_values) : 304, 0] = [*wrong_values, *[np.nan] * 4]
    assert compute_rmse(sf.fill(to_series(masked, np.arange(600)), model=model), masked, actual) < 0.5


def test_long_absence_between_rows_is_interpolated(rng):
    times = np.arange(1400) // 14 * 48 + np.arange(1400) % 14
    actual = np.cumsum(rng.normal(size=(1400, 2)), axis=0)
    masked = np.where((np.arange(1400) // 14 % 10 == 5)[:, None], np.nan, actual)
    filled = sf.fill(to_series(masked, times), order_by="t", rank=1)
    assert compute_rmse(filled, masked, actual) < 1.3 * compute_rmse(interpolate_columns(masked, times), masked, actual)


def test_short_growing_panels_keep_their_level(rng):
    growth = np.cumsum(rng.normal(0.1, 0.02, size=(60, 1, 3)) + 0.01 * rng.normal(size=(60, 12, 3)), axis=1)
    actual = np.exp(0.5 * rng.normal(size=(60, 1, 3)) + growth).reshape(-1, 3)
    masked = np.where((np.arange(720) % 48 >= 46)[:, None], np.nan, actual)
    frame = to_series(masked, np.arange(720) % 12).with_columns(country=np.arange(720) // 12)
    last_values = to_frame(masked).fill_null(strategy="forward")
    assert compute_rmse(sf.fill(frame, by="country", order_by="t"), masked, actual) < compute_rmse(
        last_values, masked, actual
    )


def test_short_trend_is_interpolated(rng):
    actual = np.arange(15.0)[:, None] + 0.1 * rng.normal(size=(15, 1))
    masked = np.where(np.isin(np.arange(15), [2, 12])[:, None], np.nan, actual)
    assert compute_rmse(sf.fill(to_series(masked, np.arange(15)), order_by="t"), masked, actual) < 0.7


def test_period_below_two_steps_raises(rng):
    with pytest.raises(sf.OptionError, match="periods must each span at least two time steps"):
        sf.fit(to_series(rng.normal(size=(50, 2)), 10 * np.arange(50)), order_by="t", periods=[1, 70])


def test_group_with_longer_step_is_interpolated(rng):
    actual = np.cumsum(rng.normal(size=(1000, 2)), axis=0)
    masked = mask_at_random(actual, 0.15, rng)
    frame = to_series(masked, np.append(np.arange(800), 60 * np.arange(200))).with_columns(site=np.arange(1000) // 800)
    line = interpolate_columns(masked[800:], np.arange(200))
    filled = sf.fill(frame, by="site", order_by="t")[800:]
    assert compute_rmse(filled, masked[800:], actual[800:]) < 1.15 * compute_rmse(line, masked[800:], actual[800:])


def test_neighbors_override_inferred_sign(rng):
    history, batch = np.split(simulate_ar1((1300, 2), 0.95, rng), [1000])
    model = sf.fit(to_series(history - history.min() + 0.1, np.arange(1000)), order_by="t")
    masked = mask_at_random(batch, 0.2, rng)
    filled = sf.fill(to_series(masked, np.arange(300)), model=model)
    assert compute_rmse(filled, masked, batch) < 1.2 * compute_rmse(
        interpolate_columns(masked, np.arange(300)), masked, batch
    )


def test_intervals_cover_first_outage(rng):
    actual = np.cumsum(rng.standard_t(3, size=(4000, 3)) * (rng.random((4000, 3)) < 0.15), axis=0)
    model = sf.fit(to_series(actual, np.arange(4000)), order_by="t", rank=1)
    masked = mask_outages(actual, 80, 200)
    filled = sf.fill(to_series(masked, np.arange(4000)), model=model, interval=0.9)
    assert compute_coverage(filled, actual, np.isnan(masked)) > 0.85
