"""The public `report` function and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Unpack
lazy from html import escape

import polars as pl
import polars.selectors as cs

from ..column_names import select_column
from ..config import GateOptions, ReportArguments, Threshold, document_options, parse_options
from ..core.model import Calibration
from ..files.sentinels import find_frame_sentinels
from ..files.storage import PathLike, write_text
from ..frame.absent_rows import count_absent_rows
from ..frame.api import fill
from ..frame.columns import Columns, validate_present
from ..frame.execution import Window
from ..frame.inputs import ValidatedInput
from ..frame.model import Model
from .aggregates import DetectionStats, ImputationStats, InputDiagnostics, flag_window, iterate_windows_or_empty
from .html import render_report
from .summary import Summary, create_summary
from .trust import add_predicted_errors


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `report`. A notebook displays it as a page.

    Attributes:
        summary: Its content, as plain data.
    """

    summary: Summary

    @property
    def passed(self) -> bool:
        """Whether the table passed the gate."""
        return self.summary.verdict.passed

    @property
    def html(self) -> str:
        """The report as one offline page."""
        return render_report(self.summary)

    def save(self, path: PathLike) -> None:
        """Write the report atomically.

        Args:
            path: The file to write. It gets the summary if its name ends in `.json`, and otherwise the page.
        """
        text = self.summary.to_json() if Path(path).suffix.lower() == ".json" else self.html
        write_text(path, text, self.summary.input.files)

    def __repr__(self) -> str:
        return f"Report({self.summary.verdict})"

    def _repr_html_(self) -> str:
        # An iframe isolates the page's styles from the notebook's.
        style = "width:100%;height:720px;border:0"
        return f'<iframe title="Data quality report" style="{style}" srcdoc="{escape(self.html)}"></iframe>'


@document_options
def report(
    frame: pl.DataFrame | pl.LazyFrame,
    cols: Columns = None,
    *,
    model: Model | None = None,
    key: str | Sequence[str] = (),
    **options: Unpack[ReportArguments],
) -> Report:
    """Fill and flag the table, evaluate the gate, and test for drift. A LazyFrame is streamed.

    Args:
        frame: The table. It is not changed.
        cols: Names or a selector. By default, every numeric column that is not in `key`.
        model: A model from `fit` or `load`, in place of the options of `fit`. By default, `frame` itself is fitted.
        key: The columns that identify a row in the report, which shows their values. By default, groups and time.
        **options: See `ReportArguments`.

    Returns:
        The report, with `passed`, `summary` and `save`.
    """
    threshold = Threshold.from_options(options)
    max_flagged = parse_options(GateOptions, options)["max_flagged"]
    key_columns = [key] if isinstance(key, str) else list(key)
    source = ValidatedInput.from_arguments(frame, cols, model, options, ReportArguments)
    validate_present(source.schema, key_columns)
    if model is None and cols is None and key_columns:
        cols = cs.numeric() - cs.by_name(key_columns)
        source = ValidatedInput.from_arguments(frame, cols, None, options, ReportArguments)
    rows, long_runs = source.apply_gap_options(frame)  # type: ignore[type-var]
    fitted = source.get_model(Calibration.ALL)

    def compute_imputation(window: Window) -> ImputationStats:
        filled = fill(window.frame, model=fitted)[window.output_slice]
        filled = long_runs.mask_fills(filled, window.first_output_row, source.schema)
        stats = ImputationStats.from_frames(window.frame[window.output_slice], filled, fitted)
        return add_predicted_errors(stats, window, fitted, filled)

    def compute_stats(window: Window) -> tuple[DetectionStats, ImputationStats | None]:
        imputation = None if source.gaps.insert_missing_rows else compute_imputation(window)
        return flag_window(window, fitted, threshold, key_columns)[1], imputation

    window_stats = map(compute_stats, iterate_windows_or_empty(frame, fitted))
    detection, imputation = next(window_stats)
    for window_detection, window_imputation in window_stats:
        detection += window_detection
        imputation = imputation and window_imputation and imputation + window_imputation
    row_count = detection.row_counts["total"]
    if imputation is None:  # Inserted rows are filled but not checked, so they need a pass of their own.
        imputation = reduce(add, map(compute_imputation, iterate_windows_or_empty(rows, fitted)))
    inserted_count = imputation.row_count - row_count
    imputation = replace(
        imputation,
        absent_row_count=inserted_count or count_absent_rows(frame.lazy(), fitted, row_count),
        inserted_row_count=inserted_count,
        long_run_cell_count=long_runs.cell_count,
    )
    detection = replace(detection, diagnostics=_diagnose_frame(source, fitted, row_count))
    return Report(create_summary(detection, imputation, fitted, max_flagged=max_flagged, fitted_on_input=model is None))


def _diagnose_frame(source: ValidatedInput, model: Model, row_count: int) -> InputDiagnostics:
    columns = [select_column(name) for name in model.names if source.schema[name].is_numeric()]
    sentinels = find_frame_sentinels(source.frame.lazy().select(columns), row_count) if columns else []
    advice = "If it is one, replace it with null in those columns only."
    warnings = tuple(f"{sentinel.message} {advice}" for sentinel in sentinels)
    return InputDiagnostics(warnings=warnings) + InputDiagnostics.from_excluded_columns(source.names, model)
