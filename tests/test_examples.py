import runpy
import sys
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pytest

import subspace_fill as sf

EXAMPLES = Path(__file__).parents[1] / "examples"
PLANT = EXAMPLES / "plant"


@pytest.fixture
def run_script(monkeypatch, capsys, tmp_path):
    def run_script(script, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def read_tables(directory):
    return {path.relative_to(directory): path.read_text() for path in directory.glob("**/*.csv")}


def test_simulation_reproduces_committed_files(run_script, tmp_path):
    run_script(PLANT / "simulate.py", tmp_path)
    written = read_tables(tmp_path)
    assert len(written) == 4
    assert [name for name, text in written.items() if text != (PLANT / name).read_text()] == []
    assert read_tables(PLANT / "incoming").keys() == read_tables(tmp_path / "incoming").keys()


def test_worked_example_prints_expected_values(run_script):
    printed = run_script(EXAMPLES / "worked_example.py")
    for expected in ["1.609023, 2.570807, 3.145708", "limit is 4.000000", "limit is 0.782609", "0.932505", "4.0000 │"]:
        assert expected in printed


def test_plant_example_fills_all_cells(run_script):
    missing_count = sum(pl.read_csv(PLANT / "history.csv").null_count().row(0))
    assert f"had {missing_count:,} empty cells, and now have 0." in run_script(PLANT / "fill.py")


def test_plant_batches_have_in_range_outliers():
    history = pl.read_csv(PLANT / "history.csv").select(cs.numeric())
    model = sf.fit(history, rank=3)
    suspects = pl.concat(
        sf.explain(pl.read_csv(path), model=model, alpha=1e-4) for path in PLANT.glob("incoming/*.csv")
    )
    assert len(suspects) == 6
    for name, value in suspects.select("column", "observed").rows():
        assert history[name].min() < value < history[name].max()
