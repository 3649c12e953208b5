"""Fill missing cells and flag bad rows in numeric tables. The import registers Polars' `subspace` namespace."""

from . import namespace as _namespace  # noqa: F401
from .errors import ColumnError, DataError, OptionError, SubspaceError, SubspaceWarning
from .frame.api import draw, evaluate, explain, fill, fit, flag
from .frame.model import Model, load
from .frame.target_test import TargetTest, target_test
from .report import Report, report

__all__ = [
    "ColumnError",
    "DataError",
    "Model",
    "OptionError",
    "Report",
    "SubspaceError",
    "SubspaceWarning",
    "TargetTest",
    "draw",
    "evaluate",
    "explain",
    "fill",
    "fit",
    "flag",
    "load",
    "report",
    "target_test",
]
