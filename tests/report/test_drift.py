import json
import pickle

import numpy as np
import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value
from simulations import mask_runs, simulate_curve, to_frame

import subspace_fill as sf
from subspace_fill.config import Threshold
from subspace_fill.frame.execution import Window
from subspace_fill.report.aggregates import flag_window
from subspace_fill.report.drift import compute_drift

BATCH = make_readings(500, 1)
ROW = pl.int_range(pl.len())
HEAT = pl.col("heat")


@pytest.fixture(scope="module")
def model():
    return sf.fit(make_readings(2000), rank=2)


def get_drift(batch, model):
    return sf.report(batch, model=model).summary.drift


def test_gross_errors_are_not_drift(model):
    drift = get_drift(set_value(BATCH, "flow", list(range(200, 215)), 1e9), model)
    assert (drift.bad_rows.found, drift.findings) == (True, [])
    assert drift.bad_rows.finding.startswith("A few bad rows")


def test_offset_reported_in_column_units(model):
    report = sf.report(BATCH.with_columns(HEAT - 3), model=model)
    (change,) = json.loads(report.summary.to_json())["drift"]["moved"]
    assert (change["column"], change["kind"], change["offset"]) == ("heat", "offset", pytest.approx(-3, abs=0.05))
    assert "heat reads about 3 lower than the other columns suggest." in report.html
    assert not report.summary.drift.bad_rows.found


def test_two_offsets_are_both_detected(model):
    moved = get_drift(BATCH.with_columns(HEAT + 3, pl.col("level") - 1), model).moved
    assert [change.column for change in moved] == ["heat", "level"]


@pytest.mark.parametrize("gain", [1.4, 0.0, -1.0])
def test_gain_is_estimated(model, gain):
    (change,) = get_drift(BATCH.with_columns(heat=50 + gain * (HEAT - 50)), model).moved
    assert (change.column, change.kind, change.gain) == ("heat", "gain", pytest.approx(gain, abs=0.05))


def test_noise_is_estimated(model):
    (change,) = get_drift(BATCH.with_columns(HEAT + np.random.default_rng(0).normal(size=500)), model).moved
    assert (change.column, change.kind, change.scatter) == ("heat", "noise", pytest.approx(1, abs=0.15))


def test_late_offset_is_located(model):
    (change,) = get_drift(BATCH.with_columns(HEAT + 2 * (ROW >= 375)), model).moved
    assert (change.column, change.latest, change.offset) == ("heat", 0.25, pytest.approx(2, abs=0.1))


def test_group_offset_names_known_group():
    model = sf.fit(make_readings(1000), rank=2, by="site")
    batch = BATCH.with_columns(HEAT + 2 * (pl.col("site") == "south"))
    assert [(change.column, change.group) for change in get_drift(batch, model).moved] == [("heat", "south")]
    assert not get_drift(batch.with_columns(pl.col("site").replace("south", "east")), model).moved


def test_correlated_pair_is_ambiguous():
    def make_correlated_pair(seed):
        rng = np.random.default_rng(seed)
        return rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 2))

    model = sf.fit(to_frame(make_correlated_pair(0)), rank=1)
    (change,) = get_drift(to_frame(make_correlated_pair(1) + np.array([1, 0])), model).moved
    assert {change.column, *change.ambiguous_with} == {"c0", "c1"}


def test_repeated_row_is_not_drift(model):
    assert not get_drift(pl.concat([make_readings(1, 4, missing_fraction=0)] * 300), model).moved


def test_nonlinear_relation_is_tested():
    rng = np.random.default_rng(0)
    model = sf.fit(to_frame(simulate_curve(800, rng)))
    batch = to_frame(simulate_curve(500, rng))
    assert not get_drift(batch, model).findings
    assert get_drift(batch.with_columns(pl.col("c3") + 0.2), model).moved[0].column == "c3"


def test_small_effect_ignored_in_large_batch(model):
    batch = make_readings(50_000, 2, missing_fraction=0.07).with_columns(HEAT + 0.08)
    assert not get_drift(batch, model).findings


def test_missingness_drift_passes_gate(model):
    report = sf.report(BATCH.with_columns(pl.when(ROW % 5 > 1).then(HEAT), flow=None), model=model)
    flow, heat = report.summary.drift.gaps
    assert (flow.column, flow.current_fraction, flow.reference_fraction) == ("flow", 1, model.missing["flow"])
    assert heat.current_fraction == pytest.approx(0.43, abs=0.02)
    assert not report.summary.drift.moved
    assert "Passed, but the data has changed" in report.html


def test_missingness_drift_allows_for_runs():
    def make_with_missing_runs(row_count, seed):
        values = make_readings(row_count, seed, missing_fraction=0)[SENSORS].to_numpy()
        return to_frame(mask_runs(values, 0.1, 25, np.random.default_rng(seed)))

    model = sf.fit(make_with_missing_runs(5000, 0), rank=2)
    assert not any(get_drift(make_with_missing_runs(500, seed), model).gaps for seed in range(1, 11))
    model = sf.fit(set_value(make_readings(1000), "flow", list(range(800)), None), rank=2)
    assert [change.column for change in get_drift(BATCH, model).gaps] == ["flow"]


def test_partition_stats_merge_in_order(model):
    batch = make_readings(12_000, 3).with_columns(HEAT + 2 * (ROW >= 9000))
    partition_stats = [
        flag_window(Window(partition, 0, slice(0, 3000)), model, Threshold(), [])[1]
        for partition in batch.iter_slices(3000)
    ]
    a, b, c, d = pickle.loads(pickle.dumps(partition_stats))
    (change,) = compute_drift(merged := (a + b) + (c + d), model, fitted_on_input=False).moved
    assert (change.column, change.latest, change.offset) == ("heat", 0.25, pytest.approx(2, abs=0.1))
    assert len(merged.row_sample.values) == 4000


def test_untested_drift_is_not_reported_unchanged(model):
    assert "Too few rows to tell" in sf.report(BATCH.head(5), model=model).html
    assert "No clear change" not in sf.report(BATCH, rank=2).html
