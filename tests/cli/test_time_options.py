"""The commands' options for time, and the detection of a time column that was not named."""

import json
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from batches import make_readings
from click.testing import CliRunner
from jobs import make_job
from tables import make_rank2_series, mask_cells

import subspace_fill as sf
from subspace_fill.cli import main
from subspace_fill.pipeline.jobs import load_job, refit_model

NUMERIC = mask_cells(make_rank2_series(200), range(50, 54), "a")
SERIES = NUMERIC.with_columns(t=datetime(2024, 1, 1) + pl.duration(hours="t"))
PANEL = pl.concat(SERIES.with_columns(site=pl.lit(site)) for site in ("north", "south"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(frame, command, exit_code=0):
    frame.write_csv("in.csv")
    result = CliRunner().invoke(main, command)
    assert result.exit_code == exit_code, result.output
    return result.output


def fit_file(frame, options=""):
    output = run_command(frame, f"fit in.csv -o model.json --rank 2 {options}")
    return output, sf.load("model.json").config


@pytest.mark.parametrize(("frame", "options"), [(SERIES, ""), (SERIES.reverse(), "--key t"), (PANEL, "--by site")])
def test_unambiguous_time_is_used(frame, options):
    output, config = fit_file(frame, options)
    assert config.order_by == "t"
    assert "Note: Rows are ordered by 't'" in output and "--no-detect-time" in output


@pytest.mark.parametrize(
    ("frame", "options"),
    [(SERIES, "--no-detect-time"), (make_readings(200).with_row_index(), "")],
    ids=["turned off", "independent rows"],
)
def test_time_is_ignored(frame, options):
    output, config = fit_file(frame, options)
    assert config.order_by is None
    assert "time series" not in output


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (PANEL, "Pass --order-by 't' and --by 'site'."),
        (PANEL.drop("site"), "missing or repeated"),
        (mask_cells(SERIES, [7], "t"), "missing or repeated"),
        (SERIES.with_columns(received=pl.col("t") + pl.duration(days=1)), "any of 't', 'received'"),
        (NUMERIC, "The numbers in 't'"),
        (SERIES.with_columns(pl.col("t").dt.to_string("%d/%m/%Y %H:%M")), "--day-first or --month-first"),
    ],
    ids=["panel", "duplicates", "null", "two candidates", "numeric", "ambiguous dates"],
)
def test_ambiguous_time_is_named(frame, message):
    output, config = fit_file(frame)
    assert config.order_by is None
    assert "Warning: This is a time series" in output and "--order-by 't'" in output and message in output


def test_long_table_error_names_options():
    output = run_command(SERIES.unpivot(index="t", variable_name="sensor"), "fill in.csv -o out.csv", 2)
    assert "--order-by 't' and --by 'sensor'" in output


def test_job_only_names_its_key(tmp_path):
    version = refit_model(load_job(make_job(tmp_path / "job", history=SERIES.with_row_index("id"))))
    assert sf.load(version.model).config.order_by is None
    assert any("Set time = 't'." in warning for warning in version.warnings)


@pytest.mark.parametrize(
    ("frame", "text", "expected"), [(SERIES, "1d,1w", ("1d", "1w")), (NUMERIC, "24.5", (24.5,)), (SERIES, "none", ())]
)
def test_periods_reach_model(frame, text, expected):
    assert fit_file(frame, f"--order-by t --periods {text}")[1].periods == expected


def test_check_counts_absent_rows_and_long_runs():
    output = run_command(SERIES.filter(pl.int_range(200) != 9), "check in.csv -o out --rank 2 --max-gap 3")
    assert "lacks 1 row. See --insert-missing-rows" in output and "4 were in runs longer than --max-gap" in output
    assert json.loads(Path("out/summary.json").read_text())["rows"]["absent"] == 1
    assert pl.read_csv("out/filled.csv")["a"].null_count() == 4


def test_fill_inserts_rows():
    command = "fill in.csv -o out.csv --rank 2 --insert-missing-rows --max-gap 4h"
    assert "Inserted 1 absent row.\nFilled 12 of 12" in run_command(SERIES.filter(pl.int_range(200) != 9), command)
    output = run_command(SERIES, f"{command} --no-detect-time", 2)
    assert "--insert-missing-rows requires a time column. Name it with --order-by" in output
