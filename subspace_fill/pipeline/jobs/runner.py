"""Processing one batch, and then recording its run, publishing it and marking it as finished.

The process may be killed between any two of those steps. The next run then repeats the steps after the recording.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Self

import polars as pl

from ...config import Threshold
from ...errors import SubspaceError
from ...files.storage import get_output_suffix
from ...frame.model import load
from ...report import DetectionStats, ImputationStats, InputDiagnostics, Summary
from ...report.index import RunStatus
from .. import steps
from ..context import read_context_rows, write_boundary_rows
from ..inputs import ModelInput
from ..outputs import write_filled, write_flagged
from .batches import Batch
from .config import Job, translate_diagnostics, translate_to_job_keys
from .store import (
    ACCEPTED_DIRECTORY,
    CONTEXT_FILE,
    FILLED_DIRECTORY,
    FLAGGED_DIRECTORY,
    REPLACED_DIRECTORY,
    UNFINISHED_MARKER,
    RunRecord,
    Version,
    create_staging_directory,
    get_latest_runs,
)

type PartitionStats = tuple[DetectionStats, ImputationStats]


@dataclass
class Outcome:
    """The result of one pass over a job's batches.

    Attributes:
        new_version: The model that was fitted first, if the job had none.
        runs: The runs that were finished.
        errors: By batch, the errors that its content did not cause. The next pass retries these batches.
        incomplete_batches: The batches that were still being written. The next pass retries them too.
    """

    new_version: Version | None = None
    runs: list[RunRecord] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    incomplete_batches: list[str] = field(default_factory=list)

    @property
    def failure_messages(self) -> list[str]:
        """A line for each run that did not pass, and for each error."""
        messages = [str(run) for run in self.runs if not run.passed]
        return messages + [f"{batch}: {error}" for batch, error in self.errors.items()]


class JobFailed(SubspaceError):
    """A batch failed its gate or could not be processed. All other batches were processed.

    Args:
        message: What failed.
        outcome: The result of the whole pass. It is kept as an attribute.
    """

    def __init__(self, message: str, outcome: Outcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome or Outcome()


@dataclass(frozen=True)
class BatchProcessor:
    """The steps for one batch. Those that take a partition are idempotent, and may run in any process and order.

    Attributes:
        job: The job.
        batch: The batch.
        version: The model to use.
        output_directory: For the results.
        temp_directory: For the partitions' boundary rows.
        context_files: The last rows of the history and of the previous batch.
    """

    job: Job
    batch: Batch
    version: Version
    output_directory: Path
    temp_directory: Path
    context_files: list[Path]

    @classmethod
    def from_batch(cls, job: Job, batch: Batch, version: Version, output_directory: Path, temp_directory: Path) -> Self:
        runs = get_latest_runs(job) if job.time else {}
        # The rows of a failed batch must not inform its neighbours.
        previous = max((name for name, run in runs.items() if run.passed and name < batch.name), default=None)
        records = [version] if previous is None else [version, runs[previous]]
        context_files = [path for record in records if (path := record.directory / CONTEXT_FILE).exists()]
        return cls(job, batch, version, output_directory, temp_directory, context_files)

    @property
    def output_name(self) -> str:
        return _get_output_name(self.batch.name) if self.batch.is_single_file else self.batch.name

    def save_boundary_rows(self, file: Path) -> Path:
        """Write a partition's first and last rows, as context for the other partitions and the next batch."""
        model = load(self.version.model)
        output = self.temp_directory / f"{self.batch.files.index(file)}.parquet"
        write_boundary_rows(self.job.scan_model_columns([file], model), model, output)
        return output

    def check_partition(self, file: Path, boundary_files: Sequence[Path]) -> PartitionStats:
        """Validate and fill a partition, which is read once for both."""
        data = self._read_partition(file, boundary_files)
        threshold = Threshold.from_options(self.job.limit.to_options())
        detection = write_flagged(data, self._get_output_path(FLAGGED_DIRECTORY, file), threshold)
        if not self.batch.is_single_file:
            name = self.batch.get_partition_name(file)
            anomalies = [replace(row, location=f"{name}, {row.location}") for row in detection.top_anomalies]
            detection = replace(detection, top_anomalies=anomalies)
        return detection, write_filled(data, self._get_output_path(FILLED_DIRECTORY, file), self.job.fill_options)

    def impute_partition(self, file: Path, boundary_files: Sequence[Path]) -> ImputationStats:
        data = self._read_partition(file, boundary_files)
        return write_filled(data, self._get_output_path(FILLED_DIRECTORY, file), self.job.fill_options)

    def write_report(self, partition_stats: Sequence[PartitionStats]) -> Summary:
        detection = reduce(add, (stats for stats, _ in partition_stats))
        imputation = reduce(add, (stats for _, stats in partition_stats))
        diagnostics = translate_diagnostics(detection.diagnostics)
        diagnostics += InputDiagnostics(notices=(f"Model {self.version.number} of the job was used.",))
        return steps.report(
            replace(detection, diagnostics=diagnostics),
            replace(imputation, diagnostics=diagnostics),
            self.version.model,
            self.output_directory,
            **self.job.gate.to_options(),
        )

    def save_context(self, boundary_files: Sequence[Path]) -> None:
        """Write the next batch's context. It includes earlier rows, since this batch may have too few."""
        if boundary_files:
            model = load(self.version.model)
            schema = pl.read_parquet(boundary_files[-1], glob=False).schema
            rows = read_context_rows([*self.context_files, *boundary_files], schema, model)
            write_boundary_rows(rows.lazy(), model, self.output_directory / CONTEXT_FILE, first=False)

    def _read_partition(self, file: Path, boundary_files: Sequence[Path]) -> ModelInput:
        source = replace(self.job.create_input([file]), context=[*self.context_files, *boundary_files])
        return ModelInput.from_model(source, load(self.version.model))

    def _get_output_path(self, subdirectory: str, file: Path) -> Path:
        path = self.output_directory / subdirectory / self.output_name
        return path if self.batch.is_single_file else path / _get_output_name(self.batch.get_partition_name(file))


