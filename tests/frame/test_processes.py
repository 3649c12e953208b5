"""Behaviour that is only observable in a new process."""

import subprocess
import sys
from pathlib import Path


def run_script(script):
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parents[1]
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def test_concurrent_calls_match_serial_calls(monkeypatch):
    # This threading layer aborts the process on concurrent use of a parallel kernel.
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    monkeypatch.setenv("POLARS_MAX_THREADS", "4")
    script = """
from concurrent.futures import ThreadPoolExecutor
import polars as pl, subspace_fill as sf
from polars.testing import assert_frame_equal
from tables import COLUMNS, make_rank2_frame, mask_random_cells

frame = mask_random_cells(make_rank2_frame(40_000))
model = sf.fit(frame.head(500), rank=2)
expression = pl.struct(COLUMNS).subspace.fill(rank=2).over(pl.int_range(pl.len()) % 8)
jobs = [
    lambda: sf.fill(frame, model=model),
    lambda: sf.fill(frame.head(200)),
    lambda: sf.flag(pl.concat(frame.iter_slices(5_000), rechunk=False).lazy(), model=model).collect(),
    lambda: sf.fill(frame.lazy(), rank=2).collect(),
    lambda: frame.head(2_000).select(expression.struct.unnest()),
]
with ThreadPoolExecutor(6) as pool:
    concurrent_results = list(pool.map(lambda job: job(), jobs * 2))
for result, expected in zip(concurrent_results, [job() for job in jobs] * 2):
    assert_frame_equal(result, expected)
print(len(concurrent_results), "agree")
"""
    assert run_script(script) == "10 agree"
