"""A small job in a temporary directory, for the tests of jobs and flows."""

import time
from pathlib import Path

import polars as pl
from batches import make_readings

from subspace_fill.pipeline.jobs import BatchProcessor, RunRecord, find_pending_batches, load_job, refit_model
from subspace_fill.pipeline.jobs.runner import finish_run, publish_run, record_run
from subspace_fill.pipeline.jobs.store import create_staging_directory, get_validated_version, lock_job

BASE_TOML = (
    'history = "history.csv"\nincoming = "incoming"\noutput = "out"\nkey = "id"\nsettle_seconds = 0\nmodel.rank = 2\n'
)


def make_job(directory: Path, extra_toml: str = "", history: pl.DataFrame | None = None) -> Path:
    (directory / "incoming").mkdir(parents=True)
    (make_readings(600) if history is None else history).write_csv(directory / "history.csv")
    (directory / "job.toml").write_text(BASE_TOML + extra_toml)
    return directory / "job.toml"


def write_batch(job_file: Path, name: str, rows: pl.DataFrame) -> Path:
    path = job_file.parent / "incoming" / name
    path.parent.mkdir(exist_ok=True)
    staging_path = path.with_name(".staging")
    rows.write_parquet(staging_path) if name.endswith(".parquet") else rows.write_csv(staging_path)
    return staging_path.replace(path)


def add_offset(rows: pl.DataFrame, offset: float = 9) -> pl.DataFrame:
    return rows.with_columns(pl.col("heat") + offset)


def run_job(job_file: Path) -> list[RunRecord]:
    """Run the steps of the quality flow without Prefect, and return the new runs as they were stored."""
    job = load_job(job_file)
    refit_model(job, only_if_needed=True)
    with lock_job(job):
        previous_count = len(RunRecord.read_all(job))
        for batch in find_pending_batches(job):
            directories = create_staging_directory(job), create_staging_directory(job)
            processor = BatchProcessor.from_batch(job, batch, get_validated_version(job), *directories)
            boundary_files = [processor.save_boundary_rows(file) for file in batch.files if job.time]
            stats = [processor.check_partition(file, boundary_files) for file in batch.files]
            processor.save_context(boundary_files)
            run = record_run(processor, processor.write_report(stats))
            publish_run(job, run)
            finish_run(run)
        return RunRecord.read_all(job)[previous_count:]


def read_files(directory: Path) -> dict[str, bytes]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def wait_until(condition, timeout_seconds: float = 120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} seconds."
        time.sleep(0.05)
    return result
