"""No output but the data itself holds a value of an unmodelled column, unless that is a key."""

import json
import traceback
from pathlib import Path

import polars as pl
import pytest
from batches import MARKER, make_named_readings, make_readings
from click.testing import CliRunner
from jobs import BASE_TOML, make_job, read_files, run_job, write_batch
from pandera.errors import SchemaError, SchemaErrors

import subspace_fill as sf
from subspace_fill import schemas
from subspace_fill.cli import main
from subspace_fill.files import ReadError, csv, read_table

FRAME = make_named_readings(300)
ROWS = "name,a,b\n" + "x,1.5,2\n" * 300


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def find_marked_files(directory):
    return {name for name, content in read_files(Path(directory)).items() if MARKER.encode() in content}


def test_report_names_rows_by_number():
    report = sf.report(FRAME, rank=2)
    assert MARKER not in report.html + report.summary.to_json() + repr(report.summary)
    assert "row 7" in report.html
    assert sf.report(FRAME, rank=2, key="name").summary.worst[0].key == {"name": f"{MARKER}7"}


def test_check_names_rows_by_line():
    header, rows = FRAME.write_csv().split("\n", 1)
    units = f"{MARKER},,,,,kg,K,rpm,t,Pa,m"
    Path("in.csv").write_text(f"{header}\n{units}\n{rows}Note: {MARKER}\n")
    result = CliRunner().invoke(main, "check in.csv -o out --rank 2")
    assert all(text in result.output for text in ("line 10: flow is", "as units", "closing line", "'remark' stays"))
    assert MARKER not in result.output
    assert find_marked_files("out") == {"filled.csv", "flagged.csv"}
    assert f"{MARKER}7: flow is" in CliRunner().invoke(main, "check in.csv -o out --rank 2 --key name").output


def test_job_records_hold_only_keys(tmp_path):
    job = make_job(tmp_path, history=FRAME)
    job.write_text(BASE_TOML.replace('key = "id"', 'time = "time"'))
    write_batch(job, "a.csv", make_named_readings(100, 1))
    run_job(job)
    assert find_marked_files("out") == {"good/a.csv", "runs/000001/flagged/a.csv"}

    job.write_text(BASE_TOML.replace('"id"', '"name"'))
    write_batch(job, "b.csv", make_named_readings(100, 2))
    [run] = run_job(job)
    assert run.read_summary()["worst"][0]["key"] == {"name": f"{MARKER}7"}


@pytest.mark.parametrize("min_stream_bytes", [csv.MIN_STREAM_BYTES, 0])
@pytest.mark.parametrize(
    "text",
    [
        f"{ROWS}x,1,2,{MARKER}\n",
        f"{ROWS}{MARKER},1",
        f'{ROWS}"{MARKER},1,2\nx,3,4\n',
        f'{ROWS}"{MARKER}"x,1,2\nx,3,4\n',
        "name;a;b\nx;1;2\ny;1;2\n987.654;3;4\n",
    ],
    ids=["long row", "truncated", "open quote", "text after quote", "ambiguous decimal mark"],
)
def test_read_error_quotes_no_unmodelled_cell(text, min_stream_bytes, monkeypatch):
    monkeypatch.setattr(csv, "MIN_STREAM_BYTES", min_stream_bytes)
    Path("in.csv").write_text(text)
    with pytest.raises(ReadError, match="line") as error:
        read_table("in.csv")
    logged = "".join(traceback.format_exception(error.value, limit=0))
    assert MARKER not in logged
    assert "987.654" not in logged


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "frame",
    [FRAME, FRAME.drop("flow"), FRAME.drop("time"), FRAME.with_columns(time=pl.lit(None, pl.Datetime))],
    ids=["flagged row", "absent column", "absent time", "null time"],
)
def test_schema_error_holds_no_unmodelled_cell(frame, lazy, ordered_model):
    with pytest.raises((SchemaError, SchemaErrors)) as error:
        schemas.consistency_schema(ordered_model).validate(frame, lazy=lazy)
    failure_cases = error.value.failure_cases
    if isinstance(failure_cases, pl.DataFrame):
        failure_cases = json.dumps(failure_cases.to_dicts(), default=str)
    assert MARKER not in f"{error.value} {failure_cases}"


@pytest.fixture(scope="module")
def ordered_model():
    return sf.fit(make_readings(300), rank=2, order_by="time")
