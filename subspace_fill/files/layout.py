"""Locating the data in the rows of a text file or sheet: below titles, header and units, and above totals and notes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Self

import polars as pl

from ..column_names import format_names
from .errors import AmbiguousError, ReadError
from .missing import get_header_null_values
from .options import ReadOptions
from .parsing import is_number
from .table import LINE_NUMBER, RawTable, SourceLocation, make_unique_names

type Row = tuple[int, Sequence[str]]
"""A line number, and the cells on that line."""

HEADER_SEARCH_ROWS = 200
FOOTER_SEARCH_ROWS = 500
_CHUNK_CELLS = 200_000  # This bounds the memory held in Python strings.

# Data that is not a number: a detection limit, a date, a time or a failed measurement.
_NON_NUMERIC_DATA = re.compile(
    r"\s*[<>]|.*\d[-/:.]\d|\s*(?i:n\.?d\.?|bdl|lod|loq|err|error|fail|failed|bad|missing)\s*$"
)
_TOTAL_LABEL = re.compile(r"(?i)((grand )?totals?|totale|totaal|sum|summe|gesamt|mean|average|avg):?")
_NOTE_PREFIX = re.compile(r"(?i)```|#\s|(sources?|notes?)\s*:")


def get_nonempty_cells(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


@dataclass(frozen=True)
class Header:
    """The header of a table.

    Attributes:
        cells: The column names as they are in the file.
        first_data_line: The data starts on this line, or after it.
        notices: What was assumed.
        units: The cells of the row of units, if there is one.
    """

    cells: Sequence[str]
    first_data_line: int
    notices: Sequence[str]
    units: Sequence[str] = ()


def find_header(first_rows: Sequence[Row], options: ReadOptions, locate: Callable[[int], SourceLocation]) -> Header:
    """Find the header among the `first_rows` of a file, which include blank ones. `locate` takes a line number."""
    rows = [
        (line, cells) for line, cells in first_rows if get_nonempty_cells(cells) and line >= (options.header_row or 0)
    ]
    if not rows:
        hint = f" from line {options.header_row} on. Check --header-row" if options.header_row else ""
        raise ReadError(f"{locate(1).path} is empty{hint}.")
    if options.header_row == 0:
        return Header([""] * max(len(cells) for _, cells in rows), rows[0][0], [])
    classifier = _RowClassifier.from_rows(rows, get_header_null_values(options.missing))

    index = 0 if options.header_row else _find_header_index(rows, classifier)
    line, header = rows[index]
    notices = [f"{locate(line)} was taken as the header. If it is not, pass --header-row."] if index else []
    names = classifier.get_numeric_column_cells(header)
    if options.header_row is None and names and all(map(is_number, names)):
        if not _is_axis(names):
            raise AmbiguousError(
                f"{locate(line)} has numbers such as {names[0]!r} where column names should be. "
                f"Pass --header-row {line} if they are names, or --header-row 0 if the file has no header."
            )
        notices = [f"{locate(line)}: these numbers were taken as column names. If they are data, pass --header-row 0."]
    units: Sequence[str] = ()
    if index + 1 < len(rows) and classifier.is_unit_row(rows[index + 1][1]):
        line, units = rows[index + 1]
        notices.append(f"{locate(line)} was taken as units, not data.")
    return Header(header, next((number for number, _ in first_rows if number > line), line + 1), notices, units)


@dataclass(frozen=True)
class _RowClassifier:
    """Classifies a row by its cells in the columns that hold mainly numbers."""

    numeric_indices: list[int]
    null_values: frozenset[str]

    @classmethod
    def from_rows(cls, rows: Sequence[Row], null_values: frozenset[str]) -> Self:
        numeric_excess = Counter[int]()
        for _, cells in rows[len(rows) // 2 :][-30:]:  # The last rows are unlikely to be titles.
            for index, cell in enumerate(cells):
                if cell.strip().lower() not in null_values:
                    numeric_excess[index] += 1 if is_number(cell) else -1
        return cls(sorted(index for index, excess in numeric_excess.items() if excess > 0), null_values)

    def get_numeric_column_cells(self, cells: Sequence[str]) -> list[str]:
        """Return a row's non-null cells in the numeric columns."""
        selected = (cells[index] for index in self.numeric_indices if index < len(cells))
        return [cell for cell in selected if cell.strip().lower() not in self.null_values]

    def is_label_row(self, cells: Sequence[str]) -> bool:
        covers_half = 2 * len(self.get_numeric_column_cells(cells)) >= len(self.numeric_indices) > 0
        return covers_half and not any(map(_is_data, cells))

    def is_unit_row(self, cells: Sequence[str]) -> bool:
        """Accept a label row, or one with only a few units (a dash means "no unit"), all in numeric columns."""
        units = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
        is_aligned = set(units) <= set(self.numeric_indices) and not any(map(_is_data, units.values()))
        has_unit = any(unit == "-" or unit.lower() not in self.null_values for unit in units.values())
        return self.is_label_row(cells) or (is_aligned and has_unit)


def _is_data(cell: str) -> bool:
    return is_number(cell) or _NON_NUMERIC_DATA.match(cell) is not None


