"""Times `check` at a fixed rank beside a plain scan and sink: python tests/benchmarks/check.py 10000000"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GENERATE_SCRIPT = """
import sys, numpy as np, polars as pl
rng = np.random.default_rng(0)
row_count = int(sys.argv[2])
size = min(row_count, 250_000)
values = rng.normal(size=(size, 4)) @ rng.normal(size=(4, 20)) + 0.1 * rng.normal(size=(size, 20))
values[rng.random(values.shape) < 0.05] = np.nan
pl.concat([pl.LazyFrame(values).fill_nan(None)] * (row_count // size)).sink_parquet(sys.argv[1])
"""
BASELINE_SCRIPT = "import sys, polars as pl; pl.scan_parquet(sys.argv[1]).sink_parquet(sys.argv[2])"


def measure_process(name: str, *arguments: object) -> float:
    """Return the seconds that a new Python process takes, start-up included."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, arguments)]).pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, f"{name} failed"
    print(f"{name}: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), peak {usage.ru_maxrss >> 10} MB")
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "in.parquet")
        measure_process("make", "-c", GENERATE_SCRIPT, source, sys.argv[1] if sys.argv[1:] else "10000000")
        baseline_seconds = measure_process(
            "scan and sink", "-c", BASELINE_SCRIPT, source, Path(directory, "baseline.parquet")
        )
        check_seconds = measure_process(
            "check", "-m", "subspace_fill.cli", "check", source, "--rank", 4, "-o", Path(directory, "out")
        )
        print(f"ratio: {check_seconds / baseline_seconds:.1f}")
