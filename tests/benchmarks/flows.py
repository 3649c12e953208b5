"""Times the quality flow beside the plain steps: python tests/benchmarks/flows.py 10000000"""

import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from subspace_fill import pipeline

JOB_TOML = 'history = "history.parquet"\nincoming = "incoming"\noutput = "out"\nsettle_seconds = 0\nmodel.rank = 4\n'


def generate_job(directory: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    size = min(row_count, 250_000)
    values = rng.normal(size=(size, 4)) @ rng.normal(size=(4, 20)) + 0.1 * rng.normal(size=(size, 20))
    values[rng.random(values.shape) < 0.05] = np.nan
    frame = pl.LazyFrame(values).fill_nan(None)
    (directory / "incoming").mkdir()
    frame.head(20_000).sink_parquet(directory / "history.parquet")
    pl.concat([frame] * (row_count // size)).sink_parquet(directory / "incoming/batch.parquet")
    (directory / "job.toml").write_text(JOB_TOML)


def main(directory: Path, row_count: int, round_count: int) -> None:
    os.environ |= {"PREFECT_HOME": str(directory / "prefect"), "PREFECT_LOGGING_LEVEL": "WARNING"}
    from subspace_fill import flows
    from subspace_fill.flows.server import start_local_server

    generate_job(directory, row_count)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with start_local_server(port):
        model = flows.fit(directory / "job.toml").model
        pipeline.check(pipeline.Input(directory / "history.parquet"), directory / "warm", model=model)
        variants = {
            "steps": lambda: pipeline.check(pipeline.Input(directory / "incoming"), directory / "plain", model=model),
            "flow": lambda: flows.quality(directory / "job.toml"),
        }
        seconds = {name: [] for name in variants}
        for _ in range(round_count):
            for name, run_variant in variants.items():
                start = time.perf_counter()
                run_variant()
                seconds[name].append(time.perf_counter() - start)
                print(f"{name}: {seconds[name][-1]:.1f} s", flush=True)
                for output in ("plain", "out/runs", "out/good"):
                    shutil.rmtree(directory / output, ignore_errors=True)
    print(f"The flow's overhead, by the best time of each: {min(seconds['flow']) / min(seconds['steps']) - 1:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        main(Path(temp_directory), int(sys.argv[1]) if sys.argv[1:] else 10_000_000, round_count=3)
