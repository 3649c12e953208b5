"""The command line and the job file are derived from the options' declarations."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from batches import make_readings
from click.testing import CliRunner
from jobs import BASE_TOML

import subspace_fill as sf
from subspace_fill.cli import main
from subspace_fill.config import FillArguments, FitOptions, GateOptions, get_options
from subspace_fill.files import ReadOptions

# The declaration, and the field from which the core would read the value.
NEW_OPTION = {
    "FitOptions": "max_iter: Annotated[int, Option(300, partial(validate_int, minimum=1, maximum=999), 'Steps.', 'N')]",
    "FitConfig": "max_iter: int = 300",
}
SCRIPT = """
import inspect, json
from click.testing import CliRunner
import subspace_fill as sf
from subspace_fill.cli import main
from subspace_fill.pipeline.jobs import load_job

run = lambda command: CliRunner().invoke(main, command).output
try:
    load_job("invalid.toml")
except sf.OptionError as error:
    job_error = str(error)
print(json.dumps({
    "signature": list(inspect.signature(sf.report).parameters),
    "help": " ".join(run("fit --help").split()),
    "command_error": run("fit in.csv -o model.json --max-iter 0"),
    "job_options": load_job("job.toml").model.to_options(),
    "job_error": job_error,
}))
"""


def test_new_option_reaches_every_interface(tmp_path):
    package = tmp_path / "subspace_fill"
    shutil.copytree(Path(sf.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    module = ast.parse((package / "config.py").read_text())
    for node in module.body:
        if isinstance(node, ast.ClassDef) and node.name in NEW_OPTION:
            node.body += ast.parse(NEW_OPTION[node.name]).body
    (package / "config.py").write_text(ast.unparse(module))
    make_readings(10).write_csv(tmp_path / "in.csv")
    (tmp_path / "job.toml").write_text(BASE_TOML + "model.max_iter = 7")
    (tmp_path / "invalid.toml").write_text(BASE_TOML + "model.max_iter = 0")

    result = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path))
    assert "max_iter" in result["signature"]
    assert "--max-iter N Steps. [default: 300]" in result["help"]
    assert "--max-iter must be an integer from 1 to 999; got --max-iter 0." in result["command_error"]
    assert result["job_options"] == {"rank": 2, "max_iter": 7}
    assert "model.max_iter must be an integer from 1 to 999; got model.max_iter = 0." in result["job_error"]


def test_check_has_every_declared_option():
    declared = {*get_options(FillArguments), *get_options(GateOptions), *get_options(ReadOptions)} - {"order_by"}
    assert {parameter.name for parameter in main.commands["check"].params} == declared | {"inputs", "output", "model"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", {}),
        ("--no-scale --method project --seed 3", {"scale": False, "method": "project", "seed": 3}),
        ("--by site --order-by time --causal", {"by": ("site",), "order_by": "time", "causal": True}),
        ("--bounds flow=0: --bounds heat=:99", {"bounds": {"flow": (0, None), "heat": (None, 99)}}),
    ],
)
def test_fit_options_reach_model(tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    make_readings(100).write_csv("in.csv")
    assert CliRunner().invoke(main, f"fit in.csv -o model.json --rank 2 {arguments}").exit_code == 0
    defaults = {name: option.validate(name, option.default) for name, (_, option) in get_options(FitOptions).items()}
    assert vars(sf.load("model.json").config) == defaults | {"rank": 2} | expected


@pytest.mark.parametrize(("flag", "expected"), [("--day-first", "True"), ("--month-first", "False")])
def test_date_order_flags_set_day_first(tmp_path, monkeypatch, flag, expected):
    monkeypatch.chdir(tmp_path)
    make_readings(100).write_csv("in.csv")
    assert CliRunner().invoke(main, f"check in.csv -o out --rank 2 --missing -200,5 {flag}").exit_code == 0
    options = json.loads(Path("out/summary.json").read_text())["input"]["options"]
    assert options == ["missing: -200,5", f"day first: {expected}"]


def test_column_types_reach_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_readings(200).write_csv("in.csv")
    command = "fit in.csv -o model.json --rank 2 --column-types heat"
    assert "store=label" in CliRunner().invoke(main, command).output
    assert CliRunner().invoke(main, command + "=identifier").exit_code == 0
    assert sf.load("model.json").column_types.filter(source="declared").rows() == [
        ("heat", "identifier", "declared", [])
    ]
