"""Tables with totals, rare regimes, counters, rating scales, sentinels and partially observed columns."""

import numpy as np
import polars as pl
import pytest
from simulations import (
    compute_coverage,
    compute_scaled_rmse,
    mask_at_random,
    simulate_ar1,
    simulate_curve,
    simulate_low_rank,
    to_frame,
)
from tables import assert_flagged, set_cells

import subspace_fill as sf
from subspace_fill.core.cross_fitting import FoldAssigner
from subspace_fill.core.data import Dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def append_outlier_row(frame):
    """Append a control that must be flagged: the last row, at the next time `t`, with a gross error in `c0`."""
    row = frame.tail(1).with_columns(pl.col("^t$") + 1, c0=frame["c0"].mean() + 20 * frame["c0"].std())
    return pl.concat([frame, row])


def simulate_parts_and_total(row_count, rng):
    parts = rng.lognormal(4, 1, (row_count, 4))
    return np.column_stack([parts, parts.sum(axis=1)])


@pytest.mark.parametrize("seed", range(3))
def test_total_determines_single_missing_cell(seed):
    rng = np.random.default_rng(seed)
    actual = simulate_parts_and_total(2000, rng)
    masked = mask_at_random(actual, 0.1, rng)
    has_one_missing = np.isnan(masked).sum(axis=1) == 1
    assert np.allclose(sf.fill(to_frame(masked)).to_numpy()[has_one_missing], actual[has_one_missing], atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_group_specific_total_is_exact(seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(1200) % 2
    actual = simulate_curve(1200, rng)[:, :4]
    actual[:, 3] = actual[:, 1] + (1 + 2 * groups) * actual[:, 2]
    masked = mask_at_random(actual, 0.1, rng)
    is_determined = np.isnan(masked[:, 1:]).sum(axis=1) == 1
    filled = sf.fill(to_frame(masked).with_columns(group=groups), by="group").drop("group").to_numpy()
    assert np.allclose(filled[is_determined, 1:], actual[is_determined, 1:], atol=1e-3)


def test_exact_relation_ignores_outlier_cell(rng):
    actual = simulate_curve(800, rng)
    actual = np.column_stack([actual, 2 * actual[:, 0]])
    model = sf.fit(to_frame(actual))
    batch = actual[:50].copy()
    batch[:, 0] = np.nan
    assert np.allclose(sf.fill(to_frame(batch), model=model)["c0"], actual[:50, 0], atol=1e-3)
    batch[:, -1] = 500.5
    assert sf.fill(to_frame(batch), model=model)["c0"].abs().max() < 4


def test_unseen_sentinel_in_correlated_columns(rng):
    model = sf.fit(to_frame(20 + 3 * rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 3))))
    assert sf.fill(to_frame(np.array([[-999, -999, np.nan]])), model=model)["c2"][0] == pytest.approx(20, abs=1)


def test_exact_fills_preserve_interval_coverage(rng):
    model = sf.fit(to_frame(simulate_parts_and_total(1500, rng)))
    actual = simulate_parts_and_total(2000, rng)
    masked = np.where([True, True, False, False, False], np.nan, actual)
    filled = sf.fill(to_frame(masked), model=model, interval=0.9)
    assert 0.82 < compute_coverage(filled, actual, np.isnan(masked)) < 0.96


@pytest.mark.parametrize("unit", [1.0, 1e-9])
@pytest.mark.parametrize("stopped_count", [12, 4], ids=["all sensors", "some sensors"])
def test_rare_regime_is_filled_and_flagged(rng, stopped_count, unit):
    actual = unit * (200 + simulate_low_rank(2000, rng))
    is_shutdown = rng.random(2000) < 0.03
    actual[is_shutdown, :stopped_count] = 0.0
    masked = mask_at_random(actual, 0.1, rng)
    model = sf.fit(to_frame(masked))
    abs_errors = np.abs(sf.fill(to_frame(masked), model=model).to_numpy() - actual) / unit
    assert np.quantile(abs_errors[is_shutdown][np.isnan(masked[is_shutdown])], 0.95) < 1.5
    assert abs_errors[~is_shutdown].max() < 3
    assert sf.flag(to_frame(masked[is_shutdown]), model=model)["subspace_flag"].all()


