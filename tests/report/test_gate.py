"""The gate's rule on the rows that can be checked."""

import numpy as np
import polars as pl
import pytest
from batches import SENSORS, make_readings
from click.testing import CliRunner
from jobs import make_job, run_job, write_batch
from pandera.errors import SchemaErrors

import subspace_fill as sf
from subspace_fill import schemas
from subspace_fill.cli import main


@pytest.fixture(scope="module")
def model():
    return sf.fit(make_readings(1500), rank=2)


def make_outage(row_count, complete_count, seed=1):
    """After the first `complete_count` rows, only flow is observed."""
    frame = make_readings(row_count, seed, missing_fraction=0)
    return frame.with_columns(pl.when(pl.int_range(row_count) < complete_count).then(pl.col(SENSORS[1:])))


def make_sparse_readings(pattern, row_count, seed):
    if pattern == "independent":
        return make_readings(row_count, seed, missing_fraction=0.7)
    rng = np.random.default_rng(seed)
    is_complete = rng.random(row_count) < 0.15
    # The other rows have two cells: always the same, or each pair in turn.
    pairs = rng.integers(3 if pattern == "alternating" else 1, size=row_count)
    return make_readings(row_count, seed, missing_fraction=0).with_columns(
        pl.when(pl.Series(is_complete | (pairs == index // 2))).then(name) for index, name in enumerate(SENSORS)
    )


@pytest.mark.parametrize(("row_count", "complete_count"), [(10, 2), (100, 1), (100, 40), (5000, 2000), (20_000, 5000)])
def test_gate_fails_with_few_checkable_rows(model, row_count, complete_count):
    verdict = sf.report(make_outage(row_count, complete_count), model=model).summary.verdict
    assert not verdict.passed
    assert verdict.reason.startswith(f"Only {complete_count:,} of {row_count:,} rows")
    assert [name for name in SENSORS if name in verdict.reason] == SENSORS[1:]


@pytest.mark.parametrize(("row_count", "complete_count"), [(100, 60), (3, 1)])
def test_gate_passes_majority_or_chance(model, row_count, complete_count):
    assert sf.report(make_outage(row_count, complete_count), model=model).passed


@pytest.mark.parametrize("pattern", ["independent", "fixed", "alternating"])
def test_sparse_history_passes_ordinary_batches(pattern):
    model = sf.fit(make_sparse_readings(pattern, 3000, 0), rank=2)
    for seed in range(1, 6):
        report = sf.report(make_sparse_readings(pattern, 100, seed), model=model, alpha=1e-4)
        assert report.summary.rows["not_checkable"] > 50
        assert report.passed


def test_sparse_history_fails_much_sparser_batch():
    model = sf.fit(make_readings(3000, missing_fraction=0.7), rank=2)
    verdict = sf.report(make_readings(2000, 1, missing_fraction=0.9), model=model).summary.verdict
    assert not verdict.passed
    assert verdict.reason.startswith("Only")


@pytest.mark.parametrize(("max_flagged", "expected"), [(0.0, False), (0.5, False), (1.0, True)])
def test_rule_holds_for_max_flagged_below_one(model, max_flagged, expected):
    assert sf.report(make_outage(100, 5), model=model, max_flagged=max_flagged).passed == expected


@pytest.mark.parametrize(("complete_count", "expected"), [(100, False), (400, True)])
def test_rule_without_model(complete_count, expected):
    assert sf.report(make_outage(1000, complete_count), rank=2).passed == expected


def test_check_and_job_fail(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    job = make_job(tmp_path, "gate.max_flagged = 0.08")
    write_batch(job, "a.csv", make_outage(100, 5))
    result = CliRunner().invoke(main, "check incoming/a.csv -o checked --model model.json")
    assert result.exit_code == 1
    assert "Only 5 of 100 rows" in result.stdout
    [run] = run_job(job)
    assert run.status == "failed"
    assert "heat (95%" in run.reason
    assert not (tmp_path / "out/good/a.csv").exists()


def test_schema_counts_unchecked_rows_as_failures(model):
    with pytest.raises(SchemaErrors, match="subspace_consistent"):
        schemas.consistency_schema(model, max_flagged=0.5).validate(make_outage(100, 5), lazy=True)
