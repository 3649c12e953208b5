"""A job directory that release 0.1.0 wrote continues, and its summaries keep their keys."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from jobs import read_files, run_job
from migration.write_fixtures import SENSORS

import subspace_fill as sf
from subspace_fill.pipeline.jobs import RunRecord, Version, get_current_version, load_job, refit_model
from subspace_fill.report import Run, save_index

FIXTURES = Path(__file__).parent / "version_1"


@pytest.fixture
def job(tmp_path):
    shutil.unpack_archive(FIXTURES / "job.zip", tmp_path)
    return tmp_path / "job.toml"


def read_stored_files(job):
    files = read_files(job.parent / "out")
    return {name: content for name, content in files.items() if name.startswith(("runs/", "models/", "good/"))}


def copy_to_incoming(job, source, name):
    shutil.copy(job.parent / source, job.parent / "incoming" / name)


def find_key_paths(data, path=()):
    """Yield the path of each key at every level. The items of a list share one path."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield (*path, key)
            yield from find_key_paths(value, (*path, key))
    elif isinstance(data, list):
        for item in data:
            yield from find_key_paths(item, path)


def test_stored_records_are_readable(job):
    runs = [(run.batch, run.status, run.model) for run in RunRecord.read_all(load_job(job))]
    assert runs == [("1.csv", "passed", 1), ("2.csv", "failed", 1), ("3.csv", "unreadable", 1)]
    assert [(version.number, version.promoted) for version in Version.read_all(load_job(job))] == [(1, True), (2, True)]
    assert get_current_version(load_job(job)).number == 2


def test_rerun_changes_no_file(job):
    expected = read_stored_files(job)
    assert {name.split("/")[0] for name in expected} == {"runs", "models", "good"}
    assert run_job(job) == []
    assert read_stored_files(job) == expected


def test_new_batch_uses_stored_model(job):
    stored = read_stored_files(job)
    copy_to_incoming(job, "next.csv", "next.csv")
    [run] = run_job(job)
    assert (run.number, run.batch, run.status, run.model) == (4, "next.csv", "passed", 2)
    checksum = json.loads(stored["models/000002/model.json"])["sha256"]
    assert run.model_sha256 == run.read_summary()["model"]["sha256"] == checksum

    files = read_stored_files(job)
    assert {name: files[name] for name in stored} == stored
    assert {name for name in files.keys() - stored.keys() if not name.startswith("runs/000004/")} == {"good/next.csv"}

    # The context is the last batch that passed. 2.csv failed, so the new rows follow a break in time.
    rows = pl.concat(
        pl.read_csv(job.parent / "incoming" / name, try_parse_dates=True) for name in ("1.csv", "next.csv")
    )
    expected = sf.fill(rows, model=sf.load(job.parent / "out/models/000002/model.json"))[600:].select(SENSORS)
    published = pl.read_csv(job.parent / "out/good/next.csv").select(SENSORS)
    assert published.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)


def test_quality_flow_continues_job(job, prefect_server):
    from subspace_fill import flows

    stored = read_stored_files(job)
    copy_to_incoming(job, "next.csv", "next.csv")
    outcome = flows.quality(job)
    assert outcome.new_version is None
    assert [(run.batch, run.status, run.model) for run in outcome.runs] == [("next.csv", "passed", 2)]
    assert stored.items() < read_stored_files(job).items()
    index = (job.parent / "out/index.html").read_text(encoding="utf_8")
    assert all(name in index for name in ("1.csv", "2.csv", "3.csv", "next.csv"))


def test_refit_follows_stored_versions(job):
    stored = read_stored_files(job)
    copy_to_incoming(job, "next.csv", "next.csv")
    run_job(job)
    version = refit_model(load_job(job))
    assert (version.number, version.batches) == (3, ["1.csv", "next.csv"])
    assert version.reason.startswith("Against model 2 ")
    assert get_current_version(load_job(job)).number == (3 if version.promoted else 2)
    challenger = sf.load(version.model)
    champion = sf.load(job.parent / "out/models/000002/model.json")
    assert challenger.config == champion.config
    assert challenger.table.row_count > champion.table.row_count
    assert (challenger.accuracy["error"] < 0.3 * challenger.accuracy["mean_fill_error"]).all(ignore_nulls=False)
    assert stored.items() < read_stored_files(job).items()


def test_report_summary_keeps_keys():
    directory = FIXTURES / "models" / "groups"
    batch = pl.read_parquet(directory / "flagged.parquet").drop("^subspace_.*$")
    summary = json.loads(sf.report(batch, model=sf.load(directory / "model.json")).summary.to_json())
    expected = set(find_key_paths(json.loads((FIXTURES / "summary.json").read_text())))
    assert ("worst", "suspects", "expected") in expected
    assert expected - set(find_key_paths(summary)) == set()


def test_failed_run_keeps_keys(job):
    """A failed run also has the keys of drift findings and of rows in a file."""
    copy_to_incoming(job, "incoming/2.csv", "2-copy.csv")
    [run] = run_job(job)
    for name in ("summary.json", "run.json"):
        expected = set(find_key_paths(json.loads((job.parent / "out/runs/000002" / name).read_text())))
        assert any(path[-2:] == ("moved", "column") for path in expected)
        assert expected - set(find_key_paths(json.loads((run.directory / name).read_text()))) == set()


def test_index_accepts_stored_summary(tmp_path):
    summary = json.loads((FIXTURES / "summary.json").read_text())
    run = Run.of(summary, name="old.csv", time=datetime(2025, 1, 1, tzinfo=UTC), model_version=1, link="report.html")
    assert (run.row_count, run.reason) == (200, summary["verdict"]["reason"])
    assert run.flagged_fraction == pytest.approx(summary["rows"]["flagged"] / 200, rel=0.05)
    save_index([run], tmp_path / "index.html")
    page = (tmp_path / "index.html").read_text(encoding="utf_8")
    assert "old.csv" in page
    assert 'href="report.html"' in page
