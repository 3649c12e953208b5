"""Reading and writing delimited text, and detecting its encoding and dialect.

Python's `csv` module parses a small file, because it is more tolerant. A large file streams through Polars.
"""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, BinaryIO, Self, TextIO, cast

import polars as pl
lazy import charset_normalizer
lazy import clevercsv

from ..column_names import select_column
from .errors import ReadError, summarize_error
from .layout import (
    FOOTER_SEARCH_ROWS,
    HEADER_SEARCH_ROWS,
    Row,
    create_raw_table,
    find_footer,
    find_header,
    format_footer_notices,
    get_nonempty_cells,
    load_rows,
    validate_row_width,
)
from .options import ReadOptions
from .output import OutputTable
from .parsing import is_number
from .table import LINE_NUMBER, Dialect, RawTable, SourceLocation, Table

MIN_STREAM_BYTES = 8 * 2**20
MAX_DECODE_BYTES = 128 * 2**20  # A larger file must be UTF-8, since it is never read into memory.

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BYTE_ORDER_MARK = "\ufeff"
_TAIL_BYTES = 2**18
_SEPARATOR_SAMPLE_CHARACTERS = 20_000
_QUOTING_SAMPLE_LINES = 20
_QUOTED_FIELD = '"(?:[^"]|"")*"'
_SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


