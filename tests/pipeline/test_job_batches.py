import json
import os

import pytest
from batches import make_readings
from jobs import BASE_TOML, add_offset, make_job, read_files, run_job, write_batch

from subspace_fill.files import ReadError
from subspace_fill.pipeline.jobs import RunRecord, find_batches, find_pending_batches, load_job


@pytest.fixture
def job(tmp_path):
    return make_job(tmp_path / "plant [2]")


@pytest.mark.parametrize(
    ("incoming", "names"),
    [
        ("incoming", ["a.csv", "day"]),
        ("incoming/*.csv", ["a.csv"]),
        ("incoming/*.txt", ["readme.txt"]),
        ("incoming/**/*.csv", ["a.csv", "day/0.csv", "day/1.csv"]),
        ("incoming/a.csv", ["a.csv"]),
        ("*", ["history.csv", "incoming"]),
    ],
)
def test_find_batches_matches_pattern(job, incoming, names):
    for name in ("a.csv", "day/0.csv", "day/1.csv", "readme.txt", ".upload.csv", "b.csv.part", "../out/x.csv"):
        write_batch(job, name, make_readings(3))
    job.write_text(BASE_TOML.replace('"incoming"', f'"{incoming}"'))
    assert [batch.name for batch in find_batches(load_job(job))] == names


def test_absent_incoming_directory_raises(job):
    job.write_text(BASE_TOML.replace('"incoming"', '"incomming/*.csv"'))
    with pytest.raises(ReadError, match=r"incoming: .*incomming"):
        find_pending_batches(load_job(job))


def test_batch_reprocessed_only_on_content_change(job):
    path = write_batch(job, "a.csv", make_readings(100, 1))
    assert [run.status for run in run_job(job)] == ["passed"]
    path.touch()
    assert run_job(job) == []
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"north", b"North"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(run_job(job)) == 1
    assert "North" in (job.parent / "out/good/a.csv").read_text()


def test_failed_batch_withdraws_published_output(job):
    write_batch(job, "a.csv", make_readings(100, 1))
    run_job(job)
    published = read_files(job.parent / "out/good")
    assert set(published) == {"a.csv"}
    write_batch(job, "a.csv", add_offset(make_readings(100, 1)))
    [run] = run_job(job)
    assert read_files(job.parent / "out/good") == {}
    assert read_files(run.directory / "replaced") == published


def test_gate_edit_retries_only_failed_batches(job):
    write_batch(job, "a.csv", make_readings(100, 1))
    write_batch(job, "b.csv", add_offset(make_readings(100, 2)))
    assert [run.status for run in run_job(job)] == ["passed", "failed"]
    job.write_text(BASE_TOML + "gate.max_flagged = 1")
    assert [(run.batch, run.status) for run in run_job(job)] == [("b.csv", "passed")]


def test_partitions_give_one_report(job):
    write_batch(job, "day/0.csv", make_readings(200, 1))
    write_batch(job, "day/1.csv", add_offset(make_readings(2, 2, missing_fraction=0), 30))
    [run] = run_job(job)
    assert run.read_summary()["rows"]["total"] == 202
    assert run.read_summary()["worst"][0]["place"].startswith("1.csv, line")
    assert set(read_files(job.parent / "out/good")) == {"day/0.csv", "day/1.csv"}


def test_run_record_rejects_newer_version(job):
    (directory := job.parent / "out/runs/000007").mkdir(parents=True)
    document = {"format": "subspace-fill run", "version": 1, "time": "2025-05-03T00:15:00Z", "batch": "a.csv"}
    document |= {"status": "passed", "reason": "", "model": 1, "model_sha256": "", "overview": {}}
    document |= {"output": "a.csv", "sha256": "", "stamp": "", "recipe": ""}
    (directory / "run.json").write_text(json.dumps(document))
    assert [(run.number, run.passed) for run in RunRecord.read_all(load_job(job))] == [(7, True)]
    (directory / "run.json").write_text(json.dumps(document | {"version": 2}))
    with pytest.raises(ReadError, match="Upgrade"):
        RunRecord.read_all(load_job(job))
