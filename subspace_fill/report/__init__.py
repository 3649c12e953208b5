"""The data quality report.

Rows are reduced to mergeable statistics as they stream (`aggregates`, `anomalies`). The statistics are tested (`gate`,
`drift`, `relation_drift`, `trust`) and become plain data (`summary`), which `html` renders with `charts`. `api` runs
these steps on a frame, and `index` renders a page of many runs.
"""

from .aggregates import DetectionStats, ImputationStats, InputDiagnostics
from .api import Report, report
from .index import Run, render_index, save_index
from .summary import Summary

__all__ = [
    "DetectionStats",
    "ImputationStats",
    "InputDiagnostics",
    "Report",
    "Run",
    "Summary",
    "render_index",
    "report",
    "save_index",
]
