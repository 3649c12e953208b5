"""The steps as Prefect tasks, the task runner that the job file selects, and the tasks of one batch.

Tasks take paths and return statistics of bounded size. Only a storage error is retried.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce, wraps
from operator import add
from pathlib import Path
from typing import Any, Self

from prefect import State, Task, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import quote
lazy from prefect_dask.task_runners import DaskTaskRunner

from ..errors import OptionError
from ..files import FileError, WriteError
from ..pipeline.jobs import BatchProcessor, Job, Version, refit_model
from ..pipeline.jobs.runner import PartitionStats
from ..report import ImputationStats, Summary

LOOPBACK_HOST = "127.0.0.1"

_RETRY_DELAY_SECONDS = [1.0, 5.0]
_LOCAL_CLUSTER_OPTIONS = {
    "threads_per_worker": 1,
    "host": LOOPBACK_HOST,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": f"{LOOPBACK_HOST}:0"},  # It serves HTTP even without a dashboard.
}


def _define_task[**Arguments, Result](
    run_name: str,
) -> Callable[[Callable[Arguments, Result]], Task[Arguments, Result]]:
    """`run_name` is a template over the function's parameters, for the log and the UI."""
    decorator = task(
        task_run_name=run_name,
        cache_policy=NO_CACHE,  # A path may stay the same while its content changes.
        persist_result=False,
        retries=len(_RETRY_DELAY_SECONDS),
        retry_delay_seconds=_RETRY_DELAY_SECONDS,
        retry_condition_fn=_is_storage_error,
    )
    return lambda function: decorator(_convert_storage_errors(function))


def _convert_storage_errors[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Raise them as OSError, since `__cause__` is lost when a worker's exception is pickled."""

    @wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except FileError as error:
            if isinstance(error, WriteError) or isinstance(error.__cause__, OSError):
                raise OSError(str(error)) from error
            raise

    return call_function


def _is_storage_error(_: Any, __: Any, state: State[Any]) -> bool:
    return isinstance(state.result(raise_on_failure=False), OSError)


@_define_task("fit {job.name}")
def fit_model(job: Job, only_if_needed: bool) -> Version | None:
    return refit_model(job, only_if_needed=only_if_needed)


@_define_task("save the ends of {file.name}")
def save_boundary_rows(processor: BatchProcessor, file: Path) -> Path:
    return processor.save_boundary_rows(file)


@_define_task("validate and impute {file.name}")
def check_partition(processor: BatchProcessor, file: Path, boundary_files: Sequence[Path]) -> PartitionStats:
    return processor.check_partition(file, boundary_files)


@_define_task("impute {file.name}")
def impute_partition(processor: BatchProcessor, file: Path, boundary_files: Sequence[Path]) -> ImputationStats:
    return processor.impute_partition(file, boundary_files)


@_define_task("report {processor.batch.name}")
def write_report(processor: BatchProcessor, partition_stats: Sequence[PartitionStats]) -> Summary:
    return processor.write_report(partition_stats)


@contextmanager
def open_task_runner(job: Job) -> Iterator[TaskRunner[Any]]:
    """Yield one thread, or the job's Dask cluster. The job file selects it, so a deployment needs no other code."""
    if job.dask is None:
        with ThreadPoolTaskRunner[Any](max_workers=1) as thread_runner:  # One task already uses every core.
            yield thread_runner
        return
    cluster_options = None if job.dask.address else {"n_workers": job.dask.workers, **_LOCAL_CLUSTER_OPTIONS}
    try:
        runner = DaskTaskRunner(address=job.dask.address, cluster_kwargs=cluster_options)
    except ModuleNotFoundError as error:  # From the lazy import.
        raise OptionError('[dask] needs the dask extra. In the source directory: pip install ".[dask]"') from error
    # With no server configured, each worker would start its own temporary one.
    with temporary_settings({PREFECT_API_URL: str(get_client(sync_client=True).api_url)}), runner:
        try:
            runner.client.scheduler_info()  # Otherwise each batch in turn would wait for the connection timeout.
        except OSError as error:
            raise OptionError(f"dask.address: no scheduler responds at {job.dask.address}.") from error
        yield runner


@dataclass
class BatchTasks:
    """Submits a task for each partition of a batch, and merges their results.

    Attributes:
        processor: The batch's steps.
        runner: Where they run.
        boundary_files: Each partition's boundary rows, once tasks were submitted in a job with `time`.
    """

    processor: BatchProcessor
    runner: TaskRunner[Any]
    boundary_files: list[Path] = field(default_factory=list, init=False)
    _check_futures: list[PrefectFuture[Any]] = field(default_factory=list, init=False)

    def submit_checks(self) -> Self:
        """Start the checks without waiting for them. A second call does nothing."""
        self._check_futures = self._check_futures or self._submit_with_context(check_partition)
        return self

    def report(self) -> Summary:
        self.submit_checks()
        # Without `quote`, Prefect would traverse all of the statistics in search of futures.
        partition_stats: Any = quote(_wait_for_results(self._check_futures))
        return write_report(self.processor, partition_stats)

    def impute(self) -> ImputationStats:
        stats: list[ImputationStats] = _wait_for_results(self._submit_with_context(impute_partition))
        return reduce(add, stats)

    def _submit_with_context(self, step: Task[..., Any]) -> list[PrefectFuture[Any]]:
        if self.processor.job.time:  # Each partition needs the boundary rows of the others.
            self.boundary_files = _wait_for_results(self._submit_partitions(save_boundary_rows))
        return self._submit_partitions(step, boundary_files=self.boundary_files)

    def _submit_partitions(self, step: Task[..., Any], **parameters: Any) -> list[PrefectFuture[Any]]:
        parameters["processor"] = self.processor
        return [self.runner.submit(step, {"file": file, **parameters}) for file in self.processor.batch.files]


def _wait_for_results(futures: Sequence[PrefectFuture[Any]]) -> list[Any]:
    """Wait for all before raising, so that no task outlives its batch."""
    for future in futures:
        future.wait()
    return [future.result() for future in futures]
