"""The four flows, and the loop over a job's pending batches. Each flow takes a job file, which holds every setting."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.task_runners import TaskRunner

from ..errors import SubspaceError
from ..files import ReadError
from ..pipeline.jobs import (
    Batch,
    BatchProcessor,
    Job,
    JobFailed,
    Outcome,
    RunRecord,
    Version,
    find_pending_batches,
    get_current_version,
    load_job,
)
from ..pipeline.jobs.refit import NO_REFIT_MESSAGE
from ..pipeline.jobs.runner import finish_run, publish_run, record_run
from ..pipeline.jobs.store import (
    create_staging_directory,
    find_unfinished_runs,
    get_validated_version,
    lock_job,
    write_index,
)
from ..report import ImputationStats, Summary
from .events import emit_postponed_event, emit_report_events, emit_run_events, emit_version_event
from .tasks import BatchTasks, fit_model, open_task_runner


@flow(name="subspace-fill-fit", persist_result=False)
def fit(job: Path, only_if_needed: bool = False) -> Version | None:
    """Fit the job's first model, or a new version that is promoted if it is no worse on recent valid rows.

    Args:
        job: The job file.
        only_if_needed: Do nothing if the job has a model for its current settings.

    Returns:
        The new version, or None if none was needed or too few rows are new.
    """
    config = load_job(job)
    version = fit_model(config, only_if_needed)
    get_run_logger().info("%s", version or ("The job has a model." if only_if_needed else NO_REFIT_MESSAGE))
    if version:
        emit_version_event(config, version)
    return version


@flow(name="subspace-fill-impute", persist_result=False)
def impute(job: Path, batch: Path, folder: Path) -> ImputationStats:
    """Fill one batch with the job's current model.

    Args:
        job: The job file.
        batch: A file, or a directory of partitions.
        folder: The output directory. The result is written under its `filled`.

    Returns:
        The statistics of filling.
    """
    with _open_batch(job, batch, folder) as tasks:
        return tasks.impute()


@flow(name="subspace-fill-report", persist_result=False)
def report(job: Path, batch: Path, folder: Path) -> Summary:
    """Validate, fill and report one batch and emit its events, without recording a run.

    Args:
        job: The job file.
        batch: A file, or a directory of partitions.
        folder: The output directory.

    Returns:
        The report's content.

    Raises:
        JobFailed: The batch failed the gate.
    """
    with _open_batch(job, batch, folder) as tasks:
        summary = tasks.report()
    emit_report_events(tasks.processor, summary)
    if not summary.verdict.passed:
        raise JobFailed(f"{tasks.processor.batch.name}: {summary.verdict}")
    return summary


@flow(name="subspace-fill-quality", persist_result=False)
def quality(job: Path) -> Outcome:
    """Validate, fill and report each pending batch, and publish those that pass.

    Args:
        job: The job file.

    Returns:
        The outcome, with a run for each batch.

    Raises:
        JobFailed: A batch did not pass. This is raised after all batches, and has the outcome.
    """
    config = load_job(job)
    outcome = Outcome(new_version=None if get_current_version(config) else fit(job, only_if_needed=True))
    with lock_job(config):
        for run in find_unfinished_runs(config):
            _complete_run(config, run, outcome)
        if batches := find_pending_batches(config):
            with open_task_runner(config) as runner:
                _process_batches(config, batches, runner, outcome)
        write_index(config)
    if outcome.failure_messages:
        raise JobFailed("\n".join(outcome.failure_messages), outcome)
    return outcome


@contextmanager
def _open_batch(job_file: Path, path: Path, output_directory: Path) -> Iterator[BatchTasks]:
    job = load_job(job_file)
    batch = Batch.from_path(path)
    if not batch.files:
        raise ReadError(f"There is no CSV, Excel or Parquet file at {path}.")
    version = get_validated_version(job)
    # The workers have access only to the job's directories.
    with tempfile.TemporaryDirectory(prefix=".", dir=job.output_directory) as temp, open_task_runner(job) as runner:
        processor = BatchProcessor.from_batch(job, batch, version, Path(output_directory).absolute(), Path(temp))
        yield BatchTasks(processor, runner)


def _process_batches(job: Job, batches: Sequence[Batch], runner: TaskRunner[Any], outcome: Outcome) -> None:
    """Process each batch into `outcome`. An error in one does not stop the others."""
    version = get_validated_version(job)
    processors = (
        BatchProcessor.from_batch(job, batch, version, create_staging_directory(job), create_staging_directory(job))
        for batch in batches
    )
    queue: Iterable[BatchTasks] = (BatchTasks(processor, runner) for processor in processors)
    if job.dask and not job.time:  # On a cluster all start at once, unless each needs the previous one as context.
        queue = [tasks.submit_checks() for tasks in queue]
    for tasks in queue:
        name = tasks.processor.batch.name
        try:
            run = _process_batch(tasks)
        except Exception as error:
            outcome.errors[name] = reason = f"{type(error).__name__}: {error}"
            get_run_logger().exception("%s could not be processed, and is left for the next run.", name)
            emit_postponed_event(job, name, reason)
            continue
        if run:
            _complete_run(job, run, outcome)
        else:
            outcome.incomplete_batches.append(name)
            get_run_logger().warning("%s is still being written, and is left for the next run.", name)
            emit_postponed_event(job, name, "It is still being written.")


def _process_batch(tasks: BatchTasks) -> RunRecord | None:
    """Return the recorded run, or None if the batch's files changed during the processing."""
    processor = tasks.processor
    processor.batch.sha256  # noqa: B018 (cached before the test for a change)
    result: Summary | SubspaceError
    try:
        result = tasks.report()
        processor.save_context(tasks.boundary_files)
    except SubspaceError as error:
        result = error
    return None if processor.batch.has_changed() else record_run(processor, result)


def _complete_run(job: Job, run: RunRecord, outcome: Outcome) -> None:
    """After an interruption the next flow run repeats this, so an event may be duplicated but is not skipped."""
    publish_run(job, run)
    emit_run_events(job, run)
    get_run_logger().info("%s", run)
    finish_run(run)
    outcome.runs.append(run)