def _get_output_name(name: str) -> str:
    """A different suffix is appended and not substituted, so that a.xls and a.xlsx do not collide."""
    suffix = get_output_suffix(Path(name))
    return name if name.lower().endswith(suffix) else name + suffix


def record_run(processor: BatchProcessor, result: Summary | SubspaceError) -> RunRecord:
    """Commit the run as unfinished. From then on, the batch counts as processed."""
    job = processor.job
    if isinstance(result, Summary):
        status: RunStatus = "passed" if result.verdict.passed else "failed"
        reason = result.verdict.reason
        summary = result.to_dict()
        excerpt = {key: summary[key] for key in ("verdict", "rows", "cells", "drift")}
        directory = processor.output_directory
    else:
        status = "unreadable"
        reason = translate_to_job_keys(result)
        excerpt = {}
        directory = create_staging_directory(job)  # The outputs of the readable partitions are discarded.
    (directory / UNFINISHED_MARKER).touch()
    return RunRecord(
        directory=directory,
        batch=processor.batch.name,
        status=status,
        reason=reason,
        model=processor.version.number,
        model_sha256=processor.version.sha256,
        summary_excerpt=excerpt,
        output=processor.output_name,
        sha256=processor.batch.sha256,
        metadata_hash=processor.batch.metadata_hash,
        config_hash=job.run_config_hash,
    ).commit_to(job)


def publish_run(job: Job, run: RunRecord) -> None:
    """Update good/ to match the run. This is idempotent, also after an interruption."""
    filled = run.directory / FILLED_DIRECTORY / run.output
    published = job.output_directory / ACCEPTED_DIRECTORY / run.output
    if run.passed and not filled.exists():
        return
    if published.exists():  # It was computed from an earlier content of the batch.
        _move_path(published, run.directory / REPLACED_DIRECTORY / run.output)
    if run.passed:
        _move_path(filled, published)
        for directory in filled.parents[: len(Path(run.output).parts)]:
            if not any(directory.iterdir()):
                directory.rmdir()


def finish_run(run: RunRecord) -> None:
    (run.directory / UNFINISHED_MARKER).unlink()


def _move_path(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
