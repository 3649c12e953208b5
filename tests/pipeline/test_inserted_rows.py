"""Inserted rows in files and jobs. Their times are spelled like the file's own."""

from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from jobs import BASE_TOML, make_job, run_job, write_batch
from polars.testing import assert_frame_equal
from python_calamine import CalamineWorkbook
from tables import COLUMNS, make_rank2_series, mask_cells

import subspace_fill as sf
from subspace_fill import pipeline
from subspace_fill.files import ReadOptions
from subspace_fill.pipeline.jobs import load_job

ACTUAL = make_rank2_series(400).with_columns(pl.col(COLUMNS).round(2), t=datetime(2024, 3, 1) + pl.duration(hours="t"))
DROPPED = [5, 24, 25, 300]
IS_KEPT = ~pl.int_range(pl.len()).is_in(DROPPED)
TIME = pl.col("t")
SUMMER_TIME = (TIME + pl.duration(days=25)).dt.convert_time_zone("Europe/Paris")


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    sf.fit(ACTUAL, rank=2, order_by="t").save(path)
    return path


def fill_file(path, model_file, suffix=None, **read_options):
    output = path.with_name(f"filled{suffix or path.suffix}")
    source = pipeline.Input(path, ReadOptions(**read_options))
    stats = pipeline.fill(source, output, model=model_file, filling={"insert_missing_rows": True})
    assert (stats.inserted_row_count, stats.filled_count) == (len(DROPPED), len(DROPPED) * len(COLUMNS))
    return output


@pytest.mark.parametrize(
    "times",
    [
        {"t": TIME.dt.to_string("%Y-%m-%dT%H:%M:%S%.3f")},
        {"t": TIME.dt.to_string("%-m/%-d/%Y %-I:%M %p")},
        {"t": TIME.dt.to_string("%d-%b-%y %H:%M")},
        {"t": TIME.dt.to_string("%Y-%m-%dT%H:%M:%SZ")},
        {"t": SUMMER_TIME.dt.to_string("%Y-%m-%d %H:%M:%S%:z")},
        {"t": TIME.dt.to_string("%d %b %Y"), "hour": TIME.dt.to_string("%H.%M.%S")},
    ],
    ids=["ISO", "unpadded", "month name", "UTC", "offset", "two columns"],
)
def test_csv_keeps_time_format(tmp_path, model_file, times):
    complete = ACTUAL.with_columns(**times, note=pl.lit("x"))
    complete.filter(IS_KEPT).write_csv(path := tmp_path / "in.csv")
    output = fill_file(path, model_file, time=list(times))
    actual = pl.read_csv(output, schema=complete.schema)
    assert_frame_equal(actual, complete.with_columns(pl.when(IS_KEPT).then("note")), abs_tol=0.5)
    lines = [line for index, line in enumerate(output.read_text().splitlines(), -1) if index not in DROPPED]
    assert lines == path.read_text().splitlines()


@pytest.mark.parametrize(
    "times",
    [{"t": SUMMER_TIME.dt.cast_time_unit("ms")}, {"t": TIME.dt.date(), "hour": TIME.dt.time()}],
    ids=["zoned", "two columns"],
)
def test_parquet_keeps_dtypes(tmp_path, model_file, times):
    complete = ACTUAL.with_columns(pl.col("a").cast(pl.Float32), **times)
    complete.filter(IS_KEPT).write_parquet(path := tmp_path / "in.parquet")
    assert_frame_equal(pl.read_parquet(fill_file(path, model_file, time=list(times))), complete, abs_tol=0.5)


def test_workbook_keeps_layout_and_cell_types(tmp_path):
    complete = ACTUAL.with_columns(site=7, note=pl.lit("x"))
    rows = [["Plant log"], complete.columns, *complete.filter(IS_KEPT).rows(), ["Source: the historian"]]
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        sheet = workbook.add_worksheet()
        for index, cells in enumerate(rows):
            sheet.write_row(index, 0, cells)
    sf.fit(complete, rank=2, by="site", order_by="t").save(tmp_path / "model.json")
    output = fill_file(path, tmp_path / "model.json")
    title, header, *data, footer = (
        CalamineWorkbook.from_path(output).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    assert (title[0], footer[0], len(data)) == ("Plant log", "Source: the historian", len(complete))
    inserted = dict(zip(header, data[25], strict=True))
    assert (inserted["t"], inserted["site"], inserted["note"]) == (ACTUAL["t"][25], 7, "")
    assert inserted["a"] == pytest.approx(ACTUAL["a"][25], abs=0.5)


def test_numeric_time_keeps_decimal_mark(tmp_path):
    complete = ACTUAL.with_columns(t=pl.int_range(pl.len()) / 4)
    complete.filter(IS_KEPT).write_csv(path := tmp_path / "in.csv", separator=";", decimal_comma=True)
    sf.fit(complete, rank=2, order_by="t").save(tmp_path / "model.json")
    actual = pl.read_csv(fill_file(path, tmp_path / "model.json"), separator=";", decimal_comma=True)
    assert_frame_equal(actual, complete, abs_tol=0.5)
    assert actual["t"].equals(complete["t"])


def test_job_inserts_within_batch_and_measures_runs_across_batches(tmp_path):
    rows = mask_cells(ACTUAL, [*range(198, 202), 250], "a").with_row_index("id")
    options = 'time = "t"\nmodel.periods = ["1d"]\nfill.insert_missing_rows = true\nfill.max_gap = "3h"'
    job = make_job(tmp_path, options, rows[:200])
    write_batch(job, "a.csv", rows.filter(IS_KEPT & (pl.col("id") >= 200) & (pl.col("id") < 350)))
    write_batch(job, "b.csv", rows[360:])
    first, second = (run.read_summary() for run in run_job(job))
    assert (first["rows"]["total"], first["rows"]["inserted"], first["cells"]["over_max_gap"]) == (149, 1, 2)
    assert (second["rows"]["absent"], second["settings"]["periods"]) == (0, ["1d"])
    published = pl.read_csv(tmp_path / "out/good/a.csv", try_parse_dates=True)
    assert published["t"].equals(rows["t"][200:350])
    assert published["a"].is_null().arg_true().to_list() == [0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fill.insert_missing_rows = true", "fill.insert_missing_rows = true requires a time column"),
        ('fill.max_gap = "soon"', "fill.max_gap must be a positive duration"),
        ("model.periods = []", "model.periods requires a time column"),
    ],
)
def test_job_file_errors(tmp_path, line, message):
    (tmp_path / "job.toml").write_text(BASE_TOML + line)
    with pytest.raises(sf.OptionError, match=message):
        load_job(tmp_path / "job.toml")
