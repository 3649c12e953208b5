import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import polars as pl
import pytest
from batches import MARKER, SENSORS, make_named_readings, make_readings
from click.testing import CliRunner
from jobs import BASE_TOML, add_offset, read_files, run_job, wait_until, write_batch
from prefect import flow

from subspace_fill import flows
from subspace_fill.cli import main
from subspace_fill.flows import definitions
from subspace_fill.pipeline.jobs import BatchProcessor, RunRecord, load_job

pytestmark = pytest.mark.usefixtures("prefect_server")


def get_statuses(job):
    return [(run.batch, run.status) for run in RunRecord.read_all(load_job(job))]


def test_failed_gate_emits_events_and_artifacts(job, query_api):
    name = "![x](y) <b>.csv"
    write_batch(job, name, add_offset(make_readings(100, 1)))
    write_batch(job, "valid.csv", make_readings(100, 2))
    state = flows.quality(job, return_state=True)
    flow_run = {"id": {"any_": [str(state.state_details.flow_run_id)]}}
    assert query_api("flow_runs", flow_runs=flow_run)[0]["state_type"] == "FAILED"
    assert set(read_files(job.parent / "out/good")) == {"valid.csv"}

    event_filter = {"event": {"name": ["subspace-fill.batch.failed"]}}
    event_filter["resource"] = {"id": [f"subspace-fill.job.{load_job(job).name}"]}
    [event] = wait_until(lambda: query_api("events", filter=event_filter)["events"])
    assert event["payload"]["batch"] == name
    assert event["payload"]["report"] == str(report := job.parent / "out/runs/000001/report.html")
    assert report.exists() and 'href="runs/000001/report.html"' in (job.parent / "out/index.html").read_text()
    assert event["payload"]["moved_columns"][0] == "heat"
    event_filter["event"] = {"name": ["subspace-fill.batch.drifted"]}
    [event] = wait_until(lambda: query_api("events", filter=event_filter)["events"])
    assert event["payload"]["reason"].startswith(event["payload"]["drift"][0])

    anomalies, verdict = query_api("artifacts", flow_runs=flow_run, sort="CREATED_DESC")[:-3:-1]
    assert verdict["data"].startswith(r"## Failed: \!\[x\]\(y\) \<b\>\.csv")
    assert "**Drift:**" in verdict["data"]
    assert json.loads(anomalies["data"])[0]["finding"].startswith("heat is")


def test_truncated_file_retried_when_complete(job):
    path = write_batch(job, "a.csv", make_readings(100, 1))
    content = path.read_bytes()
    path.write_bytes(content[:-25])
    write_batch(job, "b.csv", make_readings(100, 2))
    first, second = (CliRunner().invoke(main, ["run", str(job)], catch_exceptions=False) for _ in range(2))
    assert (first.exit_code, second.exit_code) == (2, 0)
    assert "a.csv: Unreadable" in first.output and "No new batches" in second.output
    path.write_bytes(content)
    write_batch(job, "c.csv", add_offset(make_readings(100, 3)))
    assert CliRunner().invoke(main, ["run", str(job)]).exit_code == 1
    assert get_statuses(job) == [("a.csv", "unreadable"), ("b.csv", "passed"), ("a.csv", "passed"), ("c.csv", "failed")]


def test_growing_file_is_postponed(job, monkeypatch):
    write_batch(job, "a.csv", make_readings(50, 1))
    with monkeypatch.context() as patch:
        patch.setattr(BatchProcessor, "save_context", lambda *_: write_batch(job, "a.csv", make_readings(100, 1)))
        assert flows.quality(job).incomplete_batches == ["a.csv"]
    assert get_statuses(job) == [] and not (job.parent / "out/good").exists()
    assert flows.quality(job).runs[0].read_summary()["rows"]["total"] == 100


