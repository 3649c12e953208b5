"""Reading the sheet of a workbook that holds the table, and writing a workbook of one sheet.

Cells are read individually, because a typed column would turn `<0.5` into null. Text is written as text, never as a
formula or a link.
"""

import datetime as dt
import io
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path

import polars as pl
lazy import xlsxwriter
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..column_names import format_names, select_column
from .errors import AmbiguousError, ReadError, WriteError, summarize_error
from .layout import (
    FOOTER_SEARCH_ROWS,
    HEADER_SEARCH_ROWS,
    Row,
    create_raw_table,
    find_footer,
    find_header,
    format_footer_notices,
    load_rows,
)
from .options import ReadOptions
from .output import OutputTable
from .parsing import detect_decimal_mark, is_number
from .table import FILE_INDEX, IS_INSERTED, LINE_NUMBER, Cell, Grid, RawTable, Sheet, SourceLocation, normalize_name

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_CELLS = 20_000_000

# The limits of the .xlsx format. One more row holds the header.
MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
_MAX_SHEET_NAME_LENGTH = 31
_MAX_EXACT_DIGITS = 15

_TEMPORAL_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def read_excel(path: Path, options: ReadOptions) -> RawTable:
    name, grid = _load_sheet(path, options.sheet)
    locate_row = partial(SourceLocation, path, unit="row", sheet=name)

    first_rows = _format_rows(grid[: HEADER_SEARCH_ROWS + (options.header_row or 0)], ".")
    header = find_header(first_rows, options, locate_row)
    source = create_raw_table(path, header)
    data = grid[header.first_data_line - 1 :]

    def locate_value(_: str, value: str) -> SourceLocation:
        matches = (number for number, row in enumerate(grid, 1) if value in (str(cell).strip() for cell in row))
        return locate_row(next(matches))

    # Only numbers that are stored as text have a decimal mark. The others are then formatted with the same mark.
    text_cells = _select_text_cells(data, source.names, excluded=(*options.keys, *options.time))
    decimal = options.decimal or detect_decimal_mark(text_cells.lazy(), text_cells.columns, None, locate_value)

    rows = _format_rows(data, decimal, header.first_data_line)
    footer = find_footer([cells for _, cells in rows[-FOOTER_SEARCH_ROWS:]])
    source = load_rows(source, rows, len(footer))
    notices = [*source.notices, *format_footer_notices(footer, path, "row")]
    sheet = Sheet(name, grid, decimal, _infer_temporal_dtypes(data[: len(data) - len(footer)]))
    return replace(source, notices=notices, sheet=sheet)


def _load_sheet(path: Path, requested: str | None) -> tuple[str, Grid]:
    if _get_unpacked_size(path) > MAX_UNPACKED_BYTES:
        raise ReadError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB. Save it as CSV or Parquet.")
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            return _select_sheet(workbook, requested, path)
    except CalamineError as error:
        raise ReadError(f"{path} is not a readable workbook: {summarize_error(error)}.") from error


def _get_unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _select_sheet(workbook: CalamineWorkbook, requested: str | None, path: Path) -> tuple[str, Grid]:
    """Return the requested sheet, or else the only visible one with a table of numbers."""
    names = workbook.sheet_names
    if requested is not None:
        by_position = {str(position): name for position, name in enumerate(names, 1)}
        name = (by_position | {name.casefold(): name for name in names}).get(str(requested).casefold())
        if name is None:
            raise ReadError(f"{path} has no sheet {requested!r}. Pass --sheet with one of {format_names(names)}.")
        return name, _load_grid(workbook, name, path)
    grids = {
        sheet.name: _load_grid(workbook, sheet.name, path)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    }
    candidates = [name for name, grid in grids.items() if _has_numbers(grid)]
    candidates = candidates or [name for name, grid in grids.items() if grid]
    if not candidates:
        raise ReadError(f"{path} is empty.")
    if len(candidates) > 1:
        raise AmbiguousError(f"{path} has more than one table. Pass --sheet with one of {format_names(candidates)}.")
    return candidates[0], grids[candidates[0]]


def _load_grid(workbook: CalamineWorkbook, name: str, path: Path) -> Grid:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise ReadError(f"Sheet {name!r} of {path} spans more than {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
    return sheet.to_python(skip_empty_area=False)  # type: ignore[return-value]


def _has_numbers(grid: Grid) -> bool:
    return any(sum(map(is_number, cells)) > 1 for _, cells in _format_rows(grid[:HEADER_SEARCH_ROWS], "."))


def _format_rows(grid: Grid, decimal: str, first_number: int = 1) -> list[Row]:
    # A datetime at midnight is read as a date, which would give its column two formats.
    datetime_indices = {index for row in grid for index, cell in enumerate(row) if isinstance(cell, dt.datetime)}

    def format_cell(index: int, cell: Cell) -> str:
        if index in datetime_indices and type(cell) is dt.date:
            return f"{cell} 00:00:00"
        return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else str(cell)

    return [
        (number, [format_cell(index, cell) for index, cell in enumerate(row)])
        for number, row in enumerate(grid, first_number)
    ]


def _select_text_cells(data: Grid, names: Sequence[str], excluded: Sequence[str]) -> pl.DataFrame:
    """Return the columns that are not `excluded`, with null for each cell that is not stored as text."""
    excluded_names = set(map(normalize_name, excluded))
    columns = {
        name: [row[index] if isinstance(row[index], str) else None for row in data]
        for index, name in enumerate(names)
        if normalize_name(name) not in excluded_names
    }
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))


