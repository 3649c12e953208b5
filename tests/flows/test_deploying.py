import os
import re
import runpy
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from batches import make_readings
from click.testing import CliRunner
from jobs import BASE_TOML, add_offset, wait_until, write_batch
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate

from subspace_fill import flows
from subspace_fill.cli import main

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "subspace_fill.cli"]


@pytest.fixture
def serverless_environment(prefect_server, tmp_path):
    """An environment with no server. Its database starts as a copy, which avoids the migrations."""
    (home := tmp_path / "prefect").mkdir()
    with sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db")) as database:
        database.execute("VACUUM INTO ?", [str(home / "prefect.db")])
    inherited = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    return inherited | {"PREFECT_HOME": str(home)}


def test_example_runs_without_server(serverless_environment, tmp_path):
    shutil.copytree(ROOT / "examples/plant", tmp_path / "plant", ignore=shutil.ignore_patterns("out"))
    process = subprocess.run(
        [*COMMAND, "run", "plant/job.toml"], cwd=tmp_path, env=serverless_environment, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    reports = re.findall(r"Report: (.*)", process.stdout.decode())
    assert len(reports) == 3 and all(Path(report).exists() for report in reports)


def test_serve_runs_schedule_and_stops_server(job, serverless_environment, free_port):
    job.write_text(BASE_TOML + "schedule.check = 3")
    write_batch(job, "a.csv", make_readings(100, 1))
    command = [*COMMAND, "serve", str(job), "--port", str(free_port)]
    fast_polling = {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}

    def count_completed_runs():
        flow_filter = {"name": {"any_": ["subspace-fill-quality"]}}
        runs = httpx.post(f"http://127.0.0.1:{free_port}/api/flow_runs/filter", json={"flows": flow_filter}).json()
        return sum(run["auto_scheduled"] and run["state_type"] == "COMPLETED" for run in runs)

    with subprocess.Popen(command, env=serverless_environment | fast_polling) as process:
        try:
            wait_until((job.parent / "out/good/a.csv").exists)
            write_batch(job, "b.csv", make_readings(100, 2))
            wait_until((job.parent / "out/good/b.csv").exists)
            wait_until(lambda: count_completed_runs() >= 2)
            deployments = httpx.post(f"http://127.0.0.1:{free_port}/api/deployments/filter").json()
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    # A crash would never release a slot of such a limit.
    assert [deployment["global_concurrency_limit"] for deployment in deployments] == [None, None]
    assert sorted(path.name for path in (job.parent / "out/runs").iterdir()) == ["000001", "000002"]
    socket.create_server(("127.0.0.1", free_port)).close()


def test_prefect_yaml_registers_deployments(query_api, tmp_path):
    shutil.copytree(ROOT / "flows", tmp_path / "flows")
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="subspace-fill", type="process"))
    deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", "flows/prefect.yaml"]
    subprocess.run([sys.executable, "-m", "prefect", *deploy], cwd=tmp_path, check=True)
    deployments = query_api("deployments", work_pools={"name": {"any_": ["subspace-fill"]}})
    assert {deployment["entrypoint"]: deployment["schedules"][0]["schedule"]["cron"] for deployment in deployments} == {
        "flows/check.py:check": "*/15 * * * *",
        "flows/refit.py:refit": "0 3 * * 1",
    }
    assert all((ROOT / deployment["parameters"]["job"]).exists() for deployment in deployments)
    assert not any(deployment["global_concurrency_limit"] for deployment in deployments)


@pytest.mark.usefixtures("prefect_server")
def test_flow_scripts_run(job, monkeypatch):
    write_batch(job, "a.csv", make_readings(600, 1))
    monkeypatch.setattr(sys, "argv", ["script", str(job)])
    for script in ("check.py", "refit.py"):
        runpy.run_path(str(ROOT / "flows" / script), run_name="__main__")
    assert (job.parent / "out/good/a.csv").exists() and (job.parent / "out/models/000002").exists()


@pytest.mark.usefixtures("prefect_server")
def test_check_script_forwards_passed_batches(job, caplog):
    write_batch(job, "a.csv", add_offset(make_readings(100, 1)))
    write_batch(job, "b.csv", make_readings(100, 2))
    with pytest.raises(flows.JobFailed):
        runpy.run_path(str(ROOT / "flows/check.py"))["check"](job)
    assert re.findall(r"(\S+) is ready", caplog.text) == ["b.csv"]


@pytest.mark.parametrize(
    ("extra_toml", "message"),
    [
        ("", "schedule.check is required"),
        ("schedule.check = 'hourly'", "schedule.check = 'hourly'"),
        ("schedule = { check = 60, timezone = 'Mars' }", "schedule.timezone"),
    ],
)
def test_serve_validates_schedule_first(job, extra_toml, message):
    job.write_text(BASE_TOML + extra_toml)
    result = CliRunner().invoke(main, ["serve", str(job)])
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("command", ["run", "serve"])
def test_missing_extra_gives_install_hint(job, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "prefect", None)
    result = CliRunner().invoke(main, [command, str(job)])
    assert result.exit_code == 2 and 'pip install ".[flows]"' in result.stderr


def test_missing_dask_extra_gives_install_hint(job):
    job.write_text(BASE_TOML + "dask.workers = 2")
    script = (
        "import sys; sys.modules['prefect_dask'] = None\n"
        "from subspace_fill.flows.tasks import open_task_runner\n"
        "from subspace_fill.pipeline.jobs import load_job\n"
        "with open_task_runner(load_job(sys.argv[1])): pass"
    )
    process = subprocess.run([sys.executable, "-c", script, job], capture_output=True, text=True)
    assert 'OptionError: [dask] needs the dask extra. In the source directory: pip install ".[dask]"' in process.stderr
