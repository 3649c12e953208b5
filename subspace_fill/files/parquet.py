"""Reading and writing Parquet. Both stream."""

from pathlib import Path

import polars as pl

from .errors import ReadError, summarize_error
from .options import ReadOptions
from .output import OutputTable
from .table import LINE_NUMBER, RawTable


def read_parquet(path: Path, _: ReadOptions) -> RawTable:
    """Read only the file's metadata."""
    frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    try:
        names = frame.collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise ReadError(f"{path} is not a complete Parquet file: {summarize_error(error)}.") from error
    return RawTable(path, frame.with_row_index(LINE_NUMBER, 1), names)


def write_parquet(output: OutputTable, path: Path) -> None:
    output.to_typed_frame().sink_parquet(path, optimizations=output.optimizations)
