"""A job's input files: its history, its batches, and which batches are new or changed."""

import glob
import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Self

from ...files import ReadError
from ...files.storage import PathLike, find_files, is_pattern, is_plain_text, is_table
from .config import Job
from .store import RunRecord, get_latest_runs


@dataclass(frozen=True)
class Batch:
    """One file, or a directory whose files are its partitions.

    Attributes:
        name: Its path under `incoming`.
        path: Its absolute path.
        files: Its partitions.
        metadata_hash: The hash of their sizes and times when the batch was found.
    """

    name: str
    path: Path
    files: tuple[Path, ...]
    metadata_hash: str

    @classmethod
    def from_path(cls, path: PathLike, name: str | None = None) -> Self:
        path = Path(path).absolute()
        files = _list_tables(path)
        return cls(name or path.name, path, files, hash_metadata(files))

    @property
    def is_single_file(self) -> bool:
        return self.files == (self.path,)

    @cached_property
    def sha256(self) -> str:
        """The hash of its content."""
        if self.is_single_file:
            return _hash_file(self.path)
        return _hash_lines(f"{self.get_partition_name(file)} {_hash_file(file)}" for file in self.files)

    def get_partition_name(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def has_changed(self) -> bool:
        return hash_metadata(_list_tables(self.path)) != self.metadata_hash

    def matches_run(self, run: RunRecord) -> bool:
        """Return whether `run` processed this content. Equal metadata avoids reading every old file on every run."""
        try:
            return run.metadata_hash == self.metadata_hash or run.sha256 == self.sha256
        except OSError:  # Processing the batch reports the error.
            return False


def hash_metadata(files: Iterable[Path]) -> str:
    stats = ((file.name, file.stat()) for file in files if file.exists())
    return _hash_lines(f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for name, stat in stats)[:16]


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _hash_lines(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()


def find_batches(job: Job) -> list[Batch]:
    """Return all batches in `incoming`, by name."""
    root, pattern = _split_pattern(job, job.incoming)
    if root.is_file() and not pattern:  # One export that is overwritten each time.
        return [Batch.from_path(root)]
    if not root.is_dir():
        raise ReadError(f"incoming: {root} does not exist. Name a directory, or a pattern such as 'incoming/*.csv'.")

    def is_batch(path: Path) -> bool:
        if job.output_directory.is_relative_to(path) or path.is_relative_to(job.output_directory):
            return False
        if path.is_dir():
            return "**" not in pattern  # That pattern matches the directory's files too.
        return is_table(path) and (bool(pattern) or not is_plain_text(path))

    names = sorted(glob.glob(pattern or "*", root_dir=root, recursive=True))  # noqa: PTH207 (skips hidden files)
    batches = (Batch.from_path(root / name, Path(name).as_posix()) for name in names if is_batch(root / name))
    return [batch for batch in batches if batch.files]


def find_pending_batches(job: Job) -> list[Batch]:
    """Return the batches that are new or changed, and those that did not pass under other settings."""
    runs = get_latest_runs(job)

    def is_processed(batch: Batch) -> bool:
        run = runs.get(batch.name)
        return run is not None and (run.passed or run.config_hash == job.run_config_hash) and batch.matches_run(run)

    batches = [batch for batch in find_batches(job) if not is_processed(batch)]
    _wait_for_file_age(batches, job.min_file_age_seconds)
    return batches


def find_history_files(job: Job) -> list[Path]:
    files: list[Path] = []
    for entry in job.history:
        root, pattern = _split_pattern(job, entry)
        matches = _glob_tables(root, pattern) if pattern else _list_tables(root)
        if not matches:
            raise ReadError(f"history: there is no CSV, Excel or Parquet file at {root / pattern}.")
        files += (file for file in matches if not file.is_relative_to(job.output_directory))
    return files


def _list_tables(path: Path) -> tuple[Path, ...]:
    """Return a file itself, or the tables in a directory and its subdirectories."""
    if path.is_file():
        return (path,)
    return tuple(file for file in _glob_tables(path, "**/*") if not is_plain_text(file))


def _glob_tables(root: Path, pattern: str) -> list[Path]:
    return find_files(str(Path(glob.escape(str(root)), pattern)))


def _wait_for_file_age(batches: list[Batch], min_age_seconds: float) -> None:
    """Wait until the newest file has that age. A batch that is still being written is then detected as changed."""
    files = [file for batch in batches for file in batch.files if file.exists()]
    age = time.time() - max((file.stat().st_mtime for file in files), default=0)
    if age < min_age_seconds:
        time.sleep(min_age_seconds - max(age, 0))  # The age is negative if another machine's clock is ahead.


def _split_pattern(job: Job, entry: str) -> tuple[Path, str]:
    """Return a literal root and a glob under it, since the job's directory may have a name such as `plant [2]`."""
    if job.resolve_path(entry).exists():
        return job.resolve_path(entry), ""
    parts = Path(entry).parts
    literal_parts = list(takewhile(lambda part: not is_pattern(part), parts))
    return job.resolve_path(str(Path(*literal_parts))), "/".join(parts[len(literal_parts) :])
