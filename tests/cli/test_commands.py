import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value
from click.testing import CliRunner
from tables import assert_filled

from subspace_fill.cli import main


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_readings(300).write_csv("in.csv")


def run_command(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def test_check_writes_five_files():
    assert run_command("check in.csv -o out").exit_code == 0
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"filled.csv", "flagged.csv", "model.json", "summary.json", "report.html"}
    assert Path("out/filled.csv").read_text().splitlines()[18].startswith("00017,south,")
    assert_filled(pl.read_csv("out/filled.csv"), pl.read_csv("in.csv"), SENSORS)


def test_failed_gate_exits_with_1():
    assert run_command("fit in.csv -o out/model.json --rank 2 --by site --order-by time").exit_code == 0
    set_value(make_readings(100, 1), "heat", list(range(40)), 90).write_csv("bad.csv")
    assert run_command("check bad.csv -o out --model out/model.json --key ID").exit_code == 1
    worst = json.loads(Path("out/summary.json").read_text())["worst"][0]
    assert (worst["key"], worst["place"]) == ({"ID": f"{worst['row']:05}"}, f"line {worst['row'] + 2}")


def test_fill_reports_and_accepts_sentinel():
    make_readings(300).fill_null(-200).write_csv("coded.csv", separator=";", decimal_comma=True)
    assert "--missing -200" in run_command("fill coded.csv -o filled.csv --rank 2").stderr
    assert run_command("fill coded.csv -o filled.csv --rank 2 --missing -200").exit_code == 0
    assert pl.read_csv("filled.csv", separator=";", decimal_comma=True).select(SENSORS).to_numpy().min() > 20


def test_excel_input_gives_excel_output():
    assert run_command("fill in.csv -o in.xlsx --rank 2").exit_code == 0
    assert run_command("check in.xlsx -o out --rank 2 --repair --interval 0.9 --indicator").exit_code == 0
    assert Path("out/filled.xlsx").exists() and Path("out/flagged.xlsx").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check absent.csv -o out", "absent.csv does not exist"),
        ("check *.parquet -o out", "no CSV, Excel or Parquet file in *.parquet"),
        ("check in.csv -o out --columns flow,haet", "no column 'haet'"),
        ("check in.csv -o out --rank 9", "--rank must be less than the column count (6); got --rank 9."),
        ("check in.csv -o out --causal", "--causal requires a time column. Name it with --order-by."),
        ("check in.csv -o out --decimal x", "--decimal must be '.' or ','; got --decimal 'x'."),
        ("check in.csv -o out --order-by a,b,c", "--order-by must be one column, or a date and a time of day"),
        ("check in.csv -o out --rank two", "whole number"),
        ("check in.csv -o out --max-flagged 5", "--max-flagged must be a fraction from 0 to 1"),
        ("check in.csv -o out --alpha 0.1 --max-residual 2", "--alpha and --max-residual set the same"),
        ("check in.csv -o out --model in.csv", "not a model file"),
        ("check in.csv -o out --model m.json --rank 2", "--rank is an option of fitting"),
        ("check in.csv -o out --bounds flow", "humidity=0:100"),
        pytest.param(f"check {'x' * 300}.csv -o out", "xxx.csv", id="a name too long for the system"),
        ("fill in.csv -o in.csv", "never overwrites an input"),
        ("fit in.csv -o in.csv", "never overwrites an input"),
        ("fill in.csv -o out.doc", "Cannot determine the format"),
    ],
)
def test_invalid_usage_exits_with_2(command, message):
    result = run_command(command)
    assert (result.exit_code, [path.name for path in Path().iterdir()]) == (2, ["in.csv"])
    assert message in result.stderr


def test_infinite_cell_loads_schema_lazily():
    """pandera is then first imported in a thread of Polars, which only a new process can show."""
    assert run_command("fit in.csv -o model.json --rank 2").exit_code == 0
    set_value(make_readings(100, 1), "heat", [7], float("inf")).write_csv("infinite.csv")
    command = [sys.executable, "-m", "subspace_fill.cli", "check", "infinite.csv", "-o", "out", "--model", "model.json"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0
    assert "In heat, the rule finite is broken by 1 cell." in process.stderr


def test_command_import_skips_heavy_dependencies():
    code = "import sys, subspace_fill.cli; print({'pandera', 'prefect', 'pydantic', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
