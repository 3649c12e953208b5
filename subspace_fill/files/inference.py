"""Type inference: which columns are numeric, and the expression that parses each.

Text is profiled in one pass over every cell, so a value that is not a number is found wherever it is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ..column_names import select_column
from ..errors import ColumnError
from .errors import AmbiguousError, ReadError
from .layout import validate_not_header
from .missing import Entry, MissingValues, format_missing_flags
from .options import ReadOptions
from .parsing import (
    detect_decimal_mark,
    get_null_values,
    is_number,
    mask_sentinels,
    normalize_decimal_mark,
    normalize_number,
)
from .table import (
    FILE_INDEX,
    LINE_NUMBER,
    RawTable,
    SourceLocation,
    Table,
    ValueLocator,
    find_first_cell,
    normalize_name,
)

_DIGIT_SAMPLE_SIZE = 2000  # The cells per column from which its decimal digits are counted.
# Such as <0.5, $12, 40% or 3.1 kg.
_NUMBER_WITH_SYMBOL = re.compile(r"[<>~$€£]\s*-?[\d.,]+|-?[\d.,]+(\s*[%$€£°]\w?|\s[^\W\d]{1,4})")
# Text that says something about the value: a number, a detection limit or a saturated range.
_INFORMATIVE_TEXT = re.compile(
    r"(?i)[\d<>\u2264\u2265]|^(n[./]?d\.?|b[dq]l|<?[lu]?lo[dq]|[lm]dl|t|tr|trace|ol|ovf)$"
    r"|\b(below|above|detect|(over|under|out of)[ -]?(range|flow|load))"
)
_MAX_QUOTED_CHARACTERS = 80
# An unformatted date is a serial number such as 45292. "time" and "day" are omitted, since they may be durations.
_DATE_NAMES = frozenset({"date", "datetime", "date time", "date/time", "timestamp"})


@dataclass
class ColumnProfile:
    """The counts from which a text column's type is inferred.

    Attributes:
        numeric_count: The cells that are numbers.
        null_token_count: The cells that are not blank but are parsed as null, such as NA.
        non_numeric_count: All other cells that are not blank.
        first_non_numeric: The first of those.
        is_castable: Whether `normalize_decimal_mark` suffices for every number.
        is_integer: Whether every number is an integer.
        has_identifier_digits: Whether an integer has leading zeros, or overflows Int64.
        decimal_digits: The largest number of digits after the decimal mark.
        may_have_grouped_digits: Whether values such as 1.360 and 1.292 occur beside ones such as 955 and 939.
    """

    numeric_count: int = 0
    null_token_count: int = 0
    non_numeric_count: int = 0
    first_non_numeric: str = ""
    is_castable: bool = True
    is_integer: bool = True
    has_identifier_digits: bool = False
    decimal_digits: int | None = None
    may_have_grouped_digits: bool = False

    @property
    def is_identifier(self) -> bool:
        return self.is_integer and self.has_identifier_digits

    @property
    def is_numeric(self) -> bool:
        """Whether the majority are numbers, or the column has numbers with the other decimal mark."""
        has_majority = self.numeric_count >= self.non_numeric_count
        return not self.is_identifier and (has_majority or is_number(self.first_non_numeric))

    @property
    def is_empty(self) -> bool:
        return not (self.numeric_count or self.null_token_count or self.non_numeric_count)

    def add_uncastable_cells(self, text: pl.Series, decimal: str, null_values: frozenset[str]) -> None:
        """Count cells that a cast to Float64 rejects."""
        cell = pl.col("text")
        non_null = text.to_frame("text").filter(~cell.str.strip_chars().str.to_lowercase().is_in(null_values))
        self.null_token_count += int((text.str.strip_chars() != "").sum()) - non_null.height
        normalized = non_null.select(normalize_number(cell, decimal)).to_series()
        if normalized.null_count() and not self.non_numeric_count:
            self.first_non_numeric = non_null["text"].filter(normalized.is_null()).str.strip_chars()[0]
        self.non_numeric_count += normalized.null_count()
        self.is_castable &= normalized.null_count() == normalized.len()
        self.add_numbers(normalized.drop_nulls())

    def add_numbers(self, normalized: pl.Series) -> None:
        """Count cells that are numbers, given as text that Polars can cast."""
        if normalized.is_empty():
            return
        if self.is_integer:
            non_int64 = normalized.filter(normalized.cast(pl.Int64, strict=False).is_null())
            self.is_integer = non_int64.str.contains("^[0-9]+$").all()
            self.has_identifier_digits |= not non_int64.is_empty() or normalized.str.contains("^0[0-9]").any()
        if self.numeric_count < _DIGIT_SAMPLE_SIZE or (not self.is_integer and not self.decimal_digits):
            sample = normalized.gather_every(1 + normalized.len() // _DIGIT_SAMPLE_SIZE)
            digit_counts = sample.str.extract(r"\.([0-9]*)").str.len_bytes().cast(pl.Int64).fill_null(0)
            exponents = sample.str.extract("[eE](.*)").cast(pl.Int64, strict=False).fill_null(0)
            self.decimal_digits = max(self.decimal_digits or 0, *(digit_counts - exponents).top_k(1))
            self.may_have_grouped_digits |= self.decimal_digits == 3 and _may_have_grouped_digits(sample)
        self.numeric_count += normalized.len()


def infer_typed_table(
    sources: Sequence[RawTable], raw_frame: pl.LazyFrame, options: ReadOptions, missing: MissingValues
) -> Table:
    """Select the numeric columns of files that store their types."""
    schema = raw_frame.collect_schema()
    first = sources[0]
    numeric_columns = options.numbers
    notices = []
    if numeric_columns is None:
        excluded = {*options.keys, *options.time}
        candidates = [name for name in first.names if schema[name].is_numeric() and name not in excluded]
        notices = [_format_date_notice(name) for name in candidates if _is_date_name(name)]
        numeric_columns = [name for name in candidates if not _is_date_name(name)]
    expressions = {name: select_column(name) for name in first.names}
    for name in numeric_columns:
        if schema[name] == pl.Null:
            expressions[name] = select_column(name).cast(pl.Float64)
        elif schema[name].is_numeric():
            expressions[name] = mask_sentinels(select_column(name), schema[name], missing.get_values(name))
        else:
            raise ColumnError(f"{name!r} in {first.path} is {schema[name]}, not numeric. Leave it out of --columns.")
    return Table(
        numeric_columns=numeric_columns,
        row_count=raw_frame.select(pl.len()).collect().item(),
        notices=notices,
        sources=sources,
        raw_frame=raw_frame,
        parse_expressions=expressions,
    )


def infer_text_table(
    sources: Sequence[RawTable], raw_frame: pl.LazyFrame, options: ReadOptions, missing: MissingValues
) -> Table:
    """Infer the decimal mark and the column types of files whose cells are strings."""
    first = sources[0]
    names = [name for name in raw_frame.collect_schema() if name not in (FILE_INDEX, LINE_NUMBER)]

    def locate_value(name: str, value: str) -> SourceLocation:
        column = select_column(name)
        return find_first_cell(raw_frame, sources, column, column.str.strip_chars() == value)[0]

    decimal = first.sheet.decimal if first.sheet else options.decimal
    if decimal is None:
        candidates = options.numbers or [name for name in names if name not in options.keys]
        separator = first.dialect.separator if first.dialect else None
        decimal = detect_decimal_mark(raw_frame, candidates, separator, locate_value)
    profiles, row_count, blank_row_count = _profile_columns(raw_frame, names, decimal, missing)
    unnamed = frozenset().union(*(source.generated_names for source in sources)) - set(options.numbers or ())
    profiles = {name: profile for name, profile in profiles.items() if not (profile.is_empty and name in unnamed)}
    numeric_columns, notices = _select_numeric_columns(profiles, options, locate_value)
    for name in numeric_columns:
        _validate_numeric_column(name, profiles[name], decimal, options, locate_value, sources)
    decimal_digits = {name: profiles[name].decimal_digits for name in numeric_columns}
    if blank_row_count:
        notices.append(f"Blank rows between the data were skipped: {blank_row_count:,}.")
    return Table(
        numeric_columns=numeric_columns,
        row_count=row_count - blank_row_count,
        notices=notices,
        sources=sources,
        raw_frame=raw_frame.filter(~_is_blank_row(names)) if blank_row_count else raw_frame,
        parse_expressions={
            name: _build_parse_expression(
                name, profile, name in decimal_digits, decimal, options, missing.get_values(name)
            )
            for name, profile in profiles.items()
        },
        decimal=decimal,
        decimal_digits=decimal_digits,
    )


def _profile_columns(
    raw_frame: pl.LazyFrame, names: Sequence[str], decimal: str, missing: MissingValues
) -> tuple[dict[str, ColumnProfile], int, int]:
    """Return each column's profile, the number of rows, and the number of blank ones among them."""
    profiles = {name: ColumnProfile() for name in names}
    column_null_values = [get_null_values(missing.get_values(name)) for name in names]
    row_count = blank_row_count = 0
    chunk_size = max(5000, 2_000_000 // len(names))
    for batch in raw_frame.select(map(select_column, names)).collect_batches(chunk_size=chunk_size):
        row_count += batch.height
        blank_row_count += batch.filter(_is_blank_row(names[:1])).filter(_is_blank_row(names)).height
        batch.columns = [str(index) for index in range(batch.width)]  # The methods of a Series named ^x$ fail.
        normalized_batch = batch.select(normalize_decimal_mark(pl.all(), decimal))
        parsed_batch = normalized_batch.cast(pl.Float64, strict=False)
        columns = zip(profiles.values(), column_null_values, batch, normalized_batch, parsed_batch, strict=True)
        for profile, null_values, text, normalized, parsed in columns:
            if parsed.null_count() > text.null_count():
                profile.add_uncastable_cells(text.filter(parsed.is_null()).drop_nulls(), decimal, null_values)
            profile.add_numbers(normalized.filter(parsed.is_not_nan()))
    return profiles, row_count, blank_row_count


def _is_blank_row(names: Sequence[str]) -> pl.Expr:
    return pl.all_horizontal(select_column(name).str.strip_chars().fill_null("") == "" for name in names)


def _may_have_grouped_digits(sample: pl.Series) -> bool:
    """Return whether the values with a point could be thousands that continue the range of those without."""
    has_point = sample.str.contains(".", literal=True)
    with_point = sample.filter(has_point)
    integers = sample.filter(~has_point).cast(pl.Float64)
    if with_point.is_empty() or not with_point.str.contains(r"^-?[1-9][0-9]?\.[0-9]{3}$").all():
        return False
    largest = with_point.cast(pl.Float64).abs().top_k(1).item()
    return integers.filter(integers.is_between(20 * largest, 998)).n_unique() > 1


def _select_numeric_columns(
    profiles: dict[str, ColumnProfile], options: ReadOptions, locate_value: ValueLocator
) -> tuple[list[str], list[str]]:
    """Return the columns to model, and notices about excluded columns that the user may expect among them."""
    numeric_columns = []
    notices = []
    for name, profile in profiles.items():
        is_candidate = options.numbers is None and name not in (*options.keys, *options.time)
        is_date = profile.numeric_count > 0 and _is_date_name(name)
        if name in (options.numbers or ()) or (is_candidate and profile.is_numeric and not is_date):
            numeric_columns.append(name)
        elif is_candidate and is_date:
            notices.append(_format_date_notice(name))
        elif is_candidate and (notice := _format_exclusion_notice(name, profile, locate_value)):
            notices.append(notice)
    return numeric_columns, notices


def _build_parse_expression(
    name: str, profile: ColumnProfile, is_modelled: bool, decimal: str, options: ReadOptions, missing: Sequence[Entry]
) -> pl.Expr:
    if name in options.time:
        is_numeric = not profile.non_numeric_count and options.date_format is None and len(options.time) == 1
    else:
        is_numeric = is_modelled or not (profile.non_numeric_count or profile.is_identifier or name in options.keys)
    if not is_numeric:
        return select_column(name).str.strip_chars().str.normalize("NFC").replace("", None)
    dtype = pl.Int64() if profile.numeric_count and profile.is_integer and not profile.is_identifier else pl.Float64()
    normalize = normalize_decimal_mark if profile.is_castable else normalize_number
    number = normalize(select_column(name), decimal).cast(dtype, strict=False)
    number = number.fill_nan(None) if dtype.is_float() else number
    return mask_sentinels(number, dtype, missing) if is_modelled else number


def _validate_numeric_column(
    name: str,
    profile: ColumnProfile,
    decimal: str,
    options: ReadOptions,
    locate_value: ValueLocator,
    sources: Sequence[RawTable],
) -> None:
    if value := profile.first_non_numeric:
        count = f" (cells there that are not: {profile.non_numeric_count:,})" if profile.non_numeric_count > 1 else ""
        location = locate_value(name, value)
        validate_not_header(sources, location, value)
        raise ReadError(
            f"{location}: {value[:_MAX_QUOTED_CHARACTERS]!r} in column {name!r} is not a number{count}. "
            f"{_format_non_numeric_advice(value, decimal)}"
        )
    if profile.may_have_grouped_digits and options.decimal is None:
        raise AmbiguousError(
            f"Column {name!r} seems to have {decimal!r} between thousands, but that was detected as the decimal mark. "
            f"Save the file without thousands separators, or pass --decimal {decimal!r} if these are fractions."
        )


def _format_non_numeric_advice(value: str, decimal: str) -> str:
    """Offer --missing only for a plain word. A fill would discard what any other text says about the value."""
    remedy = "Correct it, or leave the column out with --columns."
    if is_number(value):
        return f"The file's decimal mark was detected as {decimal!r}: see --decimal. {remedy}"
    if _INFORMATIVE_TEXT.search(value) or len(value) > _MAX_QUOTED_CHARACTERS:
        return f"It may hold a value or a limit, which a fill would discard. {remedy}"
    return f"{remedy} If it only means that nothing was measured, pass {format_missing_flags([value])}."


def _format_exclusion_notice(name: str, profile: ColumnProfile, locate_value: ValueLocator) -> str | None:
    """Return None for a column of plain text, which is not expected to be filled."""
    value = profile.first_non_numeric
    if not value:
        return f"Column {name!r} looks like ids and stays text. If it holds measurements, name it in --columns."
    if profile.numeric_count or _NUMBER_WITH_SYMBOL.fullmatch(value):
        location = locate_value(name, value)  # The value is not quoted, since the column is not modelled.
        return f"Column {name!r} stays text and is not filled. Its first cell that is not a number is in {location}."
    return None


def _is_date_name(name: str) -> bool:
    return normalize_name(name) in _DATE_NAMES


def _format_date_notice(name: str) -> str:
    return f"Column {name!r} looks like dates and is not filled. If it holds measurements, name it in --columns."