def test_fill_ignores_unseen_regime(rng):
    model = sf.fit(to_frame(200 + simulate_low_rank(1000, rng)))
    filled = sf.fill(to_frame(np.array([[np.nan, *[0.0] * 11]])), model=model)
    assert filled["c0"][0] == pytest.approx(200, abs=1)


def test_sentinel_only_row_gets_means(rng):
    model = sf.fit(to_frame(5 + simulate_low_rank(1000, rng)))
    filled = sf.fill(to_frame(np.array([[-999.0, *[np.nan] * 11]])), model=model)
    assert np.allclose(filled.row(0)[1:], 5, atol=0.3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("options", [{}, {"rank": 7}, {"order_by": "t", "rank": 7}], ids=str)
def test_late_column_fills_from_correlated_columns(seed, options):
    rng = np.random.default_rng(seed)
    curves = np.cumsum(simulate_ar1((3000, 8), 0.998, rng) * 0.5 ** np.arange(8), axis=1)
    actual = np.column_stack([curves, (curves[:, 3] + curves[:, 4]) / 2]) + 0.002 * rng.normal(size=(3000, 9))
    masked = actual.copy()
    masked[:2700, -1] = np.nan
    frame = to_frame(masked).with_row_index("t")
    cols = to_frame(masked).columns
    assert compute_scaled_rmse(sf.fill(frame, cols, **options), masked, actual) < 0.1


def test_evaluate_covers_late_column(rng):
    masked = simulate_low_rank(2000, rng, autocorrelation=0.9)
    masked[:1800, 0] = np.nan
    assert sf.evaluate(to_frame(masked).with_row_index("t"), order_by="t", rank=3)["hidden"][0] >= 20


def test_rating_scale_bounds_are_inferred(rng):
    ratings = np.clip(np.round(3 + simulate_low_rank(1000, rng, noise_std=0.7)), 1, 5)
    masked = to_frame(mask_at_random(ratings, 0.2, rng))
    model = sf.fit(masked)
    for result in (sf.fill(masked, model=model, interval=0.99), sf.draw(masked, 3, model=model).drop("subspace_draw")):
        assert (result.to_numpy().min(), result.to_numpy().max()) == (1, 5)


def test_unobserved_group_column_keeps_coverage(rng):
    groups = np.arange(1800) % 6
    actual = simulate_low_rank(1800, rng) + 3 * rng.normal(size=(6, 12))[groups]
    masked = actual.copy()
    masked[groups[:, None] == np.arange(12) * 2] = np.nan
    filled = sf.fill(to_frame(masked).with_columns(group=groups), by="group", interval=0.9)
    assert compute_coverage(filled, actual, np.isnan(masked)) > 0.8


COUNTERS = {
    "an id that repeats once": lambda rng: np.where(np.arange(1500) == 7, 6, np.arange(1500)),
    "seconds with a fraction": lambda rng: 1.7e9 + 60 * np.arange(1500) + rng.random(1500),
    "an odometer": lambda rng: np.cumsum(rng.random(1500)),
    "the year": lambda rng: 2020 + np.arange(1500) // 250,
}


@pytest.mark.parametrize("counter", COUNTERS)
def test_advancing_counter_is_not_flagged(rng, counter):
    frame = to_frame(simulate_low_rank(1500, rng)).with_columns(counter=COUNTERS[counter](rng))
    result = sf.flag(append_outlier_row(frame[1000:]), model=sf.fit(frame[:1000]))
    assert result["subspace_flag"][:-1].mean() < 0.03
    assert_flagged(result, [-1])


def test_missing_identifier_stays_null(rng):
    frame = to_frame(simulate_low_rank(500, rng)).with_columns(id=pl.Series(range(500)).scatter([40, 90], None))
    assert sf.fill(frame)["id"].equals(frame["id"])


def test_sole_sequence_column_is_evidence():
    x = np.arange(50)
    filled = sf.fill(pl.DataFrame({"x": x, "y": np.where(x % 7 == 3, np.nan, x**2.0)}))
    assert np.corrcoef(filled["y"], x**2)[0, 1] > 0.99


@pytest.mark.parametrize("column", ["rain", "alarm"])
def test_zero_inflated_column_is_not_flatline(rng, column):
    values = (rng.random(2000) < 0.2) * (rng.exponential(3, 2000) if column == "rain" else 1.0)
    values[1500:] = 0.0
    frame = to_frame(simulate_low_rank(2000, rng)).with_columns(sparse=values).with_row_index("t")
    result = sf.flag(append_outlier_row(frame[1500:]), model=sf.fit(frame[:1500], order_by="t"))
    assert result["subspace_flag"][:-1].mean() < 0.03
    assert_flagged(result, [-1])


def test_fill_separates_rare_regimes(rng):
    actual = simulate_low_rank(1000, rng, column_count=6, rank=2)
    actual[100:130] = 30
    actual[400:430] = -7 * np.arange(1, 7)
    actual[700:720, :3] = 50
    masked = mask_at_random(actual, 0.1, rng)
    assert compute_scaled_rmse(sf.fill(to_frame(masked)), masked, actual) < 0.1


@pytest.mark.parametrize("seed", range(2))
def test_ordered_fill_recovers_rare_regime(seed):
    rng = np.random.default_rng(seed)
    actual = 30 + simulate_low_rank(1000, rng, column_count=6, rank=2, autocorrelation=0.97)
    actual[500:550] = np.abs(0.05 * rng.normal(size=(50, 6)))
    masked = mask_at_random(actual, 0.1, rng)
    filled = sf.fill(to_frame(masked).with_row_index("t"), order_by="t").drop("t").to_numpy()
    assert np.isfinite(filled).all()
    assert (np.abs(filled - actual).max(axis=1) > 5).sum() <= 2  # the two transitions between the regimes


def test_cumulative_column_is_interpolated(rng):
    actual = np.column_stack(
        [simulate_low_rank(1500, rng, column_count=4, autocorrelation=0.97), np.cumsum(rng.exponential(size=1500))]
    )
    masked = actual.copy()
    masked[np.arange(1500) % 400 // 30 == 5, 4] = np.nan
    filled = sf.fill(to_frame(masked).with_row_index("t"), order_by="t")
    interpolation_rmse = compute_scaled_rmse(to_frame(masked).interpolate(), masked, actual)
    assert compute_scaled_rmse(filled, masked, actual) < 1.2 * interpolation_rmse


def test_ordered_draws_satisfy_total(rng):
    parts = np.exp(3 + 0.3 * simulate_low_rank(800, rng, column_count=4, rank=2, autocorrelation=0.9))
    masked = mask_at_random(np.column_stack([parts, parts.sum(axis=1)]), 0.15, rng)
    frame = to_frame(masked)
    drawn = sf.draw(frame.with_row_index("t"), 2, order_by="t", rank=4).select(frame.columns).to_numpy()
    assert (np.abs(drawn[:, :4].sum(axis=1) - drawn[:, 4]) < 0.01).mean() > 0.98


def test_sorted_measurement_is_checked(rng):
    frame = to_frame(simulate_low_rank(500, rng)).with_columns(bmi=26 + 4 * rng.normal(size=500)).sort("bmi")
    assert sf.flag(frame[250].with_columns(bmi=260.0), model=sf.fit(frame))["subspace_suspect"][0] == "bmi"


def test_inferred_bounds_ignore_rounded_extremes(rng):
    def simulate_rounded(lower, upper):
        signal = rng.uniform(lower, upper, 1000)
        return np.column_stack([signal[:, None] + rng.normal(size=(1000, 3)), signal.round()])

    model = sf.fit(to_frame(simulate_rounded(10, 20)))
    shifted = simulate_rounded(21, 26)
    assert (sf.fill(to_frame(shifted).with_columns(c3=None), model=model)["c3"] - shifted[:, 3]).abs().mean() < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("outlier", [-200.0, 1e6, 1e30, 1e300])
def test_repeated_outlier_value_is_ignored(rng, outlier):
    model = sf.fit(to_frame(simulate_curve(600, rng)))
    actual = simulate_curve(50, rng)
    masked = np.column_stack([np.full((50, 3), outlier), actual[:, 3:5], np.full(50, np.nan)])
    fills = sf.fill(to_frame(masked), model=model)["c5"]
    assert fills.is_between(-1, 4).all(ignore_nulls=False)
    assert sf.flag(to_frame(masked), model=model)["subspace_flag"].all(ignore_nulls=False)
    assert sf.flag(to_frame(actual), model=model)["subspace_flag"].mean() < 0.5


def test_saturated_column_is_not_flatline(rng):
    valve = np.clip(50 + 25 * simulate_ar1((2000, 1), 0.9, rng)[:, 0], 0, 100)
    valve[1600:1660] = 100
    frame = to_frame(simulate_low_rank(2000, rng)).with_columns(valve=valve).with_row_index("t")
    model = sf.fit(frame[:1500], order_by="t", rank=4)
    explanation = sf.explain(frame[1500:], model=model)
    assert "stuck" not in explanation["reason"]
    assert explanation["row"].n_unique() < 250
    stuck_within_range = set_cells(frame[1500:], range(100, 160), valve=61.5)
    assert "stuck" in sf.explain(stuck_within_range, model=model)["reason"]


def test_advanced_counter_is_interpolated_unflagged(rng):
    actual = np.column_stack(
        [simulate_low_rank(6000, rng, column_count=4, autocorrelation=0.5), np.cumsum(rng.exponential(size=6000))]
    )
    masked = mask_at_random(actual, 0.1, rng)
    masked[[5500, -1]] = actual[[5500, -1]]
    frame = to_frame(masked).with_row_index("t")
    model = sf.fit(frame[:500], order_by="t", rank=3)
    assert np.abs(sf.fill(frame[5500:], model=model)["c4"].to_numpy() - actual[5500:, 4]).max() < 10
    result = sf.flag(append_outlier_row(frame[5500:]), model=model)
    assert result["subspace_flag"][:-1].mean() < 0.04
    assert_flagged(result, [-1])


def test_assign_folds_balances_partially_observed_column(rng):
    masked = simulate_low_rank(4000, rng, autocorrelation=0.99)
    masked[:3500, 0] = np.nan
    frame = to_frame(masked).with_row_index("t")
    model = sf.fit(frame, order_by="t", rank=3)
    data = Dataset(masked.T, times=np.arange(4000.0))
    assigner = FoldAssigner.from_data(data, group_count=0, step=model.fitted.time_series.interval.step)
    fold_ids = assigner.assign_folds(data.take_rows(slice(3500, None)), model.fitted.linear_model)
    assert np.bincount(fold_ids).max() < 0.35 * 500


@pytest.mark.parametrize("rank", ["auto", 3])
@pytest.mark.parametrize("kind", ["indicator", "amount"])
def test_rare_values_of_sparse_column_are_kept(rng, kind, rank):
    def simulate_table(row_count):
        amounts = rng.exponential(3, row_count) if kind == "amount" else 1.0
        return np.column_stack([simulate_low_rank(row_count, rng), (rng.random(row_count) < 0.03) * amounts])

    model = sf.fit(to_frame(simulate_table(1000)), rank=rank)
    later = simulate_table(2000)
    is_rare = later[:, 12] > 0
    later[0, 12] = 500.0
    flags = sf.flag(to_frame(later), model=model)["subspace_flag"].to_numpy()
    is_changed = sf.fill(to_frame(later), model=model, repair=True)["c12"].to_numpy() != later[:, 12]
    assert flags[0] and is_changed[0]
    assert flags[is_rare].mean() < 0.15
    assert flags.mean() < 0.03
    assert is_changed[is_rare].mean() < 0.1


def test_predictable_sparse_column_is_checked(rng):
    is_alarm = rng.random(1000) < 0.08
    values = np.column_stack([simulate_low_rank(1000, rng, column_count=4, rank=1) + 2 * is_alarm[:, None], is_alarm])
    row = values[~is_alarm][:1].copy()
    row[0, 4] = 1.0
    assert sf.flag(to_frame(row), model=sf.fit(to_frame(values)))["subspace_suspect"][0] == "c4"


@pytest.mark.parametrize("options", [{"order_by": "t"}, {"by": "site"}], ids=str)
def test_sparse_column_is_kept_with_time_or_groups(rng, options):
    rain = (rng.random(1500) < 0.03) * rng.exponential(3, 1500)
    values = np.column_stack([simulate_low_rank(1500, rng, autocorrelation=0.8), rain])
    frame = to_frame(values).with_columns(t=np.arange(1500), site=np.arange(1500) % 3)
    repaired = sf.fill(frame, to_frame(values).columns, rank=3, repair=True, **options)
    assert (repaired["c12"].to_numpy() != rain)[rain > 0].mean() < 0.1