def _find_header_index(rows: Sequence[Row], classifier: _RowClassifier) -> int:
    """Return the first wide row, unless a later label row shows that the rows above it are titles."""
    nonempty = [get_nonempty_cells(cells) for _, cells in rows]
    widths = list(map(len, nonempty))
    best = next(
        index
        for index, width in enumerate(widths)
        if 2 * width > max(widths) or classifier.is_label_row(rows[index][1])
    )
    for index in range(best + 1, len(rows)):
        line, cells = rows[index]
        if nonempty[index] == nonempty[best] or not classifier.is_label_row(cells):
            continue
        preamble = "".join(cell for _, earlier in rows[:index] for cell in earlier)
        is_wider = widths[index] > max(widths[:index])
        follows_group_names = index == best + 1 and len(set(nonempty[index])) > len(set(nonempty[best]))
        follows_metadata = line > rows[index - 1][0] + 1 and max(widths[:index]) <= 2 and "\n" not in preamble
        if is_wider or follows_group_names or (follows_metadata and best + 1 < index <= 10):
            best = index
    return best


def _is_axis(cells: Sequence[str]) -> bool:
    """Years and wavelengths are monotonic with near-constant steps, which measurements rarely are."""
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    steps = [after - before for before, after in pairwise(values)]
    if len(steps) < 2 or min(steps) * max(steps) <= 0:
        return False
    return len(steps) >= 10 or min(steps) == max(steps)


def find_footer(last_rows: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """Return the trailing totals, notes and blank rows, which would bias a model if they were read as data."""
    end = len(last_rows)
    while end and _is_footer_row(get_nonempty_cells(last_rows[end - 1]), last_rows[: end - 1]):
        end -= 1
    return last_rows[end:]


def format_footer_notices(footer: Sequence[Sequence[str]], path: Path, unit: str) -> list[str]:
    """The rows are not quoted, since a note may hold any text."""
    if not (count := sum(1 for cells in footer if get_nonempty_cells(cells))):
        return []
    subject = f"the closing {unit} was" if count == 1 else f"the {count:,} closing {unit}s were"
    return [f"{path}: {subject} taken as totals or notes, not data."]


def _is_footer_row(cells: Sequence[str], preceding_rows: Sequence[Sequence[str]]) -> bool:
    if not cells:
        return True
    label = cells[0]
    if _TOTAL_LABEL.fullmatch(label):  # Unless it is a category of its column, as in good, average, poor.
        return all(map(is_number, cells[1:])) and not any(label in row for row in preceding_rows)
    follows_blank_row = bool(preceding_rows) and not get_nonempty_cells(preceding_rows[-1])
    is_sentence = len(re.findall(r"[^\W\d]{2,}", label)) > 2
    return len(cells) == 1 and ((is_sentence and follows_blank_row) or _NOTE_PREFIX.match(label) is not None)


def create_raw_table(path: Path, header: Header) -> RawTable:
    """Return a table that has the names of `header`, and no rows."""
    names = make_unique_names(header.cells)
    original_names = dict(zip(names, map(str.strip, header.cells), strict=True))
    notices = list(header.notices)
    if duplicates := [name for name, original in original_names.items() if original and original != name]:
        notices.append(f"{path} has duplicate column names. The duplicates are called {format_names(duplicates)}.")
    generated_names = frozenset(name for name, original in original_names.items() if not original)
    labels = frozenset(get_nonempty_cells([*header.cells, *header.units]))
    return RawTable(path, pl.LazyFrame(), names, generated_names, notices, labels=labels)


def load_rows(source: RawTable, rows: Iterable[Row], footer_row_count: int) -> RawTable:
    """Return `source` with all `rows` above the footer, and with a notice if some are shorter than the header."""
    width = len(source.names)
    named_positions = (position for position, name in enumerate(source.names, 1) if name not in source.generated_names)
    named_width = max(named_positions, default=width)
    schema = pl.Schema({LINE_NUMBER: pl.Int64} | dict.fromkeys(source.names, pl.String))
    short_lines: list[int] = []

    def resize_row(line: int, cells: Sequence[str]) -> list[object]:
        validate_row_width(source, line, cells)
        if len(cells) < named_width and get_nonempty_cells(cells):
            short_lines.append(line)
        return [line, *cells[:width], *[None] * (width - len(cells))]

    records = ([line, *cells] if len(cells) == width else resize_row(line, cells) for line, cells in rows)
    chunks = [pl.DataFrame(schema=schema)]
    while chunk := list(islice(records, 1 + _CHUNK_CELLS // width)):
        columns = zip(*chunk, strict=True)
        chunks.append(pl.DataFrame(dict(zip(schema, columns, strict=True)), schema=schema))
    frame = pl.concat(chunks)
    frame = frame.head(max(0, frame.height - footer_row_count)).with_columns(pl.col(pl.String).replace("", None))

    notices = list(source.notices)
    if short_data_lines := frame[LINE_NUMBER].filter(frame[LINE_NUMBER].is_in(short_lines)).to_list():
        notices.append(
            f"{SourceLocation(source.path, short_data_lines[0])} has fewer cells than the header "
            f"({len(short_data_lines):,} in all do). The last columns were read as missing."
        )
    return replace(source, frame=frame.lazy(), notices=notices)


def validate_not_header(sources: Sequence[RawTable], location: SourceLocation, value: str) -> None:
    """Raise for a cell of a repeated header. Declared as missing, it would become a row of invented values."""
    if any(value in source.labels for source in sources if source.path == location.path):
        raise ReadError(
            f"{location} repeats {value!r} from the header. If the whole {location.unit} is a repeated header with "
            "the same columns, remove it. If the columns differ, split the file there."
        )


def validate_row_width(source: RawTable, line: int, cells: Sequence[str]) -> None:
    width = len(source.names)
    if get_nonempty_cells(cells[width:]):
        raise ReadError(
            f"{SourceLocation(source.path, line)} has {len(cells)} cells but the header has {width}. "
            "Put quotes around cells that hold the separator, or pass --separator or --header-row."
        )
