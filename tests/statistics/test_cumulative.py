"""Cumulative columns: inference, fills, intervals, draws and flags."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulations import simulate_ar1

import subspace_fill as sf
from subspace_fill.frame import execution

ROW_COUNT = 2000
HISTORY_COUNT = 1200
ROWS = np.arange(ROW_COUNT)
STEP_SECONDS = 900


def simulate_table(kind="meter", seed=0):
    """Return a load's power and current every 15 minutes, and the column `total`, which depends on `kind`."""
    rng = np.random.default_rng(seed)
    steps = rng.exponential(size=ROW_COUNT) + 0.05 if kind == "irregular" else np.ones(ROW_COUNT)
    seconds = np.rint(STEP_SECONDS * steps.cumsum() * (24 if kind == "monthly" else 1))
    times = (1e6 * seconds).astype("datetime64[us]")
    load, weather = simulate_ar1((ROW_COUNT, 2), 0.9, rng).T
    power = np.exp(0.4 * load)
    noise = rng.normal(size=ROW_COUNT)
    increments = power * steps * np.exp(0.03 * noise)
    if kind == "rain":
        increments = 0.2 * np.rint(np.maximum(weather - 0.8, 0) * rng.exponential(10, ROW_COUNT))
    total = increments.cumsum()

    def reset_total(periods):
        return pl.DataFrame({"x": increments, "period": periods}).select(pl.col("x").cum_sum().over("period"))["x"]

    totals = {
        "rollover": lambda: total % 100,
        "first rollover": lambda: (total - total[1505] + 9999.9) % 10_000,
        "16 bits": lambda: (200 * total).astype(np.int64) % 2**16,
        "pulses": lambda: rng.poisson(power / 2).cumsum(),
        "daily": lambda: reset_total((seconds + 7 * 3600) // 86_400),
        "rain": lambda: reset_total(seconds // 86_400),
        "monthly": lambda: reset_total(times.astype("datetime64[M]").astype(np.int64)),
        "restarts": lambda: reset_total((rng.random(ROW_COUNT) < 0.008).cumsum()),
        "time": lambda: seconds + 0.5,
        "trend": lambda: 0.05 * ROWS + noise,
        "steep trend": lambda: ROWS + 0.3 * noise,
        "price": lambda: 100 * np.exp((0.001 + 0.001 * weather).cumsum()),
        "tank": lambda: 20 + total % 60 + 0.5 * noise,
        "hour": lambda: seconds % 86_400 // 3600,
        "rainfall": lambda: np.maximum(weather - 1, 0),
    }
    columns = {"time": times, "power": power + 0.01 * rng.normal(size=ROW_COUNT)}
    columns["current"] = 4 * power + 0.1 * rng.normal(size=ROW_COUNT)
    return pl.DataFrame(columns | {"weather": weather, "total": totals.get(kind, lambda: 5000 + total)()})


@cache
def fit_history(kind="meter", causal=False):
    """Return the rows after the history, and the history's model."""
    frame = simulate_table(kind)
    return frame[HISTORY_COUNT:], sf.fit(frame[:HISTORY_COUNT], order_by="time", rank=2, causal=causal)


def set_cells(frame, rows, values, name="total"):
    return frame.with_columns(frame[name].clone().scatter(rows, values))


def sample_missing_rows(row_count):
    """Return scattered rows, runs, and both ends."""
    rng = np.random.default_rng(1)
    rows = np.arange(row_count)
    is_missing = (rng.random(row_count) < 0.1) | (rows % 50 < rng.integers(0, 20, row_count // 50 + 1)[rows // 50])
    return np.flatnonzero(is_missing | (rows < 5) | (rows >= row_count - 8))


def get_type(model):
    return model.column_types.filter(column="total")["type"].item()


def count_falls(series):
    return (series.drop_nulls().diff() < 0).sum()


def compute_coverage(filled, actual, rows):
    return actual["total"].is_between(filled["total_lower"] - 1e-9, filled["total_upper"] + 1e-9)[rows].mean()


MAX_ERRORS = {
    "meter": 0.1,
    "irregular": 0.15,
    "rollover": 0.1,
    "first rollover": 0.1,
    "16 bits": 20,
    "pulses": 2.5,
    "daily": 0.1,
    "monthly": 0.1,
    "rain": 0.8,
    "time": 1e-6,
}


@pytest.mark.parametrize("kind", MAX_ERRORS)
def test_later_batch_is_filled_monotonically(kind):
    batch, model = fit_history(kind)
    assert model.column_types.row(-1)[:3] == ("total", "cumulative", "inferred")
    rows = sample_missing_rows(len(batch))
    masked = set_cells(batch, rows, None)
    filled = sf.fill(masked, model=model, interval=0.9, repair=True)
    assert filled["total"].dtype == batch["total"].dtype
    assert filled["total"].null_count() == 0
    assert (filled["total"] == masked["total"]).all()
    assert (filled["total"] - batch["total"])[rows].abs().median() < MAX_ERRORS[kind] / 2
    assert (filled["total"] - batch["total"])[rows].abs().quantile(0.8) < MAX_ERRORS[kind] * 2
    assert compute_coverage(filled, batch, rows) > 0.82
    max_fall_count = 9 if kind == "rain" else count_falls(batch["total"])  # A dry day may be filled with some rain.
    assert count_falls(filled["total"]) <= max_fall_count
    assert count_falls(sf.draw(masked, 1, model=model)["total"]) <= max_fall_count
    assert (sf.flag(masked, model=model)["subspace_suspect"] == "total").sum() < 0.01 * len(batch)


@pytest.mark.parametrize("kind", ["trend", "steep trend", "price", "tank", "hour", "rainfall"])
def test_other_columns_are_not_inferred_cumulative(kind):
    assert get_type(sf.fit(simulate_table(kind)[:800], order_by="time", rank=2)) != "cumulative"


def test_measured_level_is_not_inferred_cumulative():
    frame = simulate_table()[:500].with_columns(gauge=pl.col("total") + 8 * pl.col("weather").shuffle(0) / 5)
    assert get_type(sf.fit(frame, order_by="time", rank=2)) != "cumulative"


def test_copy_of_time_is_evidence_for_trend():
    frame = simulate_table("time").with_columns(trend=ROWS / 100 + np.random.default_rng(2).normal(size=ROW_COUNT))
    masked = set_cells(frame, range(1800, 2000), None, "trend")
    assert (sf.fill(masked, order_by="time", rank=2)["trend"] - ROWS / 100)[1800:].abs().mean() < 0.5


def test_reset_is_found_between_working_hours():
    frame = simulate_table().filter(pl.col("time").dt.hour().is_between(8, 16))
    frame = frame.with_columns(pl.col("total") - pl.col("total").first().over(pl.col("time").dt.date()))
    filled = sf.fill(set_cells(frame, sample_missing_rows(len(frame)), None), order_by="time", rank=2)
    assert (filled["total"] - frame["total"]).abs().max() < 1


def test_interval_widens_away_from_readings():
    batch, model = fit_history()
    filled = sf.fill(set_cells(batch[:200], [*range(50, 81), *range(150, 200)], None), model=model, interval=0.9)
    widths = filled["total_upper"] - filled["total_lower"]
    assert widths[65] > 2 * max(widths[50], widths[80])
    assert widths[199] > 3 * widths[150]


def test_draws_vary_as_much_as_fills_err():
    batch, model = fit_history()
    rows = sample_missing_rows(len(batch))
    masked = set_cells(batch, rows, None)
    fills = sf.fill(masked, model=model)["total"]
    errors = [
        (values - fills)[rows].abs().mean() for values in (sf.draw(masked, 1, model=model)["total"], batch["total"])
    ]
    assert 0.6 < errors[0] / errors[1] < 1.7


def test_increments_are_evidence_for_other_columns():
    batch, model = fit_history()
    rows = np.arange(10, 700, 10)
    masked = set_cells(set_cells(batch, rows, None, "power"), rows, None, "current")
    for frame in (masked, set_cells(masked, rows, None)):  # Without its reading, the increment across the gap remains.
        assert (sf.fill(frame, model=model)["power"] - batch["power"])[rows].abs().mean() < 0.05
    assert (sf.fill(masked.with_columns(total=None), model=model)["power"] - batch["power"])[rows].abs().mean() > 0.07


def test_restart_is_located_by_next_reading():
    batch, model = fit_history("restarts")
    restarts = (batch["total"].diff() < 0).arg_true().to_numpy()
    restarts = restarts[np.diff(restarts, append=len(batch)) > 6]  # The next reading shows only a gap's last restart.
    rows = np.unique(restarts[:, None] + np.arange(-2, 3))
    filled = sf.fill(set_cells(batch, rows, None), model=model, interval=0.9)
    assert (filled["total"] - batch["total"])[rows].abs().max() < 1
    assert filled["total"].null_count() <= 2
    assert "total" not in sf.explain(batch, model=model).filter(pl.col("row").is_in(restarts))["column"]


def test_replacement_at_unknown_time_stays_null():
    batch, model = fit_history()
    replaced = batch.with_columns(pl.col("total") - 4000 * (pl.int_range(pl.len()) >= 105))
    assert sf.fill(replaced, model=model, repair=True)["total"].equals(replaced["total"])
    filled = sf.fill(set_cells(replaced, range(100, 110), None), model=model, interval=0.9)
    assert filled["total"][103:107].is_null().all()
    assert compute_coverage(filled, replaced, [100, 101, 108, 109]) == 1


@pytest.mark.parametrize("kind", ["meter", "daily"])
@pytest.mark.parametrize("offset", [-1e4, -20, -3, 3, 20, 1e4])
def test_wrong_reading_is_repaired_and_ignored(kind, offset):
    batch, model = fit_history(kind)
    batch = batch[:200]
    value = max(batch["total"][70] + offset, 0)
    corrupted = set_cells(set_cells(batch, [70], value), range(71, 78), None)
    explanation = sf.explain(corrupted, model=model, alpha=1e-4)
    assert explanation.select("row", "column", "reason").rows() == [(70, "total", "contradicted")]
    assert explanation["expected"].item() == pytest.approx(batch["total"][70], abs=0.3)
    filled = sf.fill(corrupted, model=model)["total"]
    assert filled[70] == value
    assert (filled - batch["total"])[71:78].abs().max() < 0.3
    assert (sf.fill(corrupted, model=model, repair=True)["total"] - batch["total"]).abs().max() < 0.3


def test_run_of_zeros_is_repaired():
    batch, model = fit_history()
    repaired = sf.fill(set_cells(batch, range(70, 75), 0.0), model=model, repair=True)
    assert (repaired["total"] - batch["total"]).abs().max() < 0.3


@pytest.mark.parametrize("row", [0, 199])
def test_unconfirmed_end_is_flagged_and_kept(row):
    batch, model = fit_history()
    corrupted = set_cells(batch[:200], [row], 9000.0)
    explanation = sf.explain(corrupted, model=model, alpha=1e-4)
    assert explanation.select("row", "column", "reason").rows() == [(row, "total", "unlike history")]
    assert sf.fill(corrupted, model=model, repair=True)["total"][row] == 9000


@pytest.mark.parametrize("increment", [2, 500])
def test_confirmed_increment_is_not_flagged(increment):
    batch, model = fit_history()
    raised = batch.with_columns(pl.col("total") + increment * (pl.int_range(pl.len()) >= 70))
    assert not sf.flag(raised, model=model)["subspace_flag"][69:72].any()
    assert sf.fill(raised, model=model, repair=True)["total"].equals(raised["total"])


def test_stuck_meter_is_flagged():
    batch, model = fit_history()
    flagged = sf.flag(set_cells(batch, range(70, 100), batch["total"][69]), model=model)
    assert (flagged["subspace_suspect"][70:100] == "total").sum() >= 28


def test_fit_ignores_wrong_readings():
    frame = simulate_table()[:800]
    rows = np.arange(20, 800, 40)
    corrupted = set_cells(frame, rows, frame["total"][rows] * np.resize([0, 10, 0.99], len(rows)))
    repaired = sf.fill(corrupted, order_by="time", rank=2, repair=True)
    assert (repaired["total"] - frame["total"]).abs().max() < 0.3


def test_causal_results_ignore_later_rows():
    batch, model = fit_history("daily", causal=True)
    rows = sample_missing_rows(len(batch))[5:]
    corrupted = set_cells(set_cells(batch, rows, None), [60, 61, 62], [1e4, None, None])
    filled = sf.fill(corrupted, model=model, interval=0.9)
    flagged = sf.flag(corrupted, model=model)
    assert flagged["subspace_suspect"][60] == "total"
    assert (filled["total"] - batch["total"])[61:63].abs().max() < 0.5
    assert compute_coverage(filled, batch, rows) > 0.8
    for count in (61, 63, 205, 410):
        assert_frame_equal(sf.fill(corrupted[:count], model=model, interval=0.9), filled[:count])
        assert_frame_equal(sf.flag(corrupted[:count], model=model), flagged[:count])


def test_groups_have_separate_meters():
    parts = [simulate_table(seed=k)[:300].with_columns(pl.col("total") * 3**k, site=k) for k in range(3)]
    frame = pl.concat(parts).sort("time", "site")
    rows = sample_missing_rows(len(frame))
    filled = sf.fill(set_cells(frame, rows, None), order_by="time", by="site", rank=2)
    assert ((filled["total"] - frame["total"]) / 3 ** frame["site"]).abs().max() < 0.6
    assert [count_falls(part["total"]) for part in filled.partition_by("site")] == [0, 0, 0]


def test_results_ignore_chunk_boundaries(monkeypatch, tmp_path):
    _, model = fit_history("daily")
    frame = pl.concat([simulate_table("daily", seed) for seed in range(3)])
    frame = frame.with_columns(time=(1e6 * STEP_SECONDS * (1 + np.arange(len(frame)))).astype("datetime64[us]"))
    masked = set_cells(set_cells(frame, [*sample_missing_rows(len(frame)), *range(1900, 2500)], None), [2990], 1e4)
    expected = sf.fill(masked, model=model, interval=0.9, repair=True)
    model.save(tmp_path / "model.json")
    monkeypatch.setattr(execution, "STREAM_BATCH_ROWS", 1000)
    streamed = sf.fill(masked.lazy(), model=sf.load(tmp_path / "model.json"), interval=0.9, repair=True)
    assert_frame_equal(streamed.collect(), expected, rel_tol=1e-9)


def test_rarely_read_meter_beats_line():
    frame = simulate_table()[:1201]
    rows = np.flatnonzero(np.arange(1201) % 4)
    masked = set_cells(frame, rows, None)
    filled = sf.fill(masked, order_by="time", rank=2, interval=0.9)
    line_error = (masked["total"].interpolate() - frame["total"]).abs().mean()
    assert (filled["total"] - frame["total"]).abs().mean() < line_error
    assert compute_coverage(filled, frame, rows) > 0.8


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.0, None, 3.0, 4.0, None], [1, 2, 3, 4, 5]),
        ([7.0, 7.0, None, 7.0, None], [7] * 5),
        ([None, 7.0, None], [7] * 3),
    ],
)
def test_declared_column_needs_few_readings(values, expected):
    frame = pl.DataFrame({"total": values}).with_row_index("time")
    filled = sf.fill(frame, order_by="time", column_types={"total": "cumulative"}, interval=0.9)
    assert filled["total"].to_list() == pytest.approx(expected)


def test_errors_are_in_units_of_column():
    batch, model = fit_history("16 bits")
    scores = sf.evaluate(batch, model=model).row(-1, named=True)
    assert 2 < scores["error"] < 30
    assert 2 < model.accuracy["error"][-1] < 30
    assert scores["coverage"] > 0.8


def test_report_passes_advanced_meter():
    batch, model = fit_history()
    assert sf.report(
        set_cells(batch, sample_missing_rows(len(batch)), None).with_columns(pl.col("total") + 1e6), model=model
    ).passed
