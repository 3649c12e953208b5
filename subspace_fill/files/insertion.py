"""Inserting rows that have only their groups and time, into a frame and into a table that is to be written back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ..column_names import select_column
from ..core.arrays import Ints
from .errors import ReadError
from .table import FILE_INDEX, IS_INSERTED, LINE_NUMBER, Table
from .timestamps import format_times

_POSITION = " position"


def insert_rows(frame: pl.LazyFrame, rows: pl.DataFrame, positions: Ints) -> pl.LazyFrame:
    """Insert `rows` before the rows of `frame` at the ascending `positions`. The columns that they lack are null."""
    if rows.is_empty():
        return frame
    existing = frame.with_row_index(_POSITION).with_columns(pl.col(_POSITION).cast(pl.Int64) * 2 + 1)
    added = pl.concat(
        [existing.collect_schema().to_frame(), rows.with_columns(pl.Series(_POSITION, 2 * positions))], how="diagonal"
    )
    return existing.merge_sorted(added.lazy(), _POSITION, maintain_order=True).drop(_POSITION)


def insert_table_rows(table: Table, times: pl.Series, by: Sequence[str], positions: Ints, neighbors: Ints) -> Table:
    """Return `table` with more rows, whose cells are as its files would hold them.

    Args:
        table: The input.
        times: The new rows' values of `table.time_column`.
        by: The group columns.
        positions: See `insert_rows`.
        neighbors: For each new row, the index of a row of its group. It provides the groups and the UTC offset.
    """
    if times.is_empty():
        return table
    assert table.time_column
    time_columns = table.time_format.columns if table.time_format else [table.time_column]
    indices, inverse = np.unique(neighbors, return_inverse=True)
    selected = table.raw_frame.select(FILE_INDEX, LINE_NUMBER, *map(select_column, (*by, *time_columns)))
    is_neighbor = pl.col(_POSITION).cast(pl.Int64).is_in(pl.Series(indices).implode())
    rows = selected.with_row_index(_POSITION).filter(is_neighbor).drop(_POSITION).collect()[inverse]
    rows = rows.with_columns(*format_times(table, times, rows), pl.lit(True).alias(IS_INSERTED))
    parsed = rows.select(table.parse_expressions[table.time_column]).to_series()
    if len(mismatches := times.filter(parsed.alias("").ne_missing(times.alias("").cast(parsed.dtype)))):
        raise ReadError(
            f"The absent time {mismatches[0]} cannot be written in the format of {table.time_column!r} in "
            f"{table.paths[0]}. Convert that column to the form 2024-01-31 13:00:00, or omit --insert-missing-rows."
        )
    raw_frame = insert_rows(table.raw_frame.with_columns(pl.lit(False).alias(IS_INSERTED)), rows, positions)
    return replace(table, raw_frame=raw_frame, row_count=table.row_count + len(rows))
