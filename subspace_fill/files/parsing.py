"""Parsing numbers and missing values from text, and detecting the decimal mark."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from ..column_names import select_column
from .errors import AmbiguousError
from .table import ValueLocator

# Those that start with # are a spreadsheet's formula errors.
NULL_VALUES = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "null", "none", "\\n", "-", "--", "\u2013", "\u2014", ".", "?"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)

_MINUS_SIGNS = "\u2212\u2013"
_GROUP_SEPARATORS = " '\u2019\u00a0\u202f\u2009"
_OTHER_MARK = {".": ",", ",": "."}
_DECISIVE_CELL_COUNT = 1000  # Detection of the decimal mark stops after this many unambiguous cells.
_CHUNK_CELLS = 100_000


def get_null_values(missing: Sequence[str | float]) -> frozenset[str]:
    """Return the lower-case strings that are parsed as null: the standard ones, and the declared `missing`."""
    return NULL_VALUES | {str(value).strip().lower() for value in missing}


def mask_sentinels(number: pl.Expr, dtype: pl.DataType, missing: Sequence[str | float]) -> pl.Expr:
    """Replace the numbers among `missing` by null. They are compared by value, so -200 also matches -200,0."""
    sentinels = []
    for value in missing:
        with suppress(ValueError):
            sentinels.append(float(str(value).replace(",", ".")))
    if not sentinels:
        return number
    # Float32 holds -999.9 only approximately, so a column is compared at its own precision.
    precision = dtype if dtype.is_float() else pl.Float64()
    return pl.when(~number.cast(precision).is_in(pl.Series(sentinels).cast(precision).implode())).then(number)


def build_number_pattern(decimal: str) -> str:
    """Return the regular expression of a number. Digits may be grouped in threes, or in the Indian system."""
    group = f"[{_OTHER_MARK[decimal]}{_GROUP_SEPARATORS}]"
    integer = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}})"
    magnitude = f"(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    return rf"^(?:[-+{_MINUS_SIGNS}]?(?:{magnitude}|(?i:inf|infinity))|\({magnitude}\)|{magnitude}-)$"


_NUMBER = re.compile(f"{build_number_pattern('.')}|{build_number_pattern(',')}")


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return _NUMBER.match(cell.strip()) is not None


def normalize_decimal_mark(text: pl.Expr, decimal: str) -> pl.Expr:
    """The fast path to text that Polars can cast. With padding or grouped digits the cast fails, and never misreads."""
    return text if decimal == "." else text.str.replace_many([",", "."], [".", ","])


def normalize_number(text: pl.Expr, decimal: str) -> pl.Expr:
    """The general path to text that Polars can cast. It gives null for a cell that is not a number."""
    text = text.str.strip_chars()
    replacements = dict.fromkeys(f"{_OTHER_MARK[decimal]}{_GROUP_SEPARATORS})", "")
    replacements |= dict.fromkeys(f"({_MINUS_SIGNS}", "-") | {decimal: "."}
    replaced = text.str.replace_many(list(replacements), list(replacements.values()))
    signed = pl.when(replaced.str.ends_with("-")).then("-" + replaced.str.strip_suffix("-")).otherwise(replaced)
    return pl.when(text.str.contains(build_number_pattern(decimal))).then(signed)


def detect_decimal_mark(
    raw_frame: pl.LazyFrame, names: Sequence[str], separator: str | None, locate_value: ValueLocator
) -> str:
    """Return the mark of the majority of unambiguous cells. The other cells are later reported as not numeric."""
    counts = {".": 0, ",": 0}
    ambiguous_cells: dict[str, tuple[str, str]] = {}  # By mark, the first column and value that parse both ways.
    for cells in _iterate_cells_with_mark(raw_frame, names):
        counts["."] += cells.filter("matches_point", ~pl.col("matches_comma")).height
        counts[","] += cells.filter("matches_comma", ~pl.col("matches_point")).height
        if max(counts.values()) >= _DECISIVE_CELL_COUNT:
            break
        for mark in counts:
            ambiguous = cells.filter("matches_point", "matches_comma", pl.col("value").str.contains(mark, literal=True))
            if not ambiguous.is_empty():
                ambiguous_cells.setdefault(mark, (names[ambiguous[0, "column_index"]], ambiguous[0, "value"]))
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    if separator in (",", None):  # In comma-separated text and in a sheet, 1.234 has a decimal point.
        ambiguous_cells.pop(".", None)
    if ambiguous_cells:
        mark, (name, value) = next(iter(ambiguous_cells.items()))
        if _is_mostly_numeric(raw_frame, name):
            problem = f"{value!r} in column {name!r} could be a fraction or {value.replace(mark, '')}"
        else:  # A column of text is not modelled, so its value is not quoted.
            problem = f"the number in column {name!r} could be a fraction or have grouped digits"
        raise AmbiguousError(
            f"{locate_value(name, value)}: {problem}. Pass --decimal '{mark}' for the first, or "
            f"--decimal '{_OTHER_MARK[mark]}' for the second."
        )
    return "," if separator == ";" else "."


def _is_mostly_numeric(raw_frame: pl.LazyFrame, name: str) -> bool:
    is_numeric = select_column(name).str.strip_chars().str.contains(_NUMBER.pattern)
    return bool(raw_frame.select(is_numeric.mean() >= 0.5).collect().item())


def _iterate_cells_with_mark(raw_frame: pl.LazyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield chunks of the cells that contain a point or a comma, and with which decimal mark each is a number."""
    if not names:
        return
    text = pl.col("value").str.strip_chars()
    columns = raw_frame.select(select_column(name).alias(str(index)) for index, name in enumerate(names))
    for batch in columns.collect_batches():
        for chunk in batch.iter_slices(1 + _CHUNK_CELLS // batch.width):
            cells = chunk.unpivot().filter(pl.col("value").str.contains("[.,]"))
            yield cells.select(
                column_index=pl.col("variable").cast(pl.Int64),
                value=text,
                matches_point=text.str.contains(build_number_pattern(".")),
                matches_comma=text.str.contains(build_number_pattern(",")),
            )