@dataclass(frozen=True)
class TextFile:
    """A text file with a known encoding. Lines keep their terminators."""

    path: Path
    encoding: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Detect the encoding, which reads the whole file."""
        # No threshold, and our own order in place of best(): the score is tuned for prose, and can reject valid UTF-8.
        matches = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf)
        if not matches:
            raise ReadError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
        candidates = [name for match in matches for name in match.could_be_from_charset]
        return cls(path, min(candidates, key=_ENCODINGS.index))

    def detect_output_encoding(self) -> str:
        """Keep a byte order mark, which Excel needs to recognise UTF-8."""
        with self.path.open("rb") as stream:
            return "utf_8_sig" if stream.read(3) == _BYTE_ORDER_MARK.encode() else self.encoding

    def read_first_lines(self, line_count: int) -> list[str]:
        with self._open_stream() as stream:
            return [line.removeprefix(_BYTE_ORDER_MARK) for line in islice(stream, line_count)]

    def read_last_lines(self, line_count: int) -> list[str]:
        """Return fewer than `line_count` if the lines are long."""
        with self.path.open("rb") as stream:
            byte_order = stream.read(2) if self.encoding == "utf_16" else b""
            stream.seek(max(len(byte_order), self.path.stat().st_size - _TAIL_BYTES))
            text = (byte_order + stream.read()).decode(self.encoding, errors="replace")
        complete_lines = list(io.StringIO(text, newline=""))[1:]
        return complete_lines[-line_count:]

    def iterate_rows(self, separator: str, skip_spaces: bool) -> Iterator[Row]:
        with self._open_stream() as stream:
            # Without strict, an unclosed quote would make the rest of the file one field.
            reader = csv.reader(stream, delimiter=separator, skipinitialspace=skip_spaces, strict=True)
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise ReadError(
                    f"{SourceLocation(self.path, line)} has a quotation mark in an invalid position ({error}). "
                    f"Correct it, or pass --separator if the separator is not {separator!r}."
                ) from error

    def _open_stream(self) -> TextIO:
        return self.path.open(encoding="utf_8_sig" if self.encoding == "utf_8" else self.encoding, newline="")


def read_csv(path: Path, options: ReadOptions) -> RawTable:
    try:
        return _read_text_file(path, options)
    except UnicodeError as error:
        raise ReadError(f"Files over {MAX_DECODE_BYTES // 2**20} MB must be UTF-8, and {path} is not.") from error


def _read_text_file(path: Path, options: ReadOptions) -> RawTable:
    size = path.stat().st_size
    file = TextFile.from_path(path) if size <= MAX_DECODE_BYTES else TextFile(path, "utf_8")
    first_lines = file.read_first_lines(HEADER_SEARCH_ROWS + (options.header_row or 0))
    separator = options.separator or _detect_separator(first_lines)
    skip_spaces = _requires_skipping_spaces(first_lines, separator)

    first_rows = list(islice(file.iterate_rows(separator, skip_spaces), len(first_lines)))
    header = find_header(first_rows, options, partial(SourceLocation, path))
    source = create_raw_table(path, header)
    start = header.first_data_line
    data_lines = first_lines[start - 1 :]

    last_lines = file.read_last_lines(FOOTER_SEARCH_ROWS) if len(first_lines) >= HEADER_SEARCH_ROWS else data_lines
    last_lines = _get_trailing_row_lines(last_lines)
    last_rows = [next(csv.reader([line], delimiter=separator), []) for line in last_lines]
    footer = find_footer(last_rows)
    if not footer:
        _validate_last_line(path, last_lines, last_rows)

    dialect = Dialect(
        separator=separator,
        encoding=file.detect_output_encoding(),
        newline=next((end for end in ("\r\n", "\r") if first_lines[0].endswith(end)), "\n"),
        quoted_indices=_find_quoted_indices(data_lines[:_QUOTING_SAMPLE_LINES], separator),
        is_fully_quoted=_is_fully_quoted(data_lines[:_QUOTING_SAMPLE_LINES], separator),
        preamble="".join(first_lines[: start - 1]),
        footer="".join(last_lines[len(last_lines) - len(footer) :]),
    )
    has_long_row = any(len(cells) > len(source.names) for line, cells in first_rows if line >= start)
    can_stream = file.encoding == "utf_8" and dialect.newline != "\r" and not (has_long_row or skip_spaces)
    if size > MIN_STREAM_BYTES and can_stream:
        source = replace(source, frame=_scan_rows(path, source.names, separator, start, len(footer)))
    elif size > MAX_DECODE_BYTES:
        raise ReadError(
            f"{path} is over {MAX_DECODE_BYTES // 2**20} MB, so it must be regular CSV: LF or CRLF line ends, "
            "no row longer than the header and no spaces before quotes. Split it, or save it again."
        )
    else:
        rows = (row for row in file.iterate_rows(separator, skip_spaces) if row[0] >= start)
        source = load_rows(source, rows, len(footer))
    return replace(source, dialect=dialect, notices=[*source.notices, *format_footer_notices(footer, path, "line")])


def diagnose_scan_error(sources: Sequence[RawTable], error: pl.exceptions.PolarsError) -> ReadError:
    """Polars reports no line number, so the streamed files are parsed again in Python, which gives one."""
    for source in sources:
        if source.dialect and source.path.stat().st_size > MIN_STREAM_BYTES and "utf-8" not in str(error):
            preamble_line_count = source.dialect.preamble.count("\n")
            file = TextFile(source.path, source.dialect.encoding)
            try:
                for line, cells in file.iterate_rows(source.dialect.separator, skip_spaces=False):
                    if line > preamble_line_count:
                        validate_row_width(source, line, cells)
            except ReadError as located_error:
                return located_error
    return ReadError(
        f"Cannot read {sources[0].path}{' or a file after it' if sources[1:] else ''}: {summarize_error(error)}. "
        f"A large text file must be UTF-8, with quotation marks only around whole cells."
    )


def _scan_rows(
    path: Path, names: Sequence[str], separator: str, first_line: int, footer_row_count: int
) -> pl.LazyFrame:
    frame = pl.scan_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=first_line - 1,
        schema=dict.fromkeys(names, pl.String),
        missing_columns="insert",
        glob=False,
    )
    if footer_row_count:
        frame = frame.head(frame.select(pl.len()).collect().item() - footer_row_count)
    # A quoted cell may span lines. Polars prunes this sum from every query that does not select LINE_NUMBER.
    newline_count = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True))
    line_number = pl.col(LINE_NUMBER) + newline_count.cum_sum() - newline_count
    return frame.with_row_index(LINE_NUMBER, first_line).with_columns(line_number.cast(pl.Int64))


def _get_trailing_row_lines(lines: Sequence[str]) -> list[str]:
    """Return the lines after the last multi-line cell. Each of them is one row."""
    line_count = len(list(takewhile(lambda line: line.count('"') % 2 == 0, reversed(lines))))
    return list(lines[len(lines) - line_count :])


def _validate_last_line(path: Path, last_lines: Sequence[str], last_rows: Sequence[Sequence[str]]) -> None:
    """Raise for a truncated file, whose absent cells must not be filled."""
    if len(last_lines) < 2 or re.search("[\r\n]$", last_lines[-1]):
        return
    if len(last_rows[-1]) < min((len(cells) for cells in last_rows[-20:-1] if get_nonempty_cells(cells)), default=0):
        raise ReadError(f"{path} is truncated in its last line, which has too few cells. Is it still being written?")


def _detect_separator(lines: Sequence[str]) -> str:
    if lines and (declared := re.fullmatch(r'"?sep=([ -~\t])"?[\r\n]*', lines[0])):  # Excel's convention.
        return declared[1]
    sample = [line.rstrip("\r\n").replace("\0", "") for line in lines if line.strip()]  # CleverCSV rejects NUL.
    max_length = max(map(len, sample), default=1)
    sample = sample[-max(3, _SEPARATOR_SAMPLE_CHARACTERS // max_length) :]
    # With decimal commas, a comma splits the lines as consistently as the actual separator does.
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in sample[len(sample) // 2 :]]
    candidates = [mark for mark in "\t;|" if unquoted and all(mark in line for line in unquoted)]
    candidates = [mark for mark in candidates if mark in lines[0] or _has_numeric_majority(unquoted[-1].split(mark))]
    if len(candidates) == 1:
        return candidates[0]
    dialect = clevercsv.Detector().detect("\n".join(sample), delimiters=[",", ";", "\t", "|"]) if sample else None
    return (dialect and dialect.delimiter) or ","


def _has_numeric_majority(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


def _requires_skipping_spaces(lines: Sequence[str], separator: str) -> bool:
    """Spaces after a separator are kept, to be written back, unless they are separators or precede a quote."""
    return separator == " " or any(re.search(f'{re.escape(separator)} +"[^"{separator}\r\n]', line) for line in lines)


def _is_fully_quoted(lines: Sequence[str], separator: str) -> bool:
    pattern = f"{_QUOTED_FIELD}(?:{re.escape(separator)}{_QUOTED_FIELD})*\\s*"
    return bool(lines) and all(re.fullmatch(pattern, line) for line in lines)


def _find_quoted_indices(lines: Sequence[str], separator: str) -> frozenset[int]:
    """Return the columns that are quoted although their content does not require it."""
    escaped = re.escape(separator)
    field = re.compile(f"(?:^|{escaped})({_QUOTED_FIELD}|[^{escaped}]*)")
    optionally_quoted = re.compile(f'"[^"{escaped}]+"')
    rows = (field.findall(line.rstrip("\r\n")) for line in lines if line.count('"') % 2 == 0)
    return frozenset(index for row in rows for index, text in enumerate(row) if optionally_quoted.fullmatch(text))


def write_csv(output: OutputTable, path: Path) -> None:
    """Write in the input's dialect."""
    dialect = _get_output_dialect(output.table, path.suffix.lower())
    if output.table.format == "parquet":
        output.to_typed_frame().sink_csv(path, separator=dialect.separator)
        return
    first = output.table.sources[0]
    keeps_layout = output.keeps_layout and dialect == first.dialect
    names = first.names if keeps_layout else output.schema.names()
    quoted_names = {name for index, name in enumerate(first.names) if index in dialect.quoted_indices}

    def format_column(name: str) -> pl.Expr:
        return output.format_column(name) if name in output.schema else output.select_raw(name)

    header = pl.select(_quote_field(pl.lit(output.get_original_name(name)), dialect).alias(name) for name in names)
    # Two steps, because quoting refers to its input several times and would compute it for each.
    texts = output.join_originals().select(format_column(name).alias(name) for name in names)
    rows = texts.select(_quote_field(select_column(name), dialect, name in quoted_names).alias(name) for name in names)
    csv_options: dict[str, Any] = {
        "separator": dialect.separator,
        "line_terminator": dialect.newline,
        "include_header": False,
        "quote_style": "never",
    }
    with path.open("w", encoding=dialect.encoding, newline="") as stream:
        stream.write(dialect.preamble if keeps_layout else header.write_csv(None, **csv_options))
        if dialect.encoding.startswith("utf_8"):
            stream.flush()
            rows.sink_csv(cast(BinaryIO, stream.buffer), optimizations=output.optimizations, **csv_options)
        else:  # An input in another encoding is already in memory.
            stream.write(rows.collect().write_csv(None, **csv_options))
        stream.write(dialect.footer if keeps_layout else "")


def _get_output_dialect(table: Table, suffix: str) -> Dialect:
    input_dialect = table.sources[0].dialect
    dialect = input_dialect or Dialect()
    if input_dialect is None or suffix != table.suffix:
        dialect = replace(dialect, separator=_SEPARATOR_BY_SUFFIX.get(suffix, dialect.separator))
    if len({source.dialect.encoding for source in table.sources if source.dialect}) > 1:
        dialect = replace(dialect, encoding="utf_8")  # The first file's encoding may lack the others' characters.
    return dialect


def _quote_field(text: pl.Expr, dialect: Dialect, is_quoted_column: bool = False) -> pl.Expr:
    """Polars quotes all columns or none, but files from R and databases quote only some, and never NA."""
    if dialect.is_fully_quoted:
        text = text.fill_null("")
        needs_quotes = pl.lit(True)
    elif is_quoted_column:
        needs_quotes = text.ne("NA")
    else:
        needs_quotes = text.str.contains_any([dialect.separator, '"', "\n", "\r"])
    return pl.when(needs_quotes).then('"' + text.str.replace_all('"', '""', literal=True) + '"').otherwise(text)
