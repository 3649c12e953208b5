"""A job's output directory: its lock, its staging directories, its records of runs and model versions, and its index.

A record is a numbered directory with a JSON file. It is built in a staging directory and committed by one rename.
"""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from ...errors import OptionError
from ...files import ReadError
from ...files.storage import STAGING_PREFIX, write_text
from ...frame.model import load
from ...report import Run, save_index
from ...report.index import RunStatus
from ..steps import MODEL_FILE, REPORT_FILE, SUMMARY_FILE
from .config import Job

# In the output directory.
ACCEPTED_DIRECTORY = "good"
INDEX_FILE = "index.html"
_STAGING_DIRECTORY = ".drafts"
_LOCK_FILE = ".lock"

# In the directory of a record.
FILLED_DIRECTORY = "filled"
FLAGGED_DIRECTORY = "flagged"
REPLACED_DIRECTORY = "replaced"
CONTEXT_FILE = "context.parquet"
UNFINISHED_MARKER = ".unfinished"


@contextmanager
def lock_job(job: Job) -> Iterator[None]:
    """Wait for any other run of the job. The operating system releases the lock of a process that dies."""
    job.output_directory.mkdir(parents=True, exist_ok=True)
    staging_root = job.output_directory / _STAGING_DIRECTORY
    with FileLock(job.output_directory / _LOCK_FILE):
        shutil.rmtree(staging_root, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(staging_root, ignore_errors=True)


def create_staging_directory(job: Job) -> Path:
    """It lasts while the lock is held. Its name is random, since a killed run's workers may still be writing."""
    directory = job.output_directory / _STAGING_DIRECTORY / secrets.token_hex(8)
    directory.mkdir(parents=True)
    return directory


class Record(BaseModel):
    """The base class of records. A field is stored under its alias, if it has one."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1
    SUBDIRECTORY: ClassVar[str]
    FILE: ClassVar[str]

    directory: Path = Field(exclude=True)
    time: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))

    @property
    def number(self) -> int:
        return int(self.directory.name)

    @classmethod
    def read_all(cls, job: Job) -> list[Self]:
        """Return the job's records of this class, oldest first."""
        return [cls._read_record(directory) for directory in cls._list_directories(job)]

    def commit_to(self, job: Job) -> Self:
        """Rename this record's staging directory to the next number. The caller must hold the lock."""
        document = {"format": self.FORMAT, "version": self.VERSION, **self.model_dump(mode="json")}
        write_text(self.directory / self.FILE, json.dumps(document, indent=1) + "\n")
        for orphan in list(self.directory.rglob(f"{STAGING_PREFIX}*")):  # A killed worker leaves one.
            shutil.rmtree(orphan)
        number = 1 + max((int(directory.name) for directory in self._list_directories(job)), default=0)
        parent = job.output_directory / self.SUBDIRECTORY
        parent.mkdir(exist_ok=True)
        return self.model_copy(update={"directory": self.directory.rename(parent / f"{number:06}")})

    @classmethod
    def _list_directories(cls, job: Job) -> list[Path]:
        paths = (job.output_directory / cls.SUBDIRECTORY).glob("*")
        return sorted((path for path in paths if path.name.isdecimal()), key=lambda path: int(path.name))

    @classmethod
    def _read_record(cls, directory: Path) -> Self:
        path = directory / cls.FILE
        try:
            document = json.loads(path.read_bytes())
            if document["version"] > cls.VERSION:
                raise ReadError(f"{path} was written by a newer subspace-fill. Upgrade the package.")
            return cls.model_validate({**document, "directory": directory})
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            raise ReadError(f"{path} is absent or damaged. Restore it, or move its directory elsewhere.") from error


class RunRecord(Record):
    """One processing of one batch.

    Attributes:
        directory: Holds run.json and the batch's outputs.
        time: When it was recorded, in UTC.
        batch: The batch's name under `incoming`.
        status: The result.
        reason: The cause of that result.
        model: The number of the model version.
        model_sha256: That model's checksum.
        summary_excerpt: The parts of summary.json that the index needs. It is empty for an unreadable batch.
        output: The batch's name under good/, filled/ and flagged/.
        sha256: The hash of the batch's content.
        metadata_hash: The hash of its files' sizes and times.
        config_hash: The job's `run_config_hash`.
    """

    FORMAT = "subspace-fill run"
    SUBDIRECTORY = "runs"
    FILE = "run.json"

    batch: str
    status: RunStatus
    reason: str
    model: int
    model_sha256: str
    summary_excerpt: Annotated[dict[str, Any], Field(alias="overview")]
    output: str
    sha256: str
    metadata_hash: Annotated[str, Field(alias="stamp")]
    config_hash: Annotated[str, Field(alias="recipe")]

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def has_relation_drift(self) -> bool:
        return bool(self.summary_excerpt and self.summary_excerpt["drift"]["moved"])

    @property
    def report(self) -> Path | None:
        return None if self.status == "unreadable" else self.directory / REPORT_FILE

    def read_summary(self) -> Any:
        """Return the content of summary.json, or None for an unreadable batch."""
        return json.loads((self.directory / SUMMARY_FILE).read_bytes()) if self.report else None

    def __str__(self) -> str:
        return f"{self.batch}: {self.status.capitalize()}. {self.reason}"


def get_latest_runs(job: Job) -> dict[str, RunRecord]:
    """Return the last run of each batch, by its name."""
    return {run.batch: run for run in RunRecord.read_all(job)}


def find_unfinished_runs(job: Job) -> list[RunRecord]:
    """Return the runs that a killed process recorded, but may not have published or sent events for."""
    return [run for run in RunRecord.read_all(job) if (run.directory / UNFINISHED_MARKER).exists()]


def get_drift_findings(summary: Any) -> list[str]:
    """Return `Drift.findings` from the content of a summary.json, or from a run's excerpt of it."""
    return [change["finding"] for key in ("moved", "gaps") for change in summary["drift"][key]] if summary else []


def write_index(job: Job) -> None:
    def create_entry(run: RunRecord) -> Run:
        if run.report is None:
            return Run.unreadable(name=run.batch, time=run.time, problem=run.reason)
        link = run.report.relative_to(job.output_directory).as_posix()
        return Run.of(run.summary_excerpt, name=run.batch, time=run.time, model_version=run.model, link=link)

    save_index(map(create_entry, RunRecord.read_all(job)), job.output_directory / INDEX_FILE, title=job.name)


class Version(Record):
    """One fit of a job's model. It is kept whether or not it was promoted.

    Attributes:
        directory: Holds fit.json and model.json.
        time: When it was recorded, in UTC.
        promoted: Whether it replaced the model in use.
        reason: The cause of that decision.
        sha256: The model's checksum.
        batches: The batches that it was fitted on, beside the history.
        warnings: What was noticed in the history.
        config_hash: The job's `model_config_hash`.
        metadata_hash: The hash of the sizes and times of its input files.
    """

    FORMAT = "subspace-fill fit"
    SUBDIRECTORY = "models"
    FILE = "fit.json"

    promoted: bool
    reason: str
    sha256: str
    batches: list[str]
    warnings: list[str]
    config_hash: Annotated[str, Field(alias="recipe")]
    metadata_hash: Annotated[str, Field(alias="stamp")]

    @property
    def model(self) -> Path:
        """The model file."""
        return self.directory / MODEL_FILE

    def __str__(self) -> str:
        return f"Model {self.number} was {'promoted' if self.promoted else 'not promoted'}. {self.reason}"


def get_current_version(job: Job) -> Version | None:
    """Return the pinned version, or else the last promoted one. None means that the job's settings need a new one."""
    versions = Version.read_all(job)
    if job.refit.pin is None:
        last = next((version for version in reversed(versions) if version.promoted), None)
        return last if last and last.config_hash == job.model_config_hash else None
    if pinned := next((version for version in versions if version.number == job.refit.pin), None):
        return pinned
    directory = job.output_directory / Version.SUBDIRECTORY
    raise OptionError(f"refit.pin = {job.refit.pin}, but {directory} holds no such model.")


def get_validated_version(job: Job) -> Version:
    """Return the current version. Raise if there is none, or if its model file cannot be loaded."""
    if version := get_current_version(job):
        load(version.model)  # Otherwise a damaged model would be recorded as an unreadable batch.
        return version
    raise OptionError(f"The job {job.name!r} has no model yet. Run the fit flow first.")
