"""Declaring missing values by column, and the advice to do so."""

import json
import re
import shlex

import numpy as np
import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value
from click.testing import CliRunner
from jobs import make_job, run_job, write_batch

from subspace_fill import ColumnError
from subspace_fill.cli import main
from subspace_fill.files import ReadError, ReadOptions, Sentinel, read_table
from subspace_fill.pipeline.jobs.config import translate_to_job_keys

FRAME = pl.DataFrame({"Wave Height": [1.5, 99.0, -1.0], "bearing": [99, 999, -1]})


@pytest.fixture(params=["csv", "xlsx", "parquet"])
def path(request, tmp_path, write_workbook):
    if request.param == "xlsx":
        return write_workbook(Data=[FRAME.columns, *FRAME.rows()])
    getattr(FRAME, f"write_{request.param}")(path := tmp_path / f"in.{request.param}")
    return path


def read_rows(path, missing, **options):
    return read_table(path, ReadOptions(missing=missing, **options)).frame.collect().rows()


@pytest.mark.parametrize(
    "missing", [["wave_height=99", "bearing = 999", -1], {"Wave Height": [99, -1], "bearing": 999, "*": -1}]
)
def test_value_applies_to_its_column(path, missing):
    expected = [(1.5, 99), (None, None), (None, None)]
    assert read_rows(path, missing) == expected
    assert read_rows(path, missing, numbers=["WAVE_HEIGHT", "bearing"]) == expected


def test_unknown_column_is_rejected(path):
    with pytest.raises(ColumnError, match=r"'wave=99' .* no column 'wave'\. Its columns are 'Wave Height'"):
        read_rows(path, "wave=99")


@pytest.mark.usefixtures("each_parser")
def test_word_applies_to_its_column(write_text_file):
    path = write_text_file("a,b\noff,off\n1,2\n3,4\n")
    assert read_rows(path, ["a=off", "b=OFF"]) == [(None, None), (1, 2), (3, 4)]
    with pytest.raises(ReadError, match="'off' in column 'b'"):
        read_rows(path, ["a=off"])


def test_word_applies_to_time_column(write_text_file):
    path = write_text_file("day,a\n2024-01-01,1\nnever,2\n")
    assert read_rows(path, ["day=never"], time="day")[1] == (None, 2)


@pytest.mark.parametrize(
    ("word", "entry"), [("<=LOD", "<=LOD"), ("=", "="), ("err=5", "err=5"), ("err=5", "*=err=5"), ("e=5", "k=1=e=5")]
)
def test_equals_sign_in_word_or_name(write_text_file, word, entry):
    assert read_rows(write_text_file(f"k=1,b\n1,2\n3,4\n{word},6\n"), [entry])[2] == (None, 6)


def test_absent_word_is_accepted(write_text_file):
    assert read_rows(write_text_file("a,b\n1,2\n"), ["<=LOD", "=NA()", "*=err=5"]) == [(1, 2)]


@pytest.mark.parametrize("cell", ["<0.5", "> 100", "10.3 e", "12kg", "<LOD", "ND", "trace", "Over Range", "3..1"])
def test_informative_cell_is_not_advised_as_missing(write_text_file, cell):
    with pytest.raises(ReadError, match=r"line 4: .* which a fill would discard") as error:
        read_table(write_text_file(f"a,b\n1.5,2\n3.5,4\n{cell},6\n"))
    assert "--missing" not in str(error.value)


@pytest.mark.parametrize("line", ["day,s1,flow", ",degC,kg", "day,1,2"])
def test_repeated_header_is_named(write_text_file, line):
    path = write_text_file("day,s1,flow\n,degC,kg\n" + "2024-01-01,1.5,2\n" * 5 + f"{line}\n2024-01-02,3,4\n")
    with pytest.raises(ReadError, match=r"line 8 repeats .* from the header") as error:
        read_table(path, ReadOptions(time="day"))
    assert "--missing" not in str(error.value)


def test_status_word_is_advised_as_missing(write_text_file):
    with pytest.raises(ReadError, match="pass --missing 'Bad Input'"):
        read_table(write_text_file("a,b\n1,2\n3,4\nBad Input,6\n"))


def make_coded_readings(seed=0):
    """999 is a sentinel in heat, and a valid value of level."""
    frame = make_readings(600, seed, missing_fraction=0).with_columns((pl.col("level") + 949).round())
    return set_value(frame, "heat", list(range(0, 600, 20)), 999)


def assert_only_heat_filled(path, original):
    filled = pl.read_csv(path)
    assert (original["level"] == 999).sum() > 20
    assert filled["heat"].max() < 70
    others = [name for name in SENSORS if name != "heat"]
    np.testing.assert_array_equal(filled.select(others), original.select(others))


def test_advised_options_keep_other_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := make_coded_readings()).write_csv("in.csv")
    command = "fill in.csv -o out.csv --rank 2"
    [advice] = re.findall(r"pass (--missing .*)\.\n", CliRunner().invoke(main, command).stderr)
    assert advice == "--missing heat=999"
    assert "Filled 30 of 30" in CliRunner().invoke(main, f"{command} {advice}").stdout
    assert_only_heat_filled("out.csv", frame)


@pytest.mark.parametrize("value", ['"heat=999"', '["heat=999", -200]', "{ heat = 999 }"])
def test_job_declares_value_by_column(tmp_path, value):
    job = make_job(tmp_path, f"read.missing = {value}", history=make_coded_readings())
    write_batch(job, "a.csv", batch := make_coded_readings(1))
    run_job(job)
    assert_only_heat_filled(tmp_path / "out/good/a.csv", batch)


@pytest.mark.parametrize("name", ["scale", "wind scale", "operator's", "$x; y", "T (°C)", "a\\b"])
def test_advice_quotes_column_name(name):
    message = str(Sentinel(-999.9, {name: 1, "rank": 2}))
    entries = [f"{name}=-999.9", "rank=-999.9"]
    assert shlex.split(message.partition(" pass ")[2].removesuffix("."))[1::2] == entries
    [listed] = re.findall(r"add (.*) to read\.missing\.$", translate_to_job_keys(message))
    assert json.loads(f"[{listed}]") == entries
