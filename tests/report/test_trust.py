"""Trust describes the cells that were filled."""

import numpy as np
import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value
from click.testing import CliRunner

import subspace_fill as sf
from subspace_fill import pipeline
from subspace_fill.cli import main


def get_grades(summary):
    return {column.name: column.trust for column in summary.columns}


def make_pairs(row_count, seed):
    """Only a2 predicts a1, and only b2 predicts b1."""
    rng = np.random.default_rng(seed)
    values = np.repeat(rng.normal(size=(row_count, 2)), 2, axis=1) + 0.05 * rng.normal(size=(row_count, 4))
    return pl.DataFrame(values, ["a1", "a2", "b1", "b2"]).with_columns(step=pl.int_range(row_count))


def mask_rows(frame, names, start, stop):
    return frame.with_columns(pl.when(~pl.int_range(pl.len()).is_between(start, stop - 1)).then(pl.col(names)))


@pytest.mark.parametrize("options", [{}, {"order_by": "step"}])
def test_grade_depends_on_evidence_of_filled_rows(options, tmp_path):
    model = sf.fit(make_pairs(1000, 0), ["a1", "a2", "b1", "b2"], rank=2, **options)
    batch = mask_rows(make_pairs(300, 1), ["b1"], 200, 250)
    assert get_grades(sf.report(mask_rows(batch, ["a1"], 0, 50), model=model).summary)["a1"] == "high"

    batch = mask_rows(batch, ["a1", "a2"], 0, 50)
    batch.write_parquet(tmp_path / "in.parquet")
    model.save(tmp_path / "model.json")
    checked = pipeline.check(pipeline.Input(tmp_path / "in.parquet"), tmp_path / "out", model=tmp_path / "model.json")
    for grades in map(get_grades, (sf.report(batch, model=model).summary, checked)):
        assert grades["a1"] in ("low", "none")
        assert grades["b1"] == "high"


def test_rarely_missing_column_is_sampled():
    model = sf.fit(make_pairs(1000, 0).drop("step"), rank=2)
    batch = mask_rows(mask_rows(make_pairs(50_000, 1), ["b1"], 1, 50_000), ["a1", "a2"], 0, 1)
    assert get_grades(sf.report(batch, model=model).summary)["a1"] in ("low", "none")


def test_one_outlier_row_keeps_grade():
    batch = mask_rows(set_value(make_readings(300, 1, missing_fraction=0), "heat", [3], 1e4), ["flow"], 0, 50)
    assert get_grades(sf.report(batch, model=sf.fit(make_readings(1000), rank=2)).summary)["flow"] == "high"


@pytest.mark.parametrize("has_model", [False, True])
def test_fills_in_unobserved_region_are_untested(has_model):
    """The difference is never observed in the second population, although its fills lie within its range."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=600) + np.repeat([0, 15], 300)
    difference = rng.normal(size=600)
    values = np.array([common + difference, common - difference, common, common + 2 * difference, difference])
    frame = pl.DataFrame(values.T + 0.05 * rng.normal(size=(600, 5)), ["a", "b", "c", "d", "difference"])

    def get_grade(frame):
        options = {"model": sf.fit(frame, rank=2)} if has_model else {"rank": 2}
        return get_grades(sf.report(frame, **options).summary)["difference"]

    assert get_grade(mask_rows(frame, ["difference"], 300, 600)) == "untested"
    assert get_grade(mask_rows(frame, ["difference"], 150, 450)) == "high"


def test_fill_command_warns_of_extrapolation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = make_readings(600, missing_fraction=0).select(SENSORS)
    frame.with_columns(pl.when(pl.col("flow") < 51).then("flow")).write_csv("censored.csv")
    make_readings(600).write_csv("random.csv")
    result = CliRunner().invoke(main, "fill censored.csv -o out.csv --rank 2")
    assert result.exit_code == 0
    [warning] = result.stderr.splitlines()
    assert warning.startswith("Warning: The model extrapolates in ")
    assert "of flow, outside its training range" in warning
    assert "extrapolates" not in CliRunner().invoke(main, "fill random.csv -o out.csv --rank 2").output
