"""A scheduled job, independent of Prefect.

- `config`: the job file.
- `store`: the runs and model versions in its output directory.
- `batches`: its input files, and which of them are new.
- `runner`: processing, recording and publishing one batch.
- `refit`: its first model, and the evaluation of later ones.
"""

from .batches import Batch, find_batches, find_pending_batches
from .config import Job, load_job
from .refit import refit_model
from .runner import BatchProcessor, JobFailed, Outcome
from .store import RunRecord, Version, get_current_version

__all__ = [
    "Batch",
    "BatchProcessor",
    "Job",
    "JobFailed",
    "Outcome",
    "RunRecord",
    "Version",
    "find_batches",
    "find_pending_batches",
    "get_current_version",
    "load_job",
    "refit_model",
]
