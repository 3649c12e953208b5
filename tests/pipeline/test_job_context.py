from pathlib import Path

import polars as pl
import pytest
from jobs import make_job, run_job, write_batch
from polars.testing import assert_frame_equal

import subspace_fill as sf
from subspace_fill.pipeline.jobs import RunRecord, get_current_version, load_job

PLANT = Path(__file__).parents[2] / "examples" / "plant"
SENSORS = ["steam_flow_th", "steam_pressure_bar", "steam_temp_c", "flue_temp_c", "ambient_temp_c"]


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """The history ends at row 600, and one column has a missing run across each batch boundary."""
    rows = pl.read_csv(PLANT / "history.csv", try_parse_dates=True).head(900).select("timestamp", "site", *SENSORS)
    rows = rows.with_row_index("id")
    is_masked = pl.any_horizontal(pl.col("id").is_between(boundary - 4, boundary + 5) for boundary in (600, 700, 800))
    rows = rows.with_columns(pl.when(~is_masked).then("ambient_temp_c"))
    extra_toml = 'time = "timestamp"\nmodel.by = "site"\ngate.max_flagged = 1'
    job = make_job(tmp_path_factory.mktemp("plant"), extra_toml, rows[:600])
    row_ranges = {
        "a.parquet": (600, 700),
        "b.parquet": (700, 702),
        "c/0.parquet": (702, 800),
        "c/1.parquet": (800, 900),
    }
    for name, (start, stop) in row_ranges.items():
        write_batch(job, name, rows[start:stop])
    assert [run.status for run in run_job(job)] == ["passed"] * 3
    return rows, sf.load(get_current_version(load_job(job)).model), job.parent / "out/good"


@pytest.mark.parametrize(("name", "start", "stop"), [("a.parquet", 600, 700), ("b.parquet", 700, 702), ("c", 702, 900)])
def test_context_matches_single_table_fill(plant, name, start, stop):
    rows, model, published = plant
    filled = pl.read_parquet(published / name)
    assert_frame_equal(filled, sf.fill(rows[:stop], model=model)[start:], rel_tol=1e-9)
    [run] = [run for run in RunRecord.read_all(load_job(published.parents[1] / "job.toml")) if run.batch == name]
    assert run.read_summary()["rows"]["flagged"] == sf.flag(rows[:stop], model=model)["subspace_flag"][start:].sum()
    without_context = sf.fill(rows[start:stop], model=model)
    assert (filled["ambient_temp_c"] - without_context["ambient_temp_c"]).abs().max() > 0.01


def test_empty_ordered_batch_fails(plant):
    rows, _, published = plant
    write_batch(job := published.parents[1] / "job.toml", "d.csv", rows.clear())
    [run] = run_job(job)
    assert run.status == "failed" and "has no rows" in run.reason