def _infer_temporal_dtypes(data: Grid) -> dict[int, pl.DataType]:
    dtypes: dict[int, pl.DataType] = {}
    for index, cells in enumerate(zip(*data, strict=True)):
        cell_types = {type(cell) for cell in cells if cell != ""}
        if cell_types == {dt.time}:
            dtypes[index] = pl.Time()
        elif cell_types and cell_types <= {dt.date, dt.datetime}:  # A datetime at midnight is read as a date.
            dtypes[index] = pl.Datetime() if dt.datetime in cell_types else pl.Date()
    return dtypes


def write_excel(output: OutputTable, path: Path) -> None:
    _validate_sheet_size(output)
    first = output.table.sources[0]
    sheet = first.sheet
    rows: Iterable[Sequence[object]]
    if sheet and output.keeps_layout:
        # Each row of the sheet, followed by the rows that are inserted below it.
        blocks = [[list[object](row)] for row in sheet.grid]
        column_indices = [first.names.index(name) for name in output.schema]
        block = blocks[0]
        for row_number, cells in _iterate_sheet_rows(output):
            if row_number is None:
                block.append([None] * len(first.names))
            else:
                block = blocks[row_number - 1]
            for index, cell in zip(column_indices, cells, strict=True):
                block[-1][index] = cell
        rows = (row for block in blocks for row in block)
    else:
        data = (
            [cells for _, cells in _iterate_sheet_rows(output)] if sheet else output.to_typed_frame().collect().rows()
        )
        rows = [[output.get_original_name(name) for name in output.schema], *data]
    try:
        path.write_bytes(_build_workbook(rows, sheet.name[:_MAX_SHEET_NAME_LENGTH] if sheet else None, path.parent))
    except xlsxwriter.exceptions.XlsxWriterException as error:
        raise OSError(summarize_error(error)) from error  # `stage_file` adds the output's name.


def _validate_sheet_size(output: OutputTable) -> None:
    row_count = output.table.row_count
    if output.predicate is not None and row_count > MAX_ROWS:
        row_count = output.result.filter(output.predicate).select(pl.len()).collect().item()
    if row_count > MAX_ROWS or len(output.schema) > MAX_COLUMNS:
        raise WriteError(
            f"A sheet holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns, and this table has {row_count:,} of "
            f"{len(output.schema):,}. Write .csv or .parquet instead."
        )


def _iterate_sheet_rows(output: OutputTable) -> Iterator[tuple[int | None, list[object]]]:
    """Yield each row's number, which is None for an inserted row, and its cells.

    Unchanged cells are copied from the input's sheet, so they keep their type.
    """
    table = output.table
    sources = table.sources
    names = output.schema.names()
    changes = (pl.when(output.is_changed(name)).then(output.round_column(name)).alias(name) for name in names)
    grids = [source.sheet.grid for source in sources if source.sheet]
    times = {name: output.restore_dtype(name) for name in table.time_format.columns} if table.time_format else {}
    if table.time_column and not times:
        times = {table.time_column: select_column(table.time_column)}
    # An inserted row has its own time, and the cells of its origin in the other columns that it has a value for.
    inserted_cells = pl.struct(times.get(name, output.select_raw(name)).alias(name) for name in table.parse_expressions)
    inserted = pl.when(IS_INSERTED).then(inserted_cells).alias(IS_INSERTED)
    rows = output.join_originals().select(FILE_INDEX, LINE_NUMBER, inserted, *changes).collect()
    for file_index, row_number, raw_cells, *values in rows.iter_rows():
        original = dict(zip(sources[file_index].names, grids[file_index][row_number - 1], strict=True))
        if raw_cells:
            original = {name: cell if name in times else cell and original[name] for name, cell in raw_cells.items()}
        cells = [original.get(name) if value is None else value for name, value in zip(names, values, strict=True)]
        yield None if raw_cells else row_number, cells


def _build_workbook(rows: Iterable[Sequence[object]], sheet_name: str | None, temp_directory: Path) -> memoryview:
    buffer = io.BytesIO()  # Writing it out separately makes a full disk raise a plain OSError.
    options = {"constant_memory": True, "remove_timezone": True, "tmpdir": temp_directory, "use_zip64": True}
    with xlsxwriter.Workbook(buffer, options) as workbook:
        sheet = workbook.add_worksheet(sheet_name)
        formats = {kind: workbook.add_format({"num_format": code}) for kind, code in _TEMPORAL_FORMATS.items()}
        temporal_indices = set()
        for row_index, cells in enumerate(rows):
            for index, cell in enumerate(cells):
                if cell is None or cell == "" or cell != cell:
                    continue
                if isinstance(cell, bool):
                    sheet.write_boolean(row_index, index, cell)
                elif _is_exact_number(cell):
                    sheet.write_number(row_index, index, cell)
                elif type(cell) in formats and getattr(cell, "year", 1900) >= 1900:
                    sheet.write_datetime(row_index, index, cell, formats[type(cell)])
                    temporal_indices.add(index)
                elif len(text := str(cell)) <= MAX_CELL_CHARACTERS:
                    sheet.write_string(row_index, index, text)
                else:
                    raise WriteError(
                        f"Row {row_index + 1} has a text too long for a sheet. Write .csv or .parquet instead."
                    )
        for index in temporal_indices:
            sheet.set_column(index, index, 19)  # Excel shows #### in a column that is too narrow.
    return buffer.getbuffer()


def _is_exact_number(cell: object) -> bool:
    """Return whether a number cell can hold `cell`. Infinity and long identifiers are written as text."""
    if isinstance(cell, Decimal):
        return len(cell.normalize().as_tuple().digits) <= _MAX_EXACT_DIGITS
    if isinstance(cell, int):
        return bool(abs(cell) < 10**_MAX_EXACT_DIGITS)
    return isinstance(cell, float) and math.isfinite(cell)
