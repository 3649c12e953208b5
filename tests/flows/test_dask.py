import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from batches import make_readings
from distributed import Client, LocalCluster
from jobs import BASE_TOML, make_job, read_files, run_job, wait_until, write_batch

from subspace_fill import flows

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def job(tmp_path):
    job = make_job(tmp_path)
    for index in range(6):
        write_batch(job, f"day/{index}.parquet", make_readings(3000, index + 1))
    write_batch(job, "single.csv", make_readings(200, 9))
    return job


@pytest.fixture
def expected(job):
    run_job(job)
    return read_outputs((job.parent / "out").rename(job.parent / "single-process"))


def read_outputs(directory):
    files = {name: data for name, data in read_files(directory).items() if name.startswith(("good", "runs"))}
    return {name: json.loads(data)["sha256"] if "run.json" in name else data for name, data in files.items()}


def test_local_cluster_matches_single_process(job, expected):
    job.write_text(BASE_TOML + "dask.workers = 2")
    (job.parent / "incoming/truncated.parquet").write_bytes(b"PAR1")
    with pytest.raises(flows.JobFailed, match=r"^truncated\.parquet: Unreadable"):
        flows.quality(job)
    assert {name: data for name, data in read_outputs(job.parent / "out").items() if "000003" not in name} == expected


def test_run_survives_killed_worker(job, expected):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        job.write_text(BASE_TOML + f"dask.address = '{cluster.scheduler_address}'")
        pids = client.run(os.getpid)

        def kill_busy_worker():
            wait_until(lambda: list(job.parent.glob("out/.drafts/*/*/day/*.parquet")), 60)
            busy = wait_until(lambda: [worker for worker, tasks in client.processing().items() if tasks])
            os.kill(pids[busy[0]], signal.SIGKILL)

        with ThreadPoolExecutor() as pool:
            kill_future = pool.submit(kill_busy_worker)
            flows.quality(job)
            kill_future.result()
        assert set(client.run(os.getpid).values()) != set(pids.values())
    assert read_outputs(job.parent / "out") == expected
