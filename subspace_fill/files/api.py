"""`read_table` and `write_table`, which select the format by suffix and combine several files into one table."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from ..column_names import format_names
from .csv import diagnose_scan_error, read_csv, write_csv
from .errors import ReadError, WriteError, summarize_error
from .excel import read_excel, write_excel
from .inference import infer_text_table, infer_typed_table
from .missing import MissingValues
from .options import ReadOptions
from .output import OutputTable
from .parquet import read_parquet, write_parquet
from .storage import FORMATS, PathLike, find_files, get_format, stage_file, validate_output_path
from .table import FILE_INDEX, RawTable, Table, match_names
from .timestamps import parse_time_column

_READERS = {"csv": read_csv, "excel": read_excel, "parquet": read_parquet}
_WRITERS = {"csv": write_csv, "excel": write_excel, "parquet": write_parquet}
_WRITABLE_SUFFIXES = [suffix for suffix, name in FORMATS.items() if name != "excel" or suffix == ".xlsx"]


def read_table(inputs: PathLike | Sequence[PathLike], options: ReadOptions | None = None) -> Table:
    """Read files as one table. Text is validated in full, so that collecting `Table.frame` raises no parse error.

    Args:
        inputs: A file, a directory, a glob or a list of them.
        options: How to read them. By default, everything is detected.
    """
    options = options or ReadOptions()
    paths = find_files(inputs)
    if not paths:
        description = ", ".join(map(str, inputs)) if isinstance(inputs, list | tuple) else inputs
        raise ReadError(f"There is no CSV, Excel or Parquet file in {description}.")
    file_format = get_format(paths[0])
    if other := next((path for path in paths if get_format(path) != file_format), None):
        raise ReadError(f"{paths[0]} and {other} are of different formats. Choose one with a pattern such as '*.csv'.")
    first, *others = (_read_file(path, options) for path in paths)
    renames = match_names([*(options.numbers or ()), *options.keys, *options.time], first.names, first.path)
    first_renamed = first.rename_columns(renames)
    sources = [first_renamed, *(_align_columns(source, first_renamed) for source in others)]
    infer_table = infer_typed_table if file_format == "parquet" else infer_text_table
    try:
        raw_frame = _concatenate_sources(sources)
        missing = MissingValues.from_entries(options.missing, first_renamed, raw_frame)
        table = infer_table(sources, raw_frame, options, missing)
        table = parse_time_column(table, options, missing) if options.time else table
    except pl.exceptions.PolarsError as error:
        raise diagnose_scan_error(
            sources, error
        ) from None  # A logged traceback would show the cell that Polars quotes.
    if not table.numeric_columns and options.numbers is None:
        message = f"{first.path} has no numeric column among {format_names(first.names)}."
        hints = ["If they are split incorrectly, pass --separator or --header-row."] if first.dialect else []
        raise ReadError(" ".join([message, *table.notices, *hints]))
    return replace(
        table,
        numeric_columns=list(dict.fromkeys(options.numbers or table.numeric_columns)),
        original_names={new: old for old, new in renames.items() if new != old},
        notices=[notice for source in sources for notice in source.notices] + list(table.notices),
    )


def _read_file(path: Path, options: ReadOptions) -> RawTable:
    try:
        return _READERS[get_format(path)](path, options)
    except (OSError, UnicodeError, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        cause = None if isinstance(error, pl.exceptions.PolarsError) else error  # Polars may quote a cell.
        raise ReadError(f"Cannot read {path}: {summarize_error(error)}.") from cause


def _align_columns(source: RawTable, first: RawTable) -> RawTable:
    """Return `source` with the column names of `first`. Their order may differ."""
    required = [name for name in first.names if name not in first.generated_names]
    source = source.rename_columns(match_names(required, source.names, source.path))
    if extra := sorted(set(source.names) - source.generated_names - set(first.names)):
        raise ReadError(
            f"{source.path} has columns that {first.path} lacks: {format_names(extra)}. Run them separately."
        )
    _validate_same_format(first, source)
    return source


def _validate_same_format(first: RawTable, other: RawTable) -> None:
    """One output has one dialect, and 1,234 must have the same value in every file."""
    if first.dialect and other.dialect:
        properties = [("the separator", first.dialect.separator, other.dialect.separator)]
    elif first.sheet and other.sheet:
        properties = [("the decimal mark (see --decimal)", first.sheet.decimal, other.sheet.decimal)]
    else:
        other_schema = other.frame.collect_schema()
        properties = [
            (f"the type of {name!r}", str(dtype), str(other_schema[name]))
            for name, dtype in first.frame.collect_schema().items()
            if not (dtype.is_numeric() and other_schema[name].is_numeric())
            and pl.Null not in (dtype, other_schema[name])
        ]
    for label, expected, actual in properties:
        if actual != expected:
            raise ReadError(
                f"In {first.path} {label} is {expected!r}, but in {other.path} {actual!r}. Run them separately."
            )


def _concatenate_sources(sources: Sequence[RawTable]) -> pl.LazyFrame:
    frames = [
        source.frame.with_columns(pl.lit(index, pl.UInt32).alias(FILE_INDEX)) for index, source in enumerate(sources)
    ]
    return pl.concat(frames, how="diagonal_relaxed")


def validate_table_path(output: PathLike, inputs: Sequence[PathLike]) -> None:
    """Raise the error that `write_table` would raise for this path, so that a caller can fail before a long fit."""
    if Path(output).suffix.lower() not in _WRITABLE_SUFFIXES:
        suffixes = ", ".join(_WRITABLE_SUFFIXES)
        raise WriteError(f"Cannot determine the format of {output}. Its name must end in one of {suffixes}.")
    validate_output_path(output, inputs)


def write_table(
    table: Table, result: pl.LazyFrame | pl.DataFrame, output: PathLike, *, predicate: pl.Expr | None = None
) -> None:
    """Write a result atomically, with its unchanged cells as they were read.

    Args:
        table: The input.
        result: All rows of `table.frame` in their order, since they are matched by position. It may add columns.
        output: The file to write. Its suffix selects the format.
        predicate: Selects the rows to write. By default, all.
    """
    validate_table_path(output, table.paths)
    with stage_file(output, table.paths) as staging_path:
        try:
            _WRITERS[get_format(staging_path)](OutputTable(table, result.lazy(), predicate), staging_path)
        except pl.exceptions.ShapeError as error:
            raise WriteError(f"The result for {output} does not have the input's {table.row_count:,} rows.") from error
        except (pl.exceptions.PolarsError, UnicodeError) as error:
            raise WriteError(f"Cannot write {output}: {summarize_error(error)}.") from error
