"""Writing the flagged or the filled rows of an input. Each is one streaming pass that also computes its statistics."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import polars as pl
lazy from pandera.errors import SchemaErrors

from ..config import FillOptions, GapConfig, GapOptions, Threshold, get_options
from ..errors import SubspaceError
from ..files import Table, write_table
from ..files.insertion import insert_table_rows
from ..files.storage import PathLike
from ..frame.absent_rows import count_absent_rows, find_absent_rows, get_model_step
from ..frame.api import fill
from ..frame.columns import FLAG, SCORE
from ..frame.conversion import select_columns
from ..frame.execution import STREAM_BATCH_ROWS, Window, create_lazy_source
from ..frame.missing_runs import LongRuns
from ..frame.model import Model
from ..progress import track_progress
from ..report import DetectionStats, ImputationStats
from ..report.aggregates import create_empty_window, flag_window, iterate_windows_or_empty
from ..report.anomalies import AnomalousRow
from ..report.trust import add_predicted_errors
from .context import Context
from .inputs import ModelInput
lazy from ..schemas import input_schema


def write_filled(
    data: ModelInput, output: PathLike, options: FillOptions, *, for_report: bool = True
) -> ImputationStats:
    """Only a report needs the predictive variances, which cost more than the fills, and the count of absent rows."""
    model = data.model
    config = model.config
    gaps = GapConfig.from_options(options)
    gaps.validate_time_column(config.order_by, model.table.has_numeric_time)
    # These apply to the whole table, and the others to each window.
    window_options: Any = {name: value for name, value in options.items() if name not in get_options(GapOptions)}
    diagnostics = data.diagnostics
    row_count = data.table.row_count
    context = Context.from_files(data.source.context, data.frame, model)
    step = get_model_step(model)
    absent_count = 0
    if gaps.insert_missing_rows:
        absent = find_absent_rows(data.frame, config, step, context.rows)
        times = absent.keys.get_column(str(config.order_by))
        data = replace(data, table=insert_table_rows(data.table, times, config.by, absent.positions, absent.neighbors))
        absent_count = len(times)
    elif for_report:
        absent_count = count_absent_rows(data.frame, model, row_count, context.rows)
    long_runs = LongRuns({})
    if gaps.max_gap:
        long_runs = LongRuns.from_frame(data.frame, model.names, config, gaps.max_gap, step, context.rows)

    def process_window(window: Window) -> tuple[pl.DataFrame, ImputationStats]:
        rows = fill(window.frame, model=model, **window_options)[window.output_slice]
        rows = long_runs.mask_fills(rows, window.first_output_row, window.frame.schema)
        stats = ImputationStats.from_frames(window.frame[window.output_slice], rows, model)
        return rows, add_predicted_errors(stats, window, model, rows) if for_report else stats

    return replace(
        _write_windows(data, context, process_window, output, "Filling"),
        diagnostics=diagnostics,
        absent_row_count=absent_count,
        inserted_row_count=data.table.row_count - row_count,
        long_run_cell_count=long_runs.cell_count,
    )


def write_flagged(data: ModelInput, output: PathLike, threshold: Threshold) -> DetectionStats:
    key_columns = data.key_columns

    def process_window(window: Window) -> tuple[pl.DataFrame, DetectionStats]:
        rows, stats = flag_window(window, data.model, threshold, key_columns)
        return rows, replace(stats, violations=_count_violations(rows, data.model))

    context = Context.from_files(data.source.context, data.frame, data.model)
    stats = _write_windows(data, context, process_window, output, "Checking", predicate=pl.col(FLAG))
    return replace(stats, top_anomalies=_add_locations(stats.top_anomalies, data.table), diagnostics=data.diagnostics)


def _write_windows[Stats: (DetectionStats, ImputationStats)](
    data: ModelInput,
    context: Context,
    process_window: Callable[[Window], tuple[pl.DataFrame, Stats]],
    output: PathLike,
    description: str,
    predicate: pl.Expr | None = None,
) -> Stats:
    """Write the output rows that `process_window` returns for each window, and return the sum of their statistics."""
    frame = data.frame
    empty_rows, empty_stats = process_window(create_empty_window(frame))
    window_count = math.ceil(data.table.row_count / STREAM_BATCH_ROWS)
    total = empty_stats
    source_error = None

    def generate_batches() -> Iterator[pl.DataFrame]:
        nonlocal total, source_error
        total = empty_stats  # A writer may run the query twice.
        try:
            for window in track_progress(iterate_windows_or_empty(frame, data.model), description, window_count):
                rows, stats = process_window(context.extend_window(window))
                total += stats
                yield rows
        except SubspaceError as error:
            source_error = error
            raise

    try:
        write_table(data.table, create_lazy_source(empty_rows.schema, generate_batches), output, predicate=predicate)
    except SubspaceError as error:
        # Polars wraps an exception of the source in its own, which `write_table` reports as a WriteError.
        raise source_error or error from error.__cause__
    return total


def _add_locations(rows: list[AnomalousRow], table: Table) -> list[AnomalousRow]:
    locations = table.locate_rows([row.row for row in rows]) if rows else []
    located = []
    for row, location in zip(rows, locations, strict=True):
        prefix = f"{location.path.name}, " if len(table.paths) > 1 else ""
        located.append(replace(row, location=f"{prefix}{location.unit} {location.number}"))
    return located


def _count_violations(rows: pl.DataFrame, model: Model) -> Counter[tuple[str, str]]:
    """Return the number of cells that fail the model's pandera schema, by column and check."""
    bounds = model.config.bounds
    # Without bounds, only an infinite cell can fail, and it makes its row's score infinite.
    if bounds or rows[SCORE].is_infinite().any():
        try:
            input_schema(model.names, bounds=bounds).validate(select_columns(rows, model.names), lazy=True)
        except SchemaErrors as errors:
            counts = errors.failure_cases.group_by("column", "check").len()
            return Counter({(name, check): count for name, check, count in counts.rows()})
    return Counter()
