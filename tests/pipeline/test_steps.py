import pickle
from unittest.mock import Mock

import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value
from polars.testing import assert_frame_equal
from tables import assert_filled, assert_flagged

import subspace_fill as sf
from subspace_fill import pipeline
from subspace_fill.files import WriteError
from subspace_fill.pipeline import Input, inputs, steps


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sf.fit(make_readings(500), rank=2, bounds={"flow": (0, 100)}).save("model.json")
    set_value(make_readings(300, 1), "flow", [10, 250], 120).write_parquet("in.parquet")


def test_check_outputs_match_library():
    summary = pipeline.check(Input("in.parquet"), "out", model="model.json")
    batch = pl.read_parquet("in.parquet")
    model = sf.load("out/model.json")
    flagged = sf.flag(batch, model=model)
    assert_frame_equal(pl.read_parquet("out/filled.parquet"), sf.fill(batch, model=model))
    assert_frame_equal(pl.read_parquet("out/flagged.parquet"), flagged.filter("subspace_flag"))
    assert "within_bounds(0.0, 100.0) is broken by 2 cells" in summary.input.warnings[0]
    assert_filled(pl.read_parquet("out/filled.parquet"), batch, SENSORS)
    assert_flagged(flagged, [10, 250])


def test_merged_partitions_match_whole_table():
    def run_steps(name):
        results = [step(Input(name), "model.json", f"out-{name}") for step in (pipeline.validate, pipeline.impute)]
        return pickle.loads(pickle.dumps(results))

    pl.read_parquet("in.parquet").head(130).write_parquet("a.parquet")
    pl.read_parquet("in.parquet").tail(170).write_parquet("b.parquet")
    detection_a, imputation_a = run_steps("a.parquet")
    detection_b, imputation_b = run_steps("b.parquet")
    merged = pipeline.report(detection_a + detection_b, imputation_a + imputation_b, "model.json", "merged")
    expected = pipeline.report(*run_steps("in.parquet"), "model.json", "whole")
    for name in ("verdict", "rows", "cells", "columns", "histograms"):
        assert getattr(merged, name) == getattr(expected, name)
    assert [row.row for row in merged.worst] == [row.row for row in expected.worst]
    assert merged.cells["filled"] > 0
    assert 2 <= merged.rows["flagged"] < 150


@pytest.mark.parametrize("command", [pipeline.check, pipeline.fill])
@pytest.mark.parametrize("options", [{"model": "model.json"}, {"fitting": {"rank": 2}}])
def test_command_reads_input_once(monkeypatch, command, options):
    make_readings(100).write_csv("in.csv")
    monkeypatch.setattr(inputs, "read_table", read_table := Mock(wraps=inputs.read_table))
    command(Input("in.csv"), "out.csv", **options)
    assert read_table.call_count == 1


@pytest.mark.parametrize("name", ["*", "^f.*$"])
def test_check_accepts_pattern_names(name):
    pl.read_parquet("in.parquet").rename({"flow": name}).write_parquet("named.parquet")
    summary = pipeline.check(Input("named.parquet"), "out", fitting={"rank": 2, "bounds": {name: (0, 100)}})
    [warning] = summary.input.warnings
    assert name in warning and "is broken by 2 cells" in warning
    assert pl.read_parquet("out/filled.parquet").get_column(name).null_count() == 0


def test_integer_batch_keeps_float_fills():
    set_value(make_readings(20, 1, missing_fraction=0), "flow", [3, 4, 5], None).cast({"flow": pl.Int64}).write_csv(
        "in.csv"
    )
    pipeline.impute(Input("in.csv"), "model.json", "filled.csv")
    assert (pl.read_csv("filled.csv")["flow"] % 1 != 0).any()


def test_empty_column_gives_notice():
    make_readings(100).with_columns(spare=None).write_csv("in.csv")
    diagnostics = pipeline.fit(Input("in.csv"), "new.json", rank=2)
    assert "Not modelled, because every value is missing: spare." in diagnostics.notices


def test_data_error_is_not_write_error():
    sf.fit(make_readings(200), rank=2, order_by="time").save("timed.json")
    pl.concat([make_readings(5)] * 2).write_parquet("twice.parquet")
    with pytest.raises(sf.DataError, match="Two rows have"):
        pipeline.impute(Input("twice.parquet"), "timed.json", "filled.parquet")


def test_full_disk_leaves_no_output(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(steps, "report", raise_disk_full)
    with pytest.raises(WriteError, match="No space"):
        pipeline.check(Input("in.parquet"), "out", model="model.json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.parquet", "model.json"]
