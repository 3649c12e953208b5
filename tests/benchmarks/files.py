"""Times the file layer beside plain Polars: python tests/benchmarks/files.py parquet 10000000"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from subspace_fill.files import find_sentinels, read_table, write_table


def generate_file(path: Path, row_count: int) -> None:
    values = np.random.default_rng(0).normal(50, 10, (min(row_count, 250_000), 20)).round(3)
    chunk = pl.LazyFrame(values).select(pl.when(pl.all() > 34).then(pl.all()))
    frame = pl.concat([chunk] * (row_count // len(values)))
    frame.sink_csv(path) if path.suffix == ".csv" else frame.sink_parquet(path)


def run_polars(path: Path) -> None:
    if path.suffix == ".csv":
        pl.scan_csv(path).fill_null(1 / 3).sink_csv(path.with_stem("polars"))
    else:
        pl.scan_parquet(path).fill_null(1 / 3).sink_parquet(path.with_stem("polars"))


def run_file_layer(path: Path) -> None:
    start = time.perf_counter()
    table = read_table(path)
    read_end = time.perf_counter()
    find_sentinels(table)
    print(f"read_table {read_end - start:.2f} s, find_sentinels {time.perf_counter() - read_end:.2f} s")
    write_table(table, table.frame.fill_null(1 / 3), path.with_stem("file-layer"))


def measure_step(step: Callable[..., None], *arguments: object) -> None:
    start = time.perf_counter()
    step(*arguments)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    seconds = f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)"
    print(f"{step.__name__}: {seconds}, peak {usage.ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    suffix, row_count = sys.argv[1:] or ("csv", "2000000")
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory) / f"in.{suffix}"
        for task in [(generate_file, source, int(row_count)), (run_polars, source), (run_file_layer, source)]:
            # A new process has its own peak memory.
            process = multiprocessing.get_context("spawn").Process(target=measure_step, args=task)
            process.start()
            process.join()