def test_only_storage_errors_are_retried(job, monkeypatch):
    write_batch(job, "a.csv", make_readings(100, 1))
    write_batch(job, "b.csv", make_readings(100, 2))
    check_partition = BatchProcessor.check_partition
    calls = []

    def check_with_errors(processor, file, boundary_files):
        calls.append(file.name)
        if len(calls) != 2:
            raise OSError("stale handle") if len(calls) == 1 else MemoryError("too large")
        return check_partition(processor, file, boundary_files)

    monkeypatch.setattr(BatchProcessor, "check_partition", check_with_errors)
    with pytest.raises(flows.JobFailed, match=r"b\.csv: MemoryError"):
        flows.quality(job)
    assert (calls, get_statuses(job)) == (["a.csv", "a.csv", "b.csv"], [("a.csv", "passed")])


class Killed(BaseException):
    """It is no Exception, so the flow does not handle it."""


@pytest.mark.parametrize("step", ["record_run", "publish_run", "finish_run"])
def test_interrupted_run_is_completed(job, monkeypatch, step):
    def raise_killed(*_):
        raise Killed

    write_batch(job, "a.csv", make_readings(100, 1))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(definitions, step, raise_killed)
        flows.quality(job)
    assert [run.number for run in flows.quality(job).runs] == [1]
    assert pl.read_csv(job.parent / "out/good/a.csv").height == 100


def test_overlapping_runs_process_batches_once(job):
    names = [f"{day}.csv" for day in range(6)]
    for seed, name in enumerate(names):
        write_batch(job, name, make_readings(100, seed + 1))
    command = [sys.executable, "-m", "subspace_fill.cli", "run", str(job)]
    with subprocess.Popen(command) as process:
        wait_until(lambda: get_statuses(job))
        process.kill()
    assert len(get_statuses(job)) < len(names)
    with ThreadPoolExecutor() as pool:
        outcomes = [pool.submit(copy_context().run, flows.quality, job) for _ in range(2)]
    assert sorted(bool(outcome.result().runs) for outcome in outcomes) == [False, True]
    assert get_statuses(job) == [(name, "passed") for name in names]
    assert sorted(read_files(job.parent / "out/good")) == names
    assert not (job.parent / "out/.drafts").exists()


def test_subflows_record_no_runs(job, tmp_path):
    valid = write_batch(job, "a.csv", make_readings(100, 1))
    invalid = write_batch(job, "b.csv", add_offset(make_readings(100, 2)))

    @flow
    def parent_flow():
        flows.fit(job)
        state = flows.report(job, invalid, tmp_path / "b", return_state=True)
        return flows.impute(job, valid, tmp_path / "a").filled_count, state.is_failed()

    filled_count, failed = parent_flow()
    assert filled_count == sum(make_readings(100, 1).select(SENSORS).null_count().row(0))
    assert failed and (tmp_path / "b/report.html").exists()
    assert get_statuses(job) == []
    run_job(job)
    assert read_files(tmp_path / "a/filled") == read_files(tmp_path / "out/good")


def test_server_gets_no_unmodelled_value(job, query_api):
    job.write_text(BASE_TOML.replace('key = "id"\n', ""))
    path = write_batch(job, "a.csv", make_named_readings(100, 1))
    path.with_name("b.csv").write_bytes(path.read_bytes() + f"{MARKER},1".encode())
    state = flows.quality(job, return_state=True)
    assert get_statuses(job) == [("a.csv", "passed"), ("b.csv", "unreadable")]

    run_ids = {"any_": [str(state.state_details.flow_run_id)]}
    resource = {"id": [f"subspace-fill.job.{load_job(job).name}"]}
    event_filter = {"event": {"prefix": ["subspace-fill."]}, "resource": resource}
    wait_until(lambda: "batch.unreadable" in str(query_api("events", filter=event_filter)))
    wait_until(lambda: "b.csv: Unreadable" in str(query_api("logs", logs={"flow_run_id": run_ids})))
    artifacts = query_api("artifacts", flow_runs={"id": run_ids})
    assert "line 9" in str(artifacts)
    records = [artifacts, query_api("events", filter=event_filter), query_api("logs", logs={"flow_run_id": run_ids})]
    records += [query_api(route, flow_runs={"id": run_ids}) for route in ("flow_runs", "task_runs")]
    assert MARKER not in str(records)
    files = read_files(job.parent / "out")
    marked = {name for name, content in files.items() if MARKER.encode() in content}
    assert marked == {"good/a.csv", "runs/000001/flagged/a.csv"}
