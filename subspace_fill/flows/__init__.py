"""Prefect flows for a job file. They need the `flows` extra."""

import os

# Prefect reads these on import, and the processes that it starts inherit them.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

from ..pipeline.jobs import JobFailed, Outcome
from .definitions import fit, impute, quality, report
from .server import serve

__all__ = ["JobFailed", "Outcome", "fit", "impute", "quality", "report", "serve"]
